"""Every file that a release stored opens whole."""

import ast
import json
import shutil
from itertools import product
from pathlib import Path

import pytest

import lowp_kernels as lk
from lowp_kernels.records.files import read_run
from lowp_kernels.records.lowp_format import record_as_json, run_as_json
from lowp_kernels.report.reports import read_report
from tests.releases.kept import FIRST, LATEST, RELEASES, each_release, lost_figures, read

REPORTS = [LATEST / "checks.json", LATEST / "audit.json"]
RUNS = [
    path
    for release in RELEASES
    for path in sorted([*release.glob("*.json"), *release.rglob("*.lowp")])
    if path.name != "interface.json" and path not in REPORTS
]
COLUMNS = {"time_call": "seconds", "track_max_ulp": "max_ulp", "track_misrounded": "misrounded"}


def short_name(path):
    return str(path.relative_to(LATEST.parent))


def test_every_kind_of_file_is_kept():
    assert [sum(path.is_relative_to(x) for path in RUNS) for x in (FIRST, LATEST)] == [8, 10]
    records = [record for path in RUNS for record in read(path)["records"]]
    for key in ("results", "review", "sweep", "least", "reference", "detail"):
        assert any(record.get(key) for record in records), key
    assert any("release" in read(path) for path in RUNS)
    statuses = {check["status"] for check in read(REPORTS[0])["checks"]}
    assert statuses == {"passed", "failed", "unjudged"}


def test_a_lost_figure_is_seen():
    stored = {"a": [1, {"b": 2}], "c": 0}
    assert list(lost_figures(stored, stored | {"more": 1})) == []
    assert list(lost_figures(stored, {"a": [1, {"b": 3}]})) == ["$.a[1].b", "$.c"]
    assert list(lost_figures(stored, {"a": [1], "c": 0})) == ["$.a"]


@pytest.mark.parametrize("path", RUNS, ids=short_name)
def test_a_run_opens_whole(path):
    assert list(lost_figures(read(path), json.loads(run_as_json(read_run(path))))) == []


@pytest.mark.parametrize("path", REPORTS, ids=short_name)
def test_checks_and_an_audit_open_whole(path):
    assert list(lost_figures(read(path), json.loads(read_report(path).as_json()))) == []


@each_release
def test_pytest_benchmarks_file_opens_whole(release):
    (path,) = release.glob("benchmarks/*/*.json")
    for benchmark, record in zip(read(path)["benchmarks"], read_run(path).records, strict=True):
        stored = benchmark["extra_info"]
        stored.pop("seconds", None)  # It follows from the samples.
        assert "max_ulp" in stored
        assert list(lost_figures(stored, json.loads(json.dumps(record_as_json(record))))) == []
    assert len(lk.load_results(release / "benchmarks")) == len(read(path)["benchmarks"])


def figures_in_asvs_file(path):
    """Read with no help from the code under test: by commit, case and column."""
    document = read(path)
    for name, (values, params, *_) in document["results"].items():
        for (case, _), value in zip(product(*params), values, strict=True):
            if value is not None and value == value:
                column = COLUMNS[name.rpartition(".")[2]]
                yield (document["commit_hash"], ast.literal_eval(case), column), value


@each_release
def test_a_history_opens_whole(release):
    stored = {}
    for path in release.glob("results/*/*.lowp"):
        stored |= dict(figures_in_asvs_file(path.with_suffix(".json")))
        run = read(path)
        for record, column in product(run["records"], [*COLUMNS.values(), "fingerprint"]):
            stored[run["commit"]["hash"], record["case"], column] = record[column]
    table = lk.load_results(release / "results").set_index(["commit", "case"])
    assert sorted(table.index) == sorted({key[:2] for key in stored})
    assert {key: table.loc[key[:2], key[2]] for key in stored} == stored
    # `asv run` added results to the latest release's history, and those have no fingerprint.
    assert table["fingerprint"].isna().any() == (release == LATEST)


@each_release
def test_what_it_stored_is_compared_and_published(release, cli):
    (saved,) = release.glob("benchmarks/*/*.json")
    for path in (*release.glob("results/*/*.lowp"), release / "default.json", saved):
        result = cli("diff", path, path)
        assert "unchanged" in result.stdout or "still fails" in result.stdout, result
    runs, reports = ([x for x in paths if x.parent == release] for paths in (RUNS, REPORTS))
    history = shutil.copytree(release / "results", "results")
    assert cli("report", *runs, *reports, history, "--output", "site").returncode == 0
    page = Path("site/index.html").read_text()
    cases = [record["case"] for path in runs for record in read(path)["records"]]
    assert [case for case in cases if case not in page] == []
    assert ("too_large.py" in page) == ("LayerNorm" in page) == bool(reports)
