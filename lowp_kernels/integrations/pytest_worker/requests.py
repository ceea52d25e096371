"""The requests that a worker answers while a test waits at one of its calls.

A *ticket* is sent where a case's inputs would be, as a test makes its own. It holds the number of
the draw, and the fingerprint that the call is known to have on it.
"""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack

import msgspec

from lowp_kernels.checking.announcements import Call
from lowp_kernels.commits.gated_tests.ids import UNSTEADY
from lowp_kernels.integrations.pytest_worker.benchmarks import Benchmark, benchmark_of
from lowp_kernels.measure.accesses import Accesses
from lowp_kernels.measure.kernel_server import KernelServer, wait_until_idle
from lowp_kernels.measure.measurement import Inputs
from lowp_kernels.measure.timed_kernel import TimedKernel
from lowp_kernels.numbers.formats import Array
from lowp_kernels.ops.op import CaseError
from lowp_kernels.support.names import one_line

NAMING_A_CASE = "prepare", "start", "start_unguarded", "measure", "rounding_figures"
"""The requests whose first argument is the id of the call that is to answer them."""


class CallServer(KernelServer):
    """Each public method is a request. Closing the `stack` undoes what they have done."""

    def __init__(self, call: Call, accesses: Accesses, stack: ExitStack) -> None:
        self._call, self._accesses, self._stack = call, accesses, stack
        self._current: tuple[int, Benchmark] | None = None

    def _on_draw(self, draw: int) -> Benchmark:
        if not self._current or self._current[0] != draw:
            self._stack.close()
            self._current = None  # Memory need not hold two draws at once.
            self._current = draw, benchmark_of(self._call, draw, self._stack)
        return self._current[1]

    def _for_ticket(self, ticket: Inputs) -> Benchmark:
        ((draw, fingerprint),) = ticket
        if (benchmark := self._on_draw(int(draw))).fingerprint != str(fingerprint):
            raise CaseError(UNSTEADY)
        return benchmark

    def _take_up(
        self, case_id: str, accuracy: str, inputs: Inputs, is_guarded: bool
    ) -> TimedKernel:
        return (self._for_ticket(inputs) if is_guarded else self._on_draw(0)).timed(is_guarded)

    def _failure_of(self, error: BaseException) -> tuple[str, str]:
        return "error", str(error) if isinstance(error, CaseError) else one_line(error)

    def prepare(self, case_id: str, draw: int) -> str:
        return self._on_draw(draw).fingerprint

    def measure(
        self, case_id: str, ticket: Inputs, variant: int, outputs: Sequence[Array]
    ) -> object:
        measurement = self._for_ticket(ticket).measure(variant, outputs)
        wait_until_idle()
        return msgspec.to_builtins(measurement)

    def rounding_figures(self, case_id: str, ticket: Inputs, variant: int) -> object:
        return msgspec.to_builtins(self._for_ticket(ticket).rounding_figures(variant))

    def finish(self) -> Mapping[str, object]:
        super().finish()
        return self._accesses.take()
