"""Private. The `lowp` command: one file per subcommand."""

import io
import signal
import sys
from typing import NoReturn

import typer

from lowp_kernels.cli.backends import backends
from lowp_kernels.cli.bisect import bisect
from lowp_kernels.cli.cases import cases
from lowp_kernels.cli.compare import compare
from lowp_kernels.cli.continuous import continuous
from lowp_kernels.cli.diff import diff
from lowp_kernels.cli.explain import explain
from lowp_kernels.cli.init import init
from lowp_kernels.cli.releases import releases
from lowp_kernels.cli.report import report
from lowp_kernels.cli.run import run
from lowp_kernels.cli.status import BAD_USAGE, INTERRUPTED, UsageError, say
from lowp_kernels.cli.sweep import sweep
from lowp_kernels.ops.definition import ReferenceFaultError

app = typer.Typer(
    help="Speed and ULP error of low-precision kernels.",
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "token_normalize_func": str.lower},
)
for command in (
    *(backends, cases, compare, explain, sweep),
    *(init, diff, continuous, run, bisect, releases, report),
):
    app.command()(command)


def main() -> NoReturn:
    # A terminated run keeps its rows, as one stopped by Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    try:
        status = app(sys.argv[1:] or ["--help"], prog_name="lowp", standalone_mode=False)
    except (UsageError, OSError, ReferenceFaultError) as error:
        say(f"error: {error}")
        status = BAD_USAGE
    except typer.TyperException as error:
        say(f"error: {error.format_message()}")
        status = BAD_USAGE
    except (KeyboardInterrupt, typer.Abort):
        status = INTERRUPTED
    sys.exit(status or 0)
