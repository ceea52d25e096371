"""The two workers of `lowp check`: one runs the task's model, and the other the solution's.

A *task* is a file with a reference `Model` and its inputs, and a *solution* is a file with a
`ModelNew` to judge. Kept apart, a solution can neither read the exact results, nor change the code
that finds them. Each public method is a request, beside those of `KernelServer`, which time a call.
"""

import random
from collections.abc import Callable, Sequence
from types import ModuleType

import numpy as np
import torch

from lowp_kernels.accuracy.exact import exact_from
from lowp_kernels.checking.check import Trial, mismatch_in
from lowp_kernels.checking.expectations import Expectations
from lowp_kernels.checking.pairing import pair_weights
from lowp_kernels.checking.program import Program, operands, results_of
from lowp_kernels.checking.reference import CannotJudgeError, RandomReferenceError
from lowp_kernels.checking.search import check_fully
from lowp_kernels.checking.tasks.memory import require_room
from lowp_kernels.checking.tasks.setup import Setup
from lowp_kernels.checking.tasks.task import Task
from lowp_kernels.measure.gpu import gpu_for
from lowp_kernels.measure.guards import same_bits
from lowp_kernels.measure.kernel_server import KernelServer, wait_until_idle
from lowp_kernels.measure.measurement import Inputs, Measurement, fingerprint_of
from lowp_kernels.measure.subject import Subject
from lowp_kernels.measure.timed_kernel import TimedKernel
from lowp_kernels.numbers import devices
from lowp_kernels.numbers.arrays import as_numpy, as_tuple, numpy_to_tensor, torch_dtype
from lowp_kernels.numbers.formats import Array, format_of
from lowp_kernels.numbers.trees import copy_of, float_format, map_leaves
from lowp_kernels.plugin._backend import Backend, InvalidKernelError
from lowp_kernels.support.names import with_place


def _seed(number: int) -> None:
    for seed in (random.seed, np.random.seed, torch.manual_seed):
        seed(number)


def _subject(model: torch.nn.Module, setup: Setup) -> Subject:
    """Present a model as a function of the tensors among its arguments."""
    arguments = setup.arguments[0]
    arrays = operands((arguments, {}))

    def call_nested(*tensors: torch.Tensor) -> object:
        if setup.writes_to_inputs:
            tensors = tuple(x.clone() for x in tensors)
        by_id = dict(zip(map(id, arrays.values()), tensors, strict=True))
        return model(*map_leaves(lambda x: by_id[id(x)], arguments))

    def outputs(returned: object) -> tuple[Array, ...]:
        results = results_of(returned)
        if fault := mismatch_in(results, setup.results):
            raise InvalidKernelError(f"returns other results: {fault}")
        return tuple(as_numpy(results[name], name) for name in setup.results)

    # If the arguments are just the tensors, the model is timed with no wrapper around it.
    is_flat = list(map(id, arguments)) == list(map(id, arrays.values()))
    floats = [name for name, x in arrays.items() if float_format(x) and x.size]
    gpu = gpu_for(Backend("model", arrays="torch", device=setup.device))
    return Subject(
        name="the model",
        operands=list(arrays),
        main=max(floats, key=lambda name: arrays[name].size, default=None),
        function=model if is_flat and not setup.writes_to_inputs else call_nested,
        argument=(lambda x: devices.to_gpu(x, "torch")) if gpu else numpy_to_tensor,
        outputs=outputs,
        gpu=gpu,
    )


class _ModelServer(KernelServer):
    """What both workers share: they build a model from one seed, and time it as a kernel."""

    _task: Task
    _module: ModuleType
    """The task's file."""
    _model: torch.nn.Module
    _setup: Setup
    _on_exception: tuple[str, str]
    """The status for an exception in the model's code, and the words that go before it."""

    def _build(self, kind: Callable[..., torch.nn.Module], device: str) -> torch.nn.Module:
        _seed(0)
        arguments = self._module.get_init_inputs()
        _seed(0)
        return kind(*arguments).to(device, torch_dtype(self._task.dtype))

    def _take_up(
        self, case_id: str, accuracy: str, inputs: Inputs, is_guarded: bool
    ) -> TimedKernel:
        torch.set_grad_enabled(False)
        subject = _subject(self._model, self._setup)
        return TimedKernel(subject, inputs, lambda arrays: list(map(copy_of, arrays)))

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

    def _draw(self, seed: int, device: str) -> list[object]:
        """Call the task's `get_inputs` under a seed, with its floats cast to the task's format."""

        def convert(x: object) -> torch.Tensor:
            if not isinstance(x, torch.Tensor):
                raise CannotJudgeError("get_inputs must give tensors, and not NumPy arrays")
            dtype = torch_dtype(self._task.dtype) if x.is_floating_point() else x.dtype
            return x.detach().to(device, dtype)

        _seed(seed)
        return map_leaves(convert, list(as_tuple(self._module.get_inputs())))

    def _expect(self, drawn: Sequence[Sequence[object]]) -> None:
        self._expected = [Expectations(self._model, Program((x, {}), grad=False)) for x in drawn]

    def open(self, task: Task) -> Setup:
        """Build the model, draw two inputs, and find the exact results."""
        device = task.device or ("cuda" if torch.cuda.is_available() else "cpu")
        if device == "cuda" and not torch.cuda.is_available():
            raise CannotJudgeError("torch sees no GPU: leave out --device")
        require_room(task)
        self._task, self._module, notes = task, task.load()[0], []
        self._model = self._build(self._module.Model, device)
        drawn = [self._draw(seed, device) for seed in (1, 2)]
        try:
            self._expect(drawn)
        except RandomReferenceError:
            self._model.eval()
            self._expect(drawn)
            notes.append(
                "the model draws random numbers in training, as dropout does, so both were "
                "switched to eval mode, and the random part is not checked"
            )
        arguments, weights = map_leaves(
            lambda x: as_numpy(x, "an input"), (drawn, dict(self._model.state_dict()))
        )
        reference = self._expected[0].reference
        written, results = (
            [x for x in reference.state if x.startswith("args")],
            reference.result_names,
        )
        self._setup = Setup(
            device, arguments, weights, self._model.training, results, bool(written), notes
        )
        first, second = self._setup.inputs
        if [(x.shape, x.dtype) for x in first] != [(x.shape, x.dtype) for x in second]:
            raise CannotJudgeError("get_inputs gives other shapes at each call")
        if same_bits(first, second):
            notes.append("get_inputs always gives the same values, so a remembered answer can pass")
        return self._setup

    def fingerprint(self) -> str:
        truths = ([x.truths[name] for name in self._setup.results] for x in self._expected)
        exacts = ((exact_from(x.exact, format_of(x.eager.dtype)) for x in each) for each in truths)
        return fingerprint_of(self._setup.inputs, exacts)

    def measure(self, variant: int, outputs: Sequence[Array]) -> Measurement:
        """Judge a solution's outputs for input number `variant`, which is 0 or 1."""
        arrays = (np.asarray(x, order="C") for x in outputs)
        named = dict(zip(self._setup.results, arrays, strict=True))
        expected = self._expected[variant]
        measurement = expected.measure(named, expected.judge(named))
        wait_until_idle()
        return measurement


class SolutionServer(_ModelServer):
    """Holds a solution's model."""

    _on_exception = "error", "the solution raised"

    def open(self, task: Task, path: str) -> None:
        self._task, self._module = task, task.load()[0]
        self._solution = task.load_solution(path)

    def _load_weights(self, model: torch.nn.Module) -> list[str]:
        """Give a model the task's weights and mode. Returns notes on how they were paired."""
        weights, given = model.state_dict(), self._setup.weights
        pairs, notes = pair_weights(weights, given), []
        for name, paired in pairs.items():
            weights[name].copy_(numpy_to_tensor(given[paired]))
        model.train(self._setup.is_training)
        if renamed := [f"{name} got the task's {x}" for name, x in pairs.items() if name != x]:
            notes.append(f"matched by shape and order, its {', '.join(renamed)}")
        if unused := [x for x in given if x not in pairs.values() and "num_batches" not in x]:
            # Batch norm's `num_batches_tracked` is only a counter, so it is not listed.
            notes.append(f"it has no weight like the task's {', '.join(unused)}")
        return notes

    def build(self, setup: Setup) -> list[str]:
        """Build the model with the task's weights, and return notes on how they were paired."""
        self._setup, self._model = setup, self._build(self._solution.ModelNew, setup.device)
        return self._load_weights(self._model)

    def check_further(self, grad: bool, search: bool) -> Trial:
        """Check the gradients, or search for a failing input, with both models in this process.

        They are called too often to be kept apart. The solution could tamper with this check, but
        it has passed the main one, and this can only add a failure.
        """
        device = self._setup.device
        self._load_weights(reference := self._build(self._module.Model, device))
        arguments = map_leaves(lambda x: numpy_to_tensor(x).to(device), self._setup.arguments[0])
        trial = check_fully(self._model, reference, (arguments, {}), grad, search, in_ulps=grad)
        # The answer is pickled for a process that has no torch, so drop what may hold tensors.
        trial.check.counterexample = None
        return trial._replace(raised=None)
