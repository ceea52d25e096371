"""The numpy backend's cast: each block is widened to float64, and then rounded once.

Stochastic rounding takes *noise*, N random bits for each element. A magnitude rounds up if the
dropped fraction of a ULP, plus noise / 2^N, reaches 1. docs/formats.md defines a seed's noise.
"""

import secrets

import numpy as np

from lowp_backends.shared import Array
from lowp_backends.shared.encode import BLOCK, add_with_error, encode, spacing_at
from lowp_kernels.plugin import BUILT_IN, Backend, Format, empty_result, format_of, ieee_arithmetic


def _widen(x: Array, *, toward_zero: bool, to_odd: bool = False) -> Array:
    """Convert to float64. That is exact, except that 64-bit integers are rounded as asked."""
    if x.dtype.kind not in "iu" or x.itemsize < 8:
        return x.astype(np.float64)
    wide, lost = add_with_error((x >> 32) * 2.0**32, (x & 0xFFFFFFFF).astype(np.float64))
    bits = wide.view(np.int64)
    if toward_zero or to_odd:
        bits -= wide * lost < 0  # Step back where the sum was rounded away from zero.
    if to_odd:
        # The odd bit stands for all that was lost, so the next rounding acts as the only one.
        bits |= lost != 0
    return wide


def _seeded_noise(seed: int, index: Array) -> Array:
    """Make 16 bits of noise for each uint64 index: SplitMix64, then MurmurHash3's finalizer.

    The constants are those two hashes' own. One 64-bit key serves 2^33 elements, and each 32-bit
    word serves two. Every backend makes the same bits.
    """
    key = ((index >> 33) + 1) * 0x9E3779B97F4A7C15 + np.uint64(seed)
    key = (key ^ key >> 30) * 0xBF58476D1CE4E5B9
    key = (key ^ key >> 27) * 0x94D049BB133111EB
    key ^= key >> 31
    word = (key + (index >> 1) * (key >> 32 | 1)).astype(np.uint32)
    word = (word ^ word >> 16) * 0x85EBCA6B
    word = (word ^ word >> 13) * 0xC2B2AE35
    return ((word ^ word >> 16) >> (index & 1) * 16).astype(np.uint16)


def _round_by_noise(x: Array, truncated: Array, noise: Array, fmt: Format) -> Array:
    """Round x to the format's spacing: up in size if the dropped part plus the noise carries.

    `truncated` is x in float64, rounded toward zero. The result is in float64, and may be past the
    format's largest value.
    """
    # The magnitude is size * 2**exponent, with `size` an integer.
    if x.dtype.kind in "iu":
        size = np.abs(x if x.itemsize == 8 else x.astype(np.int64)).view(np.uint64)
        exponent = np.zeros(x.shape, np.int32)
    else:
        fraction, exponent = np.frexp(np.nan_to_num(np.abs(truncated)))
        size, exponent = np.ldexp(fraction, 53).astype(np.uint64), exponent - 53
    dropped = np.maximum(spacing_at(truncated, fmt) - exponent, 0).astype(np.uint64)
    # The first 64 bits of what is dropped. NumPy's shifts by 64 or more give zero.
    rest = np.where(dropped <= 64, size << 64 - dropped, size >> dropped - 64)
    # In N bits, rest + noise carries exactly when rest > ~noise.
    kept = (size >> dropped) + (rest >> 64 - 8 * noise.itemsize > ~noise)
    rounded = np.ldexp(kept.astype(np.float64), exponent + dropped.astype(np.int32))
    if fmt._lacks == "zero":  # In e8m0, tiny values go to the smallest power of two.
        rounded = np.maximum(rounded, (size > 0) * 2.0**fmt.min_exponent)
    return np.where(np.isfinite(truncated), np.copysign(rounded, truncated), truncated)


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
                draws = given[0] if given else _seeded_noise(seed, index)
                wide = _round_by_noise(source, _widen(source, toward_zero=True), draws, fmt)
            target[...] = encode(wide, fmt, toward_zero=toward_zero, saturate=saturate)
    return out


def register(backend: Backend) -> None:
    cast = BUILT_IN["cast"]
    backend.kernel(cast, dtypes=cast.dtypes, targets="any", exact=True)(_cast)
