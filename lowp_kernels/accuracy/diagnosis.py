"""What kind of fault an output has, once the check (rule.py) has found its error too large.

*Scores* are the elements' errors in units of rounding noise, positive toward larger magnitudes. The
thresholds here are rough choices: they pick the name and the wording, and never the verdict.
"""

from collections.abc import Collection, Mapping

import numpy as np

from lowp_kernels.accuracy.scores import ScoreSummary
from lowp_kernels.accuracy.truth import SAMPLE, finite_sample
from lowp_kernels.numbers.formats import Array

_UNLIKELY = 1e-4
"""Bad elements lie at an edge only if scattered ones would all lie there less often than this."""


def _edge(is_bad: Array) -> str | None:
    """Say where the bad elements are, if they all lie in the outer quarter of one axis."""
    for axis, places in reversed(list(enumerate(np.nonzero(is_bad))) if is_bad.ndim else []):
        length = is_bad.shape[axis]
        for end, width in (("last", length - places.min()), ("first", places.max() + 1)):
            # A lone element is at an end by chance, unless it is at the very end.
            if width * 4 <= length and (width == 1 or (width / length) ** places.size < _UNLIKELY):
                return f"the {end} {width} of the {length} places along axis {axis}"
    return None


def _describe_bias(got: Array, exact: Array, bias: float) -> tuple[str, str]:
    """Name and describe a fault whose mean score is `bias`, from a sample of relative errors."""
    step = max(got.size // SAMPLE, 1)
    gains = got.reshape(-1)[::step].astype(np.float64) / exact.reshape(-1)[::step] - 1
    gains = finite_sample(gains)
    low, median, high = np.quantile(gains, [0.25, 0.5, 0.75]) if gains.size else (0, 0, 0)
    if high - low > 0.5 or median <= -1:  # No one factor fits, or half are zero or of wrong sign.
        return "noise", "many of its elements are not even near the exact ones"
    text = f"its magnitudes are too {'large' if bias > 0 else 'small'}"
    if median * bias <= 0:  # A bias under half a ULP may leave most elements as they should be.
        return "bias", f"{text} on average"
    percent = abs(float(f"{100 * median:.2g}"))
    return "bias", f"{text} throughout, by {percent:g}% at the median"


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
    if count and (edge := _edge(is_bad)):
        return "edge", f"all {count:,} of the elements that are far off lie in {edge}"
    if abs(summary.figures.bias) > summary.figures.rms / 3 and {"bias", "rms"} & set(broken):
        return _describe_bias(got, exact, summary.figures.bias)
    if 0 < count <= scores.size / 20 and np.median(np.abs(finite_sample(scores))) < 1:
        return "tail", f"{count:,} of {scores.size:,} elements are far off, and most are fine"
    fault = "bias" if set(broken) == {"bias"} else "noise"
    return fault, "its error is too large throughout, as from a step in too narrow a format"
