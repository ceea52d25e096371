"""Takes out of what is published the paths of the user's machine, and the values of their data.

Every text is rewritten by one rule, whatever field holds it, so a new field cannot leak a path.
Two texts that were equal still are, and two that differed, such as cases' ids, still do.
"""

import copy
import hashlib
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import fields, is_dataclass, replace
from functools import cache
from pathlib import PurePath, PurePosixPath
from typing import Any, TypeVar
from urllib.parse import quote, unquote

import pandas as pd

from lowp_kernels.accuracy.rule import ResultCheck
from lowp_kernels.cases.label import FILE, Label, read_label
from lowp_kernels.checking.verdict import Check
from lowp_kernels.records.record import Record, Run
from lowp_kernels.records.store import Point

_Value = TypeVar("_Value")

_CUT = ".../"
"""Stands for the folders that were cut from the start of a path."""
_ROOT = r"""
    (?<![\w./\\~)\]}*%-]) (?: (?:file://)?/ | \.\./(?=[^/\s]+/)(?:\.\./)* | [A-Za-z]:[\\/]+ )
    | (?<=[\s'"]-[A-Z])/ | (?<=\\[nt])/
"""
"""How a path begins that shows where things lie on a machine: at the root, at a drive, or by
climbing to another folder. It may also follow a compiler's flag, as in -I/usr, or an escape."""
_WORD = r"""[^\s/\\:;,'"`<>|]+"""
_FOLDER = rf"(?: [^\s/\\:;,.'`<>|]+ [ ] ){{0,3}} {_WORD} [\\/]+"
"""A folder's name may have a few spaces in it, since the slash shows where it ends."""
_PATH = re.compile(
    rf"""
    (?<={FILE}) (?P<quoted> (?:%2F|[A-Za-z]:%5C|[A-Za-z]:%2F) [\w.~%-]+ )
    | (?<=existing-py) (?P<python> _[\w.-]+ )
    | (?P<plain> (?:{_ROOT}) (?: (?:{_FOLDER})+ (?:{_WORD})? | (?<!</) (?=[^\W\d]|\.\w) {_WORD} ) )
    """,
    re.VERBOSE,
)
"""A path: `quoted` as in a case's id, that of a `python` as asv puts it in the name of an
environment, with underscores for slashes, or `plain`."""

_NUMBER = re.compile(r"(?<![\w.])(?<!line )\d[\d.]*(e[-+]?\d+)?")
_FRACTION = re.compile(r"(?<![\w.])\d+(\.\d*e[-+]?\d+|\.\d+|e[-+]?\d+)")
"""A number that is not whole. `_NUMBER` is any, but a line's, or one in a name such as float32."""
_VALUES_IN_DETAIL = "inputs", "exact", "rounded", "got"


def _path_in(match: re.Match[str]) -> PurePosixPath:
    """Give the path that `_PATH` found, with plain slashes, and without its root."""
    path = match["plain"] or unquote(match["quoted"] or "") or match["python"].replace("_", "/")
    return PurePosixPath(re.sub(r"^(file:|[A-Za-z]:|\.\./|/)+", "", path.replace("\\", "/")))


def _distinct_end(path: PurePosixPath, namesakes: Collection[PurePosixPath]) -> str:
    """Give a path's name, after what tells it from the other paths of that name, if there are any.

    That is its folder if all their folders lie side by side, as old/ and new/ may, and else a hash.
    """
    if len(namesakes) == 1:
        return path.name
    if len(path.parts) > 2 and len({other.parent.parent for other in namesakes}) == 1:
        return f"{path.parent.name}/{path.name}"
    return f"{hashlib.sha256(ascii(str(path)).encode()).hexdigest()[:6]}/{path.name}"


def _path_cutter(texts: Iterable[str]) -> Callable[[str], str]:
    """Make a function that cuts the paths in any one of these texts."""
    by_name: dict[str, set[PurePosixPath]] = {}
    for path in (_path_in(match) for text in texts for match in _PATH.finditer(text)):
        by_name.setdefault(path.name, set()).add(path)

    def cut(match: re.Match[str]) -> str:
        path = _path_in(match)
        end = _CUT + _distinct_end(path, by_name[path.name])
        if match["python"]:
            return f" {end}"
        return quote(end, safe="") if match["quoted"] else end

    return cache(lambda text: _PATH.sub(cut, text))


def _may_have_own_data(case: Label) -> bool:
    """Say whether a case's inputs come from a file, or from a test, which may have read one."""
    return FILE in case.id or not case.op


def _without_data_values(part: object) -> object:
    """Drop the values of the worst element, and those that an exception's message may quote."""
    if isinstance(part, Record) and (part.test or _may_have_own_data(part.case)):
        detail = {k: x for k, x in (part.detail or {}).items() if k not in _VALUES_IN_DETAIL}
        reason = _masked(part.status, part.reason)
        return replace(part, detail=detail or None, reason=reason)
    if isinstance(part, Point | Run):
        problems = [_FRACTION.sub("…", x) if FILE in x else x for x in part.problems]
        return replace(part, problems=problems)
    if isinstance(part, ResultCheck):
        return replace(part, worst_index=None, got=None, exact=None)
    if isinstance(part, Check) and part.traceback:
        # A check's whole numbers are mostly shapes, without which its failure makes no sense.
        fault, problem = (x and _FRACTION.sub("…", x) for x in (part.fault, part.problem))
        return replace(part, fault=fault, problem=problem)
    return part


def _masked(status: str, reason: str | None) -> str | None:
    """Mask the numbers in a record's reason, if the user's code may have written it."""
    if not (reason and status in ("error", "crash") and _NUMBER.search(reason)):
        return reason
    return f"{_NUMBER.sub('…', reason)} (--data-values shows the numbers)"


def _rebuilt(value: Any, on_text: Callable[[str], str], on_part: Callable[[Any], Any]) -> Any:
    """Copy a nest of containers, with each text and each dataclass in it changed."""

    def rebuild(part: Any) -> Any:
        if part is None or isinstance(part, int | float):
            return part
        if isinstance(part, str):
            return on_text(part)
        if isinstance(part, PurePath):
            return type(part)(on_text(str(part)))
        if isinstance(part, list | tuple):
            items = map(rebuild, part)
            return type(part)(*items) if hasattr(part, "_fields") else type(part)(items)
        if isinstance(part, Mapping):
            return {rebuild(key): rebuild(item) for key, item in part.items()}
        if is_dataclass(part):
            part = copy.copy(on_part(part))
            for field in fields(part):  # This way, a frozen one can be changed too.
                object.__setattr__(part, field.name, rebuild(getattr(part, field.name)))
        return part

    return rebuild(value)


def publishable(value: _Value, *, with_data_values: bool = False) -> _Value:
    """Copy results and reports without absolute paths, and unless asked, without values of data.

    `value` is any nest of dataclasses, lists, tuples and mappings. All that is shown together must
    be given in one call, so that two paths with one end are told apart.
    """
    texts: dict[str, str] = {}
    on_part = (lambda part: part) if with_data_values else _without_data_values
    value = _rebuilt(value, lambda text: texts.setdefault(text, text), on_part)
    public: _Value = _rebuilt(value, _path_cutter(texts), lambda part: part)
    return public


def publishable_table(table: pd.DataFrame, *, with_data_values: bool = False) -> pd.DataFrame:
    """Copy the table of `lk.load_results`, as `publishable` copies the records in it."""
    table = table.copy()
    if not with_data_values:
        explained = table.loc[table["reason"].notna(), ["case", "status", "reason"]]
        table.loc[explained.index, "reason"] = [
            _masked(status, reason) if _may_have_own_data(read_label(case)) else reason
            for case, status, reason in explained.itertuples(index=False)
        ]
    columns = {
        name: x.dropna().unique().tolist() for name, x in table.items() if x.dtype.kind == "O"
    }
    for name, values in publishable(columns).items():
        table[name] = table[name].map(dict(zip(columns[name], values, strict=True)))
    return table
