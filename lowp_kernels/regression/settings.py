"""The `[tool.lowp]` table of pyproject.toml."""

import math
import reprlib
import tomllib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple

from lowp_kernels.accuracy.error import FIGURES
from lowp_kernels.plugin._backend import ACCURACIES
from lowp_kernels.plugin._discovery import is_file_name
from lowp_kernels.records.record import Record
from lowp_kernels.support.files import read_text
from lowp_kernels.support.names import suggestion

SLOWDOWN = "slowdown_percent"
Entry = Mapping[str, Any]


def _matches(entry: Entry, record: Record, result: str = "") -> bool:
    def fits(key: str, *names: str) -> bool:
        patterns = entry.get(key, ["*"])
        return any(name == p or fnmatchcase(name, p) for name in names for p in patterns)

    is_kernel = fits("backend", record.backend, record.kernel)
    return is_kernel and fits("case", record.case.id) and fits("result", result)


@dataclass(frozen=True)
class Settings:
    backends: Sequence[str] = ()
    backend_files: Sequence[str] = ()
    error: str = "any"
    """Which rises in error fail: `any`, or only `significant` ones."""
    slowdown_percent: float = 5.0
    budget_seconds: float = math.inf
    threshold: Sequence[Entry] = ()
    accept: Sequence[Entry] = ()
    base: "Settings | None" = None
    """Those from before the change that is judged, if they are known."""

    def own_slowdown(self, record: Record) -> float:
        """Give the threshold for a record, as a fraction. The last entry that matches wins."""
        own = [entry[SLOWDOWN] for entry in self.threshold if _matches(entry, record)]
        return float([self.slowdown_percent, *own][-1] / 100)

    def least_slowdown(self, record: Record) -> float:
        """Give the smallest change of time that counts: the threshold, or the base's if lower."""
        return min(x.own_slowdown(record) for x in (self, self.base or self))

    def accepted(self, record: Record, result: str = "") -> list[Entry]:
        return [entry for entry in self.accept if _matches(entry, record, result)]

    def since(self, base: "Settings") -> "Settings":
        """Give the settings by which to judge a change from `base`.

        An `accept` entry that the base has is spent: if it stayed in force, every later change
        could use it. The longer budget holds, so that a change cannot cut its own trial short.
        """
        accept = [entry for entry in self.accept if entry not in base.accept]
        budget = max(self.budget_seconds, base.budget_seconds)
        return replace(self, accept=accept, budget_seconds=budget, base=base)

    def with_slowdown(self, percent: float) -> "Settings":
        """Put one threshold in place of all others, the base's included."""
        base = self.base and self.base.with_slowdown(percent)
        return replace(self, slowdown_percent=percent, threshold=(), base=base)


class _Rule(NamedTuple):
    wording: str
    holds: Callable[[Any], bool]
    is_list: bool = False
    """Whether the key takes a list of such values, or one alone."""


def _is_pattern(text: Any) -> bool:
    parts = Path(text).parts if isinstance(text, str) else ()
    return bool(parts) and parts[0] != "/" and all("**" not in x or x == "**" for x in parts)


def _is_bound(value: Any) -> bool:
    return type(value) in (int, float) and (0 <= value <= 1e308 or value == math.inf)


_TEXT = _Rule("some text", lambda x: isinstance(x, str) and bool(x.strip()))
_TEXTS, _TABLES = _TEXT._replace(is_list=True), _Rule("", lambda x: True, is_list=True)
_BOUND = _Rule("a number, zero or more", _is_bound)
_PERCENT = _Rule("a number above zero, as 10 for 10%", lambda x: _is_bound(x) and 0 < x < math.inf)
_TOP = {
    "backends": _TEXTS,
    "backend_files": _Rule('patterns from this folder, such as "bench/**/*.c"', _is_pattern, True),
    "error": _Rule('"any" or "significant"', lambda x: x in ("any", "significant")),
    SLOWDOWN: _PERCENT,
    "budget_seconds": _BOUND,
    "threshold": _TABLES,
    "accept": _TABLES,
}
_THRESHOLD = {"case": _TEXTS, "backend": _TEXTS, SLOWDOWN: _PERCENT}
_TRADES = {
    SLOWDOWN: _PERCENT,
    **dict.fromkeys((*FIGURES, "rms_ulp", "bias_ulp"), _BOUND),
    "fingerprint": _TEXTS,
    "accuracy": _Rule(f"one of {', '.join(ACCURACIES)}", lambda x: str(x).lower() in ACCURACIES),
    **dict.fromkeys(("gone", "not_compared"), _Rule("true or false", lambda x: type(x) is bool)),
}
_ACCEPT = {"case": _TEXTS, "backend": _TEXTS, "result": _TEXTS, "reason": _TEXT, **_TRADES}


def _read_table(table: Any, where: str, rules: Mapping[str, _Rule], *needed: str) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise ValueError(f"{where} must be a table, not {reprlib.repr(table)}")
    found = {}
    for key, value in table.items():
        if not (rule := rules.get(key)):
            raise ValueError(f"{where} has the unknown key {key!r}. {suggestion(key, rules)}")
        values = value if rule.is_list and isinstance(value, list) else [value]
        if not all(map(rule.holds, values)):
            raise ValueError(f"{key} in {where} must be {rule.wording}, not {reprlib.repr(value)}")
        found[key] = values if rule.is_list else value
    for key in (key for key in needed if key not in found):
        raise ValueError(f"{where} needs a {key}")
    return found


def parse_toml(text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text.removeprefix("\ufeff"))
    except RecursionError:
        raise ValueError("it nests too deeply") from None


def parse_settings(text: str) -> Settings:
    tools = parse_toml(text).get("tool")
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
