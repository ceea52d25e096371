"""Registers each of our ops as torch.ops.lowp.NAME, which is how it stands in a compiled graph."""

from functools import partial
from typing import Any

import torch

from lowp_kernels.api.in_torch import autograd
from lowp_kernels.api.in_torch.batching import batched
from lowp_kernels.api.in_torch.invocation import POOL, Invocation
from lowp_kernels.api.in_torch.shapes import memory_format, result_like
from lowp_kernels.numbers.formats import DTYPES, result_format
from lowp_kernels.ops import BUILT_IN

_OPTIONS = {
    "SymInt[]?": ("axis", "normalized_shape", "size", "input_size", "kernel_size", "output_size"),
    "SymInt": ("num_groups",),
    "float[]?": ("scale_factor",),
    "float?": ("correction", "eps", "scale"),
    "str?": ("dtype", "rounding", "mode", "approximate", "backend", "accuracy"),
    "bool?": (
        *("keepdims", "saturate", "is_causal", "return_indices"),
        *("align_corners", "recompute_scale_factor", "antialias"),
    ),
    "Tensor": ("samples",),
    "Tensor?": ("noise",),
    "SymInt?": ("seed",),
}
_TYPES = {option: kind for kind, options in _OPTIONS.items() for option in options}
_PARAMETERS = {
    name: {
        **{x: "Tensor?" if x in op.optional else "Tensor" for x in op.operands},
        **{x: _TYPES[x] for x in (*op.defaults, "backend", "accuracy")},
    }
    for name, op in BUILT_IN.items()
    if not op.quantized
}


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def format_name(dtype: Any) -> str:
    """Name a result's format, which is how an operator takes it."""
    return result_format(dtype, tuple(DTYPES)).name


def call_operator(name: str, *flat: Any) -> Any:
    """Takes what `Invocation.of` does. One size goes as a list of one."""
    values = []
    for (parameter, kind), value in zip(_PARAMETERS[name].items(), flat, strict=True):
        if value is not None and "[]" in kind:
            value = list(value) if isinstance(value, (tuple, list)) else [value]
        elif value is not None and parameter == "dtype":
            value = format_name(value)
        values.append(value)
    return getattr(torch.ops.lowp, name)(*values)


def _unlisted(flat: Any) -> list[Any]:
    return [(x[0] if len(x) == 1 else tuple(x)) if isinstance(x, list) else x for x in flat]


def _compute(name: str, *flat: Any) -> Any:
    """A graph relies on the strides that `result_like` foretold."""
    call = Invocation.of(name, *_unlisted(flat))
    result, layout = call.run_kernel(), memory_format(call)
    if name == POOL:
        return tuple(x.contiguous(memory_format=layout) for x in result)
    return result.contiguous(memory_format=layout).detach()


def _register(name: str) -> None:
    def invocation(flat: Any) -> Invocation:
        return Invocation.of(name, *_unlisted(flat))

    def keep(ctx: Any, inputs: Any, output: Any) -> None:
        autograd.keep(ctx, invocation(inputs), output, ctx.needs_input_grad)

    def backward(ctx: Any, grad: torch.Tensor, *_: Any) -> tuple[Any, ...]:
        return autograd.backward(ctx, grad, ctx.needs_input_grad)

    parameters = ", ".join(f"{kind} {parameter}" for parameter, kind in _PARAMETERS[name].items())
    full = f"lowp::{name}"
    torch.library.define(
        full,
        f"({parameters}) -> {'(Tensor, Tensor)' if name == POOL else 'Tensor'}",
        tags=(torch.Tag.pt2_compliant_tag,),
    )
    torch.library.impl(full, "default", partial(_compute, name))
    torch.library.register_fake(full, lambda *flat: result_like(invocation(flat)))
    torch.library.register_autograd(full, backward, setup_context=keep)
    torch.library.register_vmap(
        full, lambda info, dims, *flat: batched(name, info.batch_size, dims, _unlisted(flat))
    )


REGISTERED = tuple(_PARAMETERS) if hasattr(torch.library, "register_vmap") else ()  # From 2.5.
for _name in REGISTERED:
    _register(_name)
