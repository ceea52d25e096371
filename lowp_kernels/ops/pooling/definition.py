"""Defines a fractional max pool: what arguments are valid, and what results they give."""

import numpy as np

from lowp_kernels.numbers.arrays import as_numpy
from lowp_kernels.numbers.formats import DTYPES, FORMATS, Array
from lowp_kernels.ops.arguments import differing, validate_flag, validate_sizes
from lowp_kernels.ops.op import IMAGE_FORMATS, Call, Op, Operand, Result
from lowp_kernels.ops.pooling import cases
from lowp_kernels.ops.pooling.reference import pool_exactly, window_read


def _validate_samples(samples: object, shape: tuple[int, ...]) -> Array:
    """Give the numbers that place the windows: (across, down) for each channel of each image."""
    given = as_numpy(samples, "samples")
    if given.dtype.name not in DTYPES or given.shape not in ((), (2,), shape):
        raise ValueError(
            f"samples must be numbers of shape {shape}, or one or two for every channel, "
            f"not {given.dtype} of shape {given.shape}"
        )
    values = np.broadcast_to(given, shape).astype(np.float64, order="C")
    if not ((values >= 0) & (values < 1)).all():
        raise ValueError("samples must be at least 0 and less than 1")
    return values


def _validate(
    x: Operand,
    kernel_size: object = None,
    output_size: object = None,
    samples: object = None,
    return_indices: bool = False,
) -> Call:
    if len(x.shape) != 4 or 0 in x.shape[1:]:
        raise ValueError(f"x must have the shape (N, C, H, W), with only N empty, not {x.shape}")
    window = validate_sizes("kernel_size", kernel_size, 2)
    size = validate_sizes("output_size", output_size, 2)
    if any(m + k - 1 > n for n, m, k in zip(x.shape[2:], size, window, strict=True)):
        raise ValueError(
            f"output_size {size} plus kernel_size {window}, less 1, "
            f"must not pass the input's size {x.shape[2:]}"
        )
    options = {
        "kernel_size": window,
        "output_size": size,
        "samples": _validate_samples(samples, (*x.shape[:2], 2)),
        "return_indices": validate_flag("return_indices", return_indices),
    }
    # A case's id shows these options, with the samples as given and not broadcast.
    identity = {"kernel_size": window, "output_size": size, "samples": samples}
    # A kernel must take the `required` options, which include return_indices only if it is true.
    required = differing(options, return_indices=False) | set(identity)
    values = x.result((*x.shape[:2], *size))
    if not options["return_indices"]:
        return Call([values], options, required, identity)
    results = values, Result(FORMATS["int64"], values.shape, "indices")
    reason = "return_indices cannot be measured: only values have an error"
    return Call(results, options, required, unmeasurable=reason)


FAMILY = [
    Op(
        name="fractional_max_pool2d",
        dtypes=(*IMAGE_FORMATS, "uint8"),
        validate=_validate,
        reference=pool_exactly,
        default_cases=cases.default_cases,
        extra_cases=cases.extra_cases,
        sources=window_read,  # It gives the part of x that one result reads.
    )
]
