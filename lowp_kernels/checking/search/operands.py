"""The arguments that a search can change, and the lines of Python that change them.

The search runs the very lines that it prints, so a reproduction cannot differ from what failed.
"""

import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from lowp_kernels.checking.declared import is_within
from lowp_kernels.checking.holdings import ARGUMENTS, Function, Inputs, Named
from lowp_kernels.checking.program import map_operands, operands
from lowp_kernels.checking.search.domain import Domain, values_of
from lowp_kernels.checking.slots import slots_of
from lowp_kernels.numbers.arrays import is_array, is_tensor, wraps_tensors
from lowp_kernels.numbers.formats import Array
from lowp_kernels.numbers.trees import float_format

_IMPORTS = {
    "np": "import numpy as np",
    "torch": "import torch",
    "Holdings": "from lowp_kernels.checking.holdings import Holdings",
}
_RENORMALISED = {
    "probabilities": "{x} / {x}.sum({axis}, keepdims=True)",
    "log-probabilities": "{x} - {lib}.log({lib}.exp({x}).sum({axis}, keepdims=True))",
    "unit rows": "{x} / ({x} ** 2).sum({axis}, keepdims=True) ** 0.5",
}


def subscript(axis: int, places: object) -> str:
    """Write the subscript that picks places along one axis, as `[:, :5]`."""
    return f"[{':, ' * axis}{places}]"


class Operand:
    """An array or a list of integers among the arguments. It writes lines for its own library."""

    def __init__(self, name: str, array: Any) -> None:
        self.name, self.array, self.is_list = name, array, not is_array(array)
        self.shape: tuple[int, ...] = (len(array),) if self.is_list else tuple(array.shape)
        self.size = math.prod(self.shape)
        self.format = None if self.is_list else float_format(array)
        self.lib = "torch" if is_tensor(array) else "np"
        self.domain = Domain(array)

    def values(self) -> Array:
        return values_of(self.array)

    def assign(self, template: str, *, in_float32: bool = False, **fields: object) -> str:
        """Write the line that gives it the value of a formula in `{x}`, in its own format."""
        x, fmt = self.name, self.format
        # torch computes in no float8, and NumPy widens the formats that are not its own.
        lacks_arithmetic = fmt and (
            fmt.dtype.itemsize == 1 if self.lib == "torch" else fmt.dtype.type.__module__ != "numpy"
        )
        if not (in_float32 or lacks_arithmetic):
            return f"{x} = {template.format(x=x, lib=self.lib, **fields)}"
        wide, cast = (".float()", "to") if self.lib == "torch" else (".astype('f4')", "astype")
        return f"{x} = ({template.format(x=x + wide, lib=self.lib, **fields)}).{cast}({x}.dtype)"

    def put(self, places: Sequence[str], value: object) -> str:
        """Write the line that sets some subscripts of a copy to one value."""
        x, copy = self.name, "clone()" if self.lib == "torch" else "copy('K')"
        return f"{x} = {x}.{copy}; {' = '.join(x + place for place in places)} = {value}"

    def literal(self, values: Array) -> str:
        """Write the line that gives it these integers."""
        x, items = self.name, values.tolist()
        if self.is_list:
            return f"{x} = {type(self.array)(items)}"
        if self.lib == "torch":
            return f"{x} = {x}.new_tensor({items})"
        return f"{x} = np.array({items}, {x}.dtype, like={x})"

    def dense(self) -> str:
        """Write the calls that close the gaps in it, and keep its axes in their order in memory."""
        x = self.array
        steps = x.stride() if is_tensor(x) else x.strides
        long = [axis for axis, size in enumerate(self.shape) if size > 1 and steps[axis]]
        by_step = iter(sorted(long, key=lambda axis: -abs(steps[axis])))
        order = [next(by_step) if axis in long else axis for axis in range(x.ndim)]
        dense, permute = (".contiguous()", "permute") if is_tensor(x) else (".copy()", "transpose")
        if order == sorted(order):
            return dense
        return f".{permute}({order}){dense}.{permute}({np.argsort(order).tolist()})"

    def renormalised(self) -> list[str]:
        """Write the line that normalises its rows again, if they were."""
        if not self.domain.norm:
            return []
        kind, axis = self.domain.norm
        return [self.assign(_RENORMALISED[kind], in_float32=True, axis=axis)]


def _slots(tree: Any, name: str) -> Iterator[tuple[str, Any]]:
    """Yield all that a line can assign to, once the containers on its way have been copied."""
    for key, item in slots_of(tree).items():
        yield f"{name}[{key!r}]", item
        if type(item) in (list, tuple, dict):
            yield from _slots(item, f"{name}[{key!r}]")


def slots(inputs: Inputs) -> Named:
    return dict(x for pair in zip(inputs, ARGUMENTS, strict=True) for x in _slots(*pair))


def _can_change(x: Any) -> bool:
    if type(x) in (list, tuple):
        return len(x) > 1 and all(type(item) is int for item in x)
    if not is_array(x) or wraps_tensors(x) or not math.prod(x.shape):
        return False
    is_dense = not is_tensor(x) or str(x.layout) == "torch.strided"
    return is_dense and bool(float_format(x) or re.match(r"(torch\.)?(u?int|bool)", str(x.dtype)))


class Arguments:
    """The caller's input, sorted into what a search may change and what it may not."""

    def __init__(
        self, kernel: Function, reference: Function, inputs: Inputs, fixed: Collection[str]
    ) -> None:
        self.inputs, self._functions = inputs, {"kernel": kernel, "reference": reference}
        self._slots = slots(inputs)
        free = {
            name: x
            for name, x in self._slots.items()
            if not is_within(name, fixed) and not any(is_within(x, [name]) for x in fixed)
        }
        self.operands = {name: Operand(name, x) for name, x in free.items() if _can_change(x)}
        self.numbers = {name: x for name, x in free.items() if type(x) in (bool, int, float)}

    @property
    def pinned_shapes(self) -> list[tuple[int, ...]]:
        """The shapes of the arrays that stay as they are."""
        arrays = operands(self.inputs).items()
        return [tuple(x.shape) for name, x in arrays if name not in self.operands]

    def script(self, lines: Sequence[str]) -> list[str]:
        """Put before some lines their imports, and copies of the containers that they change."""
        text = "\n".join(lines)
        imports = [line for word, line in _IMPORTS.items() if re.search(rf"\b{word}[.(]", text)]
        containers = dict(zip(ARGUMENTS, self.inputs, strict=True)) | self._slots
        copies = [
            f"{name} = {'dict' if isinstance(x, Mapping) else 'list'}({name})"
            for name, x in containers.items()
            if isinstance(x, Mapping | list | tuple)
            if any(line.startswith(f"{name}[") for line in lines)
        ]
        return [*imports, *copies, *lines]

    def after(self, lines: Sequence[str]) -> Inputs:
        """Run lines on the caller's input, and give the input that they make."""
        args, kwargs = map_operands(
            lambda x: x.detach() if is_tensor(x) and x.requires_grad else x, self.inputs
        )
        variables = {"args": args, "kwargs": kwargs, **self._functions}
        with np.errstate(all="ignore"):
            exec("\n".join(self.script(lines)), variables)
        inputs: Inputs = variables["args"], variables["kwargs"]  # type: ignore[assignment]
        given = operands(self.inputs)
        for name, x in operands(inputs).items():
            if is_tensor(x) and given[name].requires_grad:
                x.requires_grad_()
        return inputs

    def changed_by(self, lines: Sequence[str]) -> list[Operand]:
        names = {line.partition(" = ")[0] for line in lines}
        return [x for name, x in self.operands.items() if name in names]
