"""The op `cast`, which rounds an array to another format, and the validation of its options."""

import numpy as np

from lowp_kernels.numbers.arrays import as_numpy
from lowp_kernels.numbers.formats import ALL_FLOATS, DTYPES, USER_FORMATS, Array, result_format
from lowp_kernels.ops.arguments import differing, is_integer, validate_flag
from lowp_kernels.ops.cast import cases, reference
from lowp_kernels.ops.op import Call, Elementwise, Op, Operand, Result, Shape
from lowp_kernels.support.names import choose


def _validate_noise(noise: object, shape: Shape) -> Array:
    """Require the random bits of stochastic rounding: an unsigned integer for each element of x."""
    given = as_numpy(noise, "noise")
    if given.dtype.kind != "u":
        raise TypeError(f"noise must be uint8, uint16, uint32 or uint64, not {given.dtype.name}")
    if given.shape != shape:
        raise ValueError(f"noise must have the shape of x, {shape}, not {given.shape}")
    return given


def _validate_seed(seed: int) -> int:
    if not is_integer(seed):
        raise TypeError(f"seed must be an integer, not {seed!r}")
    if not 0 <= seed <= np.iinfo(np.uint64).max:
        raise ValueError(f"seed must be from 0 to 2**64 - 1, not {seed}")
    return int(seed)


def _validate(
    x: Operand,
    dtype: object = None,
    rounding: str = "nearest_even",
    saturate: bool = False,
    noise: object = None,
    seed: int | None = None,
) -> Call:
    """Validate a cast's options. Stochastic rounding takes its `noise`, or a `seed`, or neither."""
    fmt = result_format(dtype, (*ALL_FLOATS, "uint8"))
    rounding = choose("rounding", rounding, ("nearest_even", "toward_zero", "stochastic"))
    given = {name for name, value in (("noise", noise), ("seed", seed)) if value is not None}
    if len(given) > 1:
        raise ValueError("cast takes noise or a seed, not both")
    if given and rounding != "stochastic":
        raise ValueError(f"{given.pop()} needs rounding='stochastic', not {rounding!r}")
    options = {
        "dtype": fmt if fmt.name in USER_FORMATS else fmt.dtype,
        "rounding": rounding,
        "saturate": validate_flag("saturate", saturate),
        "noise": None if noise is None else _validate_noise(noise, x.shape),
        "seed": None if seed is None else _validate_seed(seed),
    }
    return Call(
        [Result(fmt, x.shape)],
        options,
        # The options that a kernel must take to serve this call.
        differing(options, rounding="nearest_even", saturate=False) | {"dtype", *given},
        unmeasurable=None if noise is None else "a case cannot hold noise: give it a seed",
    )


FAMILY = [
    Op(
        name="cast",
        dtypes=tuple(DTYPES),
        validate=_validate,
        reference=reference.cast,
        default_cases=cases.default_cases,
        extra_cases=cases.extra_cases,
        # A sweep also samples rounding ties, and values near the target's largest.
        elementwise=Elementwise(("midpoints", "overflow"), swept_options=cases.swept_options),
    )
]
