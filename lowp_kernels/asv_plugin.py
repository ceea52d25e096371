"""The plugin for asv, which users' configurations name as `lowp_kernels.asv_plugin`.

It gives asv the environment type `lowp`, and sends `asv continuous` through our gate. asv imports
a plugin after it has parsed the command line, and has no hook for a command. So `setup` wraps the
method that asv looks up next.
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
from typing import TYPE_CHECKING

from asv.commands.continuous import Continuous
from asv.config import Config
from asv.console import log
from asv.machine import MachineCollection
from asv.util import ProcessError, UserError

from lowp_kernels.commits import environment  # noqa: F401 (gives asv the type `lowp`)
from lowp_kernels.support import status
from lowp_kernels.support.names import listing
from lowp_kernels.support.status import BAD_USAGE, FAILED, INTERRUPTED, UsageError

if TYPE_CHECKING:
    from lowp_kernels.integrations.asv_continuous import Outcome

_Command = Callable[..., int | None]


def _ignored_flags(args: argparse.Namespace) -> list[str]:
    """List the given flags that tune asv's own timing and comparison, which the gate ignores."""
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


def _run_other_benchmarks(
    asv_command: _Command, conf: Config, args: argparse.Namespace, outcome: "Outcome"
) -> int:
    """Have asv compare the project's other benchmarks, and give that as one of our statuses."""
    args = copy.copy(args)
    args.bench = [f"^(?:{'|'.join(map(re.escape, outcome.other_benchmarks))})$"]
    args.machine = outcome.machine["machine"]
    with tempfile.TemporaryDirectory() as folder:
        # This file makes asv store results under the gate's machine name, and ask no questions.
        machines = str(Path(folder, "machines.json"))
        MachineCollection.save(args.machine, outcome.machine, _path=machines)
        try:
            # asv returns True for a regression, and 1 or 2 if it could not measure.
            code = asv_command(conf, args, _machine_file=machines)
        except (ProcessError, UserError) as error:
            log.error(str(error))
            code = BAD_USAGE
        finally:
            log.flush()
    return FAILED if code is True else BAD_USAGE if code else 0


def _continuous(asv_command: _Command, conf: Config, args: argparse.Namespace) -> int:
    """Gate the benchmarks from `lk.asv_suite`, leave the rest to asv, and give the worst status."""
    from lowp_kernels.commits.project import Project
    from lowp_kernels.integrations.asv_continuous import Outcome, gate_suite
    from lowp_kernels.report.outputs import VerdictOutputs

    outcome = Outcome()
    statuses = []
    asv_status = None
    try:
        project = Project(Path.cwd(), Path(args.config) if args.config else None)
        cores = (args.attribute or {}).get("cpu_affinity")
        with nullcontext() if args.verbose else status.logs_silenced(), _on_cores(cores):
            gate_suite(outcome, project, args)
        if outcome.other_benchmarks:
            asv_status = _run_other_benchmarks(asv_command, conf, args, outcome)
    except KeyboardInterrupt:
        if not outcome.comparisons:
            raise
        outcome.comparisons[-1].problems.append("interrupted before every case was settled")
        statuses.append(INTERRUPTED)
    except (OSError, UserError, ValueError) as error:
        if not outcome.comparisons:
            raise UsageError(str(error)) from None
        outcome.comparisons[-1].problems.append(str(error))
    if (flags := _ignored_flags(args)) and outcome.comparisons:
        note = f"The gate has its own way of timing, so it ignores {listing(flags)}."
        outcome.comparisons[-1].notes.append(note)
    outputs = VerdictOutputs(None, None)  # It prints, and is given no files to write.
    statuses += [outputs.publish(x, every_row=not args.only_changed) for x in outcome.comparisons]
    if asv_status is not None and outcome.comparisons:
        verdict = {0: "passed", FAILED: "regressed", BAD_USAGE: "could not all be measured"}
        print(f"The project's other benchmarks, which asv shows above, {verdict[asv_status]}.")
    return max([*statuses, asv_status or 0])


def setup() -> None:
    """Put the gate in the place of `asv continuous`. asv calls this when it loads the plugin."""
    asv_command = Continuous.run_from_conf_args
    if asv_command.__module__ == __name__:  # It is wrapped already.
        return

    def run_from_conf_args(conf: Config, args: argparse.Namespace, **options: object) -> int:
        return status.status_of(partial(_continuous, asv_command, conf, args))

    Continuous.run_from_conf_args = staticmethod(run_from_conf_args)
