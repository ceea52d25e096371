"""The JSON form of a run."""

import json
import math
from dataclasses import asdict, replace
from functools import lru_cache
from typing import Annotated, Any, Generic, Literal, TypeVar, cast

import msgspec

from lowp_kernels.measure.label import read_label
from lowp_kernels.measure.record import FIGURES, Record, Run, Status
from lowp_kernels.ops.error import UlpError

FORMAT_VERSION = 1


class NewerFormatError(ValueError):
    """The file is not damaged: a later release wrote it."""


def _figures_as_json(error: UlpError | None) -> dict[str, Any]:
    values = {name: getattr(error, name, None) for name in FIGURES}
    return {name: "inf" if value == math.inf else value for name, value in values.items()}


def record_as_json(record: Record) -> dict[str, Any]:
    parts = asdict(record.case)
    return {
        "case": parts.pop("id"),
        **parts,
        "threads": record.threads,
        "backend": record.backend,
        "accuracy": record.accuracy,
        "is_default": record.is_default,
        "promise": record.promise,
        "promise_kept": record.promise_kept,
        "status": record.status,
        "reason": record.reason,
        "seconds": record.seconds,
        "samples": record.samples or None,
        "control": record.control,
        "traffic": record.traffic,
        "copy_bandwidth": record.copy_bandwidth,
        **_figures_as_json(record.error),
        "worst_index": record.error and record.error.worst_index,
        "least": record.least and _figures_as_json(record.least),
        "fingerprint": record.fingerprint,
        "detail": record.detail,
        **({"gpu": record.gpu} if record.gpu else {}),
        **({"reference": record.reference} if record.reference else {}),
        **({"sweep": record.sweep} if record.sweep else {}),
    }


def run_as_json(run: Run) -> str:
    """Strict JSON, with a record on each line so that files diff well."""
    head = {
        "format": FORMAT_VERSION,
        "machine": run.machine,
        "backends": run.backends,
        "started": run.started,
        "complete": run.complete,
        "commit": run.commit,
        **({"release": run.release} if run.release else {}),
    }
    lines = [json.dumps(record_as_json(record), allow_nan=False) for record in run.records]
    return json.dumps(head)[:-1] + ', "records": [\n' + ",\n".join(lines) + "\n]}\n"


_Time = Annotated[float, msgspec.Meta(gt=0, le=1e9)]
_Ulp = float | Literal["inf"] | None


class _Figures(msgspec.Struct, kw_only=True):
    max_ulp: _Ulp
    scaled_ulp: _Ulp
    misrounded: Annotated[int, msgspec.Meta(ge=0, lt=2**62)] | None
    special_mismatches: Annotated[int, msgspec.Meta(ge=0, lt=2**62)] | None

    def error(self, worst_index: tuple[int, ...] | None = None) -> UlpError | None:
        """None if a figure is null or NaN."""
        counts, ulps = (self.misrounded, self.special_mismatches), (self.max_ulp, self.scaled_ulp)
        if None in counts or None in ulps:
            return None
        plain, scaled = float(ulps[0] or 0), float(ulps[1] or 0)
        if not (plain >= 0 and scaled >= 0):
            return None
        return UlpError(plain, scaled, counts[0] or 0, counts[1] or 0, worst_index)


class _Brief(_Figures, kw_only=True):
    """A record without the parts that are slow to read, and that a history has no use for."""

    case: str
    backend: str
    status: Status
    accuracy: str | None = None
    promise: dict[Literal["exact", "max_ulp", "scaled_ulp"], bool | float] | None = None
    is_default: bool = True
    threads: int | None = None
    traffic: int | None = None
    reason: str | None = None
    seconds: _Time | None = None
    samples: list[_Time] | None = None
    control: tuple[_Time, _Time] | None = None
    copy_bandwidth: float | None = None
    worst_index: tuple[int, ...] | None = None
    least: _Figures | None = None
    fingerprint: str | None = None
    gpu: str | None = None
    reference: str | None = None

    def record(self) -> Record:
        record = Record(
            _label(self.case),
            *(self.backend, self.accuracy, cast(Any, self.promise), self.is_default),
            *(self.threads, self.traffic, self.status, self.reason),
            fingerprint=self.fingerprint,
            copy_bandwidth=self.copy_bandwidth,
            gpu=self.gpu,
            reference=self.reference,
        )
        if self.status == "ok":
            record.error = self.error(self.worst_index)
            if record.error is None:
                record.status, record.reason = "invalid", "an error figure is missing or NaN"
            else:
                record.samples = self.samples or ([self.seconds] if self.seconds else [])
                record.control = self.control
                record.least = self.least.error() if self.least else None
        return record


class _Whole(_Brief, kw_only=True):
    options: dict[str, Any] | None = None
    detail: dict[str, Any] | None = None
    sweep: dict[str, Any] | None = None

    def record(self) -> Record:
        record = super().record()
        if record.error:
            record.detail, record.sweep = self.detail, self.sweep
        if self.options is not None:
            record.case = replace(record.case, options=self.options)
        return record


_Fields = TypeVar("_Fields", bound=_Brief)


class _File(msgspec.Struct, Generic[_Fields]):
    format: Literal[1]
    records: list[_Fields]
    machine: dict[str, Any] = {}
    backends: dict[str, Any] = {}
    started: str = ""
    complete: bool = True
    commit: dict[str, Any] | None = None
    release: str | None = None

    def run(self) -> Run:
        records: dict[tuple[str, str, str | None], Record] = {}
        defaults = set()
        for fields in self.records:
            key = fields.case, fields.backend, fields.accuracy
            if key in records:
                raise ValueError(f"it has {fields.backend} on {fields.case} twice")
            record = records[key] = fields.record()
            # Where the file does not say, a backend's first kernel is its default.
            record.is_default &= key[:2] not in defaults
            if record.is_default:
                defaults.add(key[:2])
        listed = list(records.values())
        return Run(
            self.machine,
            self.backends,
            self.started,
            listed,
            self.complete,
            self.release,
            self.commit,
        )


_label = lru_cache(maxsize=1 << 14)(read_label)


def record_from_json(fields: Any) -> Record:
    return msgspec.convert(fields, _Whole).record()


def run_from_json(document: Any) -> Run:
    """Raises ValueError, with a reason that reads well after the file's name."""
    version = document.get("format") if isinstance(document, dict) else None
    if type(version) is not int or version < 1:
        raise ValueError("it is not a results file of lowp or pytest-benchmark")
    if version > FORMAT_VERSION:
        raise NewerFormatError(
            f"it has format {version}, and this version reads up to format {FORMAT_VERSION}: "
            "upgrade lowp-kernels"
        )
    try:
        return msgspec.convert(document, _File[_Whole]).run()
    except msgspec.ValidationError as error:
        raise ValueError(f"it is damaged: {error}") from None


def brief_run(data: bytes) -> Run | None:
    """Several times as fast, with no `detail`. None if anything is amiss, which the other tells."""
    try:
        return msgspec.json.decode(data, type=_File[_Brief]).run()
    except (msgspec.DecodeError, RecursionError, ValueError):
        return None
