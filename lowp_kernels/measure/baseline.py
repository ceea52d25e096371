"""The *baseline* of a comparison: the kernel that a user wants speed-ups to be over.

A user gives a backend's name or file, or `NAME:CLASS` for a kernel that is not the default.
"""

from collections.abc import Iterable, Sequence

from lowp_kernels.measure.backends import BackendWorkers
from lowp_kernels.plugin._backend import ACCURACIES
from lowp_kernels.plugin._discovery import installed, is_file_name, locate
from lowp_kernels.records.record import Record, Run
from lowp_kernels.support.names import choose
from lowp_kernels.support.status import UsageError, as_usage_errors, say


def _split(baseline: str) -> tuple[str, str]:
    """Separate the backend from the accuracy class, which is empty if none is given."""
    backend, _, accuracy = baseline.rpartition(":")
    return (backend, accuracy.lower()) if accuracy.lower() in ACCURACIES else (baseline, "")


def with_baseline(backends: Sequence[str] | None, baseline: str | None) -> Sequence[str] | None:
    """Add the baseline to the backends that a user named, if it is a file or is installed."""
    if not (backends and baseline):
        return backends
    name = _split(baseline)[0]
    is_known = is_file_name(name) or name.lower() in map(str.lower, installed())
    return [*backends, name] if is_known else backends


def baseline_among(workers: BackendWorkers, baseline: str | None) -> str | None:
    """Spell the baseline as the loaded backends' records will. Raises UsageError."""
    if baseline is None:
        return None
    name, accuracy = _split(baseline)
    backends = {backend.name: backend for backend in workers.chosen}
    with as_usage_errors():
        if is_file_name(name):
            source = locate(name)
            name = next((x.name for x in workers.chosen if x.source == source), name)
        backend = backends[choose("baseline", name, backends)]
    if backend.problem:
        raise UsageError(backend.unavailable(" as the baseline"))
    if accuracy and not any(kernel.accuracy == accuracy for kernel in backend.kernels):
        raise UsageError(f"the baseline {backend.name!r} has no {accuracy} kernel")
    return f"{backend.name}:{accuracy}" if accuracy else backend.name


def timed_records_of(baseline: str, records: Iterable[Record]) -> list[Record]:
    """Pick the timed records that `cpp` or `cpp:fast` may mean, the default kernel's first."""
    named = (x for x in records if baseline in (x.backend, f"{x.backend}:{x.accuracy}"))
    return sorted((x for x in named if x.seconds), key=lambda record: not record.is_default)


def note_if_idle(run: Run) -> None:
    if run.baseline and not timed_records_of(run.baseline, run.records):
        say(f"note: there are no speed-ups, as the baseline {run.baseline!r} ran none of the cases")
