"""Code that was written for narrow floats, run in float64, with its inputs moved a little."""

import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache, partial
from typing import Any

import numpy as np

from lowp_kernels.accuracy.exact import chunks
from lowp_kernels.numbers.arrays import as_numpy, is_tensor
from lowp_kernels.numbers.formats import ALL_FLOATS, FORMATS, Array, Format
from lowp_kernels.numbers.trees import copy_of, float_format, leaves, map_leaves

_POOL, _CHUNK = 1 << 17, 1 << 15
_RUNS, _SMALL_WIDTH = 16, 2.0**-20


@cache
def _uniform() -> Array:
    return np.random.default_rng(0).uniform(-0.5, 0.5, _POOL + _CHUNK)


def _flat(dense: Any) -> Any:
    """A view, in the order of its memory."""
    return dense.as_strided([dense.numel()], [1]) if is_tensor(dense) else dense.ravel("K")


def _is_mask(flat: Any) -> bool:
    """Code may well compare its values with 1."""
    sample = as_numpy(flat[:: max(len(flat) // 997, 1)], "a mask")
    return bool(np.isin(np.abs(sample), (0, 1, np.inf)).all())


class Widening:
    """One run in float64.

    With a `width`, each input moves at random within a range of that relative width, which it
    gives for the input's format.
    """

    def __init__(self, seed: int = 0, width: Callable[[Format], float] | None = None) -> None:
        self._random, self._width = np.random.default_rng(seed), width
        self._narrowest = FORMATS["float64"]
        self.longest_sum = 1
        """The most terms that one op of the run has added up."""

    def _move(self, wide: Any, fmt: Format) -> None:
        if not self._width:
            return
        flat, width = _flat(wide), self._width(fmt)
        is_long = len(flat) >= _CHUNK
        # A number drawn for each element would cost more than most references do.
        factors = 1 + width * (
            _uniform() if is_long else self._random.uniform(-0.5, 0.5, len(flat))
        )
        if is_tensor(flat):
            factors = sys.modules["torch"].from_numpy(factors).to(flat.device)
        for part in chunks(len(flat), _CHUNK):
            start = int(self._random.integers(_POOL)) if is_long else 0
            flat[part] *= factors[start : start + part.stop - part.start]

    def widen(self, x: Any) -> Any:
        """A copy in float64, or in its own format if that is no float."""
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
        if self._width and not _is_mask(_flat(wide)):
            self._move(wide, fmt)
        return wide if is_tensor(wide) else _Wide.of(wide, self)

    def as_stored(self, saved: Any) -> Any:
        """A forward result as the backward pass finds it, which is after it was rounded."""
        if self._width:
            self._move(saved := saved.clone(), self._narrowest)
        return saved

    def note_sum(self, terms: float) -> None:
        self.longest_sum = max(self.longest_sum, int(terms))

    def running(self) -> AbstractContextManager[Any]:
        """In it, torch gives float64 wherever the code asks for another float."""
        if "torch" not in sys.modules:
            return nullcontext()
        from lowp_kernels.accuracy.torch_widening import WideMode

        return WideMode(self.widen, self.as_stored, self.note_sum).entered()


def sensitivity(run: Callable[[Widening], Sequence[Array]], exact: Sequence[Array]) -> list[Array]:
    """For each element y of each result, the root of the sum of (x ∂y/∂x)² over all inputs x."""
    squares = [np.zeros(y.shape) for y in exact]
    for seed in range(_RUNS):
        moved = run(Widening(seed, lambda fmt: _SMALL_WIDTH))
        for total, there, here in zip(squares, moved, exact, strict=True):
            total += np.square(there.astype(np.float64) - here.astype(np.float64))
    return [np.sqrt(total * 12 / _RUNS) / _SMALL_WIDTH for total in squares]


def _wide_dtype(dtype: Any) -> Any:
    is_dtype = isinstance(dtype, np.dtype | str) or (
        isinstance(dtype, type) and issubclass(dtype, np.generic)
    )
    return np.float64 if is_dtype and _names_a_float(dtype) else dtype


def _names_a_float(dtype: Any) -> bool:
    try:
        return np.dtype(dtype).name in ALL_FLOATS
    except TypeError:
        return False


class _Wide(np.ndarray):
    """A float64 array that stays so through `astype` and `dtype=`, as does what is made from it."""

    run: Widening

    @classmethod
    def of(cls, x: Any, run: Widening) -> Any:
        if not isinstance(x, np.ndarray | np.generic) or x.dtype.kind != "f":
            return x
        wide = np.asarray(x).view(cls)
        wide.run = run
        return wide

    def __array_finalize__(self, source: Any) -> None:
        self.run = getattr(source, "run", None)  # type: ignore[assignment]

    def astype(self, dtype: Any, *arguments: Any, **options: Any) -> Any:
        return self.of(np.asarray(self).astype(_wide_dtype(dtype), *arguments, **options), self.run)

    def _call(self, function: Callable[..., Any], arguments: Any, options: Any) -> Any:
        arguments, options = map_leaves(
            lambda x: x.view(np.ndarray) if isinstance(x, _Wide) else x, (arguments, options)
        )
        if "dtype" in options:
            options["dtype"] = _wide_dtype(options["dtype"])
        result, name = function(*arguments, **options), function.__name__
        if operands := [x for _, x in leaves(arguments, "") if x.ndim and x.size]:
            if name in ("matmul", "dot", "inner", "tensordot", "einsum", "vecdot"):
                self.run.note_sum(operands[0].shape[-1])
            elif name in ("accumulate", "cumsum"):
                self.run.note_sum(max(operands[0].shape))
            elif name in ("reduce", "sum", "mean", "var", "std", "norm") and np.size(result):
                self.run.note_sum(operands[0].size / np.size(result))
        return map_leaves(partial(self.of, run=self.run), result)

    def __array_ufunc__(self, ufunc: Any, method: str, *arguments: Any, **options: Any) -> Any:
        return self._call(
            ufunc if method == "__call__" else getattr(ufunc, method), arguments, options
        )

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        return self._call(function, arguments, options)
