"""The table of `audit` as one page, which needs no other file."""

import html
import math
from pathlib import Path

import pandas as pd
from plotly.offline import get_plotlyjs

from lowp_kernels.report.site import templates
from lowp_kernels.support.files import write_atomically
from lowp_kernels.support.names import plain

_MOST_NAMED = 5


def _percent(error: float) -> str:
    if not math.isfinite(error):
        return "unknown" if math.isnan(error) else "infinite"
    return f"{100 * error:.3g}%"


def write_audit(table: pd.DataFrame, notes: list[str], path: Path) -> None:
    table = table.assign(module=[plain(name or "the whole model") for name in table["module"]])
    leaves = table[table["is_leaf"]]
    drawn = {
        # Plotly reads tags in a label.
        "names": [html.escape(name, quote=False) for name in table["module"]],
        "types": [html.escape(name, quote=False) for name in table["type"]],
        "isLeaf": table["is_leaf"].tolist(),
        **{
            key: [x if 0 < x < math.inf else None for x in table[f"{key}_error"]]
            for key in ("own", "total")
        },
    }
    page = templates().get_template("audit.html")
    text = page.render(
        rows=list(table.itertuples()),
        worst=list(leaves.nlargest(_MOST_NAMED, "own_error").itertuples()),
        typical=leaves["own_error"].median(),
        drawn=drawn,
        notes=notes,
        percent=_percent,
        plotly=get_plotlyjs(),
    )
    write_atomically(path, text)
