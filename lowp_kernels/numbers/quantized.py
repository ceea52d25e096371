"""`Quantized`: an array in a block-scaled scheme, held as its *parts*: elements and scales.

In such a *scheme*, as MXFP4, each block of neighbours along one axis shares a scale, and a value is
its element times that scale. A *code* is the bits of an element or a scale, as a uint8.
"""

import math
import operator
import sys
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from functools import cache
from typing import Any

import numpy as np

from lowp_kernels.numbers import arrays, devices
from lowp_kernels.numbers.formats import DTYPES, FLOATS, FORMATS, Array, Format, dtype_name
from lowp_kernels.numbers.packing import FLOAT4, pack_pairs, unpack_pairs
from lowp_kernels.numbers.schemes import Scheme, scheme_of
from lowp_kernels.support.fpenv import ieee_arithmetic


def stored_name(fmt: Format) -> str:
    """Name the type that holds a part: its format's own if that fills its bytes, or else uint8."""
    return fmt.name if fmt._bits >= 8 else "uint8"


def _stored(x: Any, fmt: Format, argument: str) -> Any:
    """View a part in its stored type. It may come in its format's own type, or as uint8 codes."""
    if not arrays.is_array(x):
        raise TypeError(f"{argument} must be an array or a tensor, not {type(x).__name__}")
    stored = stored_name(fmt)
    if type(x) is np.ndarray and x.dtype == DTYPES[stored]:
        return x
    name = str(x.dtype).removeprefix("torch.")
    is_bytes = name == "uint8" and fmt._is_float and fmt._bits <= 8
    # torch's type for two float4 in a byte has a name that ends in _x2.
    if not (is_bytes or name.removesuffix("_x2") == fmt.name):
        raise TypeError(f"{argument} must be {fmt.name}, not {name}")
    if arrays.is_tensor(x):
        x = x.detach() if x.requires_grad else x
        return x if name == stored else x.view(arrays.torch_dtype(stored))
    return x.view(DTYPES[stored])


def _size(size: Any) -> Any:
    """Convert a size to an int, but keep torch.compile's symbols, which converting would freeze."""
    is_kept = isinstance(size, int) or type(size).__name__ == "SymInt"
    return size if is_kept else operator.index(size)


def spread(scales: Array, scheme: Scheme, length: int, axis: int) -> Array:
    """Repeat each block's scale for its elements, along an axis of this length."""
    return np.take(scales, np.arange(length) // scheme._block_in(length), axis)


@dataclass(frozen=True, eq=False)
class Quantized:
    """An array in a block-scaled scheme, as `lk.quantize` returns it.

    Make one from your own parts to dequantize or multiply them. They are all arrays or all tensors.

    Args:
        scheme: The scheme's name.
        scales: One for each block, in the scheme's format for scales or as its uint8 codes.
        packed: The elements: a byte for each, or for two of 4 bits.
        axis: The axis along which the blocks lie.
        tensor_scale: For nvfp4, one more scale, of the whole array. By default it is 1.
        shape: That of the array that it stands for. It is needed only if a byte is half used.
        dtype: The format of the array that it stands for.

    Example:
        >>> q = Quantized("mxfp4", scales=np.uint8([127]), packed=np.uint8([0x21, 0x43]))
        >>> q.shape, q.elements.tolist()
        ((4,), [0.5, 1.0, 1.5, 2.0])
    """

    scheme: str
    scales: Any
    packed: Any
    _: KW_ONLY
    axis: int = -1
    tensor_scale: Any = None
    shape: Any = None
    dtype: Any = "float32"

    def __post_init__(self) -> None:
        """Validate the parts, store them packed, and fill in the shape and the other defaults."""
        scheme = scheme_of(self.scheme)
        scales = _stored(self.scales, scheme.scale, "scales")
        packed = _stored(self.packed, scheme.element, "packed")
        is_tensor = arrays.is_tensor(packed)
        if is_tensor != arrays.is_tensor(scales):
            raise TypeError("scales and packed must both be arrays, or both be tensors")
        axis = operator.index(self.axis)
        if not -packed.ndim <= axis < packed.ndim:
            raise np.exceptions.AxisError(axis, packed.ndim)
        axis %= packed.ndim
        shape = list(packed.shape)
        if not is_tensor and self.packed.dtype == FLOAT4.dtype:  # NumPy holds one to a byte.
            packed = pack_pairs(self.packed, axis)
        else:
            shape[axis] *= scheme._per_byte
        whole = tuple(map(_size, shape if self.shape is None else self.shape))
        if (
            len(whole) != packed.ndim
            or packed.shape != scheme._packed_shape(whole, axis)
            or scales.shape != scheme._scales_shape(whole, axis)
        ):
            raise ValueError(
                f"scales of shape {tuple(scales.shape)} and packed of shape {tuple(packed.shape)} "
                f"do not make {scheme.name} of shape {whole} in blocks along axis {axis}"
            )
        name = dtype_name(self.dtype, FLOATS)
        if is_tensor and not sys.modules["torch"].compiler.is_dynamo_compiling():
            register_with_torch()
        self._set(
            scheme=scheme.name,
            scales=scales,
            packed=packed,
            axis=axis,
            tensor_scale=self._validated_tensor_scale(scheme, is_tensor),
            shape=whole,
            dtype=arrays.torch_dtype(name) if is_tensor else DTYPES[name],
        )

    def _set(self, **fields: object) -> None:
        """Fill the frozen fields, in a way that torch.compile can follow."""
        for name, value in fields.items():
            object.__setattr__(self, name, value)

    def _validated_tensor_scale(self, scheme: Scheme, is_tensor: bool) -> Any:
        if (scale := self.tensor_scale) is None and not scheme.has_tensor_scale:
            return None
        if not scheme.has_tensor_scale:
            raise ValueError(f"{scheme.name} has no tensor_scale")
        if scale is None or isinstance(scale, (int, float, np.generic)):
            number = 1.0 if scale is None else float(scale)
            if is_tensor:
                float32 = arrays.torch_dtype("float32")
                scale = sys.modules["torch"].tensor(number, dtype=float32).to(self.packed.device)
            else:
                scale = np.array(number, np.float32)
        scale = _stored(scale, FORMATS["float32"], "tensor_scale")
        if math.prod(scale.shape) != 1 or arrays.is_tensor(scale) != is_tensor:
            raise ValueError("tensor_scale must be one number, of the same kind as the other parts")
        return scale.reshape(())

    @property
    def elements(self) -> Any:
        """The unpacked elements, one for each value. Where torch lacks their type, uint8 codes."""
        if not arrays.is_tensor(self.packed):
            with devices.on_device_of(self.packed, "cupy"):
                return devices.like(self._elements(), self.packed)
        if scheme_of(self.scheme)._per_byte == 1:
            return self.packed
        # In torch's own operations, which a graph and vmap can follow.
        pairs = self.packed.movedim(self.axis, -1)
        codes = sys.modules["torch"].stack([pairs & 0xF, pairs >> 4], -1).flatten(-2)
        return codes[..., : self.shape[self.axis]].movedim(-1, self.axis)

    @property
    def nbytes(self) -> int:
        return sum(x.nbytes for x in parts_of(self))

    def _elements(self) -> Array:
        packed, fmt = arrays.as_numpy(self.packed, "packed"), scheme_of(self.scheme).element
        if fmt is FLOAT4:
            return unpack_pairs(packed, self.axis, self.shape[self.axis])
        return packed.view(fmt.dtype)

    @ieee_arithmetic()
    def _values(self) -> Array:
        """Compute the values that it stands for in float64, which holds them exactly."""
        scales = arrays.as_numpy(self.scales, "scales").astype(np.float64)
        if self.tensor_scale is not None:
            scales *= arrays.as_numpy(self.tensor_scale, "tensor_scale")
        each = spread(scales, scheme_of(self.scheme), self.shape[self.axis], self.axis)
        return self._elements().astype(np.float64) * each


def _flatten(q: Quantized) -> tuple[list[Any], Any]:
    """Split q for torch's pytrees, into its parts and the context that `_unflatten` needs."""
    return parts_of(q), (q.scheme, q.axis, q.shape, q.dtype)


def _unflatten(parts: Iterable[Any], context: Any) -> Quantized:
    """Join the parts again, which vmap may have given a batch axis in front or taken one from."""
    packed, scales, *more = parts
    scheme, axis, shape, dtype = context
    fields = {"tensor_scale": next(iter(more), None), "dtype": dtype}
    if not (arrays.is_array(packed) and arrays.is_array(scales)):
        # torch also maps the leaves of a tree to other things, such as None.
        hollow = object.__new__(Quantized)
        hollow._set(scheme=scheme, scales=scales, packed=packed, axis=axis, shape=shape, **fields)
        return hollow
    if more and more[0].ndim:
        raise ValueError(
            f"each sample has a tensor_scale of its own, and one Quantized of {scheme} cannot hold "
            "them: return its parts from vmap, or dequantize it there"
        )
    from_end = axis - len(shape)  # Counted from the end, a batch axis in front does not move it.
    if packed.ndim < -from_end:
        raise ValueError("vmap cannot split a Quantized along the axis of its blocks")
    sizes = list(packed.shape)
    sizes[from_end] = shape[axis]
    return Quantized(scheme, scales, packed, axis=from_end, shape=sizes, **fields)


@cache
def register_with_torch() -> None:
    """Make `Quantized` a node of torch's pytrees, so that it can go into and out of vmap."""
    from torch.utils._pytree import register_pytree_node

    register_pytree_node(Quantized, _flatten, _unflatten)


def parts_of(x: object) -> list[Any]:
    """List the arrays that hold an operand, quantized or not, with its elements first."""
    if not isinstance(x, Quantized):
        return [x]
    return [x.packed, x.scales, *([] if x.tensor_scale is None else [x.tensor_scale])]


def values_of(x: Any) -> Any:
    """Return a quantized operand's values in float64, and any other operand as it is."""
    return x._values() if isinstance(x, Quantized) else x
