"""Find the two sides of a comparison among a call's arguments, and make spoiled copies of them.

A side may be a list or a dict of arrays. A `Pair` is one array from each side.
"""

import re
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from lowp_kernels.integrations.tolerances.comparer import Comparer, NotExaminedError
from lowp_kernels.numbers.arrays import is_tensor, wraps_tensors

Arguments = dict[int | str, Any]
"""A call's arguments, each by its position or its keyword."""
Path = tuple[Any, ...]
"""The keys that lead from `Arguments` to an array."""

_SETTING = re.compile(r"tol|^eps|ratio$|decimal|places|delta|thresh|ulp|^signif|^prec|^max_|^min_")
"""The names of parameters that take a number which is not compared."""
_NUMBERS = float, int, complex, np.generic


class Precision(NamedTuple):
    """What the distance in ULPs needs of a float format."""

    eps: float
    smallest_normal: float
    largest: float
    name: str


@cache
def _precision(dtype: Any) -> Precision | None:
    finfo: Any = ml_dtypes.finfo if isinstance(dtype, np.dtype) else sys.modules["torch"].finfo
    try:
        info = finfo(dtype) if dtype != np.dtype(object) else None
        numbers = info and (float(info.eps), float(info.tiny), float(info.max))
    except (TypeError, ValueError, RuntimeError):
        return None
    return Precision(*numbers, str(dtype).removeprefix("torch.")) if numbers else None


def _is_sparse_matrix(x: object) -> bool:
    return type(x).__module__.startswith("scipy.sparse")


def _holds_numbers(x: object) -> bool:
    if isinstance(x, list | tuple | dict):
        return any(map(_holds_numbers, x.values() if isinstance(x, dict) else x))
    if isinstance(x, bool | str):
        return False
    return isinstance(x, (*_NUMBERS, np.ndarray)) or is_tensor(x) or _is_sparse_matrix(x)


def _obstacle(x: Any) -> str | None:
    """Name the kind of an array whose elements we cannot simply read and spoil."""
    if not is_tensor(x):
        return "sparse" if _is_sparse_matrix(x) else "masked" if hasattr(x, "mask") else None
    if x.is_nested:
        return "nested"
    if x.layout != sys.modules["torch"].strided:
        return "sparse"
    return "a tensor with no data of its own" if x.is_meta or wraps_tensors(x) else None


@dataclass
class Side:
    path: Path
    given: Any
    """As the test passed it: an array, a number or a list of numbers."""
    array: Any
    """A NumPy array, or a tensor on its own device and outside autograd."""
    precision: Precision | None
    """None unless it holds floats."""

    def like_given(self, array: Any) -> Any:
        """Convert a spoiled array to the type that the test passed."""
        if isinstance(self.given, np.ndarray) or is_tensor(self.given):
            return array
        if isinstance(self.given, np.generic):
            return array[()]
        return tuple(array.tolist()) if isinstance(self.given, tuple) else array.tolist()


def _side(path: Path, given: Any) -> Side:
    if is_tensor(given):
        array = given.detach() if given.requires_grad else given
    else:
        array = given if _is_sparse_matrix(given) else np.asarray(given)
    return Side(path, given, array, _precision(array.dtype))


class Pair(NamedTuple):
    first: Side
    second: Side

    @property
    def precision(self) -> Precision:
        """That of the narrower side."""
        return max(side.precision for side in self if side.precision)

    @property
    def is_one_array(self) -> bool:
        """Whether both sides are the same elements in memory."""
        a, b = self.first.given, self.second.given
        if is_tensor(a) != is_tensor(b):  # `Tensor.numpy` shares its memory.
            return _memory(a) is not None and _memory(a) == _memory(b)
        if isinstance(a, np.generic):
            return a is b
        return (memory := _memory(a)) is not None and memory == _memory(b)


def _memory(x: Any) -> tuple[object, ...] | None:
    if is_tensor(x):
        start, steps = x.data_ptr(), [step * x.element_size() for step in x.stride()]
    elif isinstance(x, np.ndarray):
        start, steps = x.__array_interface__["data"][0], list(x.strides)
    else:
        return None
    return start, [(size, step) for size, step in zip(x.shape, steps, strict=True) if size != 1]


def _pairs(a: Any, b: Any, path_a: Path, path_b: Path) -> Iterator[Pair]:
    keys: Any = None
    if isinstance(a, Mapping) and isinstance(b, Mapping):
        keys = [key for key in a if key in b]
    elif isinstance(a, list | tuple) and isinstance(b, list | tuple):
        are_vectors = all(isinstance(x, _NUMBERS) for x in (*a, *b))
        keys = None if are_vectors else range(min(len(a), len(b)))
    if keys is not None:
        for key in keys:
            yield from _pairs(a[key], b[key], (*path_a, key), (*path_b, key))
    elif _holds_numbers(a) and _holds_numbers(b):
        pair = Pair(_side(path_a, a), _side(path_b, b))
        if not (pair.first.precision or pair.second.precision):
            return
        if kind := _obstacle(a) or _obstacle(b):
            raise NotExaminedError(f"an operand is {kind}")
        yield pair


def pairs_in(comparer: Comparer, arguments: Arguments) -> list[Pair]:
    """List the pairs of floats in the first two arguments that are numbers and no settings."""
    names = comparer.parameters

    def position(key: int | str) -> int:
        return key if isinstance(key, int) else names.index(key) if key in names else len(names)

    def is_side(key: int | str) -> bool:
        name = key if isinstance(key, str) else names[key] if key < len(names) else ""
        return not _SETTING.search(name) and _holds_numbers(arguments[key])

    keys = sorted(arguments, key=position)
    sides = keys[:2] if comparer.is_elementwise else list(filter(is_side, keys))[:2]
    # A helper that is first given a function or a model runs it, and its arrays are the inputs.
    leading = keys[names[:1] in (("self",), ("cls",)) : keys.index(sides[0])] if sides else []
    if len(sides) < 2 or any(callable(arguments[key]) for key in leading):
        return []
    return list(_pairs(arguments[sides[0]], arguments[sides[1]], (sides[0],), (sides[1],)))


def replaced(tree: Any, path: Path, value: object) -> Any:
    """Copy nested lists and dicts, with another value at the end of the path."""
    if not path:
        return value
    copy: Any = dict(tree) if isinstance(tree, Mapping) else list(tree)
    copy[path[0]] = replaced(tree[path[0]], path[1:], value)
    return getattr(tree, "_make", tuple)(copy) if isinstance(tree, tuple) else copy


def library_of(array: Any) -> Any:
    return sys.modules["torch"] if is_tensor(array) else np


def widened(array: Any, *, to_double: bool = True) -> Any:
    """Convert an array to at least float64, or else float32, on its own device."""
    if not is_tensor(array):
        narrowest = np.dtype(np.float64 if to_double else np.float32)
        is_numpys = array.dtype.kind in "fciu" and array.dtype.isbuiltin == 1
        dtype = np.promote_types(array.dtype, narrowest) if is_numpys else narrowest
        return array.astype(dtype, copy=False)
    torch = sys.modules["torch"]
    is_double = (to_double or array.element_size() > 4) and not array.is_mps  # That has no float64.
    if array.is_complex():
        return array.to(torch.complex128 if is_double else torch.complex64).resolve_conj()
    return array.to(torch.float64 if is_double else torch.float32).resolve_neg()


def rounded_like(values: Any, array: Any) -> Any:
    return values.to(array.dtype) if is_tensor(array) else np.asarray(values).astype(array.dtype)


def last_row(array: Any) -> Any:
    """View the last row of an array, or the last element of a vector, as a vector."""
    if array.ndim < 2:
        return array.reshape(-1)[-1:]
    return array[(-1,) * (array.ndim - 1)]
