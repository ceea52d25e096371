"""A site shares its folder with the user's files, and harms none of them."""

from pathlib import Path

import pytest
import torch

import lowp_kernels as lk
from lowp_kernels.report import own_files
from lowp_kernels.support.files import write_atomically
from tests.results import case, record, write

USERS = {
    "notes.txt": "Notes",
    "plotly.min.js": "/**\n* plotly.js v2.0.0\n*/",
    "cases/fedcba9876543210.js": "console.log(1)",
    "cases/fedcba9876543210.html": "<p>A page",
    "cases/aaaaaaaaaaaaaaaa.js/inside.txt": "A folder with the name of a script",
}
FIRST_SITE = {
    "index.html": '<!doctype html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
    '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
    '<title>Speed and ULP error</title>\n<link rel="icon" href="data:,">\n<style>',
    "plotly.min.js": "/**\n* plotly.js v3.0.0\n*/",
    "cases/00112233445566ff.js": 'caseFiles.get("00112233445566ff")({"series":[]});\n',
}
"""How the files begin in the sites that users already have."""


def fill(files):
    for name, text in files.items():
        Path("site", name).parent.mkdir(parents=True, exist_ok=True)
        Path("site", name).write_text(text)


def contents(folder="site"):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_text() for path in files}


def report(cli, *others, rows=8, folder="site"):
    run = write("run.json", record(case=case(rows)))
    return cli("report", run, *others, "--output", folder)


def test_a_new_report_removes_the_old_one_and_nothing_else(cli):
    fill(USERS)
    lk.audit(torch.nn.ReLU(), torch.ones(2), json="audit.json")
    assert report(cli, "audit.json").returncode == 0
    assert len(contents()) == len(USERS) + 4
    assert report(cli, rows=9).returncode == report(cli, rows=9, folder="fresh").returncode == 0
    assert contents() == USERS | contents("fresh")


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_site_of_an_earlier_release_is_rewritten(cli, newline):
    fill({name: text.replace("\n", newline) for name, text in FIRST_SITE.items()})
    assert report(cli).returncode == 0
    assert case() in contents()["index.html"]
    assert not contents().keys() & {"cases/00112233445566ff.js", "index.html.replaced-1"}


@pytest.mark.parametrize("last_written", [".js", "plotly.js"])
def test_an_interrupted_site_is_rewritten(cli, monkeypatch, last_written):
    def write_then_interrupt(path, text):
        write_atomically(path, text)
        if path.name.endswith(last_written):
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(own_files, "write_atomically", write_then_interrupt)
        assert report(cli).returncode == 130
    assert report(cli, rows=9).returncode == report(cli, rows=9, folder="fresh").returncode == 0
    assert contents() == contents("fresh")


@pytest.mark.parametrize("name", ["lowp-plotly.js", "cases"])
@pytest.mark.parametrize(
    "command",
    ["report run.json --output", "compare --op absent --html", "sweep absent --dtype f16 --html"],
)
def test_a_file_in_the_way_stops_the_command_before_it_measures(cli, command, name):
    """Measuring would have failed first, on the op that is absent."""
    write("run.json", record())
    files = {name: "My own file"}
    fill(files)
    result = cli(*command.split(), "site")
    assert (result.returncode, contents()) == (2, files)
    assert f"site/{name} is not part of a lowp report" in result.stderr
    assert "move it away, or choose another folder" in result.stderr


def test_a_file_with_the_name_of_a_case_leaves_the_whole_site_as_it_was(cli):
    report(cli)
    (script,) = Path("site/cases").iterdir()
    script.write_text("Mine now")
    before = contents()
    result = report(cli, write("more.json", record(case=case(7))))
    assert (result.returncode, str(script) in result.stderr, contents()) == (2, True, before)


def test_a_page_of_the_users_is_kept_under_another_name(cli):
    fill({"index.html": (page := "<!doctype html><title>Speed and ULP error</title>My summary")})
    assert "is kept as index.html.replaced-1" in report(cli).stderr
    assert report(cli).returncode == 0
    assert [path.read_text() for path in Path("site").glob("index.html.*")] == [page]


def test_a_link_is_not_a_way_to_a_file_of_the_users(cli):
    fill({"home.html": "My home page"})
    Path("site/index.html").symlink_to("home.html")
    assert (report(cli).returncode, contents()["home.html"]) == (0, "My home page")
