"""What a check must know of torch's ops: which quantize, select or jump. This imports torch.

Each op is one of aten's, as a dispatch mode sees it.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils._pytree import tree_leaves

from lowp_kernels.accuracy.codes import Selection
from lowp_kernels.accuracy.quantization import ROUNDINGS
from lowp_kernels.numbers.arrays import as_numpy

_SELECTING = "argmax", "argmin", "max", "min", "topk", "sort", "kthvalue", "median"
_STEPWISE = re.compile("^(sign|sgn|frac|remainder|fmod|heaviside|floor_div|hardshrink|thresh|hist)")
_SMOOTH_BACKWARD = re.compile(
    "softmax|norm|gelu|silu|sigmoid|tanh(?<!hardtanh)|softplus|convolution|attention|nll|mse"
    "|embedding|slice|select|avg_pool|upsample"
)


def name_of(op: OpOverload) -> str:
    """Give an op's name, the same for its form that works in place."""
    return str(op.overloadpacket.__name__).removesuffix("_")


def tensors_in(tree: object) -> list[Tensor]:
    return [x for x in tree_leaves(tree) if isinstance(x, Tensor)]


def holds_codes(dtype: torch.dtype) -> bool:
    """Say whether this is a type of integers, or of floats with 8 bits or fewer."""
    if dtype.is_floating_point:
        return dtype.itemsize == 1
    return not (dtype.is_complex or dtype is torch.bool)


def step_of(
    op: OpOverload, args: Sequence[Any], options: Mapping[str, Any]
) -> tuple[int, torch.dtype | None] | None:
    """If a call turns floats into codes, give their position and the type that it casts them to."""
    name, position, target = name_of(op), 0, None
    if name == "_to_copy":
        target = options.get("dtype") or args[0].dtype
    elif name == "copy":
        position, target = 1, args[0].dtype
    elif name not in ROUNDINGS or options:  # `round` with `decimals` makes no whole numbers.
        return None
    source = args[position]
    is_float = isinstance(source, Tensor) and source.is_floating_point() and source.itemsize > 1
    return (position, target) if is_float and (not target or holds_codes(target)) else None


def can_jump(op: OpOverload, args: object, result: object) -> bool:
    """Say whether a call may have a discontinuity. For an op of another library, it may."""
    name = name_of(op)
    if op.namespace not in ("aten", "prim", "profiler") or _STEPWISE.search(name):
        return True
    if "backward" in name:
        return not _SMOOTH_BACKWARD.search(name)
    # A comparison or an argmax. Fused attention gives integers too, but only as a random seed.
    gives_choices = any(not (x.is_floating_point() or x.is_complex()) for x in tensors_in(result))
    takes_floats = any(x.is_floating_point() for x in tensors_in(args))
    return gives_choices and takes_floats and "attention" not in name


def selection_of(
    op: OpOverload, args: Sequence[Any], options: Mapping[str, Any], result: object
) -> Selection | None:
    """If a call gives the indices of some values that it chose, record what it chose among."""
    if name_of(op) not in _SELECTING or not args[0].ndim:
        return None
    indices, parameters = tensors_in(result)[-1], op._schema.arguments
    if indices.dtype != torch.int64 or not args[0].is_floating_point():
        return None
    named = {x.name: x.default_value for x in parameters} | dict(options)
    named |= {x.name: value for x, value in zip(parameters, args, strict=False)}
    candidates, chosen = (as_numpy(x, "a value").copy() for x in (args[0], indices))
    if (axis := named.get("dim")) is None:
        return Selection(candidates.reshape(-1), 0, chosen.reshape(-1))
    shape = list(candidates.shape)
    shape[axis] = -1
    return Selection(candidates, axis % len(shape), chosen.reshape(shape)) if chosen.size else None


def _dequantized(
    codes: Tensor, scales: Sequence[Tensor], decode: Callable[[Tensor], Tensor]
) -> Tensor:
    """Multiply a matrix by scales for the whole, for each row or column, or for each block."""
    values = decode(codes) if codes.itemsize == 1 else codes
    for scale in scales:
        scale = scale.to(values.dtype)
        if scale.numel() > 1:
            if scale.ndim != 2 or any(map(int.__gt__, scale.shape, values.shape)):
                raise NotImplementedError("these scales are swizzled: dequantize the operands")
            for axis, (size, count) in enumerate(zip(values.shape, scale.shape, strict=True)):
                # Blocks are 128 long, unless they divide the axis evenly in another way.
                block = 128 if count == -(-size // 128) else size // count
                scale = scale.repeat_interleave(block, axis).narrow(axis, 0, size)
        values = values * scale.reshape(scale.shape if scale.numel() > 1 else ())
    return values


def scaled_product(
    op: OpOverload,
    args: Sequence[Any],
    options: Mapping[str, Any],
    decode: Callable[[Tensor], Tensor],
) -> tuple[Tensor, torch.dtype]:
    """Do `_scaled_mm` in the wide format. Give the product, and the type that was asked for.

    `decode` widens a matrix of float8.
    """
    names = (parameter.name for parameter in op._schema.arguments)
    given = dict(zip(names, args, strict=False)) | dict(options)
    dtype = given.get("out_dtype") or given["self"].dtype
    is_scaled_again = given.get("scale_result") is not None and holds_codes(dtype)
    if is_scaled_again or any((*given.get("swizzle_a", ()), *given.get("swizzle_b", ()))):
        raise NotImplementedError("this form of _scaled_mm is not known: dequantize the operands")
    left = _dequantized(given["self"], tensors_in(given["scale_a"]), decode)
    product = left @ _dequantized(given["mat2"], tensors_in(given["scale_b"]), decode)
    return (product if given.get("bias") is None else product + given["bias"]), dtype
