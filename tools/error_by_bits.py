"""Plot each scheme's error against its bits per value, on a model's weight matrices."""

import argparse
import math
from collections.abc import Sequence
from pathlib import Path

import plotly.graph_objects as go
import torch
from safetensors.torch import load_file

import lowp_kernels as lk
from lowp_kernels.numbers.schemes import SCALE_ROUNDINGS, SCHEMES

_MARKERS = {
    "floor": "circle-open",
    "ceil": "x-thin-open",
    "even": "square-open",
    "rceil": "diamond-open",
}


def measure(weights: Sequence[torch.Tensor], scheme: str, rule: str) -> tuple[float, float]:
    """Return the bits per value, scales included, and the signal-to-noise ratio in decibels."""
    bits = signal = noise = 0.0
    for weight in weights:
        q, wide = lk.quantize(weight, scheme, scale_rounding=rule), weight.double()
        bits += SCHEMES[scheme].element._bits * weight.numel() + 8 * (q.nbytes - q.packed.nbytes)
        signal += float(wide.square().sum())
        noise += float((lk.dequantize(q, "float64") - wide).square().sum())
    return bits / sum(x.numel() for x in weights), 10 * math.log10(signal / noise)


def plot(figures: dict[tuple[str, str], tuple[float, float]], title: str) -> go.Figure:
    figure = go.Figure()
    for rule in (*SCALE_ROUNDINGS, ""):
        points = [xy for (_, its_rule), xy in figures.items() if its_rule == rule]
        x, y = zip(*((bits, 10 ** (-ratio / 20)) for bits, ratio in points), strict=True)
        marker = {
            "symbol": _MARKERS.get(rule, "circle"),
            "size": 10,
            "line_width": 1.5 if rule else 0,
        }
        name = f"MX, {rule}" if rule else "scale rounded to nearest"
        figure.add_scatter(x=x, y=y, mode="markers", marker=marker, name=name)
    for scheme in SCHEMES:
        bits, ratio = max(xy for (name, _), xy in figures.items() if name == scheme)
        side = "left" if SCHEMES[scheme].block in (16, 32) and scheme != "mxfp4" else "right"
        shift = 10 if side == "left" else -10
        figure.add_annotation(
            x=bits, y=-ratio / 20, text=scheme, showarrow=False, xanchor=side, xshift=shift
        )
    return figure.update_layout(
        title=title,
        template="plotly_white",
        xaxis={"title": "bits per value, scales included", "range": [3.6, 9.2]},
        yaxis={"title": "RMS error, relative", "type": "log", "tickformat": ".0%", "dtick": "D2"},
        legend={"x": 0.02, "y": 0.02},
        margin={"t": 50, "r": 10},
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "model", type=Path, help="a .safetensors file, with weights of (outputs, inputs)"
    )
    parser.add_argument("--output", type=Path, default=Path("reports/html/error_by_bits.html"))
    given = parser.parse_args()
    tensors = load_file(given.model).items()
    if not (weights := [x for name, x in tensors if x.ndim == 2 and "embed" not in name]):
        parser.error(f"{given.model} holds no matrix")
    print(f"| SNR in dB | bits | {' | '.join(SCALE_ROUNDINGS)} |\n{'|---' * 6}|")
    figures: dict[tuple[str, str], tuple[float, float]] = {}
    for name, scheme in SCHEMES.items():
        rules = SCALE_ROUNDINGS if scheme._is_mx else [""]
        row = [measure(weights, name, rule or "floor") for rule in rules]
        figures |= {(name, rule): xy for rule, xy in zip(rules, row, strict=True)}
        cells = [f"{ratio:.1f}" for _, ratio in row] + [""] * (4 - len(row))
        print(f"| `{name}` | {row[0][0]:.2f} | {' | '.join(cells)} |")
    count = sum(x.numel() for x in weights)
    given.output.parent.mkdir(parents=True, exist_ok=True)
    plot(figures, f"{count:,} weights in {len(weights)} layers").write_html(given.output)


if __name__ == "__main__":
    main()
