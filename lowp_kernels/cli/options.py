"""The options that several commands take."""

from pathlib import Path
from typing import Annotated, Any

import typer

from lowp_kernels.measure.catalogue import Choice
from lowp_kernels.measure.kinds import KINDS
from lowp_kernels.ops import OPS
from lowp_kernels.plugin._backend import ACCURACIES
from lowp_kernels.support.names import choose

Many = list[str] | None


def _select(flag: str, metavar: str, text: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=text, rich_help_panel="Select (repeatable)")


def _override(flag: str, metavar: str, text: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=text, rich_help_panel="Override (repeatable)")


Op = Annotated[Many, _select("--op", "OP", f"Your own, or {', '.join(OPS)}.")]
Dtype = Annotated[Many, _select("--dtype", "FORMAT", "The input's format.")]
CaseId = Annotated[Many, _select("--case", "ID", "One whole case, by its id.")]
Backend = Annotated[Many, _select("--backend", "NAME|FILE", "Default: all installed.")]
OwnBackend = Annotated[Many, _select("--backend", "NAME|FILE", "Default: the project's own.")]
Accuracy = Annotated[Many, _select("--accuracy", "CLASS", ", ".join(ACCURACIES) + ".")]
Shape = Annotated[Many, _override("--shape", "SHAPE", "3x5, 3,5 or [3, 5].")]
Setting = Annotated[
    Many, _override("--set", "NAME=VALUE", "An option of the op: axis=0, dtype=bf16.")
]
Kind = Annotated[Many, _override("--input", "KIND|FILE", f"A data file, or {', '.join(KINDS)}.")]
Layout = Annotated[Many, _override("--layout", "LAYOUT", "contiguous, channels_last.")]
Threads = Annotated[Many, _override("--threads", "N|all", "How many threads to use.")]
Timeout = Annotated[
    float, typer.Option(metavar="SECONDS", help="Stop a kernel that is silent for this long.")
]
Environment = Annotated[
    str | None, typer.Option(metavar="NAME", help="One of asv's, if it has several.")
]
Json = Annotated[Path | None, typer.Option(metavar="FILE", help="Write the records.")]
Html = Annotated[Path | None, typer.Option(metavar="DIR", help="Write DIR/index.html.")]
Markdown = Annotated[Path | None, typer.Option(metavar="FILE", help="Write it for a pull request.")]
Junit = Annotated[Path | None, typer.Option(metavar="FILE", help="Write it as JUnit XML.")]


def choice_of(*texts: Many) -> Choice:
    return Choice(*(text or () for text in texts))


def accuracies_of(names: Many) -> list[str]:
    return [choose("accuracy", name, ACCURACIES) for name in names or ()]


def check_timeout(timeout: float) -> float:
    if not 0 < timeout <= 1e6:
        raise ValueError(f"--timeout must be above 0 and at most 1000000, not {timeout:g}")
    return timeout
