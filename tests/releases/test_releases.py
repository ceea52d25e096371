"""What each release offered is still there, and its cases give the figures that they gave."""

import lzma
import shutil
import subprocess
from pathlib import Path

import pytest

import lowp_kernels as lk
from lowp_kernels.cases.selection import Choice, select_cases
from lowp_kernels.measure.truth import CaseTruth
from lowp_kernels.plugin import _discovery
from tests.project.conftest import NO_COMPILER, ROOT, repository, run
from tests.releases.kept import LATEST, each_release, lost_figures, read
from tests.releases.record import PROJECT, surface

__all__ = ["repository"]


def breaks(old, new):
    """What a program that was written against the `old` parameters would trip on."""
    now = {name: (place, kind, default) for place, (name, kind, default) in enumerate(new)}
    for place, (name, kind, default) in enumerate(old):
        new_place, new_kind, new_default = now.pop(name, (None, None, None))
        has_moved = kind.startswith("POSITIONAL") and new_place != place
        if new_kind != kind or has_moved or default not in (None, new_default):
            yield name
    yield from (name for name, (_, kind, x) in now.items() if x is None and "VAR" not in kind)


def test_a_break_is_seen():
    x, y = ["x", "POSITIONAL_OR_KEYWORD", None], ["y", "POSITIONAL_OR_KEYWORD", "1"]
    assert list(breaks([x], [x, y])) == []
    for new in ([x], [y, x], [x, [*y[:2], "2"]], [x, y, ["z", "KEYWORD_ONLY", None]]):
        assert list(breaks([x, y], new))


def test_every_name_parameter_and_flag_is_still_there():
    def needed(flags):
        return [flag for flag in flags if flag[2] or flag[1] == "argument"]

    today = surface()
    for name, old in read(LATEST / "interface.json")["surface"].items():
        if name.startswith("lowp "):
            assert [flag for flag in old if flag not in today[name]] == [], name
            assert needed(old) == needed(today[name]), name
        elif name not in today:  # A name may go only with an upgrade step.
            assert f"`{name.rpartition('.')[2]}`" in (ROOT / "CHANGELOG.md").read_text(), name
        else:
            assert list(breaks(old, today[name])) == [], name


@each_release
def test_every_case_has_the_id_that_it_had(release):
    old = lzma.decompress((release / "cases.txt.xz").read_bytes()).decode().split()
    ops = {case.partition("/")[0] for case in old}
    today = {case.id for case in select_cases(Choice(ops=sorted(ops)))}
    assert len(old) > 1000
    assert [case for case in old if case not in today] == []


@pytest.fixture
def project(monkeypatch):
    monkeypatch.setattr(_discovery, "_loaded", {})
    lk.load_backend(PROJECT / "mine.py")


@pytest.mark.parametrize("name", ["own.json", pytest.param("default.json", marks=pytest.mark.slow)])
@each_release
def test_every_case_has_the_fingerprint_that_it_had(release, name, project):
    reference, stored = CaseTruth(), read(release / name)["records"]
    assert len(stored) > 50
    assert [reference.prepare(r["case"]) for r in stored] == [r["fingerprint"] for r in stored]


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("own.json", "compare --op mix --op scaled_norm --input normal --backend mine.py"),
        ("sampled.json", "sweep sin divide --dtype f32 --samples 5000 --backend numpy"),
    ],
)
def test_its_commands_and_plugins_give_the_figures_that_they_gave(name, command, cli):
    shutil.copytree(PROJECT, ".", dirs_exist_ok=True)
    cli(*command.split(), "--json", "now.json")
    old = {record["case"]: record for record in read(LATEST / name)["records"]}
    records = read(Path("now.json"))["records"]
    assert len(records) > 1
    for record in records:
        stored = old[record["case"]]
        for key in ("seconds", "samples", "control"):
            del stored[key]
        assert list(lost_figures(stored, record)) == [], record["case"]


@pytest.mark.slow
def test_another_protocol_is_refused_with_advice(repository, cli, monkeypatch):
    if subprocess.run(["git", "cat-file", "-e", LATEST.name], cwd=ROOT).returncode:
        pytest.skip("this clone lacks the release's commit")
    monkeypatch.chdir(repository)
    monkeypatch.setenv(*next(iter(NO_COMPILER.items())))
    old = run("git", "rev-parse", LATEST.name, cwd=ROOT).stdout.strip()
    run("git", "fetch", "--quiet", ROOT, "HEAD", cwd=repository)
    result = cli("continuous", old, "HEAD", "--op=sum", "--backend=numpy", "--environment=existing")
    assert (result.returncode, "use its own `lowp run`" in result.stderr) == (2, True), result
