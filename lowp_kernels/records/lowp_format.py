"""Our JSON files. They have the fields of `Run` and `Record`, with a case and an error unnested."""

import json
import math
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

import msgspec

from lowp_kernels.accuracy.error import FIGURES, WorstElement
from lowp_kernels.cases.label import read_label
from lowp_kernels.records.record import Record, Run

FORMAT_VERSION = 1
_LEFT_OUT_IF_EMPTY = (
    "results",
    "gpu",
    "reference",
    "sweep",
    "quartiles",
    "test",
    "problems",
    "release",
)
_label = lru_cache(maxsize=1 << 14)(read_label)


class NewerFormatError(ValueError):
    """The file is not damaged: a later release wrote it."""


def strict(number: Any) -> Any:
    """As strict JSON can hold it."""
    return repr(number) if isinstance(number, float) and not math.isfinite(number) else number


def worst_as_json(worst: WorstElement) -> dict[str, Any]:
    return {
        "exact": worst.exact,
        "rounded": worst.rounded,
        "got": worst.got,
        "ulp": strict(worst.ulp),
    }


def _unnested(fields: Mapping[str, Any]) -> dict[str, Any]:
    error, least = fields["error"] or {}, fields["least"]
    return {
        **{k: v for k, v in fields.items() if k != "error" and (v or k not in _LEFT_OUT_IF_EMPTY)},
        **{name: strict(error.get(name)) for name in (*FIGURES, "worst_index")},
        "least": least and {name: strict(least[name]) for name in FIGURES},
    }


def record_as_json(record: Record) -> dict[str, Any]:
    fields = _unnested(msgspec.to_builtins(record))
    case = fields.pop("case")
    if record.results:
        fields["results"] = {name: _unnested(own) for name, own in fields["results"].items()}
    derived = {"seconds": record.seconds, "promise_kept": record.promise_kept}
    return {"case": case.pop("id"), **case, **fields, **derived, "samples": record.samples or None}


def run_as_json(run: Run) -> str:
    fields = {k: v for k, v in vars(run).items() if v or k not in _LEFT_OUT_IF_EMPTY}
    document = {
        "format": FORMAT_VERSION,
        **fields,
        "records": list(map(record_as_json, run.records)),
    }
    return json.dumps(document, allow_nan=False) + "\n"


def _error_in(fields: Any) -> dict[str, Any] | None:
    """None if a figure is missing, null, NaN or negative."""
    found = {name: math.inf if (x := fields.get(name)) == "inf" else x for name in FIGURES}
    if not all(
        x is not None and x >= 0 and (x < 2**62 or type(x) is float) for x in found.values()
    ):
        return None
    return found | {"worst_index": fields.get("worst_index")}


def _nested(fields: Any) -> dict[str, Any]:
    return {**fields, "error": _error_in(fields), "least": _error_in(fields.get("least") or {})}


def _record_fields(fields: Any) -> dict[str, Any]:
    case, nested = _label(fields["case"]), _nested(fields)
    nested["case"] = replace(case, options=dict(own)) if (own := fields.get("options")) else case
    nested["samples"] = fields.get("samples") or [
        x for x in [fields.get("seconds")] if x is not None
    ]
    nested["results"] = {n: _nested(x) for n, x in (fields.get("results") or {}).items()} or None
    return nested | {"status": fields["status"]}


def record_from_json(fields: Any) -> Record:
    return run_from_json({"format": FORMAT_VERSION, "records": [fields]}).records[0]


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
        records = list(
            map(_record_fields, msgspec.convert(document["records"], list[dict[str, Any]]))
        )
        run = msgspec.convert({"complete": True, **document, "records": records}, Run)
    except KeyError as error:
        raise ValueError(f"it is damaged: {error} is missing") from None
    except (AttributeError, TypeError, ValueError, msgspec.ValidationError) as error:
        raise ValueError(f"it is damaged: {error}") from None
    seen: set[tuple[str | None, ...]] = set()
    for record in run.records:
        if (key := (record.case.id, record.backend, record.accuracy)) in seen:
            raise ValueError(f"it has {record.backend} on {record.case.id} twice")
        # Where the file does not say, a backend's first kernel is its default.
        record.is_default &= key[:2] not in seen
        seen |= {key, key[:2]} if record.is_default else {key}
        if record.status != "ok":
            record.clear(record.status, record.reason)
        elif not all(own.error for own in (record, *(record.results or {}).values())):
            record.clear("invalid", "an error figure is missing or NaN")
    return run
