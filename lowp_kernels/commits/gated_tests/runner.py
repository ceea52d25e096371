"""A test's call as the gate sees any case: a truth, and a runner that fills in a record.

Both are in the one worker where the test waits at that call. A *draw* numbers the inputs, and 0 is
the test's own. A *ticket* travels in place of them: the draw, and its fingerprint.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
import numpy as np

from lowp_kernels.accuracy.figures import ErrorFigures
from lowp_kernels.commits.commit_truth import hash_of_outputs
from lowp_kernels.commits.gated_tests.ids import UNSTEADY
from lowp_kernels.measure.measurement import Inputs, Measurement, Meter
from lowp_kernels.measure.runner import KernelRunner
from lowp_kernels.measure.timed_kernel import Output
from lowp_kernels.measure.truth import CaseTruth
from lowp_kernels.numbers.formats import Array
from lowp_kernels.ops.op import CaseError
from lowp_kernels.workers.worker import Worker, WorkerError


@contextmanager
def _as_case_errors() -> Iterator[None]:
    try:
        yield
    except WorkerError as error:
        raise CaseError(str(error)) from None


class CallTruth(CaseTruth):
    """The truth of one call in one commit."""

    def __init__(self, worker: Worker, case_id: str) -> None:
        self._worker, self._id, self._draw = worker, case_id, 0
        self._fingerprints: dict[int, str] = {}
        self._measurements: dict[tuple[int, str], Measurement] = {}

    def start_preparing(self, case_id: str, draw: int = 0) -> Callable[[], str]:
        """Run the test up to the call, and return a function that waits for its fingerprint."""

        def wait() -> str:
            with _as_case_errors():
                fingerprint = self._worker.answer()
            if self._fingerprints.setdefault(draw, fingerprint) != fingerprint:
                raise CaseError(UNSTEADY)
            return fingerprint

        self._draw = draw
        with _as_case_errors():
            self._worker.send("prepare", self._id, draw)
        return wait

    def prepare(self, case_id: str, inputs: Inputs | None = None, draw: int = 0) -> str:
        return self.start_preparing(case_id, draw)()

    def require_steady(self) -> None:
        """Run the test anew, and raise CaseError if the call then has another fingerprint."""
        with _as_case_errors():
            self._worker.ask("leave")
        self.prepare(self._id)

    def inputs(self) -> Inputs:
        """Give the ticket of the draw that was last prepared."""
        return [[np.array(self._draw), np.array(self._fingerprints[self._draw])]]

    def measure(self, variant: int, outputs: Sequence[Array], judge: bool = False) -> Measurement:
        """Give the outputs' errors, asking the worker only if these bits are new."""
        if (key := (self._draw, hash_of_outputs(variant, outputs))) not in self._measurements:
            with _as_case_errors():
                answer = self._worker.ask("measure", self._id, self.inputs(), variant, outputs)
            self._measurements[key] = msgspec.convert(answer, Measurement)
        return self._measurements[key]

    def rounding_figures(self, variant: int) -> dict[str, ErrorFigures]:
        with _as_case_errors():
            answer = self._worker.ask("rounding_figures", self._id, self.inputs(), variant)
        return msgspec.convert(answer, dict[str, ErrorFigures])


@dataclass(eq=False)
class CallRunner(KernelRunner):
    """Measures one call, whose test has been run to its end before."""

    truth: CallTruth = field(kw_only=True)
    failure: str | None = None
    """Why its test fails, if that left no result to measure. A second try ends the same way."""
    has_draws: bool = False
    """Whether a rise in its error can be tried on more inputs."""
    is_last: bool = True
    """Whether its test makes no later call."""
    is_apart: bool = False
    """Whether it keeps to its own truth, as the test has another input in the other commit."""

    def launch(self, inputs: Inputs | Path) -> None:
        is_own = self.is_apart and not isinstance(inputs, Path)
        super().launch(self.truth.inputs() if is_own else inputs)

    def _measure(self, outputs: Sequence[Output], truth: Meter) -> None:
        super()._measure(outputs, self.truth if self.is_apart else truth)

    def finish(self, *, is_guarded: bool) -> None:
        super().finish(is_guarded=is_guarded)
        if self.ok and self.is_last:
            with self._recording_failure():
                self.worker.ask("leave")  # Its fixtures end now, as a retest kills the process.
        if self.ok and self.failure:
            self.record.clear("error", self.failure)
