"""The commands that set the gate up, and judge the change between two runs or commits.

Each returns its exit status, and its docstring is its `--help`. An error during a comparison is
published as one of its problems, so that the Markdown and JUnit files say why it did not pass.
"""

import os
from pathlib import Path
from typing import Annotated

from lowp_kernels.cli import options
from lowp_kernels.cli.options import argument, flag
from lowp_kernels.support.names import choose, listing, plain
from lowp_kernels.support.status import INTERRUPTED, UsageError, as_usage_errors, say


def init(
    backend: options.OwnBackend = None,
    source: Annotated[str | None, flag("ADDRESS", "Where the workflow gets lowp-kernels.")] = None,
    timeout: options.Timeout = 60,
) -> int:
    """Set this repository up for asv and the gate. Nothing is overwritten.

    The gate measures your backends, and the tests that call lk.check or use the lowp fixture.
    """
    from lowp_kernels.cases.selection import Choice
    from lowp_kernels.commits.init.scaffold import Scaffold
    from lowp_kernels.measure.coverage import cases_for

    with as_usage_errors():
        scaffold = Scaffold(Path.cwd())
        named = scaffold.backends(backend or ())
        cases, backends = cases_for(Choice(), named, timeout) if named else ([], [])
        for verb, path in scaffold.write(named, [case.id for case in cases], backends, source):
            print(plain(f"{verb} {os.path.relpath(path)}"))
            scaffold.note_if_ignored(path)
    for note in scaffold.notes:
        say(f"note: {note}")
    try:
        scaffold.require_usable()
    except ValueError as error:
        raise UsageError(f"the gate cannot run here yet: {error}") from None
    place = os.path.relpath(scaffold.folder)
    where = "this folder" if place == "." else plain(place)
    if scaffold.tests:
        places = listing("this folder" if x == "." else x for x in scaffold.tests)
        print(plain(f"The gate measures the tests in {places} that use lk.check or lowp."))
    print(f"Commit these. In {where}, `asv continuous HEAD~1 HEAD` then gates a commit.")
    return 0


def diff(
    old: Annotated[Path, argument("OLD.json", "The results to hold to.")],
    new: Annotated[Path, argument("NEW.json", "The results to judge.")],
    markdown: options.Markdown = None,
    junit: options.Junit = None,
) -> int:
    """Fail if stored results are less accurate or slower than earlier ones.

    The files come from `lowp compare --json`, `lowp check --json`, asv or pytest-benchmark.
    """
    from lowp_kernels.records.files import read_run
    from lowp_kernels.regression.diff import diff as compare_runs
    from lowp_kernels.regression.settings import load_settings
    from lowp_kernels.regression.verdict import Comparison
    from lowp_kernels.report.outputs import VerdictOutputs

    outputs, names = VerdictOutputs(markdown, junit, old, new), (str(old), str(new))
    try:
        given = read_run(old), read_run(new), names, load_settings(Path.cwd())
    except (OSError, ValueError) as error:
        return outputs.publish(Comparison(*names, problems=[str(error)]))
    return outputs.publish(compare_runs(*given))


@options.choosing_cases
def continuous(
    choice: options.Chosen,
    base: Annotated[str, argument("BASE", "The commit to hold to.")],
    head: Annotated[str | None, argument("[HEAD]", "Default: the working tree, as it is.")] = None,
    backend: options.OwnBackend = None,
    accuracy: options.Accuracy = None,
    markdown: options.Markdown = None,
    junit: options.Junit = None,
    timeout: options.Timeout = 60,
    budget: Annotated[float | None, flag("SECONDS", "Stop retesting times after this.")] = None,
    environment: options.Environment = None,
) -> int:
    """Measure two commits in turns, and fail if the second is less accurate or slower."""
    from lowp_kernels.commits.gate import run_gate
    from lowp_kernels.commits.selection import validate_selection
    from lowp_kernels.regression.verdict import Comparison
    from lowp_kernels.report.outputs import VerdictOutputs

    if budget is not None and not budget >= 0:
        raise UsageError(f"--budget must be zero or more, not {budget:g}")
    selection = validate_selection(choice, backend, accuracy, timeout, environment)
    outputs = VerdictOutputs(markdown, junit)

    comparison = Comparison(base, head or "the working tree")
    try:
        run_gate(comparison, (base, head), selection, outputs.paths, budget)
    except (OSError, ValueError) as error:
        comparison.problems.append(str(error))
    except KeyboardInterrupt:
        comparison.problems.append("interrupted before every case was settled")
        outputs.publish(comparison)
        return INTERRUPTED
    return outputs.publish(comparison)


@options.choosing_cases
def bisect(
    choice: options.Chosen,
    old: Annotated[str, argument("OLD", "A commit from before the change.")],
    new: Annotated[str, argument("[NEW]", "One from after it.")] = "HEAD",
    backend: options.OwnBackend = None,
    accuracy: options.Accuracy = None,
    metric: Annotated[str | None, flag("error|memory|speed", "Default: whichever changed.")] = None,
    timeout: options.Timeout = 60,
    environment: options.Environment = None,
) -> int:
    """Find the commit that changed a case's error, memory or speed."""
    from lowp_kernels.commits import bisect as search
    from lowp_kernels.commits.selection import validate_selection
    from lowp_kernels.report.verdicts import print_changes
    from lowp_kernels.support.console import make_console

    selection = validate_selection(choice, backend, accuracy, timeout, environment)

    with as_usage_errors():
        metric = None if metric is None else choose("metric", metric, search.METRICS)
        commits, step = search.bisect((old, new), selection, metric)
    print_changes(make_console(), step)
    if len(commits) > 1:
        print("The change is in one of these commits, of which only the last can be measured:")
    for commit in commits:
        lead = "  " if len(commits) > 1 else "The change is in "
        print(plain(f"{lead}{commit.hash} ({commit.subject})"))
    return 0
