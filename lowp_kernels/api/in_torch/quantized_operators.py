"""`quantize`, `dequantize` and `matmul` of quantized operands, in a graph and under vmap.

An operator takes only tensors and plain values. So each operand goes as the fields of `_Parts`, and
a call is its operands' parts, its options, the backend and the accuracy, all in a row.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lowp_kernels.api.in_torch.operators import REGISTERED, format_name
from lowp_kernels.numbers.arrays import as_numpy, torch_dtype
from lowp_kernels.numbers.formats import format_of
from lowp_kernels.numbers.quantized import Quantized, parts_of, register_with_torch, stored_name
from lowp_kernels.numbers.schemes import scheme_of
from lowp_kernels.ops import BUILT_IN
from lowp_kernels.ops.arguments import validate_axes
from lowp_kernels.plugin._dispatch import run


class _Parts(NamedTuple):
    """One operand. A plain tensor is in `packed`, and has no scheme."""

    packed: Tensor
    scales: Any = None
    tensor_scale: Any = None
    scheme: Any = None
    axis: int = -1
    """Counted from the end, so that a batch axis in front does not move it."""
    length: int = 0
    """How many values lie along that axis."""
    dtype: Any = None

    @classmethod
    def of(cls, x: Tensor | Quantized) -> "_Parts":
        if not isinstance(x, Quantized):
            return cls(x)
        axis, length = x.axis - len(x.shape), x.shape[x.axis]
        return cls(x.packed, x.scales, x.tensor_scale, x.scheme, axis, length, x.dtype)

    @property
    def shape(self) -> list[int]:
        shape = list(self.packed.shape)
        if self.scheme:
            shape[self.axis] = self.length
        return shape

    def joined(self) -> Tensor | Quantized:
        if not self.scheme:
            return self.packed
        return Quantized(
            self.scheme,
            self.scales,
            self.packed,
            axis=self.axis,
            tensor_scale=self.tensor_scale,
            shape=self.shape,
            dtype=self.dtype,
        )


_FIELDS = len(_Parts._fields)
_OPERAND = (
    "Tensor {0}_packed, Tensor? {0}_scales, Tensor? {0}_tensor_scale, str? {0}_scheme, "
    "int {0}_axis, SymInt {0}_length, ScalarType? {0}_dtype"
)
_CHOICES = "str? backend, str? accuracy"
_SCHEMAS = {
    "quantize": (
        "(Tensor x, str scheme, int axis, str scale_rounding, Tensor? tensor_scale, "
        f"{_CHOICES}) -> Tensor[]"
    ),
    "dequantize": f"({_OPERAND.format('q')}, str dtype, {_CHOICES}) -> Tensor[]",
    "quantized_matmul": (
        f"({_OPERAND.format('a')}, {_OPERAND.format('b')}, str dtype, {_CHOICES}) -> Tensor[]"
    ),
}
"""Each returns a list, since only some schemes have a tensor scale."""


def _operands_in(flat: Sequence[Any]) -> list[_Parts]:
    """Take the operands from a call of `dequantize` or `quantized_matmul`."""
    return [_Parts(*flat[start : start + _FIELDS]) for start in range(0, len(flat) - 3, _FIELDS)]


def _with_contiguous_blocks(part: Tensor, axis: int) -> Tensor:
    return part.movedim(axis, -1).contiguous().movedim(-1, axis) if part.ndim else part


def _compute(name: str, *flat: Any) -> list[Tensor]:
    """Run the kernel. A graph relies on the strides that `_results_like` foretold."""
    *values, backend, accuracy = flat
    if name != "quantize":
        op = BUILT_IN[name.removeprefix("quantized_")]
        operands = [parts.joined() for parts in _operands_in(flat)]
        return [run(op, operands, backend, accuracy, values[-1]).contiguous()]
    x, scheme, axis, scale_rounding, tensor_scale = values
    if tensor_scale is not None:
        tensor_scale = as_numpy(tensor_scale, "tensor_scale")
    scales, packed, *more = run(
        BUILT_IN[name], [x], backend, accuracy, scheme, axis, scale_rounding, tensor_scale
    )
    # A kernel may return its parts in several forms, and this brings them to one.
    q = Quantized(
        scheme, scales, packed, axis=axis, tensor_scale=next(iter(more), None), shape=x.shape
    )
    return [_with_contiguous_blocks(part, axis) for part in (q.scales, q.packed, *parts_of(q)[2:])]


def _parts_like(x: Tensor, scheme_name: str, axis: int) -> list[Tensor]:
    scheme, (axis,) = scheme_of(scheme_name), validate_axes(axis, x.ndim)
    shapes = scheme._scales_shape(x.shape, axis), scheme._packed_shape(x.shape, axis)
    parts = [
        _with_contiguous_blocks(x.new_empty(shape, dtype=torch_dtype(stored_name(fmt))), axis)
        for shape, fmt in zip(shapes, (scheme.scale, scheme.element), strict=True)
    ]
    if scheme.has_tensor_scale:
        parts.append(x.new_empty((), dtype=torch.float32))
    return parts


def _results_like(name: str, *flat: Any) -> list[Tensor]:
    """Make empty results, while a graph is traced."""
    if name == "quantize":
        return _parts_like(*flat[:3])
    first, *others = _operands_in(flat)
    shape = first.shape
    if others:
        second = others[0].shape
        batch = torch.broadcast_shapes(shape[:-2], second[:-2])  # type: ignore[no-untyped-call]
        shape = [*batch, *shape[-2:-1], *second[1:][-1:]]
    return [first.packed.new_empty(shape, dtype=torch_dtype(format_of(flat[-3]).dtype.name))]


def _takes_batch_at_once(name: str, flat: Sequence[Any], are_batched: Sequence[bool]) -> bool:
    """Whether a batch axis in front of the first operand is just one more axis to the op."""
    if name == "quantize":  # A tensor scale belongs to one sample.
        return are_batched[0] and flat[4] is None and not scheme_of(flat[1]).has_tensor_scale
    first, *others = _operands_in(flat)
    has_whole_batch = are_batched[0] and (are_batched[1] or not first.scheme)
    has_one_matrix = all(parts.packed.ndim <= 2 for parts in others)
    return has_whole_batch and not any(are_batched[2:]) and has_one_matrix


def _batched(
    call: Callable[..., list[Tensor]], name: str, size: int, dims: Any, flat: Sequence[Any]
) -> list[Tensor]:
    """Compute the results through `call`, with their batch axis in front.

    `dims` has the batch axis of each argument, or None.
    """
    are_batched = [dim is not None for dim in dims]
    flat = [x if dim is None else x.movedim(dim, 0) for x, dim in zip(flat, dims, strict=True)]
    if _takes_batch_at_once(name, flat, are_batched):
        if name == "quantize":
            flat[2] = validate_axes(flat[2], flat[0].ndim - 1)[0] + 1
        return call(*flat)
    pairs = list(zip(flat, are_batched, strict=True))
    samples = [call(*(x[n] if has else x for x, has in pairs)) for n in range(size)]
    return [torch.stack(results) for results in zip(*samples, strict=True)]


def _vmap_operator(name: str, info: Any, dims: Sequence[Any], *flat: Any) -> tuple[Any, Any]:
    results = _batched(getattr(torch.ops.lowp, name), name, info.batch_size, dims, flat)
    return results, [0] * len(results)


class _Transformable(torch.autograd.Function):
    """The way through torch.func outside a graph, where a backend need not go by its name."""

    @staticmethod
    def forward(name: str, *flat: Any) -> tuple[Tensor, ...]:
        return tuple(_call(name, *flat))

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.mark_non_differentiable(*output)

    @staticmethod
    def vmap(info: Any, in_dims: tuple[Any, ...], name: str, *flat: Any) -> tuple[Any, int]:
        return tuple(_batched(partial(_call, name), name, info.batch_size, in_dims[1:], flat)), 0


def _call(name: str, *flat: Any) -> list[Tensor]:
    """Compute the results under whichever transforms are still active."""
    tensors = [x for x in flat if isinstance(x, Tensor)]
    if torch.is_grad_enabled() and any(x.requires_grad for x in tensors):
        raise ValueError(
            "an operand needs a gradient, and a product with a quantized one has none: detach it"
        )
    if not torch.compiler.is_dynamo_compiling():
        if torch._C._are_functorch_transforms_active():
            return list(_Transformable.apply(name, *flat))  # type: ignore[no-untyped-call]
        if all(type(x).__torch_dispatch__ is Tensor.__torch_dispatch__ for x in tensors):
            return _compute(name, *flat)
    return getattr(torch.ops.lowp, name)(*flat)


def fits_operator(name: str, operands: Sequence[Any]) -> bool:
    """Whether the call is one of these three, and all of its operands are held in tensors."""
    has_quantized = any(isinstance(x, Quantized) for x in operands)
    is_ours = name in ("dequantize", "matmul") if has_quantized else name == "quantize"
    return is_ours and all(isinstance(parts_of(x)[0], Tensor) for x in operands)


def run_traced(
    name: str, operands: Sequence[Any], backend: Any, accuracy: Any, arguments: Sequence[Any]
) -> Any:
    """Do what `calls.apply` does, for a call that `fits_operator`."""
    if name == "quantize":
        *options, tensor_scale = arguments
        if isinstance(tensor_scale, Tensor):
            tensor_scale = tensor_scale.detach()
        elif tensor_scale is not None:
            tensor_scale = torch.ones((), dtype=torch.float64, device="cpu") * tensor_scale
        return _call(name, *operands, *options, tensor_scale, backend, accuracy)
    dtype = format_name(operands[0].dtype if arguments[0] is None else arguments[0])
    fields = [field for x in operands for field in _Parts.of(x)]
    operator = "quantized_matmul" if name == "matmul" else name
    return _call(operator, *fields, dtype, backend, accuracy)[0]


register_with_torch()
for _name, _schema in _SCHEMAS.items() if REGISTERED else ():
    torch.library.define(f"lowp::{_name}", _schema, tags=(torch.Tag.pt2_compliant_tag,))
    torch.library.impl(f"lowp::{_name}", "default", partial(_compute, _name))
    torch.library.register_fake(f"lowp::{_name}", partial(_results_like, _name))
    torch.library.register_vmap(f"lowp::{_name}", partial(_vmap_operator, _name))
