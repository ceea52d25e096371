"""The files of `lowp check`, `audit` and `pytest --lowp-tolerances`, which the site shows too."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from lowp_kernels.records.lowp_format import require_known_format
from lowp_kernels.report.audit import AuditReport
from lowp_kernels.report.checks import CheckReport
from lowp_kernels.report.tolerances import ToleranceReport
from lowp_kernels.support.files import read_json

Report = CheckReport | AuditReport | ToleranceReport


@dataclass(frozen=True)
class ReportFile:
    """A report, with the path by which the site tells it from others of its kind."""

    path: str
    report: Report


def read_report(path: Path) -> Report | None:
    """Read checks, an audit or tolerances, or give None for any other file. Raises ValueError."""
    document = None
    with suppress(OSError, ValueError):  # The reader of results says what is wrong with it.
        document = read_json(path)
    if not isinstance(document, dict) or not document.keys() & {"checks", "audit", "comparisons"}:
        return None
    try:
        require_known_format(document)
        # Not strict, since an infinite figure is stored as text.
        if "checks" in document:
            return msgspec.convert(document, CheckReport, strict=False)
        if "comparisons" in document:
            return msgspec.convert(document, ToleranceReport, strict=False)
        return msgspec.convert(document, AuditReport, strict=False)
    except (ValueError, msgspec.ValidationError) as error:
        raise ValueError(f"cannot read {path}: {error}") from None
