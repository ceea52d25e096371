"""Whether one result is as good as rounding explains, or as good as the eager reference's.

An element's unit is the standard deviation of its rounding noise, and its error is counted in
those. docs/checking.md gives the reasons for each limit.
"""

import math
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from lowp_kernels.accuracy.distribution import ErrorDistribution
from lowp_kernels.accuracy.exact import chunks
from lowp_kernels.numbers.formats import FORMATS, Array, Format
from lowp_kernels.numbers.rounding import round_floats
from lowp_kernels.numbers.trees import float_format
from lowp_kernels.support.fpenv import ieee_arithmetic

_TAIL, _RMS, _SLICE, _BIAS = 12.0, 2.0, 4.0, 0.3
"""In units. The eager reference raises each to two or three times its own figure."""
_HUGE, _SAMPLE, _CHUNK, _FEWEST_ROWS = 1e18, 4096, 1 << 13, 8
_LEAST_MASK, _MASK_GAP = 9000, 32
_FAR_OFF = 8.0
"""The RMS, in units, above which the eager reference's own error gets a note."""
GRADIENT = "gradient of "
_EXPONENT = 0x7FF << 52
_ACCUMULATOR, _LONGEST_SUM = FORMATS["float32"], 1 << 16
"""An honest kernel may add so many terms one after another, in this format."""
_MEAN_SPACING = 0.75
"""The root mean square of a format's spacing over a value, as a share of its largest."""


@dataclass(frozen=True)
class ErrorFigures:
    """The error of a result, in units of each element's rounding noise."""

    largest: float
    rms: float
    bias: float
    """The mean toward larger magnitudes."""


@dataclass(frozen=True)
class ResultCheck:
    """The judgement of one result or gradient."""

    name: str
    fault: str | None = None
    """`bias`, `edge`, `tail`, `noise`, `special`, `mismatch` or `unjudged`. None if it passed."""
    message: str = ""
    error: ErrorFigures | None = None
    eager_error: ErrorFigures | None = None
    worst_index: tuple[int, ...] | None = None
    got: float | None = None
    exact: float | None = None
    """With `got`, the values of the worst element."""
    detail: Mapping[str, Any] | None = field(default=None, repr=False, compare=False)
    """How the error of a failure is distributed, for the report. Its layout is private."""

    @property
    def passed(self) -> bool:
        return self.fault is None


@dataclass
class Expectation:
    """What the reference says of one result."""

    name: str
    eager: Array
    exact: Array
    variance: Array
    """Of the exact value, as the inputs move within their own rounding."""
    terms: int
    """The most that the reference adds up at once."""
    operand_size: float
    """The typical magnitude of the largest operand."""


def _roundings(precision: int, terms: int) -> float:
    """The variance of a sum of so many terms, over that of one rounding to this precision."""
    return 1 + min(terms, _LONGEST_SUM) / 3 * 4.0 ** (precision - _ACCUMULATOR.precision)


def input_width(fmt: Format, terms: int, ulps: float) -> float:
    """The relative width of the range that an input moves in. No kernel computes in 8 bits."""
    precision = max(fmt.precision, FORMATS["bfloat16"].precision)
    return ulps * _MEAN_SPACING * 2.0 ** (1 - precision) * math.sqrt(_roundings(precision, terms))


def _sample(x: Array) -> Array:
    flat = x.reshape(-1)
    if flat.size > _SAMPLE:
        flat = flat[np.random.default_rng(0).integers(flat.size, size=_SAMPLE)]
    return flat[np.isfinite(flat)]


def typical_size(x: Array) -> float:
    """The ninth decile of the magnitudes, but for those of a mask such as -1e9."""
    sizes = np.minimum(np.abs(_sample(x).astype(np.float64)), _ACCUMULATOR.max_value)
    while sizes.size:
        size = float(np.quantile(sizes, 0.9, method="higher"))
        rest = sizes[sizes < 0.98 * size]
        if size < _LEAST_MASK or not rest.size or rest.max() * _MASK_GAP > size:
            return size
        sizes = rest
    return 0.0


def _scores(due: Expectation, fmt: Format, *results: Array) -> list[Array]:
    """Each result's errors in units, signed toward larger magnitudes. NaN where not finite."""
    # A result that cancels inside one op, as gelu's tail does, keeps float32's absolute error.
    floor = (typical_size(due.exact) * 2.0**-_ACCUMULATOR.precision) ** 2
    floor *= _roundings(_ACCUMULATOR.precision, due.terms)
    floor += 4.0**_ACCUMULATOR.min_exponent  # Many devices flush subnormals.
    # A backward pass by another formula, as FlashAttention's is, cancels in other places.
    least = np.median(_sample(due.variance)) if due.name.startswith(GRADIENT) else 0
    scale = 4.0 ** (1 - fmt.precision) / 12 * _roundings(fmt.precision, due.terms)
    scores = [np.empty(due.exact.size, np.float32) for _ in results]
    exact, variance = due.exact.reshape(-1), due.variance.reshape(-1)
    floor += 4.0**fmt.min_exponent * scale
    for part in chunks(exact.size, _CHUNK):
        unit = (exact[part].view(np.int64) & _EXPONENT).view(np.float64)
        unit *= unit
        unit *= scale
        unit += np.maximum(variance[part], least) if least else variance[part]
        unit += floor
        np.copysign(np.sqrt(unit, out=unit), exact[part], out=unit)
        for result, own in zip(results, scores, strict=True):
            error = result.reshape(-1)[part].astype(np.float64)
            error -= exact[part]
            own[part] = np.divide(error, unit, out=error)
    return [own.reshape(due.exact.shape) for own in scores]


def _special_faults(due: Expectation, fmt: Format, got: Array, places: Array) -> Array:
    """Of these flat indices, where a NaN or an infinity is on one side only."""
    mine, eager, exact = (
        x.reshape(-1)[places].astype(np.float64) for x in (got, due.eager, due.exact)
    )
    rounded = round_floats(exact, fmt).astype(np.float64)
    is_due = (mine == rounded) | (np.isnan(mine) & np.isnan(rounded))
    at_top = np.abs(exact) > fmt.max_value * (1 - 2.0 ** (2 - fmt.precision))
    is_overflow = at_top & np.isinf(mine) & (np.sign(mine) == np.sign(exact))
    return places[
        ~(
            is_due
            | is_overflow
            | ~(np.isfinite(mine) | np.isfinite(eager)) & (np.isnan(mine) == np.isnan(eager))
        )
    ]


class _Statistics:
    """Of one result's scores. All but the largest are clipped, so no outlier hides a bias."""

    def __init__(self, scores: Array, clip: float) -> None:
        self.place = int(max(scores.argmax(), scores.argmin(), key=lambda n: abs(scores.flat[n])))
        largest = abs(float(scores.flat[self.place]))
        table = scores.reshape(-1, scores.shape[-1] if scores.ndim else 1)
        table = np.clip(table, -clip, clip) if largest > clip else table
        (rows, columns), means = table.shape, (table.mean(0), table.mean(1))
        self.slices = (
            np.einsum("ij,ij->j", table, table) / rows,
            np.einsum("ij,ij->i", table, table) / columns,
        )
        """The mean square of each column, and of each row."""
        rms, bias = (
            math.sqrt(self.slices[1].mean(dtype=np.float64)),
            means[1].mean(dtype=np.float64),
        )
        self.figures = ErrorFigures(largest, rms, float(bias))
        # A row shares its statistics, and a column its weight, so their errors are not independent.
        self.bias_error = max(
            [float(x.std()) / math.sqrt(x.size) for x in means if x.size >= _FEWEST_ROWS], default=0
        )
        self.worst_slice = max(
            math.sqrt(own.max()) - _TAIL / math.sqrt(length)
            for own, length in zip(self.slices, table.shape, strict=True)
        )


def _edge(is_bad: Array) -> str | None:
    """Where the bad elements are, if they all lie at one end of an axis."""
    for axis, places in reversed(list(enumerate(np.nonzero(is_bad))) if is_bad.ndim else []):
        length = is_bad.shape[axis]
        for end, width in (("last", length - places.min()), ("first", places.max() + 1)):
            # A lone element is at an end by chance, unless it is at the very end.
            if width * 4 <= length and (width == 1 or (width / length) ** places.size < 1e-4):
                return f"the {end} {width} of the {length} places along axis {axis}"
    return None


def _diagnosis(
    due: Expectation,
    got: Array,
    scores: Array,
    mine: _Statistics,
    limits: Mapping[str, float],
    broken: Collection[str],
) -> tuple[str, str]:
    """The kind of fault, and a sentence on it."""
    figures, is_bad = mine.figures, np.abs(scores) > limits["largest"]
    if "slice" in broken and not is_bad.any():
        columns, rows = (
            np.sqrt(x) - _TAIL / math.sqrt(scores.size / x.size) > limits["slice"]
            for x in mine.slices
        )
        is_bad = (rows[:, None] | columns).reshape(scores.shape)
    count = int(np.count_nonzero(is_bad))
    if count and (edge := _edge(is_bad)):
        return "edge", f"all {count:,} of the elements that are far off lie in {edge}"
    if abs(figures.bias) > figures.rms / 3 and {"bias", "rms"} & set(broken):
        mine_, exact = (x.reshape(-1)[:: max(got.size // _SAMPLE, 1)] for x in (got, due.exact))
        ratios = _sample(mine_.astype(np.float64) / exact - 1)
        low, middle, high = np.quantile(ratios, [0.25, 0.5, 0.75]) if ratios.size else (0, 0, 0)
        if high - low > 0.5 or middle <= -1:
            return "noise", "many of its elements are not even near the exact ones"
        side, percent = "large" if figures.bias > 0 else "small", float(f"{100 * middle:.2g}")
        # A bias under half a ULP may leave most elements as they should be.
        if middle * figures.bias <= 0:
            return "bias", f"its magnitudes are too {side} on average"
        return (
            "bias",
            f"its magnitudes are too {side} throughout, by {abs(percent):g}% at the median",
        )
    if count * 20 <= scores.size and count and np.median(np.abs(_sample(scores))) < 1:
        return "tail", f"{count:,} of {scores.size:,} elements are far off, and most are fine"
    kind = "bias" if set(broken) == {"bias"} else "noise"
    return kind, "its error is too large throughout, as from a step in too narrow a format"


def _distribution(scores: Array) -> dict[str, Any]:
    distribution = ErrorDistribution(scores.shape)
    for part in chunks(scores.size):
        distribution.watch(part, np.abs(scores.reshape(-1)[part], dtype=np.float64))
    return distribution.as_json()


def _at(due: Expectation, got: Array, place: int) -> dict[str, Any]:
    index = tuple(map(int, np.unravel_index(place, got.shape)))
    return {"worst_index": index, "got": float(got[index]), "exact": float(due.exact[index])}


def _judge_whole_numbers(due: Expectation, got: Array) -> ResultCheck:
    is_firm = (due.variance == 0) & (due.eager == due.exact)
    if not is_firm.any():
        return ResultCheck(due.name, "unjudged", "rounding can change every one of its elements")
    if not (wrong := np.flatnonzero(is_firm & (got != due.exact))).size:
        return ResultCheck(due.name)
    text = f"{wrong.size:,} of {got.size:,} elements differ where rounding cannot change them"
    return ResultCheck(due.name, "tail", text, **_at(due, got, wrong[0]))


def _limits(
    eager: _Statistics | None, mine: _Statistics, count: int, slack: float
) -> dict[str, float]:
    """`count` is the number of independent elements. With no `eager`, rounding alone sets them."""
    own = eager.figures if eager else ErrorFigures(0, 0, 0)
    chance = 4 * max(mine.figures.rms / math.sqrt(count), mine.bias_error)
    return {
        "largest": slack * max(_TAIL, 3 * own.largest),
        "rms": slack * max(_RMS, 2 * own.rms) * (1 + 3 / math.sqrt(count)),
        "slice": slack * max(_SLICE, 3 * eager.worst_slice if eager else 0, 4 * own.rms),
        "bias": max(_BIAS, 2 * abs(own.bias), own.rms / 4) + chance if slack == 1 else math.inf,
    }


@ieee_arithmetic()
def judge(due: Expectation, got: Array, slack: float = 1, is_early: bool = False) -> ResultCheck:
    """A `slack` above 1 widens the limits, for inputs on which rounding errors line up.

    `is_early` says that the units are still too small. That would inflate the eager reference's
    figures, so they then raise no limit.
    """
    if (got.dtype, got.shape) != (due.eager.dtype, due.eager.shape):
        theirs = f"the reference's is {due.eager.dtype} of shape {due.eager.shape}"
        return ResultCheck(
            due.name, "mismatch", f"it is {got.dtype} of shape {got.shape}, and {theirs}"
        )
    if not got.size:
        return ResultCheck(due.name, message="it is empty")
    if not (fmt := float_format(got)):
        return _judge_whole_numbers(due, got)
    scores, eager_scores = _scores(due, fmt, got, due.eager)
    notes, judged = [], got.size
    if not np.isfinite(scores.sum() + eager_scores.sum()):
        values = got.astype(np.float64), due.exact
        special = np.flatnonzero(~(np.isfinite(values[0]) & np.isfinite(values[1])))
        if (wrong := _special_faults(due, fmt, got, special)).size:
            text = f"{wrong.size:,} of {got.size:,} elements are NaN or infinite on one side only"
            return ResultCheck(due.name, "special", text, **_at(due, got, wrong[0]))
        if not (judged := got.size - special.size):
            return ResultCheck(
                due.name, "unjudged", "every element is NaN or infinite, in the reference too"
            )
        notes += [f"{special.size:,} elements are NaN or infinite, in the reference too"] * bool(
            special.size
        )
        eager_scores[~np.isfinite(due.eager.astype(np.float64))] = 0
        for own in (scores, eager_scores):
            own.flat[special] = 0
            np.clip(np.nan_to_num(own, copy=False), -_HUGE, _HUGE, out=own)
    clip = max(_TAIL, 8 * float(np.median(np.abs(_sample(eager_scores))))) * slack
    mine, eager = _Statistics(scores, clip), _Statistics(eager_scores, clip)
    sample = _sample(due.exact)
    distinct = np.unique(sample).size
    count = judged if distinct * 2 > sample.size else max(distinct, 1)
    found = {**asdict(mine.figures), "bias": abs(mine.figures.bias), "slice": mine.worst_slice}
    limits = _limits(None if is_early else eager, mine, count, slack)
    result = ResultCheck(
        due.name, None, "", mine.figures, eager.figures, **_at(due, got, mine.place)
    )
    if broken := [name for name in limits if found[name] > limits[name]]:
        fault, text = _diagnosis(due, got, scores, mine, limits, broken)
        over = (f"{name} {found[name]:.3g} > {limits[name]:.3g}" for name in broken)
        message = f"{text} ({', '.join(over)} units)"
        return replace(result, fault=fault, message=message, detail=_distribution(scores))
    if _would_pass_zeros(due, fmt, limits["rms"]):
        needs_eager = any(found[name] > x for name, x in _limits(None, mine, count, slack).items())
        miss = typical_size(due.eager.astype(np.float64) - due.exact)
        if needs_eager and miss > due.operand_size * 2.0 ** (3 - fmt.precision):
            text = "the reference is itself so far from its float64 run that any result would pass"
            return replace(result, fault="unjudged", message=text)
        notes.append("its exact value is lost in rounding noise, so zeros would pass too")
    if eager.figures.rms > _FAR_OFF:
        far = f"{eager.figures.rms:.3g} units from its float64 run in RMS"
        notes.append(f"the reference is itself {far}, which widened the limits")
    return replace(result, message="; ".join(notes))


def _would_pass_zeros(due: Expectation, fmt: Format, limit: float) -> bool:
    step = max(due.exact.size // _SAMPLE, 1) | 1
    few = replace(
        due, exact=due.exact.reshape(-1)[::step], variance=due.variance.reshape(-1)[::step]
    )
    signal = _sample(_scores(few, fmt, np.zeros(few.exact.size))[0]).astype(np.float64)
    return bool(signal.size) and math.sqrt(np.mean(signal**2)) <= limit
