"""The numpy backend's cast: each block is widened to float64, and then rounded once."""

import secrets

import numpy as np

from lowp_backends.numpy.stochastic import round_by_noise, seeded_noise
from lowp_backends.shared import Array
from lowp_backends.shared.encode import BLOCK, add_with_error, encode
from lowp_kernels.plugin import BUILT_IN, Backend, Format, empty_result, format_of, ieee_arithmetic


def _widen(x: Array, *, toward_zero: bool, to_odd: bool = False) -> Array:
    """Convert to float64. That is exact but for 64-bit integers, which are rounded as asked."""
    if x.dtype.kind not in "iu" or x.itemsize < 8:
        return x.astype(np.float64)
    wide, lost = add_with_error((x >> 32) * 2.0**32, (x & 0xFFFFFFFF).astype(np.float64))
    bits = wide.view(np.int64)
    if toward_zero or to_odd:
        bits -= wide * lost < 0
    if to_odd:
        # The odd bit stands for all that was lost, so the next rounding acts as the only one.
        bits |= lost != 0
    return wide


@ieee_arithmetic()
def _cast(
    x: Array,
    *,
    dtype: np.dtype | Format,
    rounding: str,
    saturate: bool,
    noise: Array | None,
    seed: int | None,
) -> Array:
    fmt = format_of(dtype)
    out = empty_result(x, dtype=fmt.dtype)
    toward_zero, is_stochastic = rounding == "toward_zero", rounding == "stochastic"
    if is_stochastic and seed is None:
        seed = secrets.randbits(64)
    inputs = [x] if noise is None else [x, noise]
    with np.nditer(  # type: ignore[call-overload]
        [out, *inputs],
        flags=["external_loop", "buffered", "zerosize_ok"],
        op_flags=[["writeonly"], *[["readonly"]] * len(inputs)],
        order="C" if is_stochastic else "K",  # A seed's noise follows the row-major index.
        buffersize=BLOCK,
    ) as blocks:
        for target, source, *given in blocks:
            if seed is None:
                wide = _widen(source, toward_zero=toward_zero, to_odd=fmt.name != "float64")
            else:
                index = np.arange(source.size, dtype=np.uint64) + blocks.iterindex
                draws = given[0] if given else seeded_noise(seed, index)
                wide = round_by_noise(source, _widen(source, toward_zero=True), draws, fmt)
            target[...] = encode(wide, fmt, toward_zero=toward_zero, saturate=saturate)
    return out


def register(backend: Backend) -> None:
    cast = BUILT_IN["cast"]
    backend.kernel(cast, dtypes=cast.dtypes, targets="any", exact=True)(_cast)
