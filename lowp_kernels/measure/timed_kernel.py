"""One kernel on two inputs, in this process: its timed calls, its outputs and its guards.

A *variant*, 0 or 1, says which input a call got. A *subject* is the kernel, or a whole model.
"""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, TypedDict

from threadpoolctl import threadpool_limits

from lowp_kernels.cases.case import Case
from lowp_kernels.cases.inputs import laid_out
from lowp_kernels.measure.gpu import gpu_for
from lowp_kernels.measure.guards import GuardedInput, ShortcutGuard, same_bits
from lowp_kernels.measure.measurement import Inputs
from lowp_kernels.measure.peak_memory import Peak, measure_peak
from lowp_kernels.measure.subject import Subject
from lowp_kernels.measure.timer import SAMPLE_SECONDS, Timer
from lowp_kernels.numbers.formats import Array
from lowp_kernels.plugin._backend import ACCURACIES, Backend, UnsupportedError, choose_kernel
from lowp_kernels.plugin._kernel import BoundKernel
from lowp_kernels.plugin._threads import chosen_threads, set_num_threads

Output = tuple[int, tuple[Array, ...]]
"""The variant of the input that a call got, and an array for each result that it returned."""


class Offer(TypedDict):
    """The fields of a record that are known before its kernel runs."""

    accuracy: str
    promise: Mapping[Any, float | bool] | None
    is_default: bool
    threads: int
    traffic: int
    flops: int | None
    gpu: str | None
    reference: str | None  # What the op's reference computes in, or None if it is exact.


def offers(backend: Backend, case: Case, accuracies: Sequence[str]) -> list[Offer]:
    """List the backend's kernels that serve a case, for these accuracy classes or else for all."""
    choose = partial(choose_kernel, backend, case.definition, case.call)
    default, gpu = choose(None), gpu_for(backend)
    by_class, refusal = {}, None
    for accuracy in accuracies or ACCURACIES:
        try:
            kernel = choose(accuracy)
        except UnsupportedError as error:
            refusal = error
            continue
        by_class[kernel.accuracy] = Offer(
            accuracy=kernel.accuracy,
            promise=kernel.promise,
            is_default=kernel is default,
            threads=case.thread_count,
            traffic=sum(case.sizes[:2]),  # The bytes of the operands and of the results.
            flops=case.count_flops(),
            gpu=gpu.description if gpu else None,
            reference=case.definition.precision,
        )
    if refusal and not by_class:
        raise refusal
    return list(by_class.values())


def limit_threads(count: int) -> None:
    """Limit the threads of our own kernels, and of the pools that other people's kernels use."""
    set_num_threads(count)
    threadpool_limits(count)
    if "torch" in sys.modules:
        sys.modules["torch"].set_num_threads(count)


@contextmanager
def limited_threads(count: int) -> Iterator[None]:
    """Limit the threads as `limit_threads` does, but only during the block."""
    with ExitStack() as stack:
        stack.callback(set_num_threads, chosen_threads())
        if torch := sys.modules.get("torch"):
            stack.callback(torch.set_num_threads, torch.get_num_threads())
        stack.enter_context(threadpool_limits(count))
        limit_threads(count)
        yield


class TimedKernel:
    """Calls a subject on two inputs in turn, each in buffers of its own."""

    def __init__(
        self,
        subject: Subject,
        inputs: Inputs,
        arrange: Callable[[Sequence[Array]], Sequence[Array]],
        *,
        is_guarded: bool = True,
    ) -> None:
        """Copy the inputs with `arrange`, which gives the layouts that the subject is to meet.

        With `is_guarded`, a second copy shows writes to an input. Without it, use only `timer`.
        """
        self._subject, self.is_guarded = subject, is_guarded
        self._buffers = [
            GuardedInput(subject, arrange(operands) if is_guarded else (), arrange(operands))
            for operands in inputs
        ]
        self._variants = [0, 1]
        """Which input each set of buffers holds."""
        self._first_outputs: dict[int, Sequence[Array]] = {}
        arguments = [x.arguments for x in self._buffers]
        self.timer = Timer(subject.function, arguments, subject.gpu, subject.reset)

    @classmethod
    def on_case(
        cls,
        backend: Backend,
        case: Case,
        accuracy: str | None,
        inputs: Inputs,
        *,
        is_guarded: bool = True,
    ) -> "TimedKernel":
        """Take a backend's kernel for a case, and limit this process to the case's threads."""
        subject = Subject.of_kernel(BoundKernel(backend, case.definition, case.call, accuracy))
        kernel = cls(subject, inputs, partial(laid_out, case), is_guarded=is_guarded)
        limit_threads(case.thread_count)
        return kernel

    def _new_outputs(self, returned: object) -> list[Output]:
        """List the last call's outputs, unless they repeat the bits first seen for that input."""
        outputs, variant = self._subject.outputs(returned), self._variants[self.timer.turn]
        if variant in self._first_outputs and same_bits(self._first_outputs[variant], outputs):
            return []
        outputs = tuple(x.copy(order="K") for x in outputs)
        self._first_outputs.setdefault(variant, outputs)
        return [(variant, outputs)]

    def start(self) -> list[Output]:
        """Make an untimed call on each input, and list the outputs that are new."""
        outputs = []
        for _ in self._buffers:
            outputs += self._new_outputs(self.timer.first_call())
        self.guard_inputs()
        return outputs

    def sample(self, length: float = SAMPLE_SECONDS) -> list[Output]:
        """Time calls for about `length` seconds, and list the last one's outputs if new."""
        self.swap_inputs()
        return self._new_outputs(self.timer.sample(length))

    def peak_memory(self) -> Peak | None:
        """Measure a call's memory on each input, as it may depend on their values."""
        calls = [self.timer.call] * len(self._buffers)
        return measure_peak(*calls, gpu=self._subject.gpu, reset=self.timer.reset)

    def swap_inputs(self) -> None:
        """Exchange the buffers' contents, so that an answer remembered by address is wrong."""
        self.guard_inputs()  # The copies below would hide a write.
        if len(self._buffers) == 1:  # A test has only the input that its author gave it.
            return
        self._variants.reverse()
        first, second = self._buffers
        first_originals = first.originals
        first.refill(second.originals)
        second.refill(first_originals)

    def guard_inputs(self) -> None:
        """Raise InvalidKernelError if a call has written to an input."""
        for buffers in self._buffers:
            buffers.require_unchanged()

    def guard_against_shortcuts(self) -> None:
        """Raise InvalidKernelError for a cached answer or unfilled memory, which ULPs can miss."""
        self.guard_inputs()
        if self._subject.main:  # The guard makes unseen inputs by flipping bits of this operand.
            ShortcutGuard(self._subject, self._buffers, self._first_outputs[0]).run()
