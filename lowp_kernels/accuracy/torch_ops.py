"""What a check must know of torch's ops: which quantize, select or jump. This imports torch.

Each op is one of aten's, as a dispatch mode sees it.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload

from lowp_kernels.accuracy.codes import Selection
from lowp_kernels.accuracy.quantization import ROUNDINGS
from lowp_kernels.numbers.arrays import as_numpy

_VIEW_AS = torch.ops.aten.view.dtype
_SELECTING = "argmax", "argmin", "max", "min", "topk", "sort", "kthvalue", "median"
_STEPWISE = re.compile("^(sign|sgn|frac|remainder|fmod|heaviside|floor_div|hardshrink|thresh|hist)")
_SMOOTH_BACKWARD = re.compile(
    "softmax|norm|gelu|silu|sigmoid|tanh(?<!hardtanh)|softplus|convolution|attention|nll|mse"
    "|embedding|slice|select|avg_pool|upsample"
)


@cache
def name_of(op: OpOverload) -> str:
    """Give an op's name, the same for its form that works in place."""
    return str(op.overloadpacket.__name__).removesuffix("_")


def tensors_in(tree: object) -> list[Tensor]:
    """List the tensors in an op's arguments or results. torch's own walk is ten times as slow."""
    found = []
    for x in tree if isinstance(tree, list | tuple) else (tree,):
        if isinstance(x, Tensor):
            found.append(x)
        elif x.__class__ is dict:
            found += tensors_in(list(x.values()))
        elif isinstance(x, list | tuple):
            found += tensors_in(x)
    return found


def holds_codes(dtype: torch.dtype) -> bool:
    """Say whether this is a type of integers, or of floats with 8 bits or fewer."""
    if dtype.is_floating_point:
        return dtype.itemsize == 1
    return not (dtype.is_complex or dtype is torch.bool)


def hides_codes(op: OpOverload) -> bool:
    """Say whether an op may cast or sort by calling others, and so must be decomposed to be seen.

    A mode meets such an op only in inference mode, or inside a tensor subclass's own code.
    """
    return name_of(op) in ("to", "type_as", "argsort", "fix")


def step_of(
    op: OpOverload, args: Sequence[Any], options: Mapping[str, Any]
) -> tuple[int, torch.dtype | None] | None:
    """If a call turns floats into codes, give their position and the type that it casts them to."""
    name, position, target = name_of(op), 0, None
    if name == "_to_copy":
        target = options.get("dtype") or args[0].dtype
    elif name == "copy":
        position, target = 1, args[0].dtype
    elif op is _VIEW_AS and args[1] is torch.int32:  # Code that quantizes by a float32's bits
        target = torch.int32
    elif name not in ROUNDINGS or options:  # `round` with `decimals` makes no whole numbers.
        return None
    source = args[position]
    is_float = isinstance(source, Tensor) and source.is_floating_point() and source.itemsize > 1
    return (position, target) if is_float and (not target or holds_codes(target)) else None


@cache
def _jumps_by_name(op: OpOverload) -> bool | None:
    name = name_of(op)
    if op.namespace not in ("aten", "prim", "profiler") or _STEPWISE.search(name):
        return True
    return not _SMOOTH_BACKWARD.search(name) if "backward" in name else None


def can_jump(op: OpOverload, args: object, result: object) -> bool:
    """Say whether a call may have a discontinuity. For an op of another library, it may."""
    if (answer := _jumps_by_name(op)) is not None:
        return answer
    # A comparison or an argmax. Fused attention gives integers too, but only as a random seed.
    gives_choices = any(not (x.is_floating_point() or x.is_complex()) for x in tensors_in(result))
    if not gives_choices or "attention" in name_of(op):
        return False
    return any(x.is_floating_point() for x in tensors_in(args))


def selection_of(
    op: OpOverload, args: Sequence[Any], options: Mapping[str, Any], result: object
) -> Selection | None:
    """If a call gives the indices of some values that it chose, record what it chose among."""
    if name_of(op) not in _SELECTING or not args[0].ndim:
        return None
    indices, parameters = tensors_in(result)[-1], op._schema.arguments
    if indices.dtype != torch.int64:
        return None
    named = {x.name: x.default_value for x in parameters} | dict(options)
    named |= {x.name: value for x, value in zip(parameters, args, strict=False)}
    # Among integers, only a tie that torch leaves open may be broken in any way.
    is_open = name_of(op) in ("topk", "sort") and not named.get("stable")
    if len(tensors_in(args)) > 1 or not (args[0].is_floating_point() or is_open):
        return None
    return Selection.of(
        as_numpy(args[0], "a value"), named.get("dim"), as_numpy(indices, "indices")
    )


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
