"""Our JSON files. They have the fields of `Run` and `Record`, with a case and an error unnested."""

import json
import math
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Annotated, Any, Literal

import msgspec

from lowp_kernels.accuracy.error import FIGURES, WorstElement
from lowp_kernels.accuracy.statistics import STATISTICS
from lowp_kernels.cases.label import read_label
from lowp_kernels.records.record import Record, Run

FORMAT_VERSION = 1
_OPTIONAL = (
    *("results", "review", "gpu", "gpu_state", "reference", "sweep", "quartiles", "test"),
    *("problems", "release"),
)
_NESTED = "error", "statistics"
_label = lru_cache(maxsize=1 << 14)(read_label)


class NewerFormatError(ValueError):
    """The file is not damaged: a later release wrote it."""


def strict(number: Any) -> Any:
    """As strict JSON can hold it."""
    return repr(number) if isinstance(number, float) and not math.isfinite(number) else number


def worst_as_json(worst: WorstElement) -> dict[str, Any]:
    return {name: strict(getattr(worst, name)) for name in ("exact", "rounded", "got", "ulp")}


def _unnested(fields: Mapping[str, Any]) -> dict[str, Any]:
    error, least = fields["error"] or {}, fields["least"]
    return {
        **{k: v for k, v in fields.items() if k not in _NESTED and (v or k not in _OPTIONAL)},
        **{name: strict(error.get(name)) for name in (*FIGURES, "worst_index")},
        **(fields["statistics"] or {}),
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
    fields = {k: v for k, v in vars(run).items() if v or k not in _OPTIONAL}
    fields["records"] = list(map(record_as_json, run.records))
    return json.dumps({"format": FORMAT_VERSION, **fields}, allow_nan=False) + "\n"


_Ulp, _Count = float | Literal["inf"] | None, Annotated[int, msgspec.Meta(ge=0, lt=2**62)] | None
_Stored = msgspec.defstruct("_Stored", zip(FIGURES, (_Ulp, _Ulp, _Count, _Count), strict=True))
_File = msgspec.defstruct("_File", [("records", list[_Stored])])  # type: ignore[valid-type]


def _error_in(fields: Any) -> dict[str, Any] | None:
    """None if a figure is null, NaN or negative."""
    found = {name: math.inf if fields[name] == "inf" else fields[name] for name in FIGURES}
    is_known = all(x is not None and x >= 0 for x in found.values())
    return found | {"worst_index": fields.get("worst_index")} if is_known else None


def _nested(fields: Any) -> dict[str, Any]:
    least, statistics = fields.get("least"), {name: fields.get(name) for name in STATISTICS}
    is_known = all(x is not None and x == x for x in statistics.values())
    return {
        **fields,
        "error": _error_in(fields),
        "least": _error_in(least) if least else None,
        "statistics": statistics if is_known else None,
    }


def _record_fields(fields: Any) -> dict[str, Any]:
    case, nested, seconds = _label(fields["case"]), _nested(fields), fields.get("seconds")
    nested["case"] = replace(case, options=dict(own)) if (own := fields.get("options")) else case
    nested["samples"] = fields.get("samples") or ([] if seconds is None else [seconds])
    nested["results"] = {n: _nested(x) for n, x in (fields.get("results") or {}).items()} or None
    return nested | {"status": fields["status"]}


def record_from_json(fields: Any) -> Record:
    return run_from_json({"format": FORMAT_VERSION, "records": [fields]}).records[0]


def require_known_format(document: Any) -> None:
    version = document.get("format") if isinstance(document, dict) else None
    if type(version) is not int or version < 1:
        raise ValueError("it is not a results file of lowp or pytest-benchmark")
    if version > FORMAT_VERSION:
        raise NewerFormatError(
            f"it has format {version}, and this version reads up to format {FORMAT_VERSION}: "
            "upgrade lowp-kernels"
        )


def run_from_json(document: Any) -> Run:
    """Raises ValueError, with a reason that reads well after the file's name."""
    require_known_format(document)
    if document.keys() & {"checks", "audit"}:
        raise ValueError("it holds checks or an audit, which only `lowp report` reads")
    try:
        msgspec.convert(document, _File)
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
        # Where the file does not say, a backend's first kernel is its default.
        record.is_default &= key[:2] not in seen
        seen |= {key, key[:2]} if record.is_default else {key}
        if record.status != "ok":
            record.clear(record.status, record.reason)
        elif not all(own.error for own in (record, *(record.results or {}).values())):
            record.clear("invalid", "an error figure is missing or NaN")
    return run
