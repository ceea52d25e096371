"""The gate's settings: the `[tool.lowp]` table of pyproject.toml."""

import math
import reprlib
import sys
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

import msgspec
from msgspec import Meta

from lowp_kernels.accuracy.figures import FIGURES
from lowp_kernels.plugin._backend import ACCURACIES
from lowp_kernels.plugin._discovery import is_file_name
from lowp_kernels.records.record import Record
from lowp_kernels.support.files import read_text
from lowp_kernels.support.names import suggestion

SLOWDOWN = "slowdown_percent"
MEMORY = "memory_percent"
PEAK = "peak_bytes"
Entry = Mapping[str, Any]
"""One table that covers the records which match its patterns. A `threshold` table sets the slowdown
or the rise in memory that fails them, and an `accept` table lets a deliberate regression pass."""


def _matches(entry: Entry, record: Record, result: str = "") -> bool:
    def fits(key: str, *names: str) -> bool:
        patterns = entry.get(key, ["*"])
        return any(name == p or fnmatchcase(name, p) for name in names for p in patterns)

    is_kernel = fits("backend", record.backend, record.kernel)
    return is_kernel and fits("case", record.case.id) and fits("result", result)


@dataclass(frozen=True)
class Settings:
    """Which backends the gate measures, and which changes it lets pass."""

    backends: Sequence[str] = ()
    tests: Sequence[str] = ()
    """The folders, files and ids of the pytest tests that are measured too."""
    backend_files: Sequence[str] = ()
    """Glob patterns of other files that the backends need beside them, such as C sources."""
    error: str = "any"
    """Which rises in error fail: `any`, or with `significant`, all but those shown to be chance."""
    slowdown_percent: float = 5.0
    memory_percent: float = 5.0
    """A rise in peak memory by more than this fails."""
    budget_seconds: float = math.inf
    """After this long, the gate stops measuring doubtful times again."""
    threshold: Sequence[Entry] = ()
    accept: Sequence[Entry] = ()
    base: "Settings | None" = None
    """The settings from before the change that is judged, if they are known."""

    def threshold_for(self, record: Record, key: str = SLOWDOWN) -> float:
        """Give a record's `SLOWDOWN` or `MEMORY`, as a fraction. The last matching entry wins."""
        matching = (x[key] for x in self.threshold[::-1] if key in x and _matches(x, record))
        return float(next(matching, getattr(self, key))) / 100

    def least_threshold(self, record: Record, key: str) -> float:
        """Give the smallest change that counts: the threshold, or the base's if that is lower."""
        return min(x.threshold_for(record, key) for x in (self, self.base or self))

    def least_slowdown(self, record: Record) -> float:
        return self.least_threshold(record, SLOWDOWN)

    def accepted(self, record: Record, result: str = "") -> list[Entry]:
        """List the `accept` entries that cover a record, or one of its results."""
        return [entry for entry in self.accept if _matches(entry, record, result)]

    def since(self, base: "Settings") -> "Settings":
        """Give the settings by which to judge a change from `base`.

        Only an `accept` entry that is new since the base counts, or every later change could
        use it too. The longer budget holds, so that a change cannot cut its own timing short.
        """
        accept = [entry for entry in self.accept if entry not in base.accept]
        budget = max(self.budget_seconds, base.budget_seconds)
        return replace(self, accept=accept, budget_seconds=budget, base=base)

    def with_slowdown(self, percent: float) -> "Settings":
        """Put one threshold of time in place of all others, the base's included."""
        base = self.base and self.base.with_slowdown(percent)
        entries = [{**entry, SLOWDOWN: percent} for entry in self.threshold]
        return replace(self, slowdown_percent=percent, threshold=entries, base=base)


# The type of each setting, for msgspec. Its description goes into the message about a wrong value.
_NotBlank = Annotated[str, Meta(pattern=r"\S")]
_Text = Annotated[_NotBlank, Meta(description="some text")]
_Texts = Annotated[list[_NotBlank], Meta(description="some text")]
_Tables = Annotated[list[dict[str, object]], Meta(description="a table")]
_Flag = Annotated[bool, Meta(description="true or false")]
_Bound = Annotated[float, Meta(ge=0, description="a number, zero or more")]
_Percent = Annotated[
    float, Meta(gt=0, le=sys.float_info.max, description="a number above zero, as 10 for 10%")
]
# A pattern is relative, names something, and has ** only as a whole part, as `Path.glob` requires.
_Glob = Annotated[str, Meta(pattern=r"^(?!/|[./]*$|.*(\*\*[^/]|[^/]\*\*))")]
_Globs = Annotated[list[_Glob], Meta(description='patterns from here, such as "bench/**/*.c"')]
_Accuracy = Annotated[
    str,
    Meta(pattern=f"(?i)^({'|'.join(ACCURACIES)})$", description=f"one of {', '.join(ACCURACIES)}"),
]
_TOP_KEYS: dict[str, object] = {
    "backends": _Texts,
    "tests": _Texts,
    "backend_files": _Globs,
    "error": Annotated[Literal["any", "significant"], Meta(description='"any" or "significant"')],
    SLOWDOWN: _Percent,
    MEMORY: _Percent,
    "budget_seconds": _Bound,
    "threshold": _Tables,
    "accept": _Tables,
}
_THRESHOLD_KEYS = {"case": _Texts, "backend": _Texts, SLOWDOWN: _Percent, MEMORY: _Percent}
# What an `accept` table can allow: a slowdown, more memory, a higher error figure, a new
# fingerprint, a weaker accuracy class, a case that is gone, or one that could not be compared.
_ACCEPTED_CHANGES = {
    SLOWDOWN: _Percent,
    PEAK: _Bound,
    **dict.fromkeys((*FIGURES, "rms_ulp", "bias_ulp"), _Bound),
    "fingerprint": _Texts,
    "accuracy": _Accuracy,
    "gone": _Flag,
    "not_compared": _Flag,
}
_ACCEPT_KEYS = {"case": _Texts, "backend": _Texts, "result": _Texts, "reason": _Text}


def _validate(
    table: object, where: str, types: Mapping[str, object], *required: str
) -> dict[str, Any]:
    """Convert each value of a table to its type. One value may stand for a list of one."""
    if not isinstance(table, dict):
        raise ValueError(f"{where} must be a table, not {reprlib.repr(table)}")
    converted = {}
    for key, value in table.items():
        if key not in types:
            raise ValueError(f"{where} has the unknown key {key!r}. {suggestion(key, types)}")
        bare_type, *_, meta = get_args(types[key])
        is_single = get_origin(bare_type) is list and not isinstance(value, list)
        try:
            converted[key] = msgspec.convert([value] if is_single else value, types[key])
        except msgspec.ValidationError:
            shown = reprlib.repr(value)
            raise ValueError(f"{key} in {where} must be {meta.description}, not {shown}") from None
    if missing := [key for key in required if key not in table]:
        raise ValueError(f"{where} needs a {missing[0]}")
    return converted


def parse_toml(text: str) -> dict[str, Any]:
    """Parse TOML, which may begin with a byte order mark. Raises ValueError."""
    try:
        return tomllib.loads(text.removeprefix("\ufeff"))
    except RecursionError:
        raise ValueError("it nests too deeply") from None


def parse_settings(text: str) -> Settings:
    """Read the settings from the text of a pyproject.toml. Raises ValueError."""
    tools = parse_toml(text).get("tool")
    tools = tools if isinstance(tools, dict) else {}
    for name in tools:
        if name != "lowp" and name.lower().replace("_", "-") in ("lowp", "lowp-kernels"):
            raise ValueError(f"[tool.{name}] is not read. Did you mean [tool.lowp]?")
    top = _validate(tools.get("lowp", {}), "[tool.lowp]", _TOP_KEYS)
    for index, table in enumerate(top.get("threshold", ())):
        where = f"[[tool.lowp.threshold]] number {index + 1}"
        top["threshold"][index] = _validate(table, where, _THRESHOLD_KEYS, "case")
        if not table.keys() & {SLOWDOWN, MEMORY}:
            raise ValueError(f"{where} needs a {SLOWDOWN} or a {MEMORY}")
    for index, table in enumerate(top.get("accept", ())):
        where = f"[[tool.lowp.accept]] number {index + 1}"
        types = _ACCEPT_KEYS | _ACCEPTED_CHANGES
        top["accept"][index] = _validate(table, where, types, "case", "reason")
        if not table.keys() & _ACCEPTED_CHANGES:
            raise ValueError(f"{where} accepts nothing: give one of {', '.join(_ACCEPTED_CHANGES)}")
    return Settings(**top)


def _nearest_pyproject(folder: Path) -> Path | None:
    """Find the pyproject.toml in this folder, or above it within the repository."""
    folder = folder.resolve()
    for place in (folder, *folder.parents):
        if (place / "pyproject.toml").is_file():
            return place / "pyproject.toml"
        if (place / ".git").exists():
            break
    return None


def load_settings(folder: Path) -> Settings:
    """Read the settings that hold in a folder. Raises ValueError that names the file."""
    path = _nearest_pyproject(folder)
    try:
        return parse_settings(read_text(path)) if path else Settings()
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def listed_backends(folder: Path) -> list[str]:
    """List the backends of the settings, with each file by its whole path."""
    base = (_nearest_pyproject(folder) or folder).parent
    return [str(base / x) if is_file_name(x) else x for x in load_settings(folder).backends]
