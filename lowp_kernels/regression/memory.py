"""Decides whether a kernel's peak memory changed by more than a threshold.

A peak is a count of bytes, so one measurement of each side is enough, with one exception: the
scratch space of several threads may or may not overlap. A record then has a *least* peak too, and
only a change that holds from the one side's peak to the other's least is proved.
"""

from collections.abc import Iterator

from lowp_kernels.records.record import PEAK_NOISE, Record
from lowp_kernels.regression.finding import Finding
from lowp_kernels.regression.settings import MEMORY, PEAK, Settings
from lowp_kernels.support.names import format_bytes


def has_grown(before: float, after: float, threshold: float) -> bool:
    """Say whether a peak rose by more than `threshold`, a fraction, and by more than noise."""
    return (after > before * (1 + threshold)) & (after > before + PEAK_NOISE)


def show_growth(old: float, new: float) -> str:
    """Word a change, as in `peak memory 2.00 MiB → 6.00 MiB, 4.00 MiB more`."""
    difference = f"{format_bytes(abs(new - old))} {'more' if new > old else 'less'}"
    return f"peak memory {format_bytes(old)} → {format_bytes(new)}, {difference}"


def have_like_peaks(old: Record, new: Record) -> bool:
    """Say whether both records have a peak, on as many threads and on the same kind of device."""
    is_alike = (old.threads, bool(old.gpu)) == (new.threads, bool(new.gpu))
    return is_alike and old.peak_bytes is not None and new.peak_bytes is not None


def _range_of(record: Record) -> tuple[int, int]:
    """Give the least and the most that the record's peak may be."""
    assert record.peak_bytes is not None
    return record.least_peak_bytes or record.peak_bytes, record.peak_bytes


def peak_varies(record: Record) -> bool:
    return record.peak_bytes is not None and has_grown(*_range_of(record), 0)


def memory_findings(old: Record, new: Record, settings: Settings) -> Iterator[Finding]:
    """Find a change of peak memory. Records without like peaks have none."""
    if not have_like_peaks(old, new):
        return
    (old_least, old_most), (new_least, new_most) = _range_of(old), _range_of(new)
    allowed, strictest = settings.threshold_for(new, MEMORY), settings.least_threshold(new, MEMORY)
    text = show_growth(old_most, new_most)
    if has_grown(old_most, new_least, strictest):
        # A rise that only this change's own higher threshold allows passes, as accepted.
        is_loosened = not has_grown(old_most, new_least, allowed)
        reason = f"this change sets {MEMORY} = {100 * allowed:g}" if is_loosened else None
        yield Finding("memory", "worse", text, (PEAK, new_most), accepted_for=reason)
    elif has_grown(new_most, old_least, strictest):
        yield Finding("memory", "better", text)
    elif has_grown(old_most, new_most, strictest):
        yield Finding("memory", "inconclusive", f"{text}, but it varies as much from run to run")
