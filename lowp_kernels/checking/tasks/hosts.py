"""What the workers of `lowp check` hold: one the task's model, and another the solution's.

So a solution can neither read the exact results, nor change the code that finds them.
"""

import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import ModuleType, SimpleNamespace
from typing import Any, cast

import numpy as np

from lowp_kernels.checking.check import mismatch_in, pair_weights
from lowp_kernels.checking.expectations import CannotJudgeError, Expectations, RandomReferenceError
from lowp_kernels.checking.program import Program, operands, results_of
from lowp_kernels.checking.search import check_fully
from lowp_kernels.checking.tasks.task import Task
from lowp_kernels.checking.verdict import Check
from lowp_kernels.measure.timing import Output, TimedKernel
from lowp_kernels.measure.validity import same_bits
from lowp_kernels.numbers.arrays import as_numpy, as_tuple, is_tensor, numpy_to_tensor, torch_dtype
from lowp_kernels.numbers.formats import Array
from lowp_kernels.numbers.trees import copy_of, float_format, map_leaves
from lowp_kernels.ops.op import Op
from lowp_kernels.plugin._backend import Backend, InvalidKernelError
from lowp_kernels.plugin._kernel import BoundKernel
from lowp_kernels.support.names import with_place
from lowp_kernels.workers.worker import WorkerError


@dataclass
class Setup:
    """All that both models share, with tensors as NumPy arrays."""

    device: str
    inputs: list[Any]
    """Two lists of arguments."""
    weights: dict[str, Array]
    is_training: bool
    results: list[str]
    writes_to_inputs: bool
    notes: list[str] = field(default_factory=list)


@contextmanager
def _failing_as(status: str, prefix: str) -> Iterator[None]:
    try:
        yield
    except CannotJudgeError as error:
        raise WorkerError("unjudged", str(error)) from None
    except (InvalidKernelError, WorkerError):
        raise
    except (Exception, SystemExit) as error:
        raise WorkerError(status, f"{prefix} {with_place(error)}") from None


def _seed(number: int) -> None:
    import torch

    for seed in (random.seed, np.random.seed, torch.manual_seed):
        seed(number)


def _build(task: Task, module: ModuleType, kind: Any, device: str) -> Any:
    _seed(0)
    arguments = module.get_init_inputs()
    _seed(0)
    return kind(*arguments).to(device, torch_dtype(task.dtype))


def _to_host(tree: Any) -> Any:
    return map_leaves(lambda x: as_numpy(x, "an input"), tree)


class _ModelKernel(BoundKernel):
    """A model as a kernel, whose operands are the tensors among its arguments."""

    def __init__(self, model: Any, setup: Setup) -> None:
        self._model, self._setup = model, setup
        self.backend = Backend("model", arrays="torch", device=setup.device)
        self._given = given = operands((setup.inputs[0], {}))
        self.floats = [name for name, x in given.items() if float_format(x) and x.size]
        main = max(self.floats, key=lambda name: given[name].size, default="")
        self.op = cast(Op, SimpleNamespace(name="the model", operands=tuple(given), main=main))
        arguments = setup.inputs[0]
        is_flat = list(map(id, arguments)) == list(map(id, given.values()))
        self.function = model if is_flat and not setup.writes_to_inputs else self._call

    def _call(self, *tensors: Any) -> Any:
        if self._setup.writes_to_inputs:
            tensors = tuple(x.clone() for x in tensors)
        placed = dict(zip(map(id, self._given.values()), tensors, strict=True))
        return self._model(*map_leaves(lambda x: placed[id(x)], self._setup.inputs[0]))

    def outputs(self, returned: Any) -> tuple[Array, ...]:
        found = results_of(returned)
        if fault := mismatch_in(found, self._setup.results):
            raise WorkerError("error", fault)
        return tuple(as_numpy(found[name], name) for name in self._setup.results)


class _Host:
    model: Any
    _failure: tuple[str, str]

    def start(self, setup: Setup) -> list[Output]:
        import torch

        torch.set_grad_enabled(False)
        self._kernel = _ModelKernel(self.model, setup)
        inputs = [list(operands((one, {})).values()) for one in setup.inputs]
        with _failing_as(*self._failure):
            self._timed = TimedKernel(
                self._kernel, inputs, lambda one: list(map(copy_of, one)), torch.get_num_threads()
            )
            return self._timed.start()

    def sample(self) -> tuple[float, list[Output]]:
        with _failing_as(*self._failure):
            return self._timed.sample()


class TaskHost(_Host):
    _failure = "unjudged", "the task fails:"

    def __init__(self, task: Task) -> None:
        with _failing_as(*self._failure):
            import torch

            from lowp_kernels.checking.tasks.memory import require_room

            self._device = task.device or ("cuda" if torch.cuda.is_available() else "cpu")
            if self._device == "cuda" and not torch.cuda.is_available():
                raise CannotJudgeError("torch sees no GPU: leave out --device")
            require_room(task)
            self._task, module, self._notes = task, task.load()[0], []
            self.model = _build(task, module, module.Model, self._device)
            self._inputs = [self._draw(module, seed) for seed in (1, 2)]
            try:
                self._expect()
            except RandomReferenceError:
                self.model.eval()
                self._expect()
                self._notes.append(
                    "the model draws random numbers in training, as dropout does, so both were "
                    "switched to eval mode, and the random part is not checked"
                )

    def _draw(self, module: ModuleType, seed: int) -> list[Any]:
        def convert(x: Any) -> Any:
            if not is_tensor(x):
                raise CannotJudgeError("get_inputs must give tensors, and not NumPy arrays")
            dtype = torch_dtype(self._task.dtype) if x.is_floating_point() else x.dtype
            return x.detach().to(self._device, dtype)

        _seed(seed)
        return map_leaves(convert, list(as_tuple(module.get_inputs())))

    def _expect(self) -> None:
        programs = (Program((one, {}), grad=False) for one in self._inputs)
        self._due = [Expectations(self.model, program) for program in programs]
        for due in self._due:
            for name in due.written:
                del due.results[name]

    def setup(self) -> Setup:
        inputs, due = list(map(_to_host, self._inputs)), self._due[0]
        first, second = (list(operands((one, {})).values()) for one in inputs)
        if [(x.shape, x.dtype) for x in first] != [(x.shape, x.dtype) for x in second]:
            raise WorkerError("unjudged", "get_inputs gives other shapes at each call")
        notes = ["get_inputs always gives the same values, so a remembered answer can pass"]
        return Setup(
            device=self._device,
            inputs=inputs,
            weights=_to_host(dict(self.model.state_dict())),
            is_training=self.model.training,
            results=list(due.results),
            writes_to_inputs=bool(due.written),
            notes=self._notes + notes * same_bits(first, second),
        )

    def judge(self, variant: int, output: Any) -> Check:
        due = self._due[variant]
        values = (np.asarray(x, order="C") for x in as_tuple(output))
        with _failing_as(*self._failure):
            found = due.judge(dict(zip(due.results, values, strict=True)))
        return Check({result.name: result for result in found})


class SolutionHost(_Host):
    _failure = "error", "the solution raised"

    def __init__(self, task: Task, path: str) -> None:
        with _failing_as(*self._failure):
            self._task, self._module = task, task.load()[0]
            self._solution = task.load_solution(path)

    def _load_weights(self, model: Any, setup: Setup) -> Sequence[str]:
        own = model.state_dict()
        names = pair_weights(own, setup.weights)
        for name, source in names.items():
            own[name].copy_(numpy_to_tensor(setup.weights[source]))
        model.train(setup.is_training)
        renamed = [f"{name} got the task's {x}" for name, x in names.items() if name != x]
        left = [x for x in setup.weights if x not in names.values() and "num_batches" not in x]
        notes = [f"matched by shape and order, its {', '.join(renamed)}"] * bool(renamed)
        return notes + [f"it has no weight like the task's {', '.join(left)}"] * bool(left)

    def build(self, setup: Setup) -> Sequence[str]:
        """Returns notes on its weights."""
        with _failing_as(*self._failure):
            self.model = _build(self._task, self._module, self._solution.ModelNew, setup.device)
            return self._load_weights(self.model, setup)

    def audit(self) -> None:
        with _failing_as(*self._failure):
            self._timed.check_inputs()
            if self._kernel.floats:
                self._timed.check_for_shortcuts()

    def check_further(self, setup: Setup, grad: bool, search: bool) -> Check:
        """These call both models many times, and can only add a failure. So both run here."""
        with _failing_as(*self._failure):
            reference = _build(self._task, self._module, self._module.Model, setup.device)
            self._load_weights(reference, setup)
            arguments = map_leaves(lambda x: numpy_to_tensor(x).to(setup.device), setup.inputs[0])
            check = check_fully(self.model, reference, (arguments, {}), grad, search)[0]
        check.counterexample = None
        return check
