"""Stochastic rounding, and the noise of a seed. docs/formats.md defines both."""

import numpy as np

from lowp_backends.shared import Array
from lowp_backends.shared.encode import spacing_at
from lowp_kernels.plugin import Format


def seeded_noise(seed: int, index: Array) -> Array:
    """Make 16 bits of noise for each uint64 index: SplitMix64, then MurmurHash3's finalizer."""
    key = ((index >> 33) + 1) * 0x9E3779B97F4A7C15 + np.uint64(seed)
    key = (key ^ key >> 30) * 0xBF58476D1CE4E5B9
    key = (key ^ key >> 27) * 0x94D049BB133111EB
    key ^= key >> 31
    word = (key + (index >> 1) * (key >> 32 | 1)).astype(np.uint32)
    word = (word ^ word >> 16) * 0x85EBCA6B
    word = (word ^ word >> 13) * 0xC2B2AE35
    return ((word ^ word >> 16) >> (index & 1) * 16).astype(np.uint16)


def round_by_noise(x: Array, truncated: Array, noise: Array, fmt: Format) -> Array:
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
    kept = (size >> dropped) + (rest >> 64 - 8 * noise.itemsize > ~noise)
    rounded = np.ldexp(kept.astype(np.float64), exponent + dropped.astype(np.int32))
    if fmt._lacks == "zero":
        rounded = np.maximum(rounded, (size > 0) * 2.0**fmt.min_exponent)
    return np.where(np.isfinite(truncated), np.copysign(rounded, truncated), truncated)
