"""The colour and the shape that stand for each kernel in the site's tables, pictures and plots."""

from collections.abc import Sequence
from itertools import cycle
from typing import NamedTuple

from lowp_kernels.plugin._backend import PEERS

_COLOURS = "#2b8fd0", "#009e73", "#d55e00", "#a55fe0", "#b08a00", "#e0458f", "#7d8590", "#9c6644"
"""Colours that can be seen on white and on black."""
SHAPES = {
    "circle": "M-4.5 0a4.5 4.5 0 1 0 9 0a4.5 4.5 0 1 0-9 0",
    "square": "M-4-4h8v8h-8z",
    "diamond": "M0-5.5L5.5 0L0 5.5L-5.5 0z",
    "triangle-right": "M-4-5L5.5 0L-4 5z",
    "pentagon": "M0-5L5-1.4L3.1 4.5H-3.1L-5-1.4z",
    "triangle-left": "M4-5L-5.5 0L4 5z",
    "hourglass": "M-4.5-5h9L-4.5 5h9z",
    "cross": "M-2-5h4v3h3v4h-3v3h-4v-3h-3v-4h3z",
}
"""plotly's names for them, and their outlines in SVG. Up and down are left to mark steps."""


class Style(NamedTuple):
    colour: str
    shape: str


def styles_of(kernels: Sequence[str]) -> list[Style]:
    """List a style for each kernel, and some to spare. torch's colour is always orange."""
    # Steps of the golden angle, 137.5°, keep the hues apart. The other numbers are by eye.
    more = (f"hsl({(80 + 137.5 * n) % 360:g}, 60%, 45%)" for n in range(len(kernels)))
    colours = [*_COLOURS, *more]
    if PEERS["cpu"] in kernels:
        colours.insert(kernels.index(PEERS["cpu"]), colours.pop(2))
    return list(map(Style, colours, cycle(SHAPES)))
