"""Our part of `asv continuous`: gates the benchmarks of our suite, and stores both commits.

asv is the benchmark tool, and `args` are its parsed flags. Our *suite* is three of its benchmarks,
one for each *figure*: `time_call`, `track_max_ulp` and `track_misrounded`. Each has two parameters,
a case's id and a kernel, as `BACKEND[:ACCURACY]`. The project's other benchmarks are left to asv.
"""

import contextlib
import json
import os
import re
import tempfile
from argparse import Namespace
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product
from pathlib import Path

from asv.benchmarks import Benchmarks
from asv.commands import make_argparser
from asv.environment import Environment
from asv.repo import get_repo
from asv.runner import BENCHMARK_RUN_SCRIPT
from asv.util import ProcessError, UserError, check_output

from lowp_kernels.commits.builds import Build, Builder
from lowp_kernels.commits.case_list import ListedCase, bound_to, dropped_cases, todays_cases
from lowp_kernels.commits.configuration import PYTHON
from lowp_kernels.commits.gate import compare_commits, settings_for, with_listed_cases
from lowp_kernels.commits.gated_tests.commit_tests import places_at
from lowp_kernels.commits.gated_tests.ids import ChosenTests
from lowp_kernels.commits.git import HistoryError
from lowp_kernels.commits.project import Project
from lowp_kernels.commits.selection import Selection, listed_at, resolved, validate_backends
from lowp_kernels.plugin._discovery import is_file_name
from lowp_kernels.records import asv_format
from lowp_kernels.records.asv_format import AsvMachine, Benchmark
from lowp_kernels.records.pytest_format import TEST
from lowp_kernels.records.record import Commit
from lowp_kernels.records.store import Store
from lowp_kernels.records.store_writer import this_machine
from lowp_kernels.regression.settings import Settings
from lowp_kernels.regression.verdict import Comparison
from lowp_kernels.support.status import say, validate_timeout


@dataclass
class Outcome:
    """What the gate found, and what is left for asv to run."""

    comparisons: list[Comparison] = field(default_factory=list)
    """One for each environment, if any of our benchmarks was chosen."""
    other_benchmarks: list[str] = field(default_factory=list)
    """The project's other benchmarks that were chosen, named as asv's --bench sees them."""
    machine: AsvMachine = field(default_factory=dict)


def _discover_in(project: Project, build: Build) -> list[Benchmark]:
    """List the suite's benchmarks as asv does, but in a build that the gate needs anyway."""
    Benchmarks.check_tree(str(project.benchmarks))
    with tempfile.TemporaryDirectory() as folder:
        listing, interpreter = Path(folder, "benchmarks.json"), build.interpreter
        command = interpreter.python, BENCHMARK_RUN_SCRIPT, "discover", project.benchmarks, listing
        variables = {**(interpreter.environment or {}), **interpreter.variables, "ASV": "true"}
        variables |= {"ASV_CONF_DIR": str(project.folder), "ASV_COMMIT": build.commit.hash}
        variables |= {"ASV_ENV_DIR": str(build.checkout.parent)}
        try:
            check_output(list(map(str, command)), env=variables, cwd=folder, display_error=False)
        except ProcessError as error:
            lines = error.stderr.splitlines()
            raise HistoryError(
                f"asv cannot load {project.benchmarks} with {build.commit}: "
                f"{lines[-1] if lines else error}"
            ) from None
        return json.loads(listing.read_bytes())


def _discover(builder: Builder, commit: Commit) -> list[Benchmark]:
    """List a commit's benchmarks in our build of it, or if that fails, in one of asv's."""
    project, build = builder.project, builder.build(commit)
    if not project.benchmarks.exists() and places_at(project, commit):
        return []  # The project has only tests.
    try:
        return _discover_in(project, build)
    except HistoryError:
        if builder.environment.can_install_project():
            # The project's own benchmarks may need what only asv's own installation has.
            with contextlib.suppress(ProcessError, UserError):
                conf, environments = project.conf, [builder.environment]
                by_name = Benchmarks.discover(conf, get_repo(conf), environments, [commit.hash])
                return list(by_name.values())
        raise


def _chosen_params(benchmarks: Benchmarks, name: str) -> Iterator[tuple[str, ...]]:
    """Yield the combinations of parameters that --bench leaves, each value as its repr."""
    combinations = list(product(*benchmarks[name]["params"]))
    return (combinations[index] for index in benchmarks.benchmark_selection[name] or ())


def _other_benchmarks(benchmarks: Benchmarks) -> Iterator[str]:
    for name, benchmark in benchmarks.items():
        if not benchmark["params"]:
            yield name
        elif not asv_format.figure_of(name, benchmark["params"]):
            yield from (f"{name}({', '.join(x)})" for x in _chosen_params(benchmarks, name))


def _with_dropped(
    project: Project, benchmark: Benchmark, commits: tuple[Commit, Commit]
) -> Benchmark:
    """Put back the cases and kernels that head drops, as that could hide a regression."""
    if not asv_format.figure_of(benchmark["name"], benchmark["params"]):
        return benchmark
    cases = [repr(case.id) for case in dropped_cases(project, *commits)]
    backends = _dropped_backends(project, commits)
    kernels = [repr(backend + suffix) for backend in backends for suffix in ("", ":fast")]
    return {**benchmark, "params": asv_format.merged_params(benchmark["params"], [cases, kernels])}


def _dropped_backends(project: Project, commits: tuple[Commit, Commit]) -> list[str]:
    old, new = (listed_at(project, commit) for commit in commits)
    return [backend for backend in old if backend not in new]


def _chosen_kernels(
    project: Project, benchmarks: Benchmarks, args: Namespace
) -> dict[tuple[str, str, str], bool]:
    """Say whether to time each chosen kernel, by its case, backend and accuracy class."""
    wanted: dict[tuple[str, str, str], bool] = {}
    for name, benchmark in benchmarks.items():
        figure = asv_format.figure_of(name, benchmark["params"])
        for params in _chosen_params(benchmarks, name) if figure else ():
            case, kernel = map(asv_format.param_text, params)
            # Our suite's `sources` maps a kernel's label to its backend's name or file.
            source, _, accuracy = benchmark.get("sources", {}).get(kernel, kernel).partition(":")
            if is_file_name(source):
                source = str((project.repository.root / source).resolve())
            is_timed = figure == "time_call" and not args.quick
            wanted[case, source, accuracy] = is_timed or wanted.get((case, source, accuracy), False)
    return wanted


def _chosen_tests(project: Project, args: Namespace) -> ChosenTests:
    """Match --bench against the names that a test has in asv's results."""
    suite = project.open_store().suite

    def matches(test: str, figures: Iterable[str]) -> bool:
        names = [f"{suite}.{figure}({test!r}, {TEST!r})" for figure in figures]
        return any(re.search(pattern, name) for pattern in args.bench or [""] for name in names)

    return ChosenTests(
        is_wanted=partial(matches, figures=asv_format.FIGURES),
        is_timed=partial(matches, figures=["time_call"]),
    )


def _selection(
    project: Project, benchmarks: Benchmarks, args: Namespace, commits: tuple[Commit, Commit]
) -> Selection | None:
    """Choose what --bench leaves of the suite. With no --bench, add all that `lowp` would run."""
    wanted = _chosen_kernels(project, benchmarks, args)
    is_whole = not args.bench
    has_tests = any(places_at(project, commit) for commit in commits)
    has_backends = wanted or (is_whole and (todays_cases(project) or project.settings.backends))
    if not (has_backends or has_tests):
        return None
    sources = [source for _, source, _ in wanted]
    if is_whole:
        sources += resolved(project.settings.backends, project.source)
    dropped = _dropped_backends(project, commits)  # The base's settings bring those in.
    selection = Selection(
        choice=None,  # No case comes from a catalogue, only from the suite and cases.txt.
        backends=list(dict.fromkeys([x for x in sources if x not in dropped] or sources)),
        accuracies=(),
        timeout=_timeout(args),
        environment=None,
        is_whole=is_whole,
        is_timed=not args.quick,
        timeout_flag="-a timeout=SECONDS",
        tests=_chosen_tests(project, args),
    )
    if not (has_backends or is_whole):
        return selection.of_tests_alone()
    listed = with_listed_cases(project, selection, commits).listed
    place = f"the suite in {os.path.relpath(project.benchmarks)}"
    in_suite = bound_to(project, commits[1], [ListedCase(case, place) for case, _, _ in wanted])
    # The last entry of an id wins, so a message cites its first line in cases.txt if it has one.
    by_id = {case.id: case for case in (*in_suite, *reversed(listed))}
    suite = {(by_id[case], source, kind): x for (case, source, kind), x in wanted.items()}
    return replace(selection, listed=listed if is_whole else (), suite=suite)


def _timeout(args: Namespace) -> float:
    return validate_timeout((args.attribute or {}).get("timeout", 60), "-a timeout")


def _environments(project: Project, args: Namespace) -> list[Environment]:
    """Choose the named environments, or else those whose Python can use this lowp-kernels."""
    environments = project.asv_environments(args.env_spec)
    chosen = [x for x in environments if x.python == PYTHON or args.env_spec] or environments
    for other in (x for x in environments if x not in chosen):
        say(f"note: the gate leaves out {other.name}, which has another Python")
    return chosen


def _validate_arguments(args: Namespace) -> None:
    for pattern in args.bench or ():
        try:
            re.compile(pattern)
        except re.error as error:
            raise HistoryError(f"--bench {pattern!r} is no regular expression: {error}") from None
    if not 1 < args.factor < 1e300:  # The upper limit keeps it finite as a percentage.
        raise HistoryError(f"--factor must be above 1, as 1.1 for 10% slower, not {args.factor:g}")
    _timeout(args)


def _settings(comparison: Comparison, project: Project, base: Commit, args: Namespace) -> Settings:
    """Give the project's settings, with --factor as the threshold of time if it was typed."""
    settings = settings_for(comparison, project, base)
    # A value that was typed is another object than the default, even if the two are equal.
    if args.factor is make_argparser()[1].choices["continuous"].get_default("factor"):
        return settings
    return settings.with_slowdown(100 * (args.factor - 1))


def _notes(project: Project, head: Commit) -> Iterator[str]:
    if head == project.repository.commit("HEAD") and project.repository.has_edits:
        yield "Uncommitted changes were not measured: `lowp continuous BASE` has them."


def gate_suite(outcome: Outcome, project: Project, args: Namespace) -> None:
    """Compare two commits into `outcome`, which keeps its verdicts if this is interrupted."""
    _validate_arguments(args)
    name = args.branch or project.conf.branches[0] or "HEAD"
    base = project.repository.commit(args.base or f"{name}^")
    head = project.repository.commit(name)
    commits = base, head
    todays_cases(project)  # A mistake in the list is reported before anything is built.
    store = project.open_store()
    with project.alone():
        # --quick stores nothing, so it takes a plain reader, which never renames a damaged file.
        reader = Store(store.folder, store.warn)
        outcome.machine = this_machine(reader if args.quick else store, args.machine)
        environments = _environments(project, args)
        for environment in environments:
            builder = Builder(project, environment)
            discovered = _discover(builder, head)
            whole = [_with_dropped(project, benchmark, commits) for benchmark in discovered]
            benchmarks = Benchmarks(project.conf, whole, args.bench or ())
            outcome.other_benchmarks = list(_other_benchmarks(benchmarks))
            if not (selection := _selection(project, benchmarks, args, commits)):
                break
            validate_backends(project, selection.backends, commits)
            comparison = Comparison("", "")  # `compare_commits` fills in the commits' names.
            outcome.comparisons.append(comparison)
            if len(environments) > 1:
                comparison.notes.append(f"This is in {environment.name}.")
            comparison.notes += _notes(project, head)
            settings = _settings(comparison, project, base, args)
            runs = compare_commits(comparison, builder, commits, selection, settings)
            if not (selection.has_backends or comparison.verdicts):
                outcome.comparisons.pop()  # --bench has matched no test either.
                break
            is_timed = any(record.samples for run in runs for record in run.records)
            if not is_timed and any(v.new and v.new.is_measured for v in comparison.verdicts):
                comparison.notes.append("Times were not compared.")
            if not args.quick:
                with store.editing_catalogue() as catalogue:
                    asv_format.add_benchmarks(catalogue, discovered)
                for commit, run in zip(commits, runs, strict=True):
                    with store.editing(outcome.machine, environment, commit) as stored:
                        stored.merge(run)
    if not (outcome.comparisons or outcome.other_benchmarks):
        raise HistoryError(
            f"no benchmark in {project.benchmarks} is chosen: --bench is matched against names "
            "such as kernels.Kernels.time_call('CASE', 'BACKEND')"
        )
