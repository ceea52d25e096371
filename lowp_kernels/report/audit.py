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

_MOST_NAMED = 5  # How many of the worst modules the summary names.


@dataclass(frozen=True)
class AuditRow:
    """A module, with the relative error that its own code adds, and all that has built up."""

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
    own_excludes_children: bool = False
    """Without this, the own error of a module includes that of the modules that it calls."""

    @property
    def _known(self) -> list[AuditRow]:
        return [row for row in self.audit if not math.isnan(row.own_error)]

    @property
    def unknown_count(self) -> int:
        return len(self.audit) - len(self._known)

    @property
    def worst_modules(self) -> list[AuditRow]:
        erring = (row for row in self._known if row.own_error)
        ranked = (row for row in erring if row.is_leaf or self.own_excludes_children)
        return sorted(ranked, key=lambda row: -row.own_error)[:_MOST_NAMED]

    @property
    def median_error(self) -> float:
        """The median own error of the modules that call no other."""
        errors = [row.own_error for row in self._known if row.is_leaf]
        return statistics.median(errors or [math.nan])

    def as_json(self) -> str:
        # `strict` makes NaN and infinity fit for JSON, which has neither.
        fields = asdict(self, dict_factory=lambda pairs: {key: strict(x) for key, x in pairs})
        return json.dumps({"format": FORMAT_VERSION, **fields}) + "\n"

    def page(self, *, file: str = "") -> str:
        """Render the page, for a site if the audit's `file` is named.

        Outside a site it includes plotly, and so needs no other file.
        """
        plotly = None if file else get_plotlyjs()
        rows = [asdict(row) | {"name": row.name} for row in self.audit]
        return render("audit.html", report=self, rows=rows, plotly=plotly, file=file)
