"""The memory that `lowp check` needs for a task, found by a run on tensors that hold no data.

A *task* is a file that defines a torch `Model` and its inputs, and a *solution* is a faster model.
`--set` replaces the task's top-level values, such as `batch_size`, and so can shrink it.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode

from lowp_kernels.checking.reference import CannotJudgeError
from lowp_kernels.checking.tasks.task import Task
from lowp_kernels.numbers.formats import FORMATS
from lowp_kernels.numbers.trees import leaves
from lowp_kernels.support.memory import available_bytes, require_memory
from lowp_kernels.support.names import format_bytes

_SMALL = 1 << 31
"""Suggested sizes aim to need at most this many bytes, as a large check is slow too."""


def _elements(tree: object) -> int:
    return sum(x.numel() for _, x in leaves(tree, "") if isinstance(x, torch.Tensor))


class _LargestStep(TorchDispatchMode):  # type: ignore[no-untyped-call]
    """Finds the most elements that any one op of torch holds at once."""

    elements = 0

    def __torch_dispatch__(
        self, func: OpOverload, types: object, args: Any = (), kwargs: Any = None
    ) -> object:
        result = func(*args, **kwargs or {})
        count = 0 if func.is_view else _elements((args, result))
        # In float64 a convolution unfolds its images: one filter's elements for every pixel.
        if func is torch.ops.aten.convolution.default:
            images = args[0] if args[6] else result  # Argument 6 says whether it is transposed.
            count += images[:, 0].numel() * args[1][0].numel()
        self.elements = max(self.elements, count)
        return result


class _Need(NamedTuple):
    """Estimates, in bytes."""

    host: int
    gpu: int
    """What a GPU must hold, if the models run on one."""
    has_run: bool
    """Whether the model ran. If not, the estimates cover only what did."""


def _need_of(task: Task) -> _Need:
    inputs = weights = results = 0
    has_run = False
    with suppress(Exception), torch.device("meta"), torch.no_grad(), _LargestStep() as step:  # type: ignore[no-untyped-call]
        module = task.load()[0]
        arguments = module.get_inputs()
        inputs = _elements(arguments)
        model = module.Model(*module.get_init_inputs())
        attributes = [list(vars(part).values()) for part in model.modules()]
        weights = _elements(attributes)  # Parameters and buffers are in dicts among these.
        results, has_run = _elements(model(*arguments)), True
    # Each factor is a rough allowance for the copies of an element, and no exact count or bound.
    # Three processes (the command, the task's and the solution's) each hold two sets of inputs and
    # of results, several times over: 14 and 12 allow for that, and 8 for the weights and the copies
    # that undo a call. The task also runs in float64, and 8 is for a result's exact values on up to
    # three inputs, its noise and temporaries.
    size, wide_run = FORMATS[task.dtype].dtype.itemsize, inputs + weights + step.elements
    host = size * (14 * inputs + 8 * weights + 12 * results) + 8 * (wide_run + 8 * results)
    # Exact values stay on the host. Each worker keeps the GPU memory that its largest step took.
    gpu = size * (8 * inputs + 6 * weights + 4 * results + 2 * step.elements) + 8 * wide_run
    return _Need(host, gpu, has_run)


def _halved(task: Task, limit: float) -> Iterator[tuple[bool, _Need, Task]]:
    """Halve each size in turn, and yield the tasks that still run and need under `limit` bytes.

    Two keys to sort by precede each task: whether a size other than the batch was halved, as a
    solution is likelier to rely on such a size, and what the task needs.
    """
    with torch.device("meta"):
        module, names = task.load()
    for name in dict.fromkeys(names):
        # Small integers, which may be strides or filters' widths, stay. 16 is a rough choice.
        if type(value := getattr(module, name, None)) is int and value >= 16:
            smaller = replace(task, assignments={**task.assignments, name: value // 2})
            if (need := _need_of(smaller)).has_run and need.host < limit:
                yield "batch" not in name, need, smaller


def _advice(task: Task, need: _Need, free_on_gpu: float) -> str:
    """Suggest the `--set` flags with which a task that now has this need would fit."""
    goal = min(_SMALL, available_bytes() // 2)
    while need.host > goal or need.gpu > free_on_gpu / 2:
        # A halving must save a tenth, which passes over the values that hardly affect memory.
        if not (choices := list(_halved(task, 0.9 * need.host))):
            break
        _, need, task = min(choices, key=lambda choice: choice[:2])
    if need.host > available_bytes() or need.gpu > free_on_gpu:
        return "Make its sizes smaller with --set"
    flags = (f"--set {name}={x!r}".replace(", ", ",") for name, x in task.assignments.items())
    return f"It would fit with {' '.join(flags)}"


def require_room(task: Task, device: str) -> None:
    """Raise CannotJudgeError, with sizes that would fit, if the check needs too much memory."""
    need, what = _need_of(task), "the check of this task"
    free_on_gpu = torch.cuda.mem_get_info()[0] if device == "cuda" else math.inf
    try:
        # `ulimit` binds each process apart. Two thirds is a rough guess at the largest one's share.
        require_memory(need.host, what, in_one_process=need.host * 2 // 3)
    except ValueError as error:
        raise CannotJudgeError(f"{error}. {_advice(task, need, free_on_gpu)}") from None
    if need.gpu > free_on_gpu:
        raise CannotJudgeError(
            f"{what} needs about {format_bytes(need.gpu)} of the GPU's "
            f"memory, and {format_bytes(free_on_gpu)} is free. {_advice(task, need, free_on_gpu)}"
        )
