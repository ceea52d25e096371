"""An array in a block-scaled scheme."""

import math
import operator
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from lowp_kernels.numbers import arrays, devices
from lowp_kernels.numbers.formats import ALL_FORMATS, DTYPES, FLOATS, Array, Format, dtype_name
from lowp_kernels.numbers.packing import FLOAT4, pack_pairs, unpack_pairs
from lowp_kernels.numbers.schemes import Scheme, scheme_of
from lowp_kernels.support.fpenv import ieee_arithmetic


def _stored(x: Any, fmt: Format, argument: str) -> Any:
    """In the format's own type if it fills its bytes, and otherwise in uint8. Either may come."""
    if not arrays.is_array(x):
        raise TypeError(f"{argument} must be an array or a tensor, not {type(x).__name__}")
    due = fmt.name if fmt._bits >= 8 else "uint8"
    if type(x) is np.ndarray and x.dtype == DTYPES[due]:
        return x
    name = str(x.dtype).removeprefix("torch.")
    is_bytes = name == "uint8" and fmt._is_float and fmt._bits <= 8
    if not (is_bytes or name.removesuffix("_x2") == fmt.name):
        raise TypeError(f"{argument} must be {fmt.name}, not {name}")
    if arrays.is_tensor(x):
        return (x.detach() if x.requires_grad else x).view(arrays.torch_dtype(due))
    return x.view(DTYPES[due])


def spread(scales: Array, scheme: Scheme, length: int, axis: int) -> Array:
    """Each element's scale, along an axis of this length."""
    return np.take(scales, np.arange(length) // scheme._block_in(length), axis)


@dataclass(frozen=True, eq=False)
class Quantized:
    """What `quantize` returns. Make one of your own parts to dequantize or multiply them.

    Its parts are all NumPy arrays or all tensors. `packed` has a byte for each element, or for two
    of 4 bits. `shape` and `dtype` are those of the array that it stands for.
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
        scheme, given = scheme_of(self.scheme), self.packed
        scales, packed = (
            _stored(self.scales, scheme.scale, "scales"),
            _stored(given, scheme.element, "packed"),
        )
        if (is_tensor := arrays.is_tensor(packed)) != arrays.is_tensor(scales):
            raise TypeError("scales and packed must both be arrays, or both be tensors")
        axis = np.lib.array_utils.normalize_axis_index(self.axis, packed.ndim)
        shape, per_byte = list(packed.shape), 1 + (scheme.element is FLOAT4)
        if per_byte == 2 and not is_tensor and given.dtype == FLOAT4.dtype:
            packed = pack_pairs(given, axis)
        else:
            shape[axis] *= per_byte
        whole = tuple(map(operator.index, shape if self.shape is None else self.shape))
        due = tuple(-(-n // per_byte) if d == axis else n for d, n in enumerate(whole))
        if packed.shape != due or scales.shape != scheme._scales_shape(whole, axis):
            raise ValueError(
                f"scales of shape {tuple(scales.shape)} and packed of shape {tuple(packed.shape)} "
                f"do not make {scheme.name} of shape {whole} in blocks along axis {axis}"
            )
        name = dtype_name(self.dtype, FLOATS)
        vars(self).update(
            scheme=scheme.name,
            scales=scales,
            packed=packed,
            axis=axis,
            tensor_scale=self._checked_tensor_scale(scheme, is_tensor),
            shape=whole,
            dtype=arrays.torch_dtype(name) if is_tensor else DTYPES[name],
        )

    def _checked_tensor_scale(self, scheme: Scheme, is_tensor: bool) -> Any:
        if (scale := self.tensor_scale) is None and not scheme.has_tensor_scale:
            return None
        if not scheme.has_tensor_scale:
            raise ValueError(f"{scheme.name} has no tensor_scale")
        if isinstance(scale, int | float | np.generic | None):
            scale = np.array(1 if scale is None else scale, np.float32)
            scale = arrays.numpy_to_tensor(scale).to(self.packed.device) if is_tensor else scale
        scale = _stored(scale, ALL_FORMATS["float32"], "tensor_scale")
        if math.prod(scale.shape) != 1 or arrays.is_tensor(scale) != is_tensor:
            raise ValueError("tensor_scale must be one number, of the same kind as the other parts")
        return scale.reshape(())

    @property
    def elements(self) -> Any:
        """One for each value. Where torch has no type for them, they are uint8 codes."""
        found = self._elements()
        if arrays.is_tensor(self.packed) and scheme_of(self.scheme).element._bits < 8:
            found = found.view(np.uint8)
        with devices.on_device_of(
            self.packed, "torch" if arrays.is_tensor(self.packed) else "cupy"
        ):
            return devices.like(found, self.packed)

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
        """In float64, which holds them exactly."""
        scales = arrays.as_numpy(self.scales, "scales").astype(np.float64)
        if self.tensor_scale is not None:
            scales *= arrays.as_numpy(self.tensor_scale, "tensor_scale")
        each = spread(scales, scheme_of(self.scheme), self.shape[self.axis], self.axis)
        return self._elements().astype(np.float64) * each


def parts_of(x: Any) -> list[Any]:
    """The arrays that hold an operand, with its elements first."""
    if not isinstance(x, Quantized):
        return [x]
    return [x.packed, x.scales, *([] if x.tensor_scale is None else [x.tensor_scale])]


def values_of(x: Any) -> Any:
    """An operand's real values."""
    return x._values() if isinstance(x, Quantized) else x
