"""The command-line flags that several commands take, as annotations that Typer reads."""

import inspect
from collections.abc import Callable
from functools import partial, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeAlias

import typer

from lowp_kernels.support.status import validate_timeout

if TYPE_CHECKING:
    from lowp_kernels.cases.selection import Choice

Many = list[str] | None  # The values of a flag that may be repeated.
Chosen: TypeAlias = "Choice"  # For a command's annotation: importing `Choice` would slow help.


def flag(metavar: str, text: str, *names: str, **settings: Any) -> object:
    return typer.Option(*names, metavar=metavar, help=text, **settings)


def argument(metavar: str, text: str) -> object:
    return typer.Argument(metavar=metavar, help=text)


def _valid_timeout(value: float) -> float:
    return validate_timeout(value, "--timeout")


_select = partial(flag, rich_help_panel="Select (repeatable)")
_override = partial(flag, rich_help_panel="Override (repeatable; OPERAND=VALUE is for one operand)")

Backend = Annotated[Many, _select("NAME|FILE", "Default: all installed.")]
OwnBackend = Annotated[Many, _select("NAME|FILE", "Default: the project's own.")]
Accuracy = Annotated[Many, _select("CLASS", "exact, fast, unspecified.")]
Timeout = Annotated[
    float, flag("SECONDS", "Stop a kernel that is silent for this long.", callback=_valid_timeout)
]
Environment = Annotated[str | None, flag("NAME", "As asv takes it: a name, or TYPE[:PYTHON].")]
Json = Annotated[Path | None, flag("FILE", "Write the records.")]
Html = Annotated[Path | None, flag("DIR", "Write DIR/index.html.")]
Markdown = Annotated[Path | None, flag("FILE", "Write it for a pull request.")]
GithubBenchmark = Annotated[Path | None, flag("FILE", "Write it for github-action-benchmark.")]
DataValues = Annotated[
    bool, flag("", "Let the site show values from your own data.", "--data-values")
]
Junit = Annotated[Path | None, flag("FILE", "Write it as JUnit XML.")]


def _choice(
    op: Annotated[Many, _select("OP", "Yours, or one that `lowp backends` lists.", "--op")] = None,
    dtype: Annotated[Many, _select("FORMAT", "The main operand's, or OPERAND=FORMAT.")] = None,
    case: Annotated[Many, _select("ID", "One whole case, by its id.")] = None,
    shape: Annotated[Many, _override("SHAPE", "3x5, 3,5 or [3, 5].", "--shape")] = None,
    set: Annotated[Many, _override("NAME=VALUE", "An option of the op, as axis=0.")] = None,
    input: Annotated[Many, _override("KIND|FILE", "As cancelling, or FILE[:PATTERN].")] = None,
    layout: Annotated[Many, _override("NAME", "contiguous, channels_last, transposed.")] = None,
    threads: Annotated[Many, _override("N|all", "How many threads to use.")] = None,
) -> "Choice":
    from lowp_kernels.cases.selection import Choice

    return Choice(*(x or () for x in (op, dtype, shape, set, input, layout, threads, case)))


def choosing_cases(command: Callable[..., int]) -> Callable[..., int]:
    """Give a command the flags of `_choice`, which it gets as a `Choice` in its first argument."""
    shared = inspect.signature(_choice).parameters
    _, *others = inspect.signature(command).parameters.values()

    @wraps(command)
    def run(**given: Any) -> int:
        return command(_choice(**{name: given.pop(name) for name in shared}), **given)

    # Typer finds a command's flags in its signature.
    parameters = [p.replace(kind=p.KEYWORD_ONLY) for p in (*shared.values(), *others)]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {p.name: p.annotation for p in parameters}
    return run
