"""Keeps a user's NumPy code in float64, whatever floats it asks for.

A *step* turns floats into codes, as accuracy/quantization.py explains.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike

from lowp_kernels.accuracy.codes import Selection, is_code
from lowp_kernels.accuracy.quantization import ROUNDINGS
from lowp_kernels.numbers.formats import ALL_FLOATS, FORMATS, Array, Format
from lowp_kernels.numbers.trees import float_format, map_leaves

_SELECTING = {"argmax": (1, None), "argmin": (1, None), "argsort": (1, -1), "argpartition": (2, -1)}
"""The functions that give indices, each with the position and the default of its `axis`."""


class Run(Protocol):
    """The run that a widening serves. `Widening`, in accuracy/widening.py, explains each member."""

    dtype: str
    reported_dtype: str | None
    is_moved: bool
    keeps_codes: bool
    selections: list[Selection] | None
    can_jump: bool
    works_in_place: bool

    def keeps(self, fmt: Format | None) -> bool: ...
    def move_codes(self, wide: Any, *, are_whole: bool = True) -> None: ...
    def decode(self, x: Any) -> Any: ...
    def saved_move(self) -> tuple[float, int]: ...
    def before_step(self, values: Any, target: Format | None) -> Array | None: ...


def _float_format_of(dtype: DTypeLike) -> Format | None:
    """Give the format that a NumPy float type names, and None for anything else."""
    is_scalar_type = isinstance(dtype, type) and issubclass(dtype, np.generic)
    if dtype is float or is_scalar_type or isinstance(dtype, np.dtype | str):
        with suppress(TypeError):
            return FORMATS[name] if (name := np.dtype(dtype).name) in ALL_FLOATS else None
    return None


class WideArray(np.ndarray):
    """An array that stays float64 through `astype` and `dtype=`, as do the arrays made from it."""

    run: Run

    @classmethod
    def of(cls, x: Any, run: Run) -> Any:
        if not isinstance(x, np.ndarray | np.generic):
            return x
        # An array of codes is one too, so that casting it to a float gives float64.
        if not (float_format(x) or (x.ndim and x.dtype.kind in "iu")):
            return x
        wide = np.asarray(x).view(cls)
        wide.run = run
        return wide

    def __array_finalize__(self, source: object) -> None:
        self.run = getattr(source, "run", None)  # type: ignore[assignment]

    def _stepped(self, values: Array, target: Format | None = None) -> Array:
        is_float = not is_code(float_format(values))
        replacement = self.run.before_step(values, target) if is_float else None
        return values if replacement is None else np.asarray(replacement)

    def astype(self, dtype: DTypeLike, *arguments: Any, **options: Any) -> Any:  # type: ignore[override]
        plain, own, target = np.asarray(self), float_format(self), _float_format_of(dtype)
        if not self.run.keeps(target):
            if own and self.run.keeps(own):
                return self.run.decode(plain)
            dtype = np.float64
        elif (target and is_code(target)) or np.dtype(dtype).kind in "iu":
            plain = self._stepped(plain, target)
        result = plain.astype(dtype, *arguments, **options)
        if not own and self.itemsize == 1 and not self.run.keeps(target):
            self.run.move_codes(result)
        return self.of(result, self.run)

    def __setitem__(self, key: Any, value: Any) -> None:
        target = float_format(self)
        if isinstance(value, WideArray) and is_code(target):
            value = self._stepped(np.asarray(value), target)
        np.asarray(self)[key] = value

    def argmax(self, *arguments: Any, **options: Any) -> Any:
        return np.argmax(self, *arguments, **options)

    def argmin(self, *arguments: Any, **options: Any) -> Any:
        return np.argmin(self, *arguments, **options)

    def argsort(self, *arguments: Any, **options: Any) -> Any:
        return np.argsort(self, *arguments, **options)

    def argpartition(self, *arguments: Any, **options: Any) -> Any:
        return np.argpartition(self, *arguments, **options)

    def _call(self, function: Callable[..., Any], arguments: object, options: object) -> object:
        """Call a function of NumPy on plain arrays."""
        plain, keywords = map_leaves(
            lambda x: x.view(np.ndarray) if isinstance(x, WideArray) else x, (arguments, options)
        )
        if not self.run.keeps(_float_format_of(keywords.get("dtype"))):
            keywords["dtype"] = np.float64
        name = function.__name__
        if name in ROUNDINGS and len(plain) == 1 and not keywords.get("decimals"):
            plain = [self._stepped(np.asarray(plain[0]))]
        result = function(*plain, **keywords)
        if name in _SELECTING and self.run.selections is not None and float_format(self):
            position, default = _SELECTING[name]
            axis = plain[position] if len(plain) > position else keywords.get("axis", default)
            self.run.selections += filter(None, [Selection.of(np.asarray(self), axis, result)])
        return map_leaves(partial(self.of, run=self.run), result)

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *arguments: object, **options: object
    ) -> object:
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        return self._call(function, arguments, options)

    def __array_function__(
        self, function: Callable[..., object], types: object, arguments: object, options: object
    ) -> object:
        return self._call(function, arguments, options)
