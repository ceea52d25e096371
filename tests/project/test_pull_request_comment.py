"""The workflow that comments on a pull request. Node runs its script on a make-believe GitHub."""

import json
import shutil
from importlib.resources import files

import pytest
import yaml
from markdown_it import MarkdownIt

from tests.project.conftest import run
from tests.results import record, write

TEMPLATES = files("lowp_kernels.commits.init") / "templates"
WORKFLOW = yaml.safe_load((TEMPLATES / "comment.yml.jinja").read_text())
STEPS = WORKFLOW["jobs"]["comment"]["steps"]
BOT = {"login": "github-actions[bot]"}
GITHUB = """
const { script, payload, pulls, comments } = JSON.parse(process.argv[1]);
const write = (action) => async (request) => console.log(JSON.stringify({ action, ...request }));
const github = {
  paginate: async (list, request) => list(request),
  rest: {
    pulls: { list: ({ head }) => pulls.filter((pull) => pull.head.label === head) },
    issues: {
      listComments: () => comments,
      createComment: write("create"),
      updateComment: write("update"),
    },
  },
};
const context = { payload, repo: { owner: "us", repo: "kernels" } };
process.env.RUNNER_TEMP = process.cwd();
const step = new (async () => {}).constructor("github", "context", "core", "require", script);
step(github, context, { info() {} }, require);
"""


@pytest.fixture
def comment(tmp_path):
    """Runs the script after a fork's gate, and gives the requests by which it wrote."""
    if not shutil.which("node"):
        pytest.skip("node is not installed")

    def post(verdicts, comments=(), sha="new"):
        (tmp_path / "lowp").mkdir(exist_ok=True)
        if verdicts is not None:
            (tmp_path / "lowp/lowp.md").write_text(verdicts)
        gate = {"head_sha": sha, "head_branch": "fix", "conclusion": "failure", "html_url": "run"}
        gate |= {"repository": {"id": 1}, "head_repository": {"id": 2, "owner": {"login": "fork"}}}
        pulls = [
            {"number": 6, "head": {"label": "other:fix", "sha": "new"}},
            {"number": 7, "head": {"label": "fork:fix", "sha": "new"}},
        ]
        world = {"script": STEPS[-1]["with"]["script"], "payload": {"workflow_run": gate}}
        world |= {"pulls": pulls, "comments": comments}
        output = run("node", "-e", GITHUB, json.dumps(world), cwd=tmp_path).stdout
        return list(map(json.loads, output.splitlines()))

    return post


def test_it_may_only_comment_and_runs_nothing_of_the_pull_request():
    assert WORKFLOW["permissions"] == {"actions": "read", "pull-requests": "write"}
    used = [step["uses"].partition("@")[0] for step in STEPS]
    assert used == ["actions/download-artifact", "actions/github-script"]
    assert "${{" not in STEPS[-1]["with"]["script"]
    (gate,) = WORKFLOW[True]["workflow_run"]["workflows"]  # YAML reads the key `on` as true.
    assert f"\nname: {gate}\n" in (TEMPLATES / "workflow.yml.jinja").read_text()


def test_one_comment_is_made_and_then_updated(comment, cli, tmp_path):
    runs = write("a.json", record()), write("b.json", record(misrounded=1))
    cli("diff", *runs, "--markdown", "gate.md")
    verdicts = (tmp_path / "gate.md").read_text()
    (first,) = comment(verdicts)
    assert (first["action"], first["issue_number"]) == ("create", 7)
    assert first["body"].endswith(f"\n\n{verdicts}")

    others = [
        {"id": 1, "user": {"login": "someone"}, "body": first["body"]},
        {"id": 2, "user": BOT, "body": "Coverage"},
    ]
    (second,) = comment("Passed", [*others, {"id": 3, "user": BOT, "body": first["body"]}])
    assert (second["action"], second["comment_id"]) == ("update", 3)


def test_an_old_run_says_nothing_and_a_broken_one_says_so(comment):
    (request,) = comment(None)
    assert "ended in failure.\n\nIt gave no verdicts." in request["body"]
    assert comment("Passed", sha="old") == []


@pytest.mark.parametrize(
    "text", ["@team", "[a](b)", "<img src=x>", "https://example.invalid", "/merge", "&#64;team"]
)
def test_what_a_fork_wrote_stays_text(comment, text):
    (request,) = comment(f"```\n```\r{text}\n" + "x" * 70_000)
    *_, last = MarkdownIt().parse(request["body"])
    assert (last.type, text in last.content) == ("code_block", True)
    assert len(request["body"]) <= 65536
