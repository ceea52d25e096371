"""Writes what a release offers and stores, for test_releases.py to hold later ones to.

Run it with the release's own Python: `python -P tests/releases/record.py tests/releases/COMMIT`.
"""

import inspect
import json
import lzma
import os
import platform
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
OWN = "--op=scaled_norm", "--op=mix", "--op=peak", "--backend=mine.py"
FAILING = [f"--case={op}/float32/9x7/normal/contiguous/threads=1" for op in ("sum", "sqrt", "exp")]


def parameters(function):
    listed = inspect.signature(function).parameters.values()
    return [
        [p.name, p.kind.name, None if p.default is p.empty else repr(p.default)] for p in listed
    ]


def surface():
    """The parameters of each public name and method, and the flags of each command."""
    found = {}
    for module in (lk, lk.plugin):
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            is_error = isinstance(value, type) and issubclass(value, Exception)
            found[path] = parameters(value) if callable(value) and not is_error else []
    found["lowp_kernels.plugin.Backend.kernel"] = parameters(lk.plugin.Backend.kernel)
    for name, command in typer.main.get_command(app).commands.items():
        found[f"lowp {name}"] = [
            [flag, p.param_type_name, p.required, p.multiple]
            for p in command.params
            for flag in p.opts
        ]
    return found


def output(*command):
    return subprocess.run(command, capture_output=True, text=True).stdout


def lowp(*arguments):
    return output(sys.executable, "-P", "-m", "lowp_kernels", *arguments)


def store_results():
    """In the current folder, by each tool that stores any."""
    lowp("compare", "--backend=numpy", "--threads=1", "--json=default.json")
    lowp("compare", *OWN, "--json=own.json")
    lowp("compare", "--op=softmax", "--op=gelu", "--op=rms_norm", "--input=normal",
         "--backend=later_names.py", "--json=later_names.json")  # fmt: skip
    lowp("compare", *FAILING, "--backend=mine.py", "--backend=cuda", "--json=failing.json")
    lowp("sweep", "atan2", "exp", "--dtype=e5m2", "--backend=numpy-native", "--json=sweep.json")
    lowp("sweep", "sin", "divide", "--dtype=f32", "--samples=5000", "--backend=numpy",
         "--json=sampled.json")  # fmt: skip
    git = "git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"
    output(*git, "init")
    lowp("init", "--backend=mine.py")
    Path("benchmarks/cases.txt").write_text(lowp("cases", *OWN[:1], *OWN[3:], "--input=normal"))
    for message in ("Start", "Change nothing"):
        output(*git, "add", "mine.py", "pyproject.toml", "benchmarks")
        output(*git, "commit", "--allow-empty", "-m", message)
    lowp("run", "..HEAD", *OWN[:1], "--input=normal")
    output(sys.executable, "-m", "pytest", "benchmarks", "--benchmark-autosave")


def main(folder):
    folder.mkdir(exist_ok=True)
    ops = dict.fromkeys(case.partition("/")[0] for case in lowp("cases").split())
    (folder / "interface.json").write_text(json.dumps({"surface": surface()}) + "\n")
    ids = "".join(lowp("cases", "--op", op) for op in ops)
    (folder / "cases.txt.xz").write_bytes(lzma.compress(ids.encode()))
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(shutil.copytree(PROJECT, Path(scratch, "project")))
        store_results()
        stored = *Path().glob("*.json"), *Path(".asv/results").rglob("*.*")
        for path in (*stored, *Path(".benchmarks").rglob("*.json")):
            if path.name != "asv.conf.json":
                # git ignores the hidden folders, and this machine's names are left out.
                name, text = str(path).removeprefix(".").removeprefix("asv/"), path.read_text()
                for private in (platform.node(), sys.prefix.replace("/", "_"), sys.prefix, scratch):
                    name, text = name.replace(private, "example"), text.replace(private, "example")
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_text(text)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
