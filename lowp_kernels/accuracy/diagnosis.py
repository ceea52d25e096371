"""What kind of fault an output has, once the check (rule.py) has found its error too large.

*Scores* are the elements' errors in units of rounding noise, positive toward larger magnitudes. The
thresholds here are rough choices: they pick the name and the wording, and never the verdict.
"""

from collections.abc import Collection, Mapping

import numpy as np

from lowp_kernels.accuracy.scores import ScoreSummary
from lowp_kernels.accuracy.truth import finite_sample, sample_places
from lowp_kernels.numbers.formats import Array
from lowp_kernels.support.names import format_number, format_percent

_UNLIKELY = 1e-4
"""Bad elements lie at an edge only if scattered ones would all lie there less often than this."""
_BEYOND_ROUNDING = 0.1
"""No format that kernels compute in makes a relative error this large. float8 makes about 4%."""
_FAR_SCORE = 50
"""If bad elements score this much while others are fine, the two are not one noisy population."""
_LOOK_AT_INDICES = "look at its indices, strides and masks"


def _spans(is_bad: Array) -> list[tuple[int, int, int]]:
    """Give each axis, from the last, with the first and the last place that has a bad element."""
    spans = []
    for axis in reversed(range(is_bad.ndim)):
        places = np.flatnonzero(is_bad.any(tuple(x for x in range(is_bad.ndim) if x != axis)))
        spans.append((axis, int(places[0]), int(places[-1])))
    return spans


def _edge(is_bad: Array, count: int, share: float) -> str | None:
    """Say where the `count` bad elements are, if all lie in this outer share of one axis."""
    for axis, first, last in _spans(is_bad):
        length = is_bad.shape[axis]
        for end, width in (("last", length - first), ("first", last + 1)):
            # A lone element is at an end by chance, unless it is at the very end.
            if width <= share * length and (width == 1 or (width / length) ** count < _UNLIKELY):
                return f"the {end} {width} of the {length} places along axis {axis}"
    return None


def _describe_bias(got: Array, exact: Array, bias: float) -> tuple[str, str] | None:
    """Name and describe a fault whose mean score is `bias`, if one factor fits these samples."""
    gains = finite_sample(got / exact - 1)
    low, median, high = np.quantile(gains, [0.25, 0.5, 0.75]) if gains.size else (0, 0, 0)
    if high - low > _BEYOND_ROUNDING or median == -1:
        return None
    if median < -1:
        factor = format_number(1 + median, 2)
        return "noise", f"it has the wrong sign, and is {factor} times the exact value"
    text = f"its magnitudes are too {'large' if bias > 0 else 'small'}"
    if median * bias <= 0:  # A bias under half a ULP may leave most elements as they should be.
        return "bias", f"{text} on average"
    return "bias", f"{text} throughout, by {format_percent(abs(median))} at the median"


def relative_error(got: Array, exact: Array, is_counted: Array | bool = True) -> float:
    """Give the RMS of the errors that count over the RMS of all the finite exact values."""
    is_finite = np.isfinite(got) & np.isfinite(exact)
    error, size = (
        np.linalg.norm(x) for x in ((got - exact)[is_finite & is_counted], exact[is_finite])
    )
    return float(error / size) if error else 0


def diagnose(
    got: Array,
    exact: Array,
    scores: Array,
    summary: ScoreSummary,
    limits: Mapping[str, float],
    broken: Collection[str],
) -> tuple[str, str]:
    """Name the fault and describe it. `broken` names the figures that are above their limits.

    The figures are the `largest` score, the `rms`, the mean (`bias`), and `slice`, which is the
    worst RMS of one row or column.
    """
    is_bad = np.abs(scores) > limits["largest"]
    if "slice" in broken and not is_bad.any():
        in_bad_row = summary.row_rms[:, None] > limits["slice"]
        is_bad = (in_bad_row | (summary.column_rms > limits["slice"])).reshape(scores.shape)
    count = int(np.count_nonzero(is_bad))
    if count and (edge := _edge(is_bad, count, 1 / 4)):
        return "edge", f"all {count:,} of the elements that are far off lie in {edge}"

    places = sample_places(scores.size)
    got, exact, sizes = (x.reshape(-1)[places].astype(np.float64) for x in (got, exact, scores))
    sizes = np.abs(sizes)
    bad_sizes, fine_share = sizes[sizes > limits["largest"]], np.mean((sizes < 2) & (exact != 0))
    far_off = f"{count:,} of {scores.size:,} elements are far off"
    if (
        bad_sizes.size > sizes.size / 20
        and fine_share > 0.1
        and np.mean(bad_sizes > _FAR_SCORE) > 0.5
    ):
        where = f", all in {edge}" if (edge := _edge(is_bad, count, 0.9)) else ""
        return "noise", f"{far_off}{where}, and others are fine: {_LOOK_AT_INDICES}"
    figures = summary.figures
    is_biased = abs(figures.bias) > figures.rms / 3 and {"bias", "rms"} & set(broken)
    if is_biased and (described := _describe_bias(got, exact, figures.bias)):
        return described
    if count and ((np.median(sizes) < 1 and count <= scores.size / 20) or "rms" not in broken):
        return "tail", f"{far_off}, and most are fine"
    if (error := relative_error(got, exact)) > _BEYOND_ROUNDING:
        size = f"it is off by {format_percent(error)} in RMS" if error < 10 else "it is far off"
        return "noise", f"{size}, which no rounding explains: {_LOOK_AT_INDICES}, and its formula"
    if set(broken) == {"bias"}:
        return (
            "bias",
            f"its magnitudes are too {'large' if figures.bias > 0 else 'small'} on average",
        )
    size = f"its error is too large throughout, {format_percent(error)} in RMS"
    return "noise", f"{size}, as from an approximation or a step in too narrow a format"
