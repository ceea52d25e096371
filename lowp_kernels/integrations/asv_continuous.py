"""`asv continuous` with our plugin: our benchmarks go through the gate, and are stored."""

import contextlib
import json
import os
import re
import tempfile
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any

from asv.benchmarks import Benchmarks
from asv.commands import make_argparser
from asv.repo import get_repo
from asv.runner import BENCHMARK_RUN_SCRIPT
from asv.util import ProcessError, UserError, check_output

from lowp_kernels.commits.builds import Build, Builder
from lowp_kernels.commits.case_list import ListedCase, bound_to, dropped_cases, todays_cases
from lowp_kernels.commits.configuration import PYTHON
from lowp_kernels.commits.gate import compare_commits, settings_for
from lowp_kernels.commits.git import HistoryError
from lowp_kernels.commits.project import Project
from lowp_kernels.commits.selection import Selection, listed_at, resolved, validate_backends
from lowp_kernels.commits.suite_files import store_of
from lowp_kernels.plugin._discovery import is_file_name
from lowp_kernels.records import asv_format
from lowp_kernels.records.record import Commit
from lowp_kernels.regression.settings import Settings
from lowp_kernels.regression.verdict import Comparison
from lowp_kernels.support.status import say, validate_timeout


@dataclass
class Outcome:
    comparisons: list[Comparison] = field(default_factory=list)
    """One for each environment, if any of our benchmarks was chosen."""
    others: list[str] = field(default_factory=list)
    """The project's own benchmarks that were chosen, as asv's --bench sees them."""
    machine: dict[str, Any] = field(default_factory=dict)


def _discover_in(project: Project, build: Build) -> list[dict[str, Any]]:
    """As asv does it, but in a build that the gate has anyway."""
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


def _discover(builder: Builder, commit: Commit) -> list[dict[str, Any]]:
    project, build = builder.project, builder.build(commit)
    try:
        return _discover_in(project, build)
    except HistoryError:
        if builder.environment.can_install_project():
            # The project's own benchmarks may need what only asv's own installation has.
            with contextlib.suppress(ProcessError, UserError):
                conf, environments = project.conf, [builder.environment]
                found = Benchmarks.discover(conf, get_repo(conf), environments, [commit.hash])
                return list(found.values())
        raise


def _chosen(benchmarks: Any, name: str) -> Iterator[tuple[str, ...]]:
    """The parameters that --bench leaves, each as its repr."""
    combinations = list(product(*benchmarks[name]["params"]))
    return (combinations[index] for index in benchmarks.benchmark_selection[name] or ())


def _others(benchmarks: Any) -> Iterator[str]:
    for name, benchmark in benchmarks.items():
        if not benchmark["params"]:
            yield name
        elif not asv_format.figure_of(name, benchmark["params"]):
            yield from (f"{name}({', '.join(params)})" for params in _chosen(benchmarks, name))


def _with_dropped(
    project: Project, benchmark: dict[str, Any], commits: tuple[Commit, Commit]
) -> dict[str, Any]:
    """The suite is the working tree's, so a change could hide a regression by editing it."""
    if not asv_format.figure_of(benchmark["name"], params := benchmark["params"]):
        return benchmark
    old_backends, new_backends = (listed_at(project, commit) for commit in commits)
    cases = [case.id for case in dropped_cases(project, *commits)]
    kernels = [x + kind for x in old_backends if x not in new_backends for kind in ("", ":fast")]
    more = zip(params, (cases, kernels), strict=True)
    return benchmark | {"params": [[*dict.fromkeys([*own, *map(repr, x)])] for own, x in more]}


def _chosen_kernels(
    project: Project, benchmarks: Any, args: Namespace
) -> dict[tuple[str, str, str], bool]:
    """Say whether to time each of our benchmarks, by its case, source and class."""
    wanted: dict[tuple[str, str, str], bool] = {}
    for name, benchmark in benchmarks.items():
        figure = asv_format.figure_of(name, benchmark["params"])
        for params in _chosen(benchmarks, name) if figure else ():
            case, kernel = map(asv_format.param_text, params)
            source, _, accuracy = benchmark.get("sources", {}).get(kernel, kernel).partition(":")
            if is_file_name(source):
                source = str((project.repository.root / source).resolve())
            is_timed = figure == "time_call" and not args.quick
            wanted[case, source, accuracy] = is_timed or wanted.get((case, source, accuracy), False)
    return wanted


def _selection(
    project: Project, benchmarks: Any, args: Namespace, commits: tuple[Commit, Commit]
) -> Selection | None:
    """Choose what --bench leaves of the suite. With no --bench, add all that `lowp` would run."""
    wanted, today = _chosen_kernels(project, benchmarks, args), todays_cases(project)
    is_whole = not args.bench
    if not (wanted or (is_whole and (today or project.settings.backends))):
        return None
    listed = [*bound_to(project, commits[1], today or ()), *dropped_cases(project, *commits)]
    place = f"the suite in {os.path.relpath(project.benchmarks)}"
    others = bound_to(project, commits[1], [ListedCase(case, place) for case, _, _ in wanted])
    by_id = {case.id: case for case in (*others, *reversed(listed))}
    sources = [source for _, source, _ in wanted]
    if is_whole:
        sources += resolved(project.settings.backends, project.source)
    # One that the head has dropped comes from the base's own settings.
    dropped = set(listed_at(project, commits[0])) - set(listed_at(project, commits[1]))
    return Selection(
        choice=None,
        backends=list(dict.fromkeys([x for x in sources if x not in dropped] or sources)),
        accuracies=(),
        timeout=_timeout(args),
        environment=None,
        listed=listed if is_whole else (),
        suite={(by_id[case], name, kind): x for (case, name, kind), x in wanted.items()},
        is_whole=is_whole,
        is_timed=not args.quick,
        timeout_flag="-a timeout=SECONDS",
    )


def _timeout(args: Namespace) -> float:
    return validate_timeout((args.attribute or {}).get("timeout", 60), "-a timeout")


def _environments(project: Project, args: Namespace) -> list[Any]:
    """Another Python cannot use our lowp-kernels, so it serves only if none has ours."""
    found = project.asv_environments(args.env_spec)
    chosen = [one for one in found if one.python == PYTHON or args.env_spec] or found
    for other in (one for one in found if one not in chosen):
        say(f"note: the gate leaves out {other.name}, which has another Python")
    return chosen


def _check_arguments(args: Namespace) -> None:
    for pattern in args.bench or ():
        try:
            re.compile(pattern)
        except re.error as error:
            raise HistoryError(f"--bench {pattern!r} is no regular expression: {error}") from None
    if not 1 < args.factor < 1e300:
        raise HistoryError(f"--factor must be above 1, as 1.1 for 10% slower, not {args.factor:g}")
    _timeout(args)


def _settings(comparison: Comparison, project: Project, base: Commit, args: Namespace) -> Settings:
    settings = settings_for(comparison, project, base)
    # asv's default must not override the settings. A value that was typed is another object.
    if args.factor is make_argparser()[1].choices["continuous"].get_default("factor"):
        return settings
    return settings.with_slowdown(100 * (args.factor - 1))


def run(outcome: Outcome, project: Project, args: Namespace) -> None:
    """Fills `outcome`, which keeps its verdicts if this is interrupted."""
    _check_arguments(args)
    head = args.branch or project.conf.branches[0] or "HEAD"
    commits = project.repository.commit(args.base or f"{head}^"), project.repository.commit(head)
    todays_cases(project)  # A mistake in it costs no build.
    store = store_of(project, tidy=not args.quick)
    with project.alone():
        outcome.machine = store.this_machine(args.machine)
        for environment in (environments := _environments(project, args)):
            builder, comparison = Builder(project, environment), Comparison("", "")
            listed = _discover(builder, commits[1])
            whole = [_with_dropped(project, benchmark, commits) for benchmark in listed]
            benchmarks = Benchmarks(project.conf, whole, args.bench or ())
            outcome.others = list(_others(benchmarks))
            if not (selection := _selection(project, benchmarks, args, commits)):
                break
            validate_backends(project, selection.backends, commits)
            outcome.comparisons.append(comparison)
            comparison.notes += [f"This is in {environment.name}."] * (len(environments) > 1)
            if commits[1] == project.repository.commit("HEAD") and project.repository.has_edits:
                comparison.notes.append(
                    "Uncommitted changes were not measured: `lowp continuous BASE` has them."
                )
            if args.quick or not (selection.is_whole or any((selection.suite or {}).values())):
                comparison.notes.append("Times were not compared.")
            settings = _settings(comparison, project, commits[0], args)
            runs = compare_commits(comparison, builder, commits, selection, settings)
            if not args.quick:
                store.add_benchmarks(listed)
                for commit, measured in zip(commits, runs, strict=True):
                    store.add(outcome.machine, environment, commit, measured)
    if not (outcome.comparisons or outcome.others):
        raise HistoryError(
            f"no benchmark in {project.benchmarks} is chosen: --bench is matched against names "
            "such as kernels.Kernels.time_call('CASE', 'BACKEND')"
        )
