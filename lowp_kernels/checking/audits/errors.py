"""Sum up the relative error of a module's results, over all its calls."""

import math
from collections import defaultdict

import torch
from torch import Tensor

Tensors = dict[str, Tensor]
_MASK_SIZE = 1e150
"""Larger values are left out, as an attention mask of `finfo(dtype).min` differs in float64 and is
no error. The bound is far above any narrow format's range, and its square fits in float64."""


def dense(x: Tensor) -> Tensor:
    """Join the sequences of a nested tensor, which differ in length. Leave any other as it is."""
    if not x.is_nested:
        return x
    parts = x.unbind()
    are_rows_alike = len({part.shape[1:] for part in parts}) == 1
    return torch.cat(parts if are_rows_alike else [part.reshape(-1) for part in parts])


class RelativeError:
    """The RMS error of each of several named tensors, relative to the RMS of its exact values."""

    def __init__(self) -> None:
        self._squared_errors: dict[str, float] = defaultdict(float)
        self._squared_values: dict[str, float] = defaultdict(float)

    def add(self, name: str, got: Tensor, exact: Tensor | None) -> None:
        """Count one more value of a tensor. Without an exact one of its shape, all is unknown."""
        if exact is None or (exact := dense(exact)).shape != (got := dense(got)).shape:
            self.make_unknown()
            return
        is_counted = (exact := exact.double()).abs() < _MASK_SIZE
        expected = exact[is_counted]
        squares = (got.double()[is_counted] - expected).square()
        self._squared_errors[name] += squares.nan_to_num(math.inf, math.inf).sum().item()
        self._squared_values[name] += expected.square().sum().item()

    def add_all(self, results: Tensors, exact: Tensors) -> None:
        for name, x in results.items():
            self.add(name, x, exact.get(name))

    def make_unknown(self) -> None:
        self._squared_errors[""] = self._squared_values[""] = math.nan

    @property
    def worst(self) -> float:
        """The error of the worst tensor, or NaN if that of any is unknown."""
        sums = zip(self._squared_errors.values(), self._squared_values.values(), strict=True)
        # Where the exact result is all zeros, any error at all is infinite.
        ratios = (error / size if size else math.inf if error else 0.0 for error, size in sums)
        errors = list(map(math.sqrt, ratios))
        return math.nan if any(map(math.isnan, errors)) else max(errors, default=math.nan)
