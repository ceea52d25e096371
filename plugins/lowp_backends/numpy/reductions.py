"""Sum, mean, sum of squares and norm.

A float64 sum with an error bound decides most results. The others are summed as integers.
"""

from functools import partial

import numpy as np

from lowp_backends.shared import Array, Shape
from lowp_backends.shared.encode import BLOCK, bits_differ, encode
from lowp_backends.shared.limbs import reduce_exactly, wide_blocks
from lowp_backends.shared.rows import as_rows
from lowp_kernels.plugin import BUILT_IN, FLOATS, FORMATS, Backend, Format, ieee_arithmetic


def _enclose(op: str, rows: Array) -> tuple[Array, Array]:
    """Return a lower and an upper bound in float64 on the result of each row of narrower floats."""
    count = rows.shape[1]
    squares = op in ("sum_of_squares", "norm")
    total, size = np.zeros((2, len(rows)))
    smallest = np.full(len(rows), np.inf)
    for block in wide_blocks(rows):
        terms = block * block if squares else block
        total += terms.sum(axis=1)
        sizes = np.abs(terms)
        size += sizes.sum(axis=1)
        smallest = np.minimum(smallest, sizes.min(axis=1, initial=np.inf, where=sizes != 0))

    # Every partial sum is a multiple of the smallest term's last digit. If it is under 2^53 of
    # those, it is not rounded. One bit is spared for the error of `size` itself.
    digits = FORMATS[rows.dtype.name].precision * (2 if squares else 1)
    is_exact = ~np.isfinite(total) | (size <= smallest * 2.0 ** (52 - digits))
    # A term passes through the additions of its block, and one for each block. Each costs at most
    # 2^-53 of `size`. Twice that, and two more, also cover the roundings of the bound itself.
    additions = min(count, BLOCK) + count // BLOCK + 2
    margin = np.where(is_exact, 0, size * additions * 2.0**-52)
    lower, upper = total - margin, total + margin
    if op in ("sum", "sum_of_squares"):
        return lower, upper

    lower, upper = (lower / count, upper / count) if op == "mean" else np.sqrt([lower, upper])
    # Dividing by a power of two is exact. Other quotients and roots round once more, by 2^-53 at
    # most, which 2^-51 covers along with the rounding of the widened ends.
    if op == "norm" or count & (count - 1):
        slack = np.where(np.isfinite(total), (np.abs(lower) + np.abs(upper)) * 2.0**-51, 0)
        lower, upper = lower - slack, upper + slack
    return lower, upper


def _reduce_rows(op: str, rows: Array, fmt: Format) -> Array:
    if rows.itemsize == 8:  # No bound in float64 could decide a sum of float64.
        return encode(reduce_exactly(op, rows, fmt), fmt)
    lower, upper = (encode(end, fmt) for end in _enclose(op, rows))
    undecided = np.flatnonzero(bits_differ(lower, upper))
    if undecided.size:
        lower[undecided] = encode(reduce_exactly(op, rows[undecided], fmt), fmt)
    return lower


@ieee_arithmetic()
def _reduce(op: str, x: Array, *, axis: Shape, dtype: np.dtype) -> Array:
    shape = tuple(1 if index in axis else size for index, size in enumerate(x.shape))
    out = np.empty_like(x, dtype, shape=shape).squeeze(axis)
    rows, _ = as_rows(x, axis)
    count = rows.shape[1]
    if count == 0:
        out[...] = np.nan if op == "mean" else 0
        return out
    flat = np.empty(out.size, dtype)
    step = min(max(1, BLOCK // count), 4096)  # Rows at once. The cap is a rough choice.
    for start in range(0, out.size, step):
        part = slice(start, start + step)
        flat[part] = _reduce_rows(op, rows[part], FORMATS[dtype.name])
    out[...] = flat.reshape(out.shape)
    return out


def register(backend: Backend) -> None:
    for name in ("sum", "mean", "sum_of_squares", "norm"):
        backend.kernel(BUILT_IN[name], dtypes=FLOATS, exact=True)(partial(_reduce, name))
