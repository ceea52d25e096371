"""One record as a row of a table, in the words that the terminal and the site both show."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from urllib.parse import unquote

from lowp_kernels.accuracy.figures import ErrorFigures
from lowp_kernels.cases.label import EVERY, Label, format_value
from lowp_kernels.measure.baseline import timed_records_of
from lowp_kernels.ops.op import OPERAND_KEYS
from lowp_kernels.plugin._backend import PEERS
from lowp_kernels.records.record import Figures, Record
from lowp_kernels.support.names import (
    counted,
    format_bytes,
    format_number,
    format_percent,
    format_ratio,
    format_seconds,
    listing,
    plain,
)

_PEER_OF_QUANTIZERS = "torchao"
"""Speed-ups of the ops that torch lacks are over this backend, which has only those ops."""
SPEEDUP = "speed-up"
COLUMNS = "time", "95%", SPEEDUP, "% of bandwidth", "memory", "max ULP", "misrounded", "check"
"""`95%` is the confidence interval of the time. The bandwidth is that of a plain copy."""
_CHECK_WORDS = {
    "passed": "it passes the check",
    "failed": "it fails the check",
    "unjudged": "the check cannot judge it",
}


def _describe_operands(options: Mapping[str, object]) -> list[str]:
    """Word options such as `weight.shape` and `weight.dtype`, as in `weight[70,float32]`."""
    parts: dict[str, list[str]] = {}
    for key in OPERAND_KEYS:
        for name, value in options.items():
            if name.endswith(f".{key}"):
                text = format_value(value).replace(",", {"shape": "×", "range": "…"}.get(key, ","))
                text = f"axis {text}" if key == "axis" else text
                # A case's id percent-encodes its values, and `plain` escapes control characters.
                parts.setdefault(name.rpartition(".")[0], []).append(plain(unquote(text)))
    return [f"{name}[{','.join(words)}]" for name, words in parts.items()]


def error_figures(error: ErrorFigures | None) -> dict[str, str]:
    """Give the texts of the two columns about error."""
    ulp, count = (error.max_ulp, error.misrounded) if error else (math.nan, math.nan)
    # A record from asv may have no count.
    return {"max ULP": format_number(ulp), "misrounded": f"{count:,}" if count >= 0 else ""}


def statistics_cells(figures: Figures) -> list[str]:
    """Give the texts of the RMS and the bias in ULPs, which are empty if they are unknown."""
    error = figures.error
    if not (error and error.has_statistics):
        return ["", ""]
    bias = f"{format_number(error.bias_ulp, signed=True)} ± {format_number(error.bias_ulp_se, 2)}"
    return [format_number(error.rms_ulp), bias]


def describe_configuration(threads: str, layout: str) -> str:
    text = "1 thread" if threads == "1" else f"{threads} threads"
    return text if layout == "contiguous" else f"{text}, {layout.replace('_', '-')}"


def describe_case(case: Label) -> tuple[str, str, str]:
    """Say in three parts what is computed, on which shape, and under which conditions."""
    if not case.op:
        return case.id, "", ""
    options = dict(case.options)
    result = f"→{options.pop('dtype')}" if "dtype" in options else ""
    pairs = [f"{name}={format_value(value)}" for name, value in options.items() if "." not in name]
    pairs += _describe_operands(options)
    conditions = [plain(unquote(case.input)), describe_configuration(case.threads, case.layout)]
    shape = "×".join(map(str, case.shape)) or "0-d"
    if case.is_sweep:
        count = counted(math.prod(case.shape), "input")
        shape = f"all {count}" if case.input == EVERY else f"a sample of {count}"
        conditions = ["swept"]
    return f"{case.op} {case.dtype}{result}", " ".join([shape, *pairs]), ", ".join(conditions)


def kernel_name(record: Record) -> str:
    """Name the backend, with the accuracy class if the kernel is fast or not its default."""
    is_special = record.accuracy == "fast" or not record.is_default
    return plain(f"{record.backend} {record.accuracy}" if is_special else record.backend)


@dataclass(frozen=True)
class Row:
    """A record, with its speed beside that of a *baseline*: the peer, or a kernel of choice."""

    record: Record
    speedup: float | None
    """The baseline's time over this one's, in the same rounds."""
    baseline: str | None = None
    """The name of the kernel that `speedup` is over."""

    @property
    def kernel(self) -> str:
        return kernel_name(self.record)

    @property
    def figures(self) -> dict[str, str]:
        """The text for each of `COLUMNS`. A kernel that did not run has its status as its time."""
        record, blank = self.record, dict.fromkeys(COLUMNS, "")
        if not record.is_measured:
            return blank | {"time": record.status}
        seconds, spread = record.seconds, ""
        if seconds and (ends := record.interval):
            spread = f"±{format_percent(max(seconds - ends[0], ends[1] - seconds) / seconds)}"
        share, peak = record.bandwidth_share, record.peak_bytes
        return {
            "time": format_seconds(seconds) if seconds else "",
            "95%": "?" if record.throttled_by else spread,
            SPEEDUP: format_ratio(self.speedup),
            "% of bandwidth": "" if share is None else format_percent(share),
            "memory": "" if peak is None else format_bytes(peak),
            **error_figures(record.error),
            "check": self.verdict,
        }

    @property
    def remarks(self) -> list[str]:
        """The check's verdict, a quantizer's noise, the state of the GPU, and then `notes`."""
        texts, review, state = [], self.record.review, self.record.gpu_state
        if check := self.record.check:
            texts.append(": ".join(filter(None, (_CHECK_WORDS[check.status], check.reason))))
        if review and review.snr_db is not None:
            texts.append(f"signal-to-noise ratio {format_number(review.snr_db)} dB")
        if state:
            clock = f"{state.megahertz:,} MHz" if state.megahertz else "an unknown clock"
            texts.append(
                f"the host takes {format_seconds(state.host_seconds)} a call, at {clock} on the GPU"
            )
        return list(map(plain, [*texts, *self.notes]))

    @property
    def notes(self) -> list[str]:
        """The remarks that go under a table: oddities of the outputs, and a throttled GPU."""
        texts = [*self.record.review.notes] if self.record.review else []
        if causes := self.record.throttled_by:
            texts.append(f"its time is inconclusive, as the GPU was throttled by {listing(causes)}")
        return texts

    @property
    def is_exact(self) -> bool:
        """Whether it misrounded nothing on this case, whatever it promised."""
        error = self.record.error
        return bool(error and error.misrounded == 0 and not self.record.failed)

    @property
    def verdict(self) -> str:
        """The status of its check. It is empty for a kernel that is held to a promise."""
        return self.record.check.status if self.record.check else ""

    @property
    def problem(self) -> str | None:
        """What makes this row fail the run."""
        return self.record.problem and plain(self.record.problem)


def row_among(record: Record, rivals: Sequence[Record], baseline: str | None = None) -> Row:
    """Make a record's row. With no `baseline`, that is the peer on the record's kind of device."""
    peers = [PEERS["cuda"]] if record.gpu else [PEERS["cpu"], _PEER_OF_QUANTIZERS]
    names = [baseline] if baseline else peers
    base = next((x for name in names for x in timed_records_of(name, rivals)), None)
    if not (base and base.seconds and record.seconds):
        return Row(record, None)
    return Row(record, base.seconds / record.seconds, base.kernel)


def rows_by_case(records: Iterable[Record], baseline: str | None = None) -> dict[Label, list[Row]]:
    """Group the rows by case. Unavailable backends are left out, as one note serves for all."""
    grouped: dict[Label, list[Record]] = {}
    for record in records:
        if record.status != "unavailable":
            grouped.setdefault(record.case, []).append(record)
    return {case: [row_among(x, group, baseline) for x in group] for case, group in grouped.items()}


def baselines_of(rows: Iterable[Row]) -> list[str]:
    """List the kernels that another kernel has a speed-up over, the commonest first."""
    counts = Counter(x.baseline for x in rows if x.baseline and x.baseline != x.record.kernel)
    return [name for name, _ in counts.most_common()]


def usual_baseline(rows: Iterable[Row]) -> str | None:
    """Name the kernel that most of these rows' speed-ups are over."""
    counts = Counter(row.baseline for row in rows if row.baseline)
    return max(counts, key=counts.__getitem__, default=None)


def versus(baselines: Sequence[str]) -> str:
    """Give the heading of a column of speed-ups over these baselines."""
    return f"vs {plain(baselines[0])}" if len(baselines) == 1 else SPEEDUP


def speedup_text(speedup: float | None, baseline: str | None, baselines: Sequence[str]) -> str:
    """Write a speed-up for the column `versus(baselines)`, and name what the heading does not."""
    if speedup is None or baseline is None or baseline not in baselines:
        return ""
    return f"{format_ratio(speedup)} {plain(baseline)}" if baselines[1:] else format_ratio(speedup)


def unavailable(records: Iterable[Record]) -> dict[str, str]:
    return {plain(r.backend): plain(r.reason or "") for r in records if r.status == "unavailable"}
