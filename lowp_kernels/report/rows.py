"""One record as a row of a table, in the words that the terminal and the site both show."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from urllib.parse import unquote

from lowp_kernels.accuracy.figures import ErrorFigures
from lowp_kernels.cases.label import EVERY, Label, format_value
from lowp_kernels.ops.op import OPERAND_KEYS
from lowp_kernels.plugin._backend import PEERS
from lowp_kernels.records.record import Figures, Record
from lowp_kernels.support.names import counted, format_ratio, format_seconds, listing, plain

PEER = PEERS["cpu"]
_PEER_OF_QUANTIZERS = "torchao"
"""Speed-ups of the ops that torch lacks are over this backend, which has only those ops."""
HEADINGS = "time", "95%", f"vs {PEER}", "% of bandwidth", "max ULP", "misrounded"
"""`95%` is the confidence interval of the time. The bandwidth is that of a plain copy."""
STATISTICS_HEADINGS = "RMS ULP", "bias"
_CHECK_WORDS = {
    "passed": "it passes the check",
    "failed": "it fails the check",
    "unjudged": "the check cannot judge it",
}


def format_ulp(ulp: float) -> str:
    if math.isnan(ulp):
        return "unknown"
    if ulp >= 1e5:
        return f"{ulp:.1e}"
    return f"{ulp:.3f}" if ulp < 10 else f"{ulp:.1f}"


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


def _error_cells(error: ErrorFigures | None) -> list[str]:
    ulp, count = (error.max_ulp, error.misrounded) if error else (math.nan, math.nan)
    return [format_ulp(ulp), f"{count:,}" if count >= 0 else ""]  # asv may have no count.


def statistics_cells(figures: Figures) -> list[str]:
    """Give the cells under `STATISTICS_HEADINGS`."""
    error = figures.error
    if not (error and error.has_statistics):
        return ["", ""]
    return [f"{error.rms_ulp:.3g}", f"{error.bias_ulp:+.3g} ± {error.bias_ulp_se:.2g}"]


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
    """A record, with its speed beside the peer's."""

    record: Record
    speedup: float | None
    """The peer's time over this one's, in the same rounds."""

    @property
    def kernel(self) -> str:
        return kernel_name(self.record)

    @property
    def cells(self) -> list[str]:
        """The cells under `HEADINGS`."""
        record = self.record
        if not record.is_measured:
            return [record.status, "", "", "", "", ""]
        seconds, spread = record.seconds, ""
        if seconds and (ends := record.interval):
            spread = f"±{max(seconds - ends[0], ends[1] - seconds) / seconds:.0%}"
        spread = "?" if record.throttled_by else spread
        share = record.bandwidth_share
        return [
            format_seconds(seconds) if seconds else "",
            spread,
            format_ratio(self.speedup),
            "" if share is None else f"{share:.0%}",
            *_error_cells(record.error),
        ]

    @property
    def result_cells(self) -> dict[str, list[str]]:
        """The cells under `HEADINGS` for each of several results, with only the errors filled."""
        results = (self.record.results or {}).items()
        return {plain(name): [""] * 4 + _error_cells(x.error) for name, x in results}

    @property
    def remarks(self) -> list[str]:
        """The check's verdict, a quantizer's noise, the state of the GPU, and then `notes`."""
        texts, review, state = [], self.record.review, self.record.gpu_state
        if check := self.record.check:
            texts.append(": ".join(filter(None, (_CHECK_WORDS[check.status], check.reason))))
        if review and review.snr_db is not None:
            texts.append(f"signal-to-noise ratio {review.snr_db:.2f} dB")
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


def row_among(record: Record, rivals: Iterable[Record]) -> Row:
    """Make a record's row, whose speed-up is over the peer on its own kind of device."""
    names = [PEERS["cuda"]] if record.gpu else [PEER, _PEER_OF_QUANTIZERS]
    peer = next((x.seconds for x in rivals if x.backend in names and x.seconds), None)
    return Row(record, peer / record.seconds if peer and record.seconds else None)


def rows_by_case(records: Iterable[Record]) -> dict[Label, list[Row]]:
    """Group the rows by case. Unavailable backends are left out, as one note serves for all."""
    grouped: dict[Label, list[Record]] = {}
    for record in records:
        if record.status != "unavailable":
            grouped.setdefault(record.case, []).append(record)
    return {case: [row_among(x, rivals) for x in rivals] for case, rivals in grouped.items()}


def unavailable(records: Iterable[Record]) -> dict[str, str]:
    return {plain(r.backend): plain(r.reason or "") for r in records if r.status == "unavailable"}
