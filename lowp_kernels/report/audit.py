"""The table of `audit` as a page, and as the JSON that `lowp report` reads."""

import html
import json
import math
import statistics
from dataclasses import asdict, dataclass
from typing import Annotated

import msgspec
from plotly.offline import get_plotlyjs

from lowp_kernels.records.lowp_format import FORMAT_VERSION, strict
from lowp_kernels.report.pages import render
from lowp_kernels.support.names import plain

_MOST_NAMED = 5


def _percent(error: float) -> str:
    if not math.isfinite(error):
        return "unknown" if math.isnan(error) else "infinite"
    return f"{100 * error:.3g}%"


@dataclass(frozen=True)
class AuditRow:
    module: str
    own_error: float
    total_error: float
    type: str
    is_leaf: bool
    calls: int

    @property
    def name(self) -> str:
        return plain(self.module or "the whole model")

    @property
    def own(self) -> str:
        return _percent(self.own_error)

    @property
    def total(self) -> str:
        return _percent(self.total_error)


@dataclass(frozen=True)
class AuditReport:
    audit: Annotated[list[AuditRow], msgspec.Meta(min_length=1)]
    notes: list[str]

    @property
    def _layers(self) -> list[AuditRow]:
        return [row for row in self.audit if row.is_leaf and row.own_error >= 0]

    @property
    def worst(self) -> list[AuditRow]:
        return sorted(self._layers, key=lambda row: -row.own_error)[:_MOST_NAMED]

    @property
    def typical(self) -> str:
        return _percent(statistics.median([row.own_error for row in self._layers] or [math.nan]))

    def as_json(self) -> str:
        fields = asdict(self, dict_factory=lambda pairs: {key: strict(x) for key, x in pairs})
        return json.dumps({"format": FORMAT_VERSION, **fields}) + "\n"

    def page(self, *, is_in_site: bool = False) -> str:
        """On its own, it needs no other file."""

        def drawable(error: float) -> float | None:
            return error if 0 < error < math.inf else None

        drawn = {
            # Plotly reads tags in a label.
            "names": [html.escape(f"{x.name} ({x.type})", quote=False) for x in self.audit],
            "isLeaf": [row.is_leaf for row in self.audit],
            "own": [drawable(row.own_error) for row in self.audit],
            "total": [drawable(row.total_error) for row in self.audit],
        }
        plotly = None if is_in_site else get_plotlyjs()
        return render("audit.html", report=self, drawn=drawn, plotly=plotly)
