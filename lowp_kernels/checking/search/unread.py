"""Finds places in the operands that the reference does not read, and puts NaN there.

In use, such places hold whatever was in memory, as the free part of a cache does. A kernel that
multiplies them by zero is wrong. A place is *unread* if NaN there leaves the results as they were.
"""

from bisect import bisect_left
from collections.abc import Iterator, Sequence

from lowp_kernels.checking.search.change import Change
from lowp_kernels.checking.search.operands import Operand
from lowp_kernels.checking.search.probe import Probe

_NAN = "float('nan')"
_MOST_OPERANDS = 4  # These three caps only bound the time.
_MOST_ROWS = 32
_MOST_SAMPLES = 8
_FAR = 200
"""Beyond most thresholds, and within the range of float8."""


def _is_unread(x: Operand, probe: Probe, places: Sequence[str], value: object = _NAN) -> bool:
    return probe.outcome([x.put(places, value)]) == probe.given


def _unread_ends(x: Operand, probe: Probe, axis: int, sample: object = ":") -> Iterator[str]:
    """Yield the longest unread stretch at each end of an axis, within one sample or all."""
    length, before = x.shape[axis], [sample, *[":"] * axis][:axis]
    for end in ("-{}:", ":{}"):

        def place(count: int, end: str = end) -> str:
            return f"[{', '.join(map(str, (*before, end.format(count))))}]"

        if length > 1 and _is_unread(x, probe, [place(1)]):
            counts = range(1, length)
            yield place(
                bisect_left(counts, True, key=lambda n: not _is_unread(x, probe, [place(n)]))
            )


def _unread_places(x: Operand, probe: Probe, is_ragged: bool) -> list[str]:
    axes = range(len(x.shape))
    places = [place for axis in axes for place in _unread_ends(x, probe, axis)]
    for row in range(min(x.shape[0], _MOST_ROWS) if is_ragged else 0):
        if _is_unread(x, probe, [f"[{row}]"]):
            places.append(f"[{row}]")
        elif row < _MOST_SAMPLES:
            places += (place for axis in axes[1:] for place in _unread_ends(x, probe, axis, row))
    # A comparison is false for NaN, so a place may seem unread only for the value that it has.
    values = _NAN, _FAR, -_FAR
    return places if places and all(_is_unread(x, probe, places, v) for v in values) else []


def unread_changes(operands: Sequence[Operand], probe: Probe, is_ragged: bool) -> Iterator[Change]:
    """Yield a change for each operand with unread places. `is_ragged` looks in each sample too."""
    floats = [x for x in operands if x.format and x.size > 1 and "mask" not in x.domain]
    floats = sorted(floats, key=lambda x: -x.size)[:_MOST_OPERANDS]
    places = {x.name: _unread_places(x, probe, is_ragged) for x in floats}
    for x in floats:
        # Eager attention drops the scores of masked keys, but not their values. If it needs one of
        # such a pair to be finite, no caller leaves junk in the other.
        alike = [
            y for y in floats if y is not x and len(y.shape) > 1 and y.shape[:-1] == x.shape[:-1]
        ]
        if places[x.name] and (not alike or any(places[y.name] for y in alike)):
            yield Change("unread places", [x.put(places[x.name], _NAN)])
