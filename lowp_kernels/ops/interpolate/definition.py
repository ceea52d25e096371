"""Defines interpolation and its transpose: what arguments are valid, and what results they give."""

import math
from typing import Any

import numpy as np

from lowp_kernels.numbers.formats import FORMATS
from lowp_kernels.ops.arguments import differing, per_axis, validate_flag, validate_sizes
from lowp_kernels.ops.interpolate import cases
from lowp_kernels.ops.interpolate.reference import interpolate_exactly, pixels_read
from lowp_kernels.ops.interpolate.taps import step_of
from lowp_kernels.ops.op import IMAGE_FORMATS, Call, Op, Operand, Result, Shape
from lowp_kernels.support.memory import require_room_for
from lowp_kernels.support.names import choose

_RANKS = {
    "nearest": (3, 4, 5),
    "nearest-exact": (3, 4, 5),
    "linear": (3,),
    "bilinear": (4,),
    "bicubic": (4,),
    "trilinear": (5,),
    "area": (3, 4, 5),
}
"""How many axes an input may have in each mode."""


def _validate_method(
    argument: str, shape: Shape, mode: object, align_corners: object, antialias: object
) -> dict[str, Any]:
    """Validate the options that say how pixels are weighted, for an image of this shape."""
    mode = choose("mode", mode, _RANKS)
    if len(shape) not in _RANKS[mode]:
        ranks = " or ".join(map(str, _RANKS[mode]))
        raise ValueError(f"mode {mode!r} needs {argument} with {ranks} axes, not of shape {shape}")
    if 0 in shape[1:]:
        raise ValueError(f"only the first axis of {argument} may be empty, not as in {shape}")
    # The modes with several ranks are the nearest ones and area, which have no filter.
    if align_corners is not None and len(_RANKS[mode]) > 1:
        raise ValueError(f"align_corners is for the linear and cubic modes, not {mode!r}")
    if antialias is not None and validate_flag("antialias", antialias) and _RANKS[mode] != (4,):
        raise ValueError(f"antialias is for the modes 'bilinear' and 'bicubic', not {mode!r}")
    aligned = align_corners is not None and validate_flag("align_corners", align_corners)
    return {"mode": mode, "align_corners": aligned, "antialias": bool(antialias)}


def _validate_scales(scale_factor: object, sizes: Shape) -> tuple[tuple[float, ...], Shape]:
    """Give one factor for each axis, and the sizes that they scale to."""
    factors = per_axis(scale_factor, len(sizes))
    numbers = int | float | np.integer | np.floating
    if not all(isinstance(s, numbers) and not isinstance(s, bool) for s in factors):
        raise TypeError(f"scale_factor must be a number, or one per axis, not {scale_factor!r}")
    if len(factors) != len(sizes):
        raise ValueError(f"scale_factor must have {len(sizes)} values, not {scale_factor!r}")
    # `step_of` takes a factor as a fraction over at most 10**6. The top limit is a rough one.
    if not all(
        1e-6 <= s <= 1e12 and n * float(s) >= 1 for n, s in zip(sizes, factors, strict=True)
    ):
        raise ValueError(
            f"scale_factor must be from 1e-6 to 1e12, and leave each of the sizes {sizes} "
            f"at least 1, not {scale_factor!r}"
        )
    scales = tuple(map(float, factors))
    return scales, tuple(math.floor(n * s) for n, s in zip(sizes, scales, strict=True))


def _with_scales(
    method: dict[str, Any], scales: tuple[float, ...] | None, small: Shape, large: Shape
) -> tuple[dict[str, Any], frozenset[str]]:
    """Add the scales to the options, and name the options that a kernel is required to take.

    Those are the ones that differ from their neutral value, which other kernels assume.
    `small` and `large` are the forward op's input and output sizes, even if it shrinks.
    The scales are kept only if the sizes alone would put the pixels elsewhere.
    """
    if method["mode"] == "area" or method["align_corners"]:
        scales = None
    if scales and list(map(step_of, small, large, scales)) == list(map(step_of, small, large)):
        scales = None
    options = {**method, "scale_factor": scales}
    neutral = {"mode": "nearest", "align_corners": False, "antialias": False, "scale_factor": None}
    return options, differing(options, **neutral)


def _validate_forward(
    x: Operand,
    size: object = None,
    scale_factor: object = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Call:
    method = _validate_method("x", x.shape, mode, align_corners, antialias)
    if (size is None) == (scale_factor is None):
        raise ValueError("give exactly one of size and scale_factor")
    recompute = recompute_scale_factor is not None and validate_flag(
        "recompute_scale_factor", recompute_scale_factor
    )
    if size is None:
        scales, size = _validate_scales(scale_factor, x.shape[2:])
    elif recompute:
        raise ValueError("recompute_scale_factor needs a scale_factor, and not a size")
    else:
        scales, size = None, validate_sizes("size", size, len(x.shape) - 2)
    options, required = _with_scales(method, None if recompute else scales, x.shape[2:], size)
    shape, fmt = (*x.shape[:2], *size), FORMATS[x.dtype]
    require_room_for(shape, fmt.dtype.itemsize, "size" if scales is None else "scale_factor")
    # The scales were dropped above if they are to be recomputed, so no kernel needs that flag.
    options |= {"size": size, "recompute_scale_factor": None}
    # A case's id shows these options.
    identity = {name: options[name] for name in required}
    if "scale_factor" not in required:
        identity["size"] = size
    # The last argument is `combined_axes`: axes of x along which elements meet in one result.
    return Call([Result(fmt, shape)], options, required | {"size"}, identity, (len(shape) - 1,))


def _validate_backward(
    grad: Operand,
    input_size: object = None,
    scale_factor: object = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    antialias: bool = False,
) -> Call:
    method = _validate_method("grad", grad.shape, mode, align_corners, antialias)
    if not isinstance(input_size, tuple | list):
        raise TypeError(f"input_size must be the input's shape, with N and C, not {input_size!r}")
    shape = validate_sizes("input_size", input_size, len(grad.shape), least=0)
    scales, size = None, grad.shape[2:]
    if scale_factor is not None and 0 not in shape[2:]:
        scales, size = _validate_scales(scale_factor, shape[2:])
    if grad.shape != (*shape[:2], *size) or 0 in shape[2:]:
        scaled = "" if scales is None else f" and scale_factor {scale_factor}"
        raise ValueError(f"grad of shape {grad.shape} does not fit input_size {shape}{scaled}")
    options, required = _with_scales(method, scales, shape[2:], size)
    fmt = FORMATS[grad.dtype]
    require_room_for(shape, fmt.dtype.itemsize, "input_size")
    options["input_size"] = shape
    required |= {"input_size"}
    return Call([Result(fmt, shape)], options, required, combined_axes=(len(shape) - 1,))


FAMILY = [
    Op(
        name="interpolate",
        dtypes=(*IMAGE_FORMATS, "uint8"),
        validate=_validate_forward,
        reference=interpolate_exactly,
        default_cases=cases.forward_default_cases,
        extra_cases=cases.forward_extra_cases,
        sources=pixels_read,
    ),
    Op(
        name="interpolate_backward",
        dtypes=IMAGE_FORMATS,
        operands=("grad",),
        validate=_validate_backward,
        reference=interpolate_exactly,
        default_cases=cases.backward_default_cases,
        extra_cases=cases.backward_extra_cases,
        sources=pixels_read,
    ),
]
