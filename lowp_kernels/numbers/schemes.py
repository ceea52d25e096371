"""The block-scaled schemes of quantization, such as MXFP4: a `Scheme` record for each."""

from dataclasses import dataclass

from lowp_kernels.numbers.formats import FORMATS, Format
from lowp_kernels.support.names import choose

SCALE_ROUNDINGS = "floor", "ceil", "even", "rceil"
"""The ways to round a block's scale to a power of two, which docs/formats.md defines."""


@dataclass(frozen=True)
class Scheme:
    """How values are split into blocks of elements, each block with one scale."""

    name: str
    element: Format
    scale: Format
    block: int | None
    """Elements in a block. None stands for the whole axis."""
    has_tensor_scale: bool = False
    """Whether one more scale, in float32, multiplies the whole array. Only nvfp4 has one."""

    @property
    def _is_mx(self) -> bool:
        """Whether its scales are powers of two, as in the OCP Microscaling formats."""
        return self.scale.precision == 1

    def _block_in(self, length: int) -> int:
        """Return the size of a block along an axis of this length."""
        return max(min(self.block or length, length), 1)

    def _scales_shape(self, shape: tuple[int, ...], axis: int) -> tuple[int, ...]:
        length = shape[axis]
        count = -(-length // self.block) if self.block else min(length, 1)
        return *shape[:axis], count, *shape[axis + 1 :]

    @property
    def _per_byte(self) -> int:
        """How many elements are packed into one byte."""
        return 2 if self.element._bits == 4 else 1

    def _packed_shape(self, shape: tuple[int, ...], axis: int) -> tuple[int, ...]:
        return *shape[:axis], -(-shape[axis] // self._per_byte), *shape[axis + 1 :]


SCHEMES = {
    name: Scheme(name, FORMATS[element], FORMATS[scale], block, name == "nvfp4")
    for name, element, scale, block in (
        ("mxfp8_e4m3", "float8_e4m3fn", "float8_e8m0fnu", 32),
        ("mxfp8_e5m2", "float8_e5m2", "float8_e8m0fnu", 32),
        ("mxfp6_e2m3", "float6_e2m3fn", "float8_e8m0fnu", 32),
        ("mxfp6_e3m2", "float6_e3m2fn", "float8_e8m0fnu", 32),
        ("mxfp4", "float4_e2m1fn", "float8_e8m0fnu", 32),
        ("nvfp4", "float4_e2m1fn", "float8_e4m3fn", 16),
        ("float8_block", "float8_e4m3fn", "float32", 128),
        ("int8_row", "int8", "float32", None),
    )
}


def scheme_of(name: object) -> Scheme:
    """Look up the record of a block-scaled scheme.

    Args:
        name: The scheme's name, as `lk.quantize` takes it.

    Returns:
        A record with the formats `element` and `scale`, the size `block`, and `has_tensor_scale`.

    Example:
        >>> scheme = scheme_of("nvfp4")
        >>> scheme.element.name, scheme.scale.name, scheme.block
        ('float4_e2m1fn', 'float8_e4m3fn', 16)
    """
    if type(name) is str and name in SCHEMES:  # `choose` takes other spellings, or raises.
        return SCHEMES[name]
    return SCHEMES[choose("scheme", name, SCHEMES, suggests=False)]
