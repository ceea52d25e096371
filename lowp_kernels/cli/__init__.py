"""Private. The `lowp` command: one file per subcommand.

Each imports what it needs when it runs, so that help does not wait for pandas or asv.
"""

import sys
from importlib import import_module
from typing import Annotated, NoReturn

import typer

from lowp_kernels.support.status import UsageError, status_of

app = typer.Typer(
    help="Speed and ULP error of low-precision kernels.",
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "token_normalize_func": str.lower},
)
# Each subcommand is the function NAME in NAME.py. Help lists them in this order.
_MEASURING = "check", "backends", "cases", "compare", "explain", "sweep"
_OVER_COMMITS = "init", "diff", "continuous", "run", "bisect", "releases", "report"
for _name in (*_MEASURING, *_OVER_COMMITS):
    app.command()(getattr(import_module(f"{__name__}.{_name}"), _name))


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
