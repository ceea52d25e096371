"""The two workers of `lowp check`: one runs the task's model, and the other the solution's.

A *task* is a file with a reference `Model` and its inputs, and a *solution* is a file with a
`ModelNew` to judge. Kept apart, a solution can neither read the exact results, nor change the code
that finds them. Each public method is a request, beside those of `KernelServer`, which time a call.
A *variant*, 0 or 1, says which input a call gets, and None is the first with `RandomValues`.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial

import torch

from lowp_kernels.checking.check import Trial
from lowp_kernels.checking.reference import CannotJudgeError
from lowp_kernels.checking.search.run import check_fully
from lowp_kernels.checking.tasks.calls import ModelCalls, on_device
from lowp_kernels.checking.tasks.memory import require_room
from lowp_kernels.checking.tasks.models import build_like_the_task, construct
from lowp_kernels.checking.tasks.setup import WAYS, Loaded, RandomValues, Setup, Way
from lowp_kernels.checking.tasks.task import Task
from lowp_kernels.checking.tasks.truths import TaskTruths
from lowp_kernels.checking.verdict import Check
from lowp_kernels.measure.kernel_server import KernelServer, wait_until_idle
from lowp_kernels.measure.measurement import Inputs, Measurement
from lowp_kernels.measure.timed_kernel import TimedKernel
from lowp_kernels.numbers.arrays import torch_dtype
from lowp_kernels.numbers.formats import Array
from lowp_kernels.numbers.trees import copy_of
from lowp_kernels.plugin._backend import InvalidKernelError
from lowp_kernels.support.names import with_place


class _ModelServer(KernelServer):
    """What both workers share: they time a model as a kernel."""

    _calls: ModelCalls
    _on_exception: tuple[str, str]
    """The status for an exception in the model's code, and the words that go before it."""

    def _take_up(
        self, case_id: str, accuracy: str, inputs: Inputs, is_guarded: bool
    ) -> TimedKernel:
        torch.set_grad_enabled(False)
        return TimedKernel(self._calls.subject(), inputs, lambda arrays: list(map(copy_of, arrays)))

    def _failure_of(self, error: BaseException) -> tuple[str, str]:
        if isinstance(error, CannotJudgeError):
            return "unjudged", str(error)
        if isinstance(error, InvalidKernelError):
            return "invalid", str(error)
        status, words = self._on_exception
        return status, f"{words} {with_place(error)}"


class TaskServer(_ModelServer):
    """Holds the task's model, whose speed is the one to beat, and its exact results."""

    _on_exception = "unjudged", "the task fails:"

    def open(self, task: Task) -> Setup:
        """Build the model, draw two inputs, and find the exact results."""
        device = task.device or ("cuda" if torch.cuda.is_available() else "cpu")
        if device == "cuda" and not torch.cuda.is_available():
            raise CannotJudgeError("torch sees no GPU: leave out --device")
        require_room(task, device)
        self._truths = truths = TaskTruths(task, task.load()[0], device)
        self._calls = ModelCalls(truths.model, truths.setup, {})
        return truths.setup

    def fingerprint(self) -> str:
        return self._truths.fingerprint()

    def measure(self, variant: int, outputs: Sequence[Array]) -> Measurement:
        measurement = self._truths.measure(variant, outputs)
        wait_until_idle()
        return measurement

    def judge(self, variant: int | None, outputs: Mapping[str, Array]) -> Check:
        return self._truths.judge(variant, outputs)

    def random_values(self, lacking: Collection[str]) -> RandomValues | None:
        return self._truths.random_values(lacking)


class SolutionServer(_ModelServer):
    """Holds a solution's model."""

    _on_exception = "error", "the solution raised"

    def open(self, task: Task, path: str, setup: Setup) -> None:
        self._task_file, self._solution_file = task.load()[0], task.load_solution(path)
        self._dtype, self._setup = torch_dtype(task.dtype), setup
        self._random = RandomValues([], {}, setup.arguments[0])

    def take_random_values(self, values: RandomValues) -> None:
        """Use these values in all later builds."""
        self._random = values

    def _built(
        self, kind: Callable[..., torch.nn.Module], way: Way
    ) -> tuple[torch.nn.Module, dict[str, str], Loaded] | None:
        build = partial(construct, kind, self._task_file)
        with torch.enable_grad():
            return build_like_the_task(build, self._setup, self._dtype, way, self._random.weights)

    def build(self, way: Way) -> Loaded | None:
        """Make a new model with the task's weights, unless this way adds nothing to the last."""
        if not (built := self._built(self._solution_file.ModelNew, way)):
            return None
        model, names, loaded = built
        self._calls, self._way = ModelCalls(model, self._setup, names), way
        return loaded

    def call(self, variant: int | None, junk: int) -> dict[str, Array]:
        """Make one call under guard, and give its results and what it writes in place."""
        arguments = self._random.arguments if variant is None else self._setup.arguments[variant]
        return self._calls.guarded(arguments, junk)

    def check_further(self, grad: bool, search: bool) -> Trial:
        """Check the gradients, or search for a failing input, with both models in this process.

        They are called too often to be kept apart. The solution could tamper with this check, but
        it has passed the main one, and this can only add a failure.
        """
        del self._calls
        kernel = self._built(self._solution_file.ModelNew, self._way)
        reference = self._built(self._task_file.Model, WAYS[0])
        assert kernel
        assert reference
        inputs = on_device(self._random.arguments, self._setup.device), dict[str, object]()
        declared = self._setup.declared
        trial = check_fully(
            kernel[0], reference[0], inputs, grad, search, declared=declared, in_ulps=grad
        )
        # The answer is pickled for a process that has no torch, so drop what may hold tensors.
        trial.check.counterexample = None
        return trial._replace(raised=None)
