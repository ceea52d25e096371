"""Strided arrays as the `Walk` of kernels/walk.cuh."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from lowp_backends.cuda.device import Array, Shape, words

GROUP, _MOST_AXES = 8, 32
_SCATTERED, _DENSE, _REPEATED = range(3)

Axis = tuple[int, int]
"""A size, and a stride in bytes."""


class Layout(NamedTuple):
    """All that a launch plan depends on, so that plans can be cached."""

    dtype: str
    item_size: int
    shape: Shape
    strides: Shape
    misalignment: int

    @property
    def order(self) -> list[int]:
        """Its axes, from the outermost in memory. An expanded array has no such order."""
        if any(n > 1 and not step for n, step in zip(self.shape, self.strides, strict=True)):
            return [*range(len(self.shape))]
        return sorted(range(len(self.shape)), key=lambda axis: -abs(self.strides[axis]))

    @property
    def is_contiguous(self) -> bool:
        """In row-major order, and aligned for whole groups."""
        (size, step), *others = self.axes(range(len(self.shape)))
        return not (others or self.misalignment) and (step == self.item_size or size <= 1)

    def axes(self, order: Iterable[int], shape: Shape | None = None) -> list[Axis]:
        """These of its axes, once broadcast to `shape`, with neighbours fused. Innermost first."""
        shape = self.shape if shape is None else shape
        own = (0 if n == 1 else stride for n, stride in zip(self.shape, self.strides, strict=True))
        strides = [*[0] * (len(shape) - len(self.shape)), *own]
        fused: list[Axis] = []
        for size, stride in ((shape[a], strides[a]) for a in reversed([*order]) if shape[a] != 1):
            if fused and stride == fused[-1][0] * fused[-1][1]:
                fused[-1] = fused[-1][0] * size, fused[-1][1]
            else:
                fused.append((size, stride))
        return fused or [(1, 0)]

    def walk(self, axes: Sequence[Axis], others: Sequence[Axis] = ()) -> bytes:
        """It may start at any step along the `others`."""
        if len(axes) > _MOST_AXES:
            raise NotImplementedError(f"more than {_MOST_AXES} axes that cannot be fused")
        (length, step), mode = axes[0], _SCATTERED
        starts = self.misalignment, *(stride for _, stride in (*axes[1:], *others))
        is_aligned = all(start % min(GROUP * self.item_size, 16) == 0 for start in starts)
        if len(axes) == 1 or length % GROUP == 0:
            mode = _DENSE if step == self.item_size and is_aligned else mode if step else _REPEATED
        sizes, strides = zip(*axes, *[(1, 0)] * (_MOST_AXES - len(axes)), strict=True)
        return words(mode, len(axes), *sizes, *strides)


def row_walk(item_size: int, length: int) -> bytes:
    """Along any row of a contiguous matrix."""
    layout = Layout("", item_size, (length,), (item_size,), 0)
    return layout.walk([(length, item_size)], [(2, length * item_size)])


_names: dict[object, str] = {}
"""`dtype.name` is slow."""


def layout_of(x: Array) -> Layout:
    name = _names.get(x.dtype) or _names.setdefault(x.dtype, x.dtype.name)
    size, address = x.itemsize, x.data.ptr
    if x.size and (address % size or any(stride % size for stride in x.strides)):
        raise ValueError(f"a GPU cannot read {name} elements that are not aligned to {size} bytes")
    return Layout(name, size, x.shape, x.strides, address % 16)
