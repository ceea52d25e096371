"""Our JSON files, which hold a `Run`.

A record is one flat object there: the parts of its case and its error figures stand beside its
other fields. docs/compare.md has the format.
"""

import json
import math
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Annotated, Any, Literal

import msgspec

from lowp_kernels.accuracy.error import WorstElement
from lowp_kernels.accuracy.figures import FIGURES, IN_NOISE, STATISTICS
from lowp_kernels.cases.label import read_label
from lowp_kernels.records.record import Record, Run

Json = dict[str, Any]
FORMAT_VERSION = 1
_LEFT_OUT_IF_EMPTY = (
    *("results", "review", "check", "gpu", "gpu_state", "reference", "sweep", "quartiles", "test"),
    *("least_peak_bytes", "problems", "baseline", "release"),
)
_label = lru_cache(maxsize=1 << 14)(read_label)


class NewerFormatError(ValueError):
    """The file is not damaged: a later release wrote it."""


def strict(value: object) -> object:
    """Turn an infinity or a NaN into text, since strict JSON has neither."""
    return repr(value) if isinstance(value, float) and not math.isfinite(value) else value


def worst_as_json(worst: WorstElement) -> Json:
    return {name: strict(getattr(worst, name)) for name in ("exact", "rounded", "got", "ulp")}


def _without_empty(fields: Json) -> Json:
    return {name: x for name, x in fields.items() if x or name not in _LEFT_OUT_IF_EMPTY}


def _flattened(fields: Json) -> Json:
    """Move the figures of `error` up a level. `least`, the best over all calls, stays nested.

    `FIGURES` are always written. `STATISTICS`, such as the RMS, and `IN_NOISE`, a check's figures
    in units of rounding noise, are written only if they were measured.
    """
    error, least = fields.pop("error") or {}, fields["least"]
    measured = (x for x in (*STATISTICS, *IN_NOISE) if not math.isnan(error.get(x, math.nan)))
    return {
        **_without_empty(fields),
        **{name: strict(error.get(name)) for name in (*FIGURES, "worst_index", *measured)},
        "least": least and {name: strict(least[name]) for name in FIGURES},
    }


def record_as_json(record: Record) -> Json:
    fields = _flattened(msgspec.to_builtins(record))
    case = fields.pop("case")
    if record.results:
        fields["results"] = {name: _flattened(x) for name, x in fields["results"].items()}
    derived = {"seconds": record.seconds, "promise_kept": record.promise_kept}
    return {"case": case.pop("id"), **case, **fields, **derived, "samples": record.samples or None}


def run_as_json(run: Run) -> str:
    fields = _without_empty(vars(run)) | {"records": list(map(record_as_json, run.records))}
    return json.dumps({"format": FORMAT_VERSION, **fields}, allow_nan=False) + "\n"


class _StoredFigures(msgspec.Struct):
    """The figures that every stored record must have, though they may be null."""

    max_ulp: float | Literal["inf"] | None
    scaled_ulp: float | Literal["inf"] | None
    misrounded: Annotated[int, msgspec.Meta(ge=0, lt=2**62)] | None
    special_mismatches: Annotated[int, msgspec.Meta(ge=0, lt=2**62)] | None


class _StoredRun(msgspec.Struct):
    records: list[_StoredFigures]


def _error_in(fields: Mapping[str, Any]) -> Json | None:
    """Gather the error figures from a flat object. Give None if one is null, NaN or negative.

    The optional groups, `STATISTICS` and `IN_NOISE`, are each taken only if whole and free of NaN.
    """
    error = {name: math.inf if fields[name] == "inf" else fields[name] for name in FIGURES}
    if not all(x is not None and x >= 0 for x in error.values()):
        return None
    for group in (STATISTICS, IN_NOISE):
        values = {name: fields.get(name) for name in group}
        if all(x is not None and x == x for x in values.values()):
            error |= values
    return error | {"worst_index": fields.get("worst_index")}


def _nested(fields: Json) -> Json:
    """Undo `_flattened`."""
    least = fields.get("least")
    return {**fields, "error": _error_in(fields), "least": _error_in(least) if least else None}


def _record_fields(fields: Json) -> Json:
    case, options, seconds = _label(fields["case"]), fields.get("options"), fields.get("seconds")
    return _nested(fields) | {
        "case": replace(case, options=dict(options)) if options else case,
        "status": fields["status"],  # A record that lacks it must not count as "ok".
        "samples": fields.get("samples") or ([] if seconds is None else [seconds]),
        "results": {name: _nested(x) for name, x in (fields.get("results") or {}).items()} or None,
    }


def record_from_json(fields: Json) -> Record:
    return run_from_json({"format": FORMAT_VERSION, "records": [fields]}).records[0]


def require_known_format(document: object) -> None:
    version = document.get("format") if isinstance(document, dict) else None
    if type(version) is not int or version < 1:
        raise ValueError("it is not a results file of lowp or pytest-benchmark")
    if version > FORMAT_VERSION:
        raise NewerFormatError(
            f"it has format {version}, and this version reads up to format {FORMAT_VERSION}: "
            "upgrade lowp-kernels"
        )


def run_from_json(document: Json) -> Run:
    """Read a run. Raises ValueError, with a reason that reads well after the file's name."""
    require_known_format(document)
    if "audit" in document:
        raise ValueError("it holds an audit, which only `lowp report` reads")
    if "comparisons" in document:
        raise ValueError("it holds a suite's tolerances, which only `lowp report` reads")
    try:
        msgspec.convert(document, _StoredRun)  # Check the figures' types before comparing them.
        records = list(map(_record_fields, document["records"]))
        run = msgspec.convert({"complete": True, **document, "records": records}, Run)
    except KeyError as error:
        raise ValueError(f"it is damaged: {error} is missing") from None
    except (AttributeError, TypeError, ValueError, msgspec.ValidationError) as error:
        raise ValueError(f"it is damaged: {error}") from None
    seen: set[tuple[str | None, ...]] = set()
    for record in run.records:
        if (key := (record.case.id, record.backend, record.accuracy)) in seen:
            raise ValueError(f"it has {record.backend} on {record.case.id} twice")
        # Only one kernel of a backend is its default on a case: the first that may be. `seen` gets
        # the pair of case and backend once that one is found.
        record.is_default &= key[:2] not in seen
        seen |= {key, key[:2]} if record.is_default else {key}
        if record.status != "ok":
            record.clear(record.status, record.reason)
        elif not all(figures.error for figures in (record, *(record.results or {}).values())):
            record.clear("invalid", "an error figure is missing or NaN")
    return run
