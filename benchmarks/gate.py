"""`make trial`: count the gate's false alarms on identical code, and the slowdowns that it catches.

It makes a small project whose kernels call ours, and then wait for a share of the time that they
took. `lowp continuous` and `asv continuous` get the same commits and the same cases.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from itertools import product
from pathlib import Path
from xml.etree import ElementTree

SLOWDOWNS = (3, 5, 7, 10, 15, 20, 30, 50)
"""In percent. Each comparison plants each of these in one case, and the next one in other cases."""
_WORK = (
    "cast/float32/{}x512/dtype=bfloat16",
    "cast/float32/{}x512/dtype=float8_e4m3fn",
    "sum/bfloat16/{}x1024",
    "sum/float16/{}x512/axis=0",
    "sum/float32/{}x512/axis=1",
    "norm/float32/{}x512/axis=1",
    "interpolate/bfloat16/1x3x{}x64/mode=bilinear/size=400,100",
    "interpolate/uint8/1x3x{}x200/antialias=true/mode=bicubic/size=112,112",
)
_FIRST = 256
CASES = [
    f"{work.format(_FIRST + number)}/{kind}/contiguous/threads={threads}"
    for number, (work, kind, threads) in enumerate(
        product(_WORK, ("normal", "one_sign"), ("1", "all"))
    )
]
"""The last axis but one has another length in each case, by which the planted kernel knows it."""

_BACKEND = """
import json, os, time
import lowp_kernels as lk
from lowp_kernels.plugin import Backend

backend = Backend("planted")
PLANTED = json.loads(os.environ["PLANTED"]) if {is_planted} else dict()

def call(op, x, **options):
    share = PLANTED.get(str(x.shape[-2]), 0)
    begin = time.perf_counter()
    result = op(x, backend="cpp", **options)
    end = begin + (time.perf_counter() - begin) * (1 + share)
    while time.perf_counter() < end:
        pass
    return result

def kernel(op, *dtypes):
    return backend.kernel(op, dtypes=dtypes)

kernel("cast", "f32")(lambda x, dtype: call(lk.cast, x, dtype=dtype))
kernel("sum", "f32", "bf16", "f16")(lambda x, axis: call(lk.sum, x, axis=axis))
kernel("norm", "f32")(lambda x, axis: call(lk.norm, x, axis=axis))
kernel("interpolate", "bf16", "uint8")(
    lambda x, size, mode, antialias: call(
        lk.interpolate, x, size=size, mode=mode, antialias=antialias
    )
)
"""
_PYPROJECT = """
[project]
name = "planted"
version = "1"
entry-points."lowp_kernels.backends".planted = "planted:backend"

[tool.setuptools]
py-modules = ["planted"]
"""


def _run(folder: Path, *command: str, **variables: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        command, cwd=folder, env=os.environ | variables, capture_output=True, text=True
    )


def _asv(folder: Path, *arguments: str, **variables: str) -> subprocess.CompletedProcess[str]:
    machine = f"lambda: {str(folder / '.asv/machine.json')!r}"
    program = (
        "import asv.machine, asv.main;"
        f"asv.machine.MachineCollection.get_machine_file_path = {machine}; asv.main.main()"
    )
    return _run(folder, sys.executable, "-P", "-c", program, *arguments, **variables)


def make_project(folder: Path) -> None:
    """Create the project, with three commits that are tagged `base`, `same` and `slower`."""
    here = Path(__file__).parent
    (folder / "benchmarks").mkdir(parents=True)
    shutil.copy(here / "__init__.py", folder / "benchmarks")
    suite = (here / "kernels.py").read_text().replace('"numpy", "cpp", "cpp:fast"', '"planted"')
    (folder / "tools").mkdir()
    shutil.copy(here.parent / "tools/install_wheel.py", folder / "tools")
    configuration = json.loads((here.parent / "asv.conf.json").read_text()) | {
        "project": "planted",
        "plugins": [".lowp_kernels.asv_plugin"],
        "environment_type": "lowp",
        "matrix": {},
    }
    files = {
        "benchmarks/kernels.py": suite,
        "benchmarks/cases.txt": "\n".join(CASES),
        "asv.conf.json": json.dumps(configuration),
        "pyproject.toml": _PYPROJECT,
        ".gitignore": ".asv\n__pycache__\n*.xml\n",
    }
    for name, text in files.items():
        (folder / name).write_text(text)
    git = "git", "-c", "user.name=trial", "-c", "user.email=trial@example.invalid"
    _run(folder, *git, "init").check_returncode()
    for tag in ("base", "same", "slower"):
        (folder / "planted.py").write_text(_BACKEND.format(is_planted=tag == "slower"))
        for step in (
            ("add", "."),
            ("commit", "--allow-empty", "--no-gpg-sign", "-m", tag),
            ("tag", tag),
        ):
            _run(folder, *git, *step).check_returncode()
    (folder / ".asv").mkdir()
    _asv(folder, "machine", "--yes").check_returncode()
    for head in ("same", "slower"):  # So that no comparison's time has a build in it.
        _asv(folder, "continuous", "base", head, "--quick", PLANTED="{}").check_returncode()


def _lowp_flags(folder: Path, head: str, planted: str) -> tuple[set[str], int]:
    """Run `lowp continuous`. Return the cases that failed, and how many were inconclusive."""
    cases = (part for case in CASES for part in ("--case", case))
    command = sys.executable, "-m", "lowp_kernels", "continuous", "base", head
    done = _run(folder, *command, "--junit", "gate.xml", *cases, PLANTED=planted)
    tests = list(ElementTree.parse(folder / "gate.xml").iter("testcase"))
    failed = {test.attrib["name"] for test in tests if test.find("failure") is not None}
    assert (done.returncode, len(tests)) == (bool(failed), len(CASES)), done.stderr
    return failed, sum(test.find("skipped") is not None for test in tests)


def _asv_flags(folder: Path, head: str, planted: str) -> tuple[set[str], int]:
    done = _asv(folder, "continuous", "base", head, PLANTED=planted)
    regressed = done.stdout.partition("\nRegressed\n")[2].partition("\n\n")[0]
    failed = set(re.findall(r"^  planted  (\S+)", regressed, re.MULTILINE))
    summary = done.stdout.splitlines()[-1].partition(".")[0]
    counts = {name: int(n) for n, name in re.findall(r"(\d+) (\w+)", summary)}
    assert (done.returncode, sum(counts.values())) == (bool(failed), len(CASES)), done.stderr
    return failed, counts.get("inconclusive", 0)


def trial(folder: Path, tool: str, count: int) -> str:
    """Run `count` comparisons of each kind with one tool, and return its row of the table."""
    flags = _lowp_flags if tool == "lowp" else _asv_flags
    caught: Counter[int] = Counter()
    alarms = strays = unsure = 0
    begin = time.monotonic()
    for number in range(count):
        wrong, inconclusive = flags(folder, "same", "{}")
        alarms, unsure = alarms + bool(wrong), unsure + inconclusive
        spacing = len(CASES) // len(SLOWDOWNS)
        # 13 shares no factor with the number of cases, so each comparison takes other ones.
        places = {(13 * number + spacing * i) % len(CASES): x for i, x in enumerate(SLOWDOWNS)}
        planted = json.dumps({_FIRST + place: percent / 100 for place, percent in places.items()})
        failed = {CASES.index(case) for case in flags(folder, "slower", planted)[0]}
        seen = sorted(places[place] for place in failed & places.keys())
        caught.update(seen)
        strays += len(failed - places.keys())
        print(
            f"{tool} {number + 1}: alarms {sorted(wrong)}, {inconclusive} unsure, caught {seen}",
            file=sys.stderr,
        )
    seconds = (time.monotonic() - begin) / (2 * count)
    cells = [
        alarms,
        strays,
        f"{unsure / (count * len(CASES)):.1%}",
        *(caught[x] for x in SLOWDOWNS),
        f"{seconds:.0f} s",
    ]
    return f"| {tool} | {' | '.join(map(str, cells))} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tool", action="append", choices=("lowp", "asv"), help="Default: both.")
    parser.add_argument("--count", type=int, default=20, help="Comparisons of each kind.")
    arguments = parser.parse_args()
    headings = [
        "false alarms",
        "stray cases",
        "inconclusive",
        *(f"{x}%" for x in SLOWDOWNS),
        "each",
    ]
    print(f"| of {arguments.count} | {' | '.join(headings)} |\n{'|---' * (1 + len(headings))}|")
    with tempfile.TemporaryDirectory() as folder:
        make_project(Path(folder))
        for tool in arguments.tool or ("lowp", "asv"):
            print(trial(Path(folder), tool, arguments.count), flush=True)


if __name__ == "__main__":
    main()
