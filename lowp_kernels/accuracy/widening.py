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

from lowp_kernels.accuracy.codes import Selection, is_code
from lowp_kernels.accuracy.exact import CHUNK, chunks
from lowp_kernels.accuracy.quantization import ROUNDINGS, Quantization
from lowp_kernels.numbers.arrays import as_numpy, is_tensor, torch_dtype
from lowp_kernels.numbers.formats import ALL_FLOATS, FORMATS, Array, Format
from lowp_kernels.numbers.trees import copy_of, float_format, map_leaves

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

    With a `width`, each input element is multiplied by a random factor within
    1 ± ulps × width(fmt) / 2, where fmt is that input's own format. With a `quantization`, casts to
    8 bits or fewer are kept, and otherwise they are erased like any other. A `dtype` of float32 is
    quicker, and precise enough for a moved run of torch code.
    """

    def __init__(
        self,
        seed: int = 0,
        width: Callable[[Format], float] | None = None,
        *,
        ulps: float = 1,
        quantization: Quantization | None = None,
        dtype: str = "float64",
    ) -> None:
        self._random, self._width, self._ulps = np.random.default_rng(seed), width, ulps
        self._quantization, self._steps_done, self.dtype = quantization, 0, dtype
        self.is_moved = width is not None
        self.narrowest = FORMATS["float64"]
        """Among the inputs' formats. It stands for the format that results would be saved in."""
        self.selections: list[Selection] | None = None
        """Set this to a list, to collect each argmax, top-k and sort."""
        self.can_jump = False
        """Whether the code has so far used a function with a discontinuity."""
        self.works_in_place = False
        """Whether it has so far written to a tensor."""
        self.forward_can_jump = self.forward_works_in_place = False

    def end_forward_pass(self) -> None:
        """Note what the code has done so far, so that a backward pass changes nothing about it."""
        self.forward_can_jump, self.forward_works_in_place = self.can_jump, self.works_in_place

    def keeps(self, fmt: Format | None) -> bool:
        """Say whether values of this `float_format` stay as they are in the run."""
        return fmt is None or (self._quantization is not None and is_code(fmt))

    def move(self, wide: Any, fmt: Format | None = None) -> None:
        """Move a dense array as if it were rounded to `fmt`, by default the inputs' narrowest."""
        if not self._width or is_mask(flat := _flat(wide)):
            return
        is_long = len(flat) >= CHUNK
        moves = _random_pool() if is_long else self._random.uniform(-0.5, 0.5, len(flat))
        factors = 1 + self._ulps * self._width(fmt or self.narrowest) * moves
        if is_tensor(flat):
            factors = sys.modules["torch"].from_numpy(factors).to(flat)
        for part in chunks(len(flat)):
            start = int(self._random.integers(_POOL)) if is_long else 0
            flat[part] *= factors[start : start + part.stop - part.start]

    def decode(self, x: Any) -> Any:
        """Copy floats of any format into the wide one, and move them."""
        fmt = float_format(x)
        assert fmt
        self.narrowest = min(self.narrowest, fmt, key=lambda one: one.precision)
        dtype = "float64" if fmt.name == "float64" else self.dtype
        if is_tensor(x) and x.is_cpu and x.is_contiguous() and x.numel() > _POOL:
            # NumPy asks for huge pages, which are several times as quick to fill.
            wide = sys.modules["torch"].from_numpy(np.empty(x.shape, dtype)).copy_(x.detach())
        elif is_tensor(x):
            wide = x.detach().to(torch_dtype(dtype), copy=True)
        else:
            wide = np.array(x, np.float64)
            self.can_jump = True  # What NumPy code calls is not all visible.
        self.move(wide, fmt)
        return wide if is_tensor(wide) else _Wide.of(wide, self)

    def widen(self, x: Any) -> Any:
        """Give the run's own copy of an input: wide and moved, unless it holds codes."""
        if not self.keeps(float_format(x)):
            return self.decode(x)
        return copy_of(x) if is_tensor(x) else _Wide.of(copy_of(x), self)

    def saved_move(self) -> tuple[float, int]:
        """Give the width by which values that a backward pass reads are moved, and a seed."""
        assert self._width
        return self._ulps * self._width(self.narrowest), int(self._random.integers(1 << 30))

    def before_step(self, values: Any, target: Format | None = None) -> Array | None:
        """Give what a step of quantization is to take in place of `values`, or None for those."""
        self.can_jump = True
        if not self._quantization:
            return None
        on_host = as_numpy(values, "a value")
        if not self.is_moved:
            self._quantization.note_unmoved(on_host)
            return None
        number, self._steps_done = self._steps_done, self._steps_done + 1
        return self._quantization.moved(number, on_host, target, self._random, self._ulps)

    def running(self) -> AbstractContextManager[None]:
        """Give the context in which torch computes in float64, whatever the code asks for."""
        if "torch" not in sys.modules:
            return nullcontext()
        from lowp_kernels.accuracy.torch_widening import WideMode

        return WideMode(self).entered()


def _float_format_of(dtype: DTypeLike) -> Format | None:
    """Give the format that a NumPy float type names, and None for anything else."""
    is_scalar_type = isinstance(dtype, type) and issubclass(dtype, np.generic)
    if dtype is float or is_scalar_type or isinstance(dtype, np.dtype | str):
        with suppress(TypeError):
            return FORMATS[name] if (name := np.dtype(dtype).name) in ALL_FLOATS else None
    return None


class _Wide(np.ndarray):
    """An array that stays float64 through `astype` and `dtype=`, as do the arrays made from it."""

    run: Widening

    @classmethod
    def of(cls, x: Any, run: Widening) -> Any:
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
        replacement = self.run.before_step(values, target) if values.dtype == np.float64 else None
        return values if replacement is None else np.asarray(replacement)

    def astype(self, dtype: DTypeLike, *arguments: Any, **options: Any) -> Any:  # type: ignore[override]
        plain, own, target = np.asarray(self), float_format(self), _float_format_of(dtype)
        if not self.run.keeps(target):
            if own and self.run.keeps(own):
                return self.run.decode(plain)
            dtype = np.float64
        elif target or np.dtype(dtype).kind in "iu":
            plain = self._stepped(plain, target)
        return self.of(plain.astype(dtype, *arguments, **options), self.run)

    def _call(self, function: Callable[..., Any], arguments: object, options: object) -> object:
        """Call a function of NumPy on plain arrays."""
        plain, keywords = map_leaves(
            lambda x: x.view(np.ndarray) if isinstance(x, _Wide) else x, (arguments, options)
        )
        if not self.run.keeps(_float_format_of(keywords.get("dtype"))):
            keywords["dtype"] = np.float64
        if function.__name__ in ROUNDINGS and len(plain) == 1 and "decimals" not in keywords:
            plain = [self._stepped(plain[0])]
        return map_leaves(partial(self.of, run=self.run), function(*plain, **keywords))

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *arguments: object, **options: object
    ) -> object:
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        return self._call(function, arguments, options)

    def __array_function__(
        self, function: Callable[..., object], types: object, arguments: object, options: object
    ) -> object:
        return self._call(function, arguments, options)
