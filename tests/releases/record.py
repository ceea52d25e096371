"""Writes what a release offers, stores and documents, for the tests here to hold later ones to.

Run it with the release's own Python, and name a checkout of the release:

    python -P tests/releases/record.py CHECKOUT tests/releases/COMMIT
"""

import inspect
import json
import lzma
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import typer

import lowp_kernels as lk
import lowp_kernels.plugin
from lowp_kernels.cli import app

PROJECT = Path(__file__).with_name("project")
USERS_OPS = "--op=scaled_norm", "--op=mix", "--op=peak"
FAILING = [f"--case={op}/float32/9x7/normal/contiguous/threads=1" for op in ("sum", "sqrt", "exp")]
WITH_A_REVIEW = [
    "--case=quantize/float32/64x64/scheme=mxfp4/normal/contiguous/threads=1",
    "--case=cast/float32/256x256/dtype=bfloat16/rounding=stochastic/normal/contiguous/threads=1",
]
PAGES_FOR_DEVELOPERS = "architecture.md", "development.md"


def parameters(function):
    listed = inspect.signature(function).parameters.values()
    return [
        [p.name, p.kind.name, None if p.default is p.empty else repr(p.default)] for p in listed
    ]


def surface():
    """The parameters of each public name and method, and the flags of each command."""
    names = {}
    for module in (lk, lk.plugin):
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            is_error = isinstance(value, type) and issubclass(value, Exception)
            names[path] = parameters(value) if callable(value) and not is_error else []
    names["lowp_kernels.plugin.Backend.kernel"] = parameters(lk.plugin.Backend.kernel)
    for name, command in typer.main.get_command(app).commands.items():
        names[f"lowp {name}"] = [
            [flag, p.param_type_name, p.required, p.multiple]
            for p in command.params
            for flag in p.opts
        ]
    return names


def output(*command):
    return subprocess.run(command, stdout=subprocess.PIPE, text=True).stdout


def python(*arguments):
    return output(sys.executable, "-P", *arguments)


def lowp(*arguments):
    return python("-m", "lowp_kernels", *arguments)


def store_files(checkout):
    """Write one file of each kind into the current folder."""
    lowp("compare", "--backend=numpy", "--threads=1", "--json=default.json")
    lowp("compare", *USERS_OPS, "--backend=mine.py", "--json=own.json")
    lowp("compare", *FAILING, "--backend=mine.py", "--backend=cuda", "--json=failing.json")
    lowp("compare", *WITH_A_REVIEW, "--backend=numpy", "--json=reviewed.json")
    fused = shutil.copy(checkout / "examples/add_rms_norm.py", ".")
    lowp("compare", f"--backend={fused}", "--input=normal", "--json=two_results.json")
    lowp("sweep", "atan2", "exp", "--dtype=e5m2", "--backend=numpy-native", "--json=sweep.json")
    lowp("sweep", "sin", "divide", "--dtype=f32", "--samples=5000", "--backend=numpy",
         "--json=sampled.json")  # fmt: skip
    lowp("releases", "ml_dtypes", "0.5.3", FAILING[0], "--output=.")
    lowp("check", "task.py", "solutions", "--dtype=bf16", "--set=batch_size=16", "--grad",
         "--json=checks.json")  # fmt: skip
    python("run_audit.py")


def store_history():
    """Make the current folder a repository, and measure it with each tool that keeps a history."""
    git = "git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"
    output(*git, "init")
    lowp("init", "--backend=mine.py")
    listed = lowp("cases", *USERS_OPS[:2], "--backend=mine.py", "--input=normal")
    Path("benchmarks/cases.txt").write_text(listed)
    for message in ("Start", "Change nothing"):
        output(*git, "add", "mine.py", "pyproject.toml", "benchmarks")
        output(*git, "commit", "--allow-empty", "-m", message)
    lowp("run", "..HEAD", USERS_OPS[0], "--input=normal")
    # asv then adds the other op to the last commit's file. It keeps its machine in the home folder.
    asv = "env", f"HOME={Path.cwd()}", sys.executable, "-P", "-m", "asv"
    output(*asv, "machine", "--yes")
    output(*asv, "run", "HEAD^!", "--bench=mix")
    python("-m", "pytest", "benchmarks", "--benchmark-autosave")


def keep_stored_files(folder, private_names):
    """Copy them from the current folder, with "example" in place of this machine's names."""
    stored = *Path().glob("[!.]*.json"), *Path(".asv/results").rglob("*.*")
    for path in (*stored, *Path(".benchmarks").rglob("*.json")):
        if path.name != "asv.conf.json":
            # git ignores the hidden folders.
            name, text = str(path).removeprefix(".").removeprefix("asv/"), path.read_text()
            for private in private_names:
                whole_name = rf"(?<![a-zA-Z0-9]){re.escape(private)}(?![a-zA-Z0-9])"
                name, text = (re.sub(whole_name, "example", x) for x in (name, text))
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)


def keep_programs(checkout, folder):
    """Copy the code blocks of the user docs, and the examples that they run."""
    pages = [checkout / "README.md", *sorted(checkout.glob("docs/*.md"))]
    with (folder / "programs.md").open("w") as programs:
        for page in pages:
            blocks = re.findall(r"^```\w+\n.*?^```\n", page.read_text(), re.DOTALL | re.MULTILINE)
            if blocks and page.name not in PAGES_FOR_DEVELOPERS:
                programs.write("\n".join([f"# Page {page.name}\n", *blocks, ""]))
    (folder / "examples").mkdir(exist_ok=True)
    for example in checkout.glob("examples/*.py"):
        # With another suffix, today's linters leave them as they are.
        shutil.copy(example, folder / "examples" / f"{example.name}.txt")


def main(checkout, folder):
    folder.mkdir(exist_ok=True)
    keep_programs(checkout, folder)
    (folder / "interface.json").write_text(json.dumps({"surface": surface()}) + "\n")
    ops = dict.fromkeys(case.partition("/")[0] for case in lowp("cases").split())
    ids = lowp("cases", *(f"--op={op}" for op in ops))
    (folder / "cases.txt.xz").write_bytes(lzma.compress(ids.encode()))
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(shutil.copytree(PROJECT, Path(scratch, "project")))
        store_files(checkout)
        store_history()
        prefixes = sys.prefix.replace("/", "_"), sys.prefix
        keep_stored_files(folder, (platform.node(), *prefixes, scratch))


if __name__ == "__main__":
    main(*(Path(argument).resolve() for argument in sys.argv[1:]))
