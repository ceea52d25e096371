"""One call of one of our ops on tensors, as torch's transforms take it apart and make it again."""

from dataclasses import dataclass, replace
from typing import Any

import torch

from lowp_kernels.api.calls import apply
from lowp_kernels.numbers.arrays import as_numpy
from lowp_kernels.ops import BUILT_IN
from lowp_kernels.plugin._dispatch import run

POOL = "fractional_max_pool2d"
"""Here it always returns its indices too, which its gradient needs."""


@dataclass(frozen=True)
class Invocation:
    name: str
    operands: tuple[Any, ...]
    options: dict[str, Any]
    backend: Any
    accuracy: str | None

    @classmethod
    def of(cls, name: str, *flat: Any) -> "Invocation":
        """From the operands, the options, the backend and the accuracy, all in a row."""
        op = BUILT_IN[name]
        count = len(op.operands)
        options = dict(zip(op.defaults, flat[count:-2], strict=True))
        return cls(name, flat[:count], options, *flat[-2:])

    def again(self, *operands: Any, **options: Any) -> Any:
        """The op on other operands, under whichever transforms are still active."""
        values = (self.options | options).values()
        return apply(self.name, operands, self.backend, self.accuracy, *values)

    def with_operands(self, operands: Any) -> "Invocation":
        return replace(self, operands=tuple(operands))

    def run_kernel(self) -> Any:
        op, operands = BUILT_IN[self.name].given(
            [x if x is None else x.detach() for x in self.operands]
        )
        values = (
            as_numpy(x, name) if torch.is_tensor(x) else x for name, x in self.options.items()
        )
        return run(op, operands, self.backend, self.accuracy, *values)

    def axes(self) -> list[int]:
        """Those that a reduction takes."""
        axis, rank = self.options["axis"], self.operands[0].ndim
        if axis is None or rank == 0:
            return [*range(rank)]
        return [int(one) % rank for one in (axis if isinstance(axis, tuple | list) else [axis])]
