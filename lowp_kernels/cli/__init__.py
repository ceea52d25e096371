"""Private. The `lowp` command, with a function for each subcommand.

Each subcommand imports what it needs when it runs, so that help does not wait for pandas or asv.
"""

import sys
from importlib import import_module
from typing import Annotated, NoReturn

import typer

from lowp_kernels.cli.gating import bisect, continuous, diff, init
from lowp_kernels.cli.history import releases, report, run
from lowp_kernels.cli.measuring import backends, cases, check, compare, explain, sweep
from lowp_kernels.support.status import UsageError, status_of

app = typer.Typer(
    help="Speed and ULP error of low-precision kernels.",
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "token_normalize_func": str.lower},
)
# Help lists them in this order.
for _command in (
    *(check, backends, cases, compare, explain, sweep),
    *(init, diff, continuous, run, bisect, releases, report),
):
    app.command()(_command)


@app.callback(invoke_without_command=True)
def _options(version: Annotated[bool, typer.Option("--version", help="Show it.")] = False) -> None:
    if version:
        print("lowp", import_module("importlib.metadata").version("lowp-kernels"))
        raise typer.Exit


def _run() -> int:
    """Run the subcommand, and turn Typer's exceptions into those that `status_of` reports."""
    try:
        return app(sys.argv[1:] or ["--help"], prog_name="lowp", standalone_mode=False) or 0
    except typer.TyperException as error:
        raise UsageError(error.format_message()) from None
    except typer.Abort:
        raise KeyboardInterrupt from None


def main() -> NoReturn:
    sys.exit(status_of(_run))
