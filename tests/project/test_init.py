"""`lowp init` in repositories that have things already."""

import json
import shutil
from importlib.metadata import Distribution
from pathlib import Path

import json5
import pytest
import yaml

from lowp_kernels.commits.configuration import PYTHON
from lowp_kernels.commits.init import workflow
from lowp_kernels.commits.init.scaffold import with_plugin
from tests.harness.test_own_ops import FILE
from tests.project.conftest import commit, run

CONF = {"version": 1, "repo": ".", "environment_type": "virtualenv"}


@pytest.fixture
def init(cli, tmp_path):
    def call(files, *flags):
        for name, data in (files | {"mine.py": FILE}).items():
            Path(name).parent.mkdir(exist_ok=True)
            Path(name).write_bytes(data.encode())
        run("git", "init", cwd=tmp_path)
        return cli("init", "--backend", "mine.py", *flags)

    return call


def test_it_needs_a_repository_and_a_backend(cli, tmp_path):
    assert cli("init").stderr.startswith("error: run this inside a git repository")
    run("git", "init", cwd=tmp_path)
    assert "--backend ./mine.py" in cli("init").stderr


def test_it_overwrites_nothing(init, cli):
    kept = {"benchmarks/kernels.py": "import lowp_kernels", "benchmarks/cases.txt": "theirs"}
    settings = "\ufeff[tool.ruff]\r\nfix = true"
    assert init(kept | {"pyproject.toml": settings}).returncode == 0
    assert {name: Path(name).read_text() for name in kept} == kept
    added = '\r\n[tool.lowp]\r\nbackends = ["mine.py"]\r\n'
    assert Path("pyproject.toml").read_bytes() == (settings + added).encode()
    assert "from .lowp_suite import" in Path("benchmarks/test_lowp_suite.py").read_text()
    assert '"lowp_cases.txt"' in Path("benchmarks/lowp_suite.py").read_text()
    assert {line.split()[0] for line in cli("init").stdout.splitlines()[:-1]} == {"kept"}


def test_a_configuration_in_benchmarks_gets_the_plugin_and_the_suite(init):
    conf = CONF | {"repo": "..", "benchmark_dir": "suite"}
    result = init({"benchmarks/asv.conf.json": json.dumps(conf)})
    assert (result.returncode, "In benchmarks, `asv continuous" in result.stdout) == (0, True)
    assert json.loads(Path("benchmarks/asv.conf.json").read_text()) == conf | {
        "plugins": ["._lowp_asv"]
    }
    assert Path("benchmarks/suite/kernels.py").exists()
    assert (Path("asv.conf.json").exists(), Path("pyproject.toml").exists()) == (False, True)


@pytest.mark.parametrize(
    ("text", "plugins"),
    [
        ('// {a}\r\n{\r\n  // "plugins": [],\r\n  "repo": "."\r\n}', []),
        ('{/* "plugins": ["x"] */ "plugins": [".theirs",], "repo": "."}', [".theirs"]),
        ('{"repo": ".", "plugins": [ ]}', []),
    ],
)
def test_the_plugin_is_added_and_nothing_else_changes(text, plugins):
    changed = with_plugin(text)
    assert json5.loads(changed) == {"repo": ".", "plugins": ["._lowp_asv", *plugins]}
    rest = iter(changed)
    assert all(character in rest for character in text)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"pythons": ["3.99"]}, "Python 3.99, which this machine lacks"),
        ({"environment_type": "conda"}, "asks for conda"),
        ({"repo": None}, "No repo"),
    ],
)
def test_it_is_not_ready_if_the_gate_would_refuse(init, monkeypatch, changes, message):
    monkeypatch.delenv("CONDA_EXE", raising=False)
    monkeypatch.setattr("shutil.which", lambda name: None)
    result = init({"asv.conf.json": json.dumps(CONF | changes)})
    assert (result.returncode, "Commit these" in result.stdout) == (2, False)
    assert message in result.stderr


@pytest.mark.parametrize(
    ("files", "python"),
    [
        ({}, PYTHON),
        ({".python-version": "3.13.1\n"}, "3.13"),
        ({".python-version": "3.8\n"}, PYTHON),
        ({"pyproject.toml": '[project]\nname = "a"\nrequires-python = ">=3.21.2"'}, "3.21"),
    ],
)
def test_the_workflow_suits_the_project_and_a_fork(init, tmp_path, files, python):
    assert init(files, "--source", "git+https://example.invalid/a@1").returncode == 0
    text = Path(".github/workflows/lowp.yml").read_text()
    checkout, setup, install, *_ = yaml.safe_load(text)["jobs"]["gate"]["steps"]
    assert (checkout["with"]["submodules"], setup["with"]["python-version"]) == (
        "recursive",
        python,
    )
    assert install["env"] == {"LOWP_KERNELS": "git+https://example.invalid/a@1"}
    assert "vars." not in text


def test_the_workflow_is_valid(init, tmp_path):
    if not shutil.which("actionlint"):
        pytest.skip("actionlint is not installed")
    init({})
    files = ".github/workflows/lowp.yml", ".github/workflows/lowp-comment.yml"
    assert run("actionlint", *files, cwd=tmp_path).stdout == ""


@pytest.mark.parametrize(
    "remote", ["git@example.invalid:a/b.git", "https://name:secret@example.invalid/a/b.git"]
)
def test_a_clones_remote_is_the_address_without_its_secrets(tmp_path, monkeypatch, remote):
    run("git", "init", cwd=tmp_path)
    commit(tmp_path, "Start")
    run("git", "clone", ".", "clone", cwd=tmp_path)
    commit(tmp_path / "clone", "Not pushed")
    run("git", "remote", "set-url", "origin", remote, cwd=tmp_path / "clone")
    (tmp_path / "direct_url.json").write_text(json.dumps({"url": (tmp_path / "clone").as_uri()}))
    monkeypatch.setattr(workflow, "distribution", lambda _: Distribution.at(tmp_path))
    pushed = run("git", "rev-parse", "HEAD", cwd=tmp_path).stdout.strip()
    assert workflow.own_address() == f"git+https://example.invalid/a/b.git@{pushed}"
