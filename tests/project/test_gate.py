"""The gate on this project's own commits, which bring their own cases, inputs and reference."""

import json
import re
from pathlib import Path

import pytest

from tests.history.conftest import verdicts
from tests.project.conftest import NO_COMPILER, commit

CHOICE = "--op cast --dtype int32 --input midpoints --threads 1 --backend numpy --junit gate.xml"
SMALL = "cast/int32/257x65/dtype={}/midpoints/contiguous/threads=1"
LARGE = SMALL.replace("257x65", "1024x1024")


def edit(name, old, new):
    text = Path(name).read_text()
    assert old in text
    Path(name).write_text(text.replace(old, new))


@pytest.fixture
def project(cli, repository, monkeypatch):
    monkeypatch.chdir(repository)
    monkeypatch.setenv(*next(iter(NO_COMPILER.items())))
    configuration = json.loads(Path("asv.conf.json").read_text())
    Path("asv.conf.json").write_text(json.dumps(configuration | {"environment_type": "existing"}))
    edit("pyproject.toml", "[tool.lowp]\n", "[tool.lowp]\nslowdown_percent = 1000\n")
    commit(repository, "Leave time out of it")
    return repository


@pytest.mark.in_turn(seconds=25)
def test_neither_a_dropped_case_nor_a_kinder_input_hides_a_regression(cli, project):
    edit(
        "lowp_kernels/ops/cast/cases.py", 'Entry(source, _MEDIUM, {"dtype": "bfloat16"})', "from ()"
    )
    edit(
        "lowp_kernels/cases/inputs.py",
        "        values = size.astype",
        "        size %= 99\n        values = size.astype",
    )
    fault = "    if out.itemsize == 2 and x.max() > 99:\n        out.view('u2').flat[0] ^= 1\n"
    edit("plugins/lowp_backends/numpy/cast.py", "    return out\n", f"{fault}    return out\n")
    edit("plugins/lowp_backends/numpy/cast.py", ", exact=True)", ")")
    commit(project, "Speed up the casts")

    result = cli("continuous", "HEAD~1", "HEAD", *CHOICE.split())
    assert (result.returncode, result.stderr.count("building")) == (1, 2)
    found = verdicts()
    assert found[LARGE.format("bfloat16")][1].endswith("gone")
    assert re.search("fingerprint.*misrounded 0 → 1", found[SMALL.format("bfloat16")][1], re.DOTALL)
    assert found[SMALL.format("float32")][0] == "regressed"

    fingerprints = re.search(r"^fingerprint = .*", result.stdout, re.MULTILINE)[0]
    with Path("pyproject.toml").open("a") as settings:
        settings.write(f'[[tool.lowp.accept]]\ncase = "*"\n{fingerprints}\ngone = true\n')
        settings.write('accuracy = "unspecified"\nreason = "Smaller integers"\n')
    result = cli("continuous", "HEAD~1", "HEAD", *CHOICE.split())
    assert (result.returncode, "building" in result.stderr) == (1, False)
    found = verdicts()
    assert found[LARGE.format("bfloat16")][0] == found[SMALL.format("float32")][0] == "accepted"
    assert "misrounded 0 → 1 on the old input" in found[SMALL.format("bfloat16")][1]


@pytest.mark.slow
def test_a_commit_cannot_blind_the_reference(cli, project):
    edit("lowp_kernels/accuracy/error.py", "_chunk(flat[part],", "_chunk(exact.rounded[part],")
    fault = "    out.view('u1').flat[0] ^= 1\n"
    edit("plugins/lowp_backends/numpy/cast.py", "    return out\n", f"{fault}    return out\n")
    result = cli("continuous", "HEAD", "--backend", "numpy", "--case", SMALL.format("float32"))
    assert (result.returncode, "misrounded 0 → 1" in result.stdout) == (1, True)


@pytest.mark.slow
def test_a_package_left_out_of_the_wheel_is_not_taken_from_the_working_tree(cli, project):
    edit("pyproject.toml", "wheel.exclude = [", 'wheel.exclude = ["lowp_backends/numpy", ')
    edit("pyproject.toml", 'backends = ["cpp", "numpy"]', 'backends = ["numpy"]')
    result = cli("continuous", "HEAD", "--case", SMALL.format("float32"))
    assert (result.returncode, "No module named 'lowp_backends.numpy'" in result.stdout) == (
        1,
        True,
    )
