"""What every kernel of a case is held to: the inputs and their exact results."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from lowp_kernels.arrays import as_bits
from lowp_kernels.formats import Array
from lowp_kernels.measure.case import Case
from lowp_kernels.ops import OPS
from lowp_kernels.ops.error import UlpError, measure_error
from lowp_kernels.support.fpenv import ieee_arithmetic


class Yardstick:
    def __init__(self, case: Case, inputs: Sequence[Array]) -> None:
        self._data = case.op, case.dtype, case.shape, case.options, case.input
        self.inputs = inputs
        self._exact = [OPS[case.op].reference(case.call, x) for x in self.inputs]
        self.fingerprint = self._hash()

    def serves(self, case: Case) -> bool:
        return self._data == (case.op, case.dtype, case.shape, case.options, case.input)

    def judge(self, variant: int, result: Array) -> UlpError:
        return measure_error(result, self._exact[variant])

    @ieee_arithmetic()
    def _hash(self) -> str:
        digest = hashlib.sha256()
        for x, exact in zip(self.inputs, self._exact, strict=True):
            digest.update(as_bits(x.reshape(-1)).data)
            # A NaN's sign and payload differ between processors.
            digest.update(np.where(np.isnan(exact.rounded), 1, as_bits(exact.rounded)).data)
        return digest.hexdigest()[:16]


def worst_of(errors: Iterable[UlpError]) -> UlpError:
    """The worst of each figure, over the outputs that were checked."""
    listed = list(errors)
    worst = max(listed, key=lambda error: error.max_ulp)
    return UlpError(
        worst.max_ulp,
        max(error.scaled_ulp for error in listed),
        max(error.misrounded for error in listed),
        max(error.special_mismatches for error in listed),
        worst.worst_index,
    )


def is_kept(promise: Mapping[str, float | bool] | None, error: UlpError) -> bool | None:
    """None if nothing was promised."""
    if promise is None:
        return None
    if "exact" in promise:
        return error.misrounded == 0
    # Errors are good to six decimals, so that much is no breach.
    return all(getattr(error, figure) <= bound + 1e-6 for figure, bound in promise.items())
