"""The options that several commands take."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from lowp_kernels.support.names import choose

if TYPE_CHECKING:
    from lowp_kernels.measure.catalogue import Choice

Many = list[str] | None


def _select(flag: str, metavar: str, text: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=text, rich_help_panel="Select (repeatable)")


def _override(flag: str, metavar: str, text: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=text, rich_help_panel="Override (repeatable)")


Op = Annotated[Many, _select("--op", "OP", "Your own, or one that `lowp backends` lists.")]
Dtype = Annotated[Many, _select("--dtype", "FORMAT", "The input's format.")]
CaseId = Annotated[Many, _select("--case", "ID", "One whole case, by its id.")]
Backend = Annotated[Many, _select("--backend", "NAME|FILE", "Default: all installed.")]
OwnBackend = Annotated[Many, _select("--backend", "NAME|FILE", "Default: the project's own.")]
Accuracy = Annotated[Many, _select("--accuracy", "CLASS", "exact, fast, unspecified.")]
Shape = Annotated[Many, _override("--shape", "SHAPE", "3x5, 3,5 or [3, 5].")]
Setting = Annotated[
    Many, _override("--set", "NAME=VALUE", "An option of the op: axis=0, dtype=bf16.")
]
Kind = Annotated[
    Many, _override("--input", "KIND|FILE", "A data file, or a kind such as normal or cancelling.")
]
Layout = Annotated[Many, _override("--layout", "LAYOUT", "contiguous, channels_last.")]
Threads = Annotated[Many, _override("--threads", "N|all", "How many threads to use.")]
Timeout = Annotated[
    float, typer.Option(metavar="SECONDS", help="Stop a kernel that is silent for this long.")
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


def choice_of(*texts: Many) -> "Choice":
    from lowp_kernels.measure.catalogue import Choice

    return Choice(*(text or () for text in texts))


def accuracies_of(names: Many) -> list[str]:
    from lowp_kernels.plugin._backend import ACCURACIES

    return [choose("accuracy", name, ACCURACIES) for name in names or ()]


def check_timeout(timeout: float, flag: str = "--timeout") -> float:
    if not 0 < timeout <= 1e6:
        raise ValueError(f"{flag} must be above 0 and at most 1000000, not {timeout:g}")
    return timeout
