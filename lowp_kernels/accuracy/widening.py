"""Code that was written for narrow floats, run in float64, with its inputs moved a little.

Moving the inputs at random shows how much rounding can change each result. NumPy arrays are widened
here, by a subclass that ignores casts. accuracy/torch_widening.py does the same for tensors.
"""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from lowp_kernels.accuracy.exact import CHUNK, chunks
from lowp_kernels.numbers.arrays import as_numpy, is_tensor
from lowp_kernels.numbers.formats import ALL_FLOATS, FORMATS, Array, Format
from lowp_kernels.numbers.trees import copy_of, float_format, leaves, map_leaves

_POOL = 1 << 17
"""A long input is moved by stretches of one pool of this many random numbers, as drawing one for
each element would cost more than most references do."""


@cache
def _random_pool() -> Array:
    return np.random.default_rng(0).uniform(-0.5, 0.5, _POOL + CHUNK)


def _flat(dense: Any) -> Any:
    """View a dense array or tensor as one axis, in the order of its memory."""
    return dense.as_strided([dense.numel()], [1]) if is_tensor(dense) else dense.ravel("K")


def is_mask(flat: Any) -> bool:
    """Say whether an input holds only 0, ±1 and ±∞. Code may test for those, so they never move."""
    # Only a sample of about a thousand elements is looked at.
    sample = as_numpy(flat[:: max(len(flat) // 997, 1)], "a mask")
    return bool(np.isin(np.abs(sample), (0, 1, np.inf)).all())


class Widening:
    """One run in float64.

    With a `width`, each input element is multiplied by a random factor within 1 ± width(fmt) / 2,
    where fmt is that input's own format.
    """

    def __init__(self, seed: int = 0, width: Callable[[Format], float] | None = None) -> None:
        self._random, self._width = np.random.default_rng(seed), width
        self._narrowest = FORMATS["float64"]
        """Among the inputs' formats. It stands for the format that results would be saved in."""
        self.longest_sum = 1
        """The most terms that one op has added up. A check allows more error for a longer sum."""

    def _move(self, wide: Any, fmt: Format) -> None:
        if not self._width:
            return
        flat, width = _flat(wide), self._width(fmt)
        is_long = len(flat) >= CHUNK
        moves = _random_pool() if is_long else self._random.uniform(-0.5, 0.5, len(flat))
        factors = 1 + width * moves
        if is_tensor(flat):
            factors = sys.modules["torch"].from_numpy(factors).to(flat.device)
        for part in chunks(len(flat)):
            start = int(self._random.integers(_POOL)) if is_long else 0
            flat[part] *= factors[start : start + part.stop - part.start]

    def widen(self, x: Any) -> Any:
        """Copy an input into float64 and move it. One that holds no floats is only copied."""
        if not (fmt := float_format(x)):
            return copy_of(x)
        self._narrowest = min(self._narrowest, fmt, key=lambda one: one.precision)
        if is_tensor(x) and x.is_cpu and x.is_contiguous() and x.numel() > _POOL:
            # NumPy asks for huge pages, which are several times as quick to fill.
            wide = sys.modules["torch"].from_numpy(np.empty(x.shape)).copy_(x.detach())
        elif is_tensor(x):
            wide = x.detach().to(sys.modules["torch"].float64, copy=True)
        else:
            wide = np.array(x, np.float64)
        if self._width and not is_mask(_flat(wide)):
            self._move(wide, fmt)
        return wide if is_tensor(wide) else _Wide.of(wide, self)

    def as_stored(self, saved: Any) -> Any:
        """Move a saved forward result, as a real backward pass finds it already rounded."""
        if self._width:
            self._move(saved := saved.clone(), self._narrowest)
        return saved

    def note_sum(self, terms: float) -> None:
        self.longest_sum = max(self.longest_sum, int(terms))

    def running(self) -> AbstractContextManager[None]:
        """Give the context in which torch computes in float64, whatever the code asks for."""
        if "torch" not in sys.modules:
            return nullcontext()
        from lowp_kernels.accuracy.torch_widening import WideMode

        return WideMode(self.widen, self.as_stored, self.note_sum).entered()


def _wide_dtype(dtype: DTypeLike) -> DTypeLike:
    """Give float64 in place of any NumPy float type, and anything else as it is."""
    is_scalar_type = isinstance(dtype, type) and issubclass(dtype, np.generic)
    if is_scalar_type or isinstance(dtype, np.dtype | str):
        with suppress(TypeError):
            return np.float64 if np.dtype(dtype).name in ALL_FLOATS else dtype
    return dtype


class _Wide(np.ndarray):
    """An array that stays float64 through `astype` and `dtype=`, as do the arrays made from it."""

    run: Widening

    @classmethod
    def of(cls, x: Any, run: Widening) -> Any:
        if not isinstance(x, np.ndarray | np.generic) or x.dtype.kind != "f":
            return x
        wide = np.asarray(x).view(cls)
        wide.run = run
        return wide

    def __array_finalize__(self, source: object) -> None:
        self.run = getattr(source, "run", None)  # type: ignore[assignment]

    def astype(self, dtype: DTypeLike, *arguments: Any, **options: Any) -> Any:  # type: ignore[override]
        return self.of(np.asarray(self).astype(_wide_dtype(dtype), *arguments, **options), self.run)

    def _call(self, function: Callable[..., Any], arguments: object, options: object) -> object:
        """Call a function of NumPy on plain arrays, and note how many terms it adds up."""
        plain, keywords = map_leaves(
            lambda x: x.view(np.ndarray) if isinstance(x, _Wide) else x, (arguments, options)
        )
        if "dtype" in keywords:
            keywords["dtype"] = _wide_dtype(keywords["dtype"])
        result, name = function(*plain, **keywords), function.__name__
        if operands := [x for _, x in leaves(plain, "") if x.ndim and x.size]:
            if name in ("matmul", "dot", "inner", "tensordot", "einsum", "vecdot"):
                self.run.note_sum(operands[0].shape[-1])
            elif name in ("accumulate", "cumsum"):
                self.run.note_sum(max(operands[0].shape))
            elif name in ("reduce", "sum", "mean", "var", "std", "norm") and np.size(result):
                self.run.note_sum(operands[0].size / np.size(result))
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
