"""Private. The `lowp` command: one file per subcommand.

Each imports what it needs when it runs, so that help does not wait for pandas or asv.
"""

import sys
from importlib import import_module
from typing import Annotated, NoReturn

import typer

from lowp_kernels.cli.backends import backends
from lowp_kernels.cli.bisect import bisect
from lowp_kernels.cli.cases import cases
from lowp_kernels.cli.check import check
from lowp_kernels.cli.compare import compare
from lowp_kernels.cli.continuous import continuous
from lowp_kernels.cli.diff import diff
from lowp_kernels.cli.explain import explain
from lowp_kernels.cli.init import init
from lowp_kernels.cli.releases import releases
from lowp_kernels.cli.report import report
from lowp_kernels.cli.run import run
from lowp_kernels.cli.sweep import sweep
from lowp_kernels.support.status import UsageError, status_of

app = typer.Typer(
    help="Speed and ULP error of low-precision kernels.",
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "token_normalize_func": str.lower},
)
for command in (
    *(check, backends, cases, compare, explain, sweep),
    *(init, diff, continuous, run, bisect, releases, report),
):
    app.command()(command)


@app.callback(invoke_without_command=True)
def _options(version: Annotated[bool, typer.Option("--version", help="Show it.")] = False) -> None:
    if version:
        print("lowp", import_module("importlib.metadata").version("lowp-kernels"))
        raise typer.Exit


def _run() -> int:
    try:
        return app(sys.argv[1:] or ["--help"], prog_name="lowp", standalone_mode=False) or 0
    except typer.TyperException as error:
        raise UsageError(error.format_message()) from None
    except typer.Abort:
        raise KeyboardInterrupt from None


def main() -> NoReturn:
    sys.exit(status_of(_run))
