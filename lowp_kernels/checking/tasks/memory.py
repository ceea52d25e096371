"""How much memory the check of a task takes, found with tensors that hold no data."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from lowp_kernels.checking.expectations import CannotJudgeError
from lowp_kernels.checking.tasks.task import Task
from lowp_kernels.numbers.formats import FORMATS
from lowp_kernels.numbers.trees import leaves
from lowp_kernels.support.memory import available_bytes, require_memory

_SMALL, _MOST_HALVINGS = 1 << 31, 80
"""The sizes that are suggested need at most so many bytes, as a large check is slow too."""


def _elements(tree: Any) -> int:
    return sum(x.numel() for _, x in leaves(tree, "") if isinstance(x, torch.Tensor))


class _LargestStep(TorchDispatchMode):  # type: ignore[no-untyped-call]
    elements = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        count = 0 if func.is_view else _elements((args, result))
        if func is torch.ops.aten.convolution.default:  # In float64 it unfolds the images.
            images = args[0] if args[6] else result
            count += images[:, 0].numel() * args[1][0].numel()
        self.elements = max(self.elements, count)
        return result


def _needed(task: Task) -> tuple[int, bool]:
    """Bytes, and whether the model ran. If it did not, they are for what came before."""
    inputs = weights = results = 0
    with suppress(Exception), torch.device("meta"), torch.no_grad(), _LargestStep() as step:  # type: ignore[no-untyped-call]
        module = task.load()[0]
        inputs = _elements(given := module.get_inputs())
        weights = _elements(dict((model := module.Model(*module.get_init_inputs())).state_dict()))
        results = _elements(model(*given))
    # Three processes hold two inputs, each several times. A result has its exact value and noise.
    size = FORMATS[task.dtype].dtype.itemsize
    narrow, wide = 14 * inputs + 5 * weights + 12 * results, inputs + weights + 6 * results
    return size * narrow + 8 * (wide + step.elements), bool(results)


def _halved(task: Task) -> Iterator[tuple[int, str, Task]]:
    with torch.device("meta"):
        module, names = task.load()
    for name in dict.fromkeys(names):
        if type(value := getattr(module, name, None)) is int and value >= 16:
            smaller = replace(task, assignments={**task.assignments, name: value // 2})
            needed, has_run = _needed(smaller)
            if has_run:
                yield needed, name, smaller


def _flags_that_fit(task: Task, needed: int) -> str:
    goal, smaller = min(_SMALL, available_bytes() // 2), task
    for _ in range(_MOST_HALVINGS):
        useful = [x for x in _halved(smaller) if x[0] < 0.9 * needed] if needed > goal else []
        if not useful:
            break
        # The size of a batch is the one that a solution is least likely to rely on.
        needed, _, smaller = min(useful, key=lambda x: ("batch" not in x[1], x[0]))
    if needed > available_bytes():
        return "Make its sizes smaller with --set"
    flags = (
        f"--set {name}={value!r}".replace(", ", ",") for name, value in smaller.assignments.items()
    )
    return f"It would fit with {' '.join(flags)}"


def require_room(task: Task) -> None:
    """Raises CannotJudgeError."""
    needed = _needed(task)[0]
    try:
        require_memory(needed, "the check of this task", in_one_process=needed * 2 // 3)
    except ValueError as error:
        raise CannotJudgeError(f"{error}. {_flags_that_fit(task, needed)}") from None
