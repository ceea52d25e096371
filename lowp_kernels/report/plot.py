"""The plot of speed against error."""

import html
import math
from collections.abc import Sequence

import plotly.graph_objects as go

from lowp_kernels.report.rows import PEER, Row, describe_case

# Okabe and Ito's colours, with a shape each so that colour is never the only cue.
_COLOURS = ("#0072b2", "#009e73", "#d55e00", "#cc79a7", "#e69f00", "#56b4e9")
_SHAPES = ("circle", "square", "diamond", "triangle-up", "cross", "star", "x")
_FLOOR, _CEILING, _INFINITY = 0.1, 1e4, 1e5
_TICKS = {
    _FLOOR: "≤ 0.1",
    0.5: "0.5",
    1: "1",
    10: "10",
    100: "100",
    1000: "1000",
    _CEILING: "≥ 10⁴",
    _INFINITY: "∞",
}
_INK, _GRID = "#7d8590", "rgba(125, 133, 144, 0.25)"


def _height(ulp: float) -> float:
    """A logarithmic axis has no place for zero or infinity, so they get a row each."""
    return _INFINITY if math.isinf(ulp) else min(max(ulp, _FLOOR), _CEILING)


def _tooltip(row: Row) -> str:
    time, _, speedup, _, ulp, misrounded = row.cells
    lines = [row.kernel, *describe_case(row.record.case), f"{time} {speedup}"]
    return "<br>".join(map(html.escape, [*lines, f"{ulp} ULP, {misrounded} misrounded"]))


def speed_against_error(rows: Sequence[Row]) -> str:
    """An HTML fragment that needs plotly's script. Speed is against the peer, if that ran."""
    relative = any(row.speedup for row in rows)
    traces: dict[str, list[tuple[float, float, str]]] = {}
    for row in rows:
        speed = row.speedup if relative else row.record.seconds
        if speed and row.record.error:
            point = speed, _height(row.record.error.max_ulp), _tooltip(row)
            traces.setdefault(row.kernel, []).append(point)

    figure = go.Figure()
    for index, (kernel, points) in enumerate(traces.items()):
        x, y, text = zip(*points, strict=True)
        marker = {"color": _COLOURS[index % len(_COLOURS)], "symbol": _SHAPES[index % len(_SHAPES)]}
        figure.add_scatter(
            x=x,
            y=y,
            hovertext=text,
            hoverinfo="text",
            name=html.escape(kernel),
            mode="markers",
            marker={**marker, "size": 9, "opacity": 0.75},
        )
    figure.add_hline(y=0.5, line={"color": _INK, "dash": "dot", "width": 1})
    if relative:
        figure.update_xaxes(title=f"speed-up over {PEER} (faster →)", ticksuffix="×", dtick="D2")
        figure.update_xaxes(minorloglabels="complete", tickformat="~g")
    else:
        figure.update_xaxes(title="time per call (faster →)", ticksuffix="s", autorange="reversed")
        figure.update_xaxes(exponentformat="SI")
    figure.update_xaxes(type="log", gridcolor=_GRID, automargin=True)
    figure.update_yaxes(type="log", gridcolor=_GRID, title="max ULP", automargin=True)
    figure.update_yaxes(tickvals=list(_TICKS), ticktext=list(_TICKS.values()))
    figure.update_layout(
        template="none",
        showlegend=True,
        legend={"orientation": "h", "y": 1.1},
        margin={"l": 60, "r": 10, "t": 30, "b": 50},
        font={"color": _INK, "family": "system-ui, sans-serif", "size": 13},
        paper_bgcolor="rgba(0,0,0,0)",
        plot_bgcolor="rgba(0,0,0,0)",
    )
    fragment: str = figure.to_html(
        full_html=False,
        include_plotlyjs=False,
        div_id="plot",
        default_height="440px",
        config={"displayModeBar": False, "responsive": True},
    )
    return fragment
