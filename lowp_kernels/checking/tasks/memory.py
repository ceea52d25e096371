"""The memory that `lowp check` needs for a task, found by a run on tensors that hold no data.

A *task* is a file that defines a torch `Model` and its inputs, and a *solution* is a faster model.
`--set` replaces the task's top-level values, such as `batch_size`, and so can shrink it.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode

from lowp_kernels.checking.reference import CannotJudgeError
from lowp_kernels.checking.tasks.task import Task
from lowp_kernels.numbers.formats import FORMATS
from lowp_kernels.numbers.trees import leaves
from lowp_kernels.support.memory import available_bytes, require_memory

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


def _bytes_needed(task: Task) -> tuple[int, bool]:
    """Estimate the bytes, and say whether the model ran. If not, they cover only what did."""
    inputs = weights = results = 0
    with suppress(Exception), torch.device("meta"), torch.no_grad(), _LargestStep() as step:  # type: ignore[no-untyped-call]
        module = task.load()[0]
        arguments = module.get_inputs()
        inputs = _elements(arguments)
        model = module.Model(*module.get_init_inputs())
        weights = _elements(dict(model.state_dict()))
        results = _elements(model(*arguments))
    # Each factor is a rough allowance for the copies of an element, and no exact count or bound.
    # Three processes (the command, the task's and the solution's) each hold two sets of inputs and
    # of results, several times over: 14 and 12 allow for that, and 5 for the one set of weights.
    # The task also runs in float64, and 6 is for a result's exact value, its noise and temporaries.
    in_format = 14 * inputs + 5 * weights + 12 * results
    in_float64 = inputs + weights + 6 * results + step.elements
    return FORMATS[task.dtype].dtype.itemsize * in_format + 8 * in_float64, bool(results)


def _halved(task: Task, limit: float) -> Iterator[tuple[bool, int, Task]]:
    """Halve each size in turn, and yield the tasks that still run and need under `limit` bytes.

    Two keys to sort by precede each task: whether a size other than the batch was halved, as a
    solution is likelier to rely on such a size, and the bytes that the task needs.
    """
    with torch.device("meta"):
        module, names = task.load()
    for name in dict.fromkeys(names):
        # Small integers, which may be strides or filters' widths, stay. 16 is a rough choice.
        if type(value := getattr(module, name, None)) is int and value >= 16:
            smaller = replace(task, assignments={**task.assignments, name: value // 2})
            needed, has_run = _bytes_needed(smaller)
            if has_run and needed < limit:
                yield "batch" not in name, needed, smaller


def _advice(task: Task, needed: int) -> str:
    """Suggest the `--set` flags with which a task that now takes `needed` bytes would fit."""
    goal = min(_SMALL, available_bytes() // 2)
    # A halving must save a tenth, which passes over the values that hardly affect memory.
    while needed > goal and (choices := list(_halved(task, 0.9 * needed))):
        _, needed, task = min(choices, key=lambda choice: choice[:2])
    if needed > available_bytes():
        return "Make its sizes smaller with --set"
    flags = (f"--set {name}={x!r}".replace(", ", ",") for name, x in task.assignments.items())
    return f"It would fit with {' '.join(flags)}"


def require_room(task: Task) -> None:
    """Raise CannotJudgeError, with sizes that would fit, if the check needs too much memory."""
    needed = _bytes_needed(task)[0]
    try:
        # `ulimit` binds each process apart. Two thirds is a rough guess at the largest one's share.
        require_memory(needed, "the check of this task", in_one_process=needed * 2 // 3)
    except ValueError as error:
        raise CannotJudgeError(f"{error}. {_advice(task, needed)}") from None
