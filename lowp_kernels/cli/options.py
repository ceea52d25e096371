"""The options that several commands take."""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeAlias

import typer

from lowp_kernels.support.names import choose
from lowp_kernels.support.status import check_timeout, checking_arguments

if TYPE_CHECKING:
    from lowp_kernels.cases.selection import Choice

Many = list[str] | None
Chosen: TypeAlias = "Choice"


def _select(flag: str, metavar: str, text: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=text, rich_help_panel="Select (repeatable)")


def _override(flag: str, metavar: str, text: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=text, rich_help_panel="Override (repeatable)")


Op = Annotated[Many, _select("--op", "OP", "Your own, or one that `lowp backends` lists.")]
Dtype = Annotated[Many, _select("--dtype", "FORMAT", "The input's format, or OPERAND=FORMAT.")]
CaseId = Annotated[Many, _select("--case", "ID", "One whole case, by its id.")]
Backend = Annotated[Many, _select("--backend", "NAME|FILE", "Default: all installed.")]
OwnBackend = Annotated[Many, _select("--backend", "NAME|FILE", "Default: the project's own.")]
Accuracy = Annotated[Many, _select("--accuracy", "CLASS", "exact, fast, unspecified.")]
Shape = Annotated[Many, _override("--shape", "SHAPE", "3x5, 3,5 or [3, 5], or OPERAND=SHAPE.")]
Setting = Annotated[
    Many, _override("--set", "NAME=VALUE", "An option of the op: axis=0, dtype=bf16.")
]
Kind = Annotated[
    Many,
    _override(
        "--input",
        "KIND|FILE",
        "A kind such as cancelling, FILE or FILE:PATTERN. OPERAND= may come first.",
    ),
]
Layout = Annotated[
    Many,
    _override("--layout", "LAYOUT", "contiguous, channels_last or transposed, or OPERAND=LAYOUT."),
]
Threads = Annotated[Many, _override("--threads", "N|all", "How many threads to use.")]
Timeout = Annotated[
    float,
    typer.Option(
        metavar="SECONDS",
        help="Stop a kernel that is silent for this long.",
        callback=lambda value: check_timeout(value),
    ),
]
Budget = Annotated[
    float | None,
    typer.Option(metavar="SECONDS", help="Retest times for no longer. Default: the settings'."),
]
Environment = Annotated[
    str | None, typer.Option(metavar="NAME", help="As asv takes it: a name, or TYPE[:PYTHON].")
]
Json = Annotated[Path | None, typer.Option(metavar="FILE", help="Write the records.")]
Html = Annotated[Path | None, typer.Option(metavar="DIR", help="Write DIR/index.html.")]
Markdown = Annotated[Path | None, typer.Option(metavar="FILE", help="Write it for a pull request.")]
Junit = Annotated[Path | None, typer.Option(metavar="FILE", help="Write it as JUnit XML.")]


def _choice(
    op: Op = None,
    dtype: Dtype = None,
    case: CaseId = None,
    shape: Shape = None,
    setting: Setting = None,
    kind: Kind = None,
    layout: Layout = None,
    threads: Threads = None,
) -> "Choice":
    from lowp_kernels.cases.selection import Choice

    return Choice(*(x or () for x in (op, dtype, shape, setting, kind, layout, threads, case)))


def choosing_cases(command: Callable[..., int]) -> Callable[..., int]:
    """Gives a command the flags that choose cases. It gets them together, as its first argument."""
    shared = inspect.signature(_choice).parameters
    _, *own = inspect.signature(command).parameters.values()

    @wraps(command)
    def run(**given: Any) -> int:
        return command(_choice(**{name: given.pop(name) for name in shared}), **given)

    parameters = [p.replace(kind=p.KEYWORD_ONLY) for p in (*shared.values(), *own)]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {p.name: p.annotation for p in parameters}
    return run


def accuracies_of(names: Many) -> list[str]:
    from lowp_kernels.plugin._backend import ACCURACIES

    with checking_arguments():
        return [choose("accuracy", name, ACCURACIES) for name in names or ()]
