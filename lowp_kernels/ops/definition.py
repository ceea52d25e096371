"""What an op is made of."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from lowp_kernels.formats import Format, dtype_name
from lowp_kernels.ops.exact import Exact
from lowp_kernels.support.names import suggestion

Shape = tuple[int, ...]
Box = tuple[slice, ...]


class ReferenceFaultError(ValueError):
    """The function of a user's op failed."""


class Operand(NamedTuple):
    """All that checking needs to know of an input."""

    dtype: str
    shape: Shape


@dataclass(frozen=True)
class Call:
    """An op's checked arguments."""

    options: Mapping[str, Any]
    """Every option, normalised as kernels get it."""
    required: frozenset[str]
    """The options that the result depends on. A kernel that lacks one cannot serve."""
    format: Format
    kernel_shape: Shape
    """What a kernel returns."""
    shape: Shape
    """What the caller gets."""
    combined_axes: Shape = ()
    """The input's axes along which elements meet in one result."""
    identity: Mapping[str, Any] | None = None
    """Arguments that repeat the call, where the required options would not."""
    second_shape: Shape | None = None
    """That of the second array, if the op takes two."""
    gives_scalar: bool = False
    """Whether a result with no axes is a NumPy scalar, as it is from NumPy's own function."""


@dataclass(frozen=True)
class Entry:
    """Catalogue cases: one for each kind of input, layout and thread setting."""

    dtype: str
    shape: Shape
    options: Mapping[str, Any] = field(default_factory=dict)
    inputs: tuple[str, ...] | None = ("normal",)
    """None stands for every kind."""
    layouts: tuple[str, ...] = ("contiguous",)
    threads: tuple[str, ...] = ("1",)


IMAGE_FORMATS = ("bfloat16", "float16", "float32", "float64")
BOTH_LAYOUTS = ("contiguous", "channels_last")
ONE_AND_ALL = ("1", "all")


@dataclass(frozen=True, eq=False)
class Op:
    name: str
    dtypes: tuple[str, ...]
    """The formats that the input may have."""
    check: Callable[..., Call]
    """Has the public function's arguments, with an Operand for the array."""
    reference: Callable[..., Exact]
    """Takes the `Call`, and then each array."""
    selection: Callable[[], Iterable[Entry]]
    """The telling cases, which run when no op is named."""
    catalogue: Callable[[], Iterable[Entry]]
    """The rest."""
    sources: Callable[[Call, Shape, Shape], Box]
    """From an input's shape and one result's index, the part of that input that it comes from."""
    operands: tuple[str, ...] = ("x",)
    """The names of its arrays. With two, `check` has the second one's shape as its first option."""
    is_elementwise: bool = False
    precision: str | None = None
    """What a user's reference computes in: `float64` or `mpfr`. Ours are exact."""
    origin: str | None = None
    """The file that defines a user's op."""
    needs_positive: bool = False
    """Whether negative inputs only give NaN, so that most cases do without them."""

    @cached_property
    def options(self) -> tuple[str, ...]:
        return tuple(inspect.signature(self.check).parameters)[1:]

    def bind(self, dtype: Any, shape: Shape, /, *arguments: Any, **options: Any) -> Call:
        for name in options:
            if name not in self.options:
                hint = suggestion(name, self.options)
                raise TypeError(f"{self.name} has no option {name!r}. {hint}")
        name = dtype_name(dtype, self.dtypes, f"the format of {self.operands[0]} in {self.name}")
        return self.check(Operand(name, shape), *arguments, **options)


def broadcast_sources(call: Call, shape: Shape, index: Shape) -> Box:
    """`Op.sources` for an elementwise op."""
    own = index[len(index) - len(shape) :]
    return box_at(min(i, size - 1) for i, size in zip(own, shape, strict=True))


def box_at(index: Iterable[int]) -> Box:
    return tuple(slice(i, i + 1) for i in index)


def check_flag(argument: str, value: object) -> bool:
    if not isinstance(value, int | np.bool_ | np.integer) or value not in (0, 1):
        raise TypeError(f"{argument} must be True or False, not {value!r}")
    return bool(value)


def is_integer(value: object) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool)


def check_sizes(argument: str, value: Any, count: int, least: int = 1) -> Shape:
    """One size for each of `count` axes, from one for all or a sequence."""
    sizes = value if isinstance(value, tuple | list) else (value,) * count
    if not all(map(is_integer, sizes)):
        raise TypeError(f"{argument} must be an integer, or one per axis, not {value!r}")
    if len(sizes) != count or min(sizes) < least:
        raise ValueError(f"{argument} must be {count} sizes of at least {least}, not {value!r}")
    return tuple(map(int, sizes))


def differing(options: Mapping[str, Any], **neutral: Any) -> frozenset[str]:
    """The names of the options that do not have their neutral value."""
    return frozenset(name for name, value in neutral.items() if options[name] != value)
