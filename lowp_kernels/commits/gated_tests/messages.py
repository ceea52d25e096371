"""What a worker that runs pytest tells the harness. These travel as built-in types."""

from dataclasses import dataclass
from typing import Any

from lowp_kernels.checking.announcements import Ending
from lowp_kernels.records.record import Status


@dataclass(frozen=True)
class Outcome:
    """How a test ended, as a record's status: `unsupported` is a skip, and `error` a failure."""

    status: Status = "ok"
    reason: str | None = None


@dataclass(frozen=True)
class Found:
    """The configuration of a test that was collected."""

    threads: str
    layout: str


@dataclass(frozen=True)
class Collected:
    tests: dict[str, Found]
    unread: dict[str, Outcome]
    """The files and classes whose tests are unknown, as they failed to load or were skipped."""
    accesses: dict[str, Any]
    """The files that the worker has used, which show whose code it runs."""


@dataclass(frozen=True)
class SeenCall:
    """One call of `lk.check` or of the `lowp` fixture that a test made."""

    ending: Ending
    threads: int
    gpu: str | None
    has_draws: bool
    """Whether it has a reference, which can give the truth of other inputs too."""


@dataclass(frozen=True)
class Examined:
    """A whole run of one test."""

    outcome: Outcome
    calls: list[SeenCall]
    accesses: dict[str, Any]
