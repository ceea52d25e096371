"""The `[tool.lowp]` table of pyproject.toml."""

import reprlib
import tomllib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from lowp_kernels.accuracy.error import FIGURES
from lowp_kernels.plugin._backend import ACCURACIES
from lowp_kernels.plugin._discovery import is_file_name
from lowp_kernels.records.record import Record
from lowp_kernels.support.files import read_text
from lowp_kernels.support.names import choose, suggestion

SLOWDOWN = "slowdown_percent"
Entry = Mapping[str, Any]


def _matches(entry: Entry, record: Record) -> bool:
    def fits(key: str, *names: str) -> bool:
        patterns = entry.get(key, ["*"])
        return any(name == p or fnmatchcase(name, p) for name in names for p in patterns)

    return fits("case", record.case.id) and fits("backend", record.backend, record.kernel)


@dataclass(frozen=True)
class Settings:
    backends: Sequence[str] = ()
    backend_files: Sequence[str] = ()
    slowdown_percent: float = 5.0
    budget_seconds: float = 240.0
    threshold: Sequence[Entry] = ()
    accept: Sequence[Entry] = ()

    def least_slowdown(self, record: Record) -> float:
        """The smallest change of time that counts, as a fraction. The last match wins."""
        own = [entry[SLOWDOWN] for entry in self.threshold if _matches(entry, record)]
        return [self.slowdown_percent, *own][-1] / 100

    def accepted(self, record: Record) -> list[Entry]:
        return [entry for entry in self.accept if _matches(entry, record)]

    def since(self, earlier: "Settings") -> "Settings":
        """A slowdown is relative, so one that stayed accepted would let every commit add to it."""
        accept = [
            {key: value for key, value in entry.items() if key != SLOWDOWN}
            if entry in earlier.accept
            else entry
            for entry in self.accept
        ]
        return replace(self, accept=accept)


def _text(value: Any) -> str:
    if not isinstance(value, str) or not value.strip():
        raise ValueError("some text")
    return value


def _texts(value: Any) -> list[str]:
    return [_text(item) for item in (value if isinstance(value, list) else [value])]


def _bound(value: Any) -> float:
    if type(value) not in (int, float) or not (0 <= value <= 1e308 or value == float("inf")):
        raise ValueError("a number, zero or more")
    return value


def _percent(value: Any) -> float:
    if type(value) not in (int, float) or not 0 < value <= 1e308:
        raise ValueError("a number above zero, as 10 for 10%")
    return value


def _patterns(value: Any) -> list[str]:
    for text in _texts(value):
        parts = Path(text).parts
        if text.startswith("/") or not parts or any("**" in x and x != "**" for x in parts):
            raise ValueError('patterns from this folder, such as "bench/**/*.c"')
    return _texts(value)


def _flag(value: Any) -> bool:
    if not isinstance(value, bool):
        raise ValueError("true or false")
    return value


def _accuracy(value: Any) -> str:
    try:
        return choose("accuracy", value, ACCURACIES)
    except (TypeError, ValueError):
        raise ValueError(f"one of {', '.join(ACCURACIES)}") from None


def _tables(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


_Keys = Mapping[str, Callable[[Any], Any]]
_TOP: _Keys = {
    "backends": _texts,
    "backend_files": _patterns,
    SLOWDOWN: _percent,
    "budget_seconds": _bound,
    "threshold": _tables,
    "accept": _tables,
}
_THRESHOLD: _Keys = {"case": _texts, "backend": _texts, SLOWDOWN: _percent}
_TRADES: _Keys = {
    SLOWDOWN: _percent,
    **dict.fromkeys(FIGURES, _bound),
    "fingerprint": _texts,
    "accuracy": _accuracy,
    "gone": _flag,
}
_ACCEPT: _Keys = {"case": _texts, "backend": _texts, "reason": _text, **_TRADES}


def _read_table(table: Any, where: str, keys: _Keys, *required: str) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise ValueError(f"{where} must be a table, not {reprlib.repr(table)}")
    found = {}
    for key, value in table.items():
        if key not in keys:
            raise ValueError(f"{where} has the unknown key {key!r}. {suggestion(key, keys)}")
        try:
            found[key] = keys[key](value)
        except ValueError as error:
            shown = reprlib.repr(value)
            raise ValueError(f"{key} in {where} must be {error}, not {shown}") from None
    for key in required:
        if key not in found:
            raise ValueError(f"{where} needs a {key}")
    return found


def parse_settings(text: str) -> Settings:
    try:
        tools = tomllib.loads(text).get("tool")
    except RecursionError:
        raise ValueError("it nests too deeply") from None
    tools = tools if isinstance(tools, dict) else {}
    for name in tools:
        if name != "lowp" and name.lower().replace("_", "-") in ("lowp", "lowp-kernels"):
            raise ValueError(f"[tool.{name}] is not read. Did you mean [tool.lowp]?")
    top = _read_table(tools.get("lowp", {}), "[tool.lowp]", _TOP)
    for name, keys, needed in (("threshold", _THRESHOLD, SLOWDOWN), ("accept", _ACCEPT, "reason")):
        top[name] = [
            _read_table(table, f"[[tool.lowp.{name}]] number {number}", keys, "case", needed)
            for number, table in enumerate(top.get(name, ()), 1)
        ]
    for number, entry in enumerate(top["accept"], 1):
        if not entry.keys() & _TRADES.keys():
            where = f"[[tool.lowp.accept]] number {number}"
            raise ValueError(f"{where} accepts nothing: give one of {', '.join(_TRADES)}")
    return Settings(**top)


def _nearest(folder: Path) -> Path | None:
    """The pyproject.toml in this folder, or above it within the repository."""
    folder = folder.resolve()
    for place in (folder, *folder.parents):
        if (place / "pyproject.toml").is_file():
            return place / "pyproject.toml"
        if (place / ".git").exists():
            break
    return None


def load_settings(folder: Path) -> Settings:
    path = _nearest(folder)
    try:
        return parse_settings(read_text(path)) if path else Settings()
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def listed_backends(folder: Path) -> list[str]:
    """Those of the settings, with each file by its whole path."""
    base, names = (_nearest(folder) or folder).parent, load_settings(folder).backends
    return [str(base / name) if is_file_name(name) else name for name in names]
