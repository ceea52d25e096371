"""The JSON form of a run."""

import json
import math
import pickle
from collections.abc import Mapping
from dataclasses import asdict, replace
from functools import lru_cache
from typing import Any

from lowp_kernels.measure.label import Label, read_label
from lowp_kernels.measure.record import FIGURES, STATUSES, Record, Run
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
    }
    lines = [json.dumps(record_as_json(record), allow_nan=False) for record in run.records]
    return json.dumps(head)[:-1] + ', "records": [\n' + ",\n".join(lines) + "\n]}\n"


def _get(fields: Mapping[str, Any], name: str, *kinds: type) -> Any:
    """A field that may be absent or null."""
    value = fields.get(name)
    if value is not None and type(value) not in kinds:
        raise ValueError(f"{name!r} cannot be {value!r:.40}")
    return value


def _read_error(fields: Mapping[str, Any]) -> UlpError | None:
    """None if a figure is null or NaN."""
    values: list[Any] = [math.inf if fields[name] == "inf" else fields[name] for name in FIGURES]
    for name, value in zip(FIGURES, values, strict=True):
        if value is None or value != value:
            return None
        if type(value) not in (int, float) or value < 0:
            raise ValueError(f"{name!r} cannot be {value!r:.40}")
    index = _get(fields, "worst_index", list, tuple)
    ulp, scaled, misrounded, special = values
    return UlpError(ulp, scaled, misrounded, special, None if index is None else tuple(index))


def _times(samples: list[Any]) -> list[float]:
    try:
        if not samples or (min(samples) > 0 and sum(samples) < math.inf):
            return samples
    except TypeError:
        pass
    raise ValueError("its times must be positive numbers")


def _read_promise(fields: Mapping[str, Any]) -> Any:
    promise = _get(fields, "promise", dict)
    for name, bound in (promise or {}).items():
        if name not in ("exact", *FIGURES) or not isinstance(bound, int | float):
            raise ValueError(f"'promise' cannot be {promise!r:.40}")
    return promise


@lru_cache(maxsize=1 << 14)
def _label(case: str, options: bytes) -> Label:
    """A long history has each label a thousand times. The options are pickled to be hashable."""
    label, given = read_label(case), pickle.loads(options)
    return label if given is None else replace(label, options=given)


def record_from_json(fields: Any) -> Record:
    """Raises ValueError or KeyError."""
    if not isinstance(fields, dict):
        raise ValueError("it is not an object")
    case, backend, status = fields["case"], fields["backend"], fields["status"]
    if not isinstance(case, str) or not isinstance(backend, str):
        raise ValueError("its case and backend must be text")
    if status not in STATUSES:
        raise ValueError(f"'status' cannot be {status!r:.40}")
    record = Record(
        _label(case, pickle.dumps(_get(fields, "options", dict))),
        backend,
        _get(fields, "accuracy", str),
        _read_promise(fields),
        _get(fields, "is_default", bool) is not False,
        _get(fields, "threads", int),
        _get(fields, "traffic", int),
        status,
        _get(fields, "reason", str),
        fingerprint=_get(fields, "fingerprint", str),
        copy_bandwidth=_get(fields, "copy_bandwidth", float, int),
    )
    if status == "ok":
        record.error = _read_error(fields)
        if record.error is None:
            record.status, record.reason = "invalid", "an error figure is missing or NaN"
        else:
            least = _get(fields, "least", dict)
            record.least = _read_error(least) if least else None
            seconds, control = (
                _get(fields, "seconds", float, int),
                _get(fields, "control", list, tuple),
            )
            record.samples = _times(
                _get(fields, "samples", list) or [seconds] * (seconds is not None)
            )
            record.control = (min(_times(control)), max(control)) if control else None
            record.detail = _get(fields, "detail", dict)
    return record


def records_from_json(listed: list[Any]) -> list[Record]:
    records: dict[tuple[str, str, str | None], Record] = {}
    kernels = set()
    for number, fields in enumerate(listed, 1):
        try:
            record = record_from_json(fields)
        except KeyError as error:
            raise ValueError(f"record {number} has no {error}") from None
        except ValueError as error:
            raise ValueError(f"in record {number}, {error}") from None
        key = record.case.id, record.backend, record.accuracy
        if key in records:
            raise ValueError(f"it has {record.backend} on {record.case.id} twice")
        # Where the file does not say, a backend's first kernel is its default.
        record.is_default &= key[:2] not in kernels
        if record.is_default:
            kernels.add(key[:2])
        records[key] = record
    return list(records.values())


def run_from_json(document: Any) -> Run:
    """Raises ValueError, with a reason that reads well after the file's name."""
    version = document.get("format") if isinstance(document, dict) else None
    if type(version) is int and version > FORMAT_VERSION:
        raise NewerFormatError(
            f"it has format {version}, and this version reads up to format {FORMAT_VERSION}: "
            "upgrade lowp-kernels"
        )
    if type(version) is not int or version < 1 or not isinstance(document.get("records"), list):
        raise ValueError("it is not a results file of lowp or pytest-benchmark")
    return Run(
        _get(document, "machine", dict) or {},
        _get(document, "backends", dict) or {},
        _get(document, "started", str) or "",
        records_from_json(document["records"]),
        _get(document, "complete", bool) is not False,
        _get(document, "commit", dict),
    )
