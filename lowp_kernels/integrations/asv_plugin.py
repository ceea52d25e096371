"""asv's plugin: the environment type `lowp`, and the gate behind `asv continuous`.

asv imports a configuration's plugins after it has parsed the command line, and has no hook for a
command. So `setup` wraps the method that it looks up next.
"""

import argparse
import copy
import os
import re
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

from asv.commands.continuous import Continuous
from asv.console import log
from asv.machine import MachineCollection
from asv.util import ProcessError, UserError

from lowp_kernels.commits import environment  # noqa: F401 (gives asv the type `lowp`)
from lowp_kernels.support import status
from lowp_kernels.support.names import listing
from lowp_kernels.support.status import BAD_USAGE, FAILED, INTERRUPTED, UsageError

_Command = Callable[..., Any]


def _for_other_benchmarks(args: argparse.Namespace) -> list[str]:
    """List the flags that are about asv's own way of timing and comparing."""
    attributes = [name for name in args.attribute or () if name not in ("timeout", "cpu_affinity")]
    asked = {
        "--no-stats": not args.use_stats,
        "--append-samples": args.append_samples,
        "--no-interleave-rounds": args.interleave_rounds is False,
        **{f"-a {name}": True for name in attributes},
    }
    return [flag for flag, is_asked in asked.items() if is_asked]


@contextmanager
def _on_cores(cores: Sequence[int] | None) -> Iterator[None]:
    """Keep this process, and so each worker that it starts, on the cores of --cpu-affinity."""
    if not cores:
        yield
        return
    if sys.platform != "linux":
        raise UsageError("--cpu-affinity needs Linux")
    allowed = os.sched_getaffinity(0)
    if not allowed.issuperset(cores):
        raise UsageError(f"--cpu-affinity may name only these cores: {sorted(allowed)}")
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)


def _run_others(own: _Command, conf: Any, args: argparse.Namespace, outcome: Any) -> int:
    args = copy.copy(args)
    args.bench = [f"^(?:{'|'.join(map(re.escape, outcome.others))})$"]
    args.machine = outcome.machine["machine"]
    with tempfile.TemporaryDirectory() as folder:
        # So that it stores beside the gate, and asks no questions on a new machine.
        machines = str(Path(folder, "machines.json"))
        MachineCollection.save(args.machine, outcome.machine, _path=machines)
        try:
            # It returns True for a regression, and 1 or 2 if it could not measure.
            code = own(conf, args, _machine_file=machines)
        except (ProcessError, UserError) as error:
            log.error(str(error))
            code = BAD_USAGE
        finally:
            log.flush()
    return FAILED if code is True else BAD_USAGE if code else 0


def _gate(own: _Command, conf: Any, args: argparse.Namespace) -> int:
    from lowp_kernels.commits.project import Project
    from lowp_kernels.integrations import asv_continuous
    from lowp_kernels.report.outputs import VerdictOutputs

    outcome, statuses = asv_continuous.Outcome(), []
    try:
        project = Project(Path.cwd(), Path(args.config) if args.config else None)
        cores = (args.attribute or {}).get("cpu_affinity")
        with nullcontext() if args.verbose else status.logs_silenced(), _on_cores(cores):
            asv_continuous.run(outcome, project, args)
        theirs = _run_others(own, conf, args, outcome) if outcome.others else None
    except (KeyboardInterrupt, OSError, UserError, ValueError) as error:
        is_stopped = isinstance(error, KeyboardInterrupt)
        problem = "interrupted before every case was settled" if is_stopped else str(error)
        if not outcome.comparisons:
            raise error if is_stopped else UsageError(problem) from None
        outcome.comparisons[-1].problems.append(problem)
        statuses, theirs = [INTERRUPTED] * is_stopped, None
    if (flags := _for_other_benchmarks(args)) and outcome.comparisons:
        note = f"The gate has its own way of timing, so it ignores {listing(flags)}."
        outcome.comparisons[-1].notes.append(note)
    outputs = VerdictOutputs(None, None)
    statuses += [outputs.publish(x, every_row=not args.only_changed) for x in outcome.comparisons]
    if theirs is not None and outcome.comparisons:
        verdict = {0: "passed", FAILED: "regressed", BAD_USAGE: "could not all be measured"}
        print(f"The project's other benchmarks, which asv shows above, {verdict[theirs]}.")
    return max([*statuses, theirs or 0])


def setup() -> None:
    own = Continuous.run_from_conf_args
    if own.__module__ == __name__:
        return

    def run_from_conf_args(conf: Any, args: argparse.Namespace, **options: Any) -> Any:
        return status.status_of(partial(_gate, own, conf, args))

    Continuous.run_from_conf_args = staticmethod(run_from_conf_args)
