"""The two promises, against what each release offered and stored."""

import json
import lzma
import shutil
import subprocess
from pathlib import Path

import pytest

import lowp_kernels as lk
from lowp_kernels.cases.selection import Choice, select_cases
from lowp_kernels.measure.reference import CaseTruth
from lowp_kernels.plugin import _discovery
from lowp_kernels.records.files import read_run
from lowp_kernels.records.lowp_format import run_as_json
from tests.project.conftest import NO_COMPILER, ROOT, repository, run
from tests.releases.record import PROJECT, surface

RELEASES = [path.parent for path in sorted(Path(__file__).parent.glob("*/interface.json"))]
OURS = [
    path
    for folder in RELEASES
    for path in sorted([*folder.glob("*.json"), *folder.rglob("*.lowp")])
    if path.name != "interface.json"
]
__all__ = ["repository"]
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)


def read(path):
    return json.loads(path.read_text())


def test_the_first_release_is_kept():
    assert (RELEASES[0].name, len(OURS)) == ("55ef767", 8)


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


@each_release
def test_every_name_parameter_and_flag_is_still_there(release):
    today = surface()
    for name, old in read(release / "interface.json")["surface"].items():
        if name.startswith("lowp "):
            assert [flag for flag in old if flag not in today[name]] == [], name
            needed = (
                [flag for flag in own if flag[2] or flag[1] == "argument"]
                for own in (old, today[name])
            )
            assert next(needed) == next(needed), name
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
        (
            "later_names.json",
            "compare --op softmax --op gelu --op rms_norm --input normal --backend later_names.py",
        ),
        ("sampled.json", "sweep sin divide --dtype f32 --samples 5000 --backend numpy"),
    ],
)
@each_release
def test_its_commands_and_plugins_give_the_figures_that_they_gave(release, name, command, cli):
    shutil.copytree(PROJECT, ".", dirs_exist_ok=True)
    cli(*command.split(), "--json", "now.json")
    old = {record["case"]: record for record in read(release / name)["records"]}
    records = read(Path("now.json"))["records"]
    assert len(records) > 1
    for record in records:
        (record.get("sweep") or {}).pop("operands", None)
        for own in (record, old[record["case"]]):
            for key in ("map", "map_axes"):  # They are private, and no figures.
                (own.get("detail") or {}).pop(key, None)
        for key in old[record["case"]].keys() - {"seconds", "samples", "control"}:
            assert record[key] == old[record["case"]][key], (record["case"], key)


@pytest.mark.parametrize("path", OURS, ids=lambda path: path.name)
def test_a_stored_file_opens_whole(path):
    assert json.loads(run_as_json(read_run(path))) == read(path)


@each_release
def test_what_it_stored_goes_through_each_reader(release, cli):
    (saved,) = release.glob("benchmarks/*/*.json")
    for path in (*release.glob("results/*/*.lowp"), release / "default.json", saved):
        result = cli("diff", path, path)
        assert "unchanged" in result.stdout or "still fails" in result.stdout, result
    table = lk.load_results(release / "results")
    stored = [r for path in release.glob("results/*/*.lowp") for r in read(path)["records"]]
    for column in ("case", "seconds", "max_ulp", "misrounded", "fingerprint"):
        assert sorted(table[column]) == sorted(record[column] for record in stored)
    (figures,) = (benchmark["extra_info"] for benchmark in read(saved)["benchmarks"])
    assert lk.load_results(release / "benchmarks")["max_ulp"].tolist() == [figures["max_ulp"]]
    files = [path for path in OURS if path.parent == release]
    assert cli("report", *files, release / "results", "--output", "site").returncode == 0
    page = Path("site/index.html").read_text()
    assert [
        r["case"] for path in files for r in read(path)["records"] if r["case"] not in page
    ] == []


@pytest.mark.slow
@each_release
def test_another_protocol_is_refused_with_advice(release, repository, cli, monkeypatch):
    if subprocess.run(["git", "cat-file", "-e", release.name], cwd=ROOT).returncode:
        pytest.skip("this clone lacks the release's commit")
    monkeypatch.chdir(repository)
    monkeypatch.setenv(*next(iter(NO_COMPILER.items())))
    old = run("git", "rev-parse", release.name, cwd=ROOT).stdout.strip()
    run("git", "fetch", "--quiet", ROOT, "HEAD", cwd=repository)
    result = cli("continuous", old, "HEAD", "--op=sum", "--backend=numpy", "--environment=existing")
    assert (result.returncode, "use its own `lowp run`" in result.stderr) == (2, True), result
