"""Write the table of `lk.audit` as a page, and as the JSON that `lowp report` reads."""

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

_MOST_NAMED = 5  # How many of the worst layers the summary names.


@dataclass(frozen=True)
class AuditRow:
    """A module, with the relative error that it adds, and all that has built up by its end."""

    module: str
    own_error: float
    total_error: float
    type: str
    is_leaf: bool
    calls: int

    @property
    def name(self) -> str:
        return plain(self.module or "the whole model")


@dataclass(frozen=True)
class AuditReport:
    """An audit's rows, of which the last is the whole model's, and its warnings."""

    audit: Annotated[list[AuditRow], msgspec.Meta(min_length=1)]
    notes: list[str]

    @property
    def _layers(self) -> list[AuditRow]:
        """The modules that call no other, leaving out any whose error is unknown, which is NaN."""
        return [row for row in self.audit if row.is_leaf and row.own_error >= 0]

    @property
    def worst_layers(self) -> list[AuditRow]:
        return sorted(self._layers, key=lambda row: -row.own_error)[:_MOST_NAMED]

    @property
    def median_error(self) -> float:
        return statistics.median([row.own_error for row in self._layers] or [math.nan])

    def as_json(self) -> str:
        # `strict` makes NaN and infinity fit for JSON, which has neither.
        fields = asdict(self, dict_factory=lambda pairs: {key: strict(x) for key, x in pairs})
        return json.dumps({"format": FORMAT_VERSION, **fields}) + "\n"

    def page(self, *, is_in_site: bool = False) -> str:
        """Render the page. Outside a site it includes plotly, and so needs no other file."""
        plotly = None if is_in_site else get_plotlyjs()
        rows = [asdict(row) | {"name": row.name} for row in self.audit]
        return render("audit.html", report=self, rows=rows, plotly=plotly)
