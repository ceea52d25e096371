"""Arrays inside nested tuples, lists, dicts and dataclasses."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from lowp_kernels.numbers.arrays import is_array, is_cupy, is_tensor
from lowp_kernels.numbers.formats import ALL_FLOATS, ALL_FORMATS, Format


def leaves(tree: Any, name: str, *, numbers: bool = False) -> Iterator[tuple[str, Any]]:
    """Each array, with the expression that reaches it from `name`. Python's `numbers` can count."""
    if is_array(tree):
        yield name, tree
    elif numbers and isinstance(tree, int | float | complex):
        yield name, np.asarray(tree)
    elif isinstance(tree, Mapping | list | tuple):
        for key, item in tree.items() if isinstance(tree, Mapping) else enumerate(tree):
            yield from leaves(item, f"{name}[{key!r}]", numbers=numbers)
    elif dataclasses.is_dataclass(tree):
        for own in dataclasses.fields(tree):
            yield from leaves(getattr(tree, own.name), f"{name}.{own.name}", numbers=numbers)


def map_leaves(convert: Callable[[Any], Any], tree: Any, done: dict[int, Any] | None = None) -> Any:
    """The same structure. An array that occurs twice is converted once."""
    done = {} if done is None else done
    each = partial(map_leaves, convert, done=done)
    if is_array(tree):
        return done[id(tree)] if id(tree) in done else done.setdefault(id(tree), convert(tree))
    if isinstance(tree, list | tuple):
        return getattr(tree, "_make", type(tree))(list(map(each, tree)))
    if dataclasses.is_dataclass(tree) and not isinstance(tree, type):
        given = (own.name for own in dataclasses.fields(tree) if own.init)
        return replace(tree, **{name: each(getattr(tree, name)) for name in given})
    return {key: each(item) for key, item in tree.items()} if isinstance(tree, Mapping) else tree


def float_format(x: Any) -> Format | None:
    """The format of an array of floats."""
    name = str(x.dtype).removeprefix("torch.")
    return ALL_FORMATS[name] if name in ALL_FLOATS else None


def copy_of(x: Any) -> Any:
    """With the same strides, so that a kernel meets the layout that the caller gave."""
    if is_tensor(x):
        x = x.detach().resolve_neg()
        return x.new_empty(0).set_(
            x.untyped_storage().clone(), x.storage_offset(), x.shape, x.stride()
        )
    if is_cupy(x):  # CuPy copies no float8.
        return x.view(f"u{x.itemsize}").copy(order="K").view(x.dtype)
    if not isinstance(x, np.ndarray) or x.flags.forc or not x.size:
        return x.copy(order="K")
    low, high = np.lib.array_utils.byte_bounds(x)
    copy = np.ndarray(x.shape, x.dtype, np.zeros(high - low, "u1"), x.ctypes.data - low, x.strides)
    copy[...] = x
    return copy
