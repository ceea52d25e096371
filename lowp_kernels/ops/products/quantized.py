"""A product of quantized operands, as the same product of float32 ones."""

from collections.abc import Sequence

import numpy as np

from lowp_kernels.accuracy.estimates import finite_part
from lowp_kernels.numbers.formats import ALL_FLOATS, Array, dtype_name
from lowp_kernels.numbers.quantized import Quantized, values_of
from lowp_kernels.support.fpenv import ieee_arithmetic

_NARROW = [name for name in ALL_FLOATS if name != "float64"]


def _halves(name: str, x: Quantized | Array) -> tuple[Array, Array]:
    """Split an operand into two float32 arrays that add up to it.

    Two suffice, since an element times its scales has at most 31 bits: int8's 7 and float32's 24.
    """
    if not isinstance(x, Quantized):  # Refuse a plain operand that float32 cannot hold.
        dtype_name(x.dtype, _NARROW, f"the format of {name} in matmul")
    values = np.asarray(values_of(x), np.float64)
    high = values.astype(np.float32)
    rest = np.where(np.isfinite(values), values - high, 0)
    low = rest.astype(np.float32)
    if not np.isfinite(rest).all() or (rest != low).any():
        raise ValueError(
            f"{name} has values beyond the range of float32, in which matmul holds its operands: "
            "scale it by a power of two"
        )
    return high, low


@ieee_arithmetic()
def in_float32(
    operands: Sequence[Quantized | Array], options: Sequence[object]
) -> tuple[list[Array], list[object]]:
    """Rewrite a matmul of quantized operands as one of float32 arrays, with the same exact result.

    Each operand is split in halves, whose products become more terms of the same sums. The one
    option is the result's dtype, by default the format that the first operand stands for.
    """
    (a, a_low), (b, b_low) = map(_halves, "ab", operands)
    lefts, rights = [a], [b]
    # Shapes that do not fit are left for matmul's validation to refuse.
    if a.ndim and b.ndim and a.shape[-1] == b.shape[-2:][0]:
        # Only a @ b keeps the infinities, as infinity times a low half of zero would give a NaN.
        for left, right in ((finite_part(a), b_low), (a_low, finite_part(b)), (a_low, b_low)):
            if left.any() and right.any():
                lefts, rights = [*lefts, left], [*rights, right]
    if len(lefts) > 1:
        a = np.concatenate(lefts, -1, dtype=np.float32)
        b = np.concatenate(rights, max(b.ndim - 2, 0), dtype=np.float32)
    return [a, b], [operands[0].dtype if options[0] is None else options[0]]
