"""How a CUDA kernel steps through a strided array.

A *walk* is the struct `Walk` of kernels/walk.cuh: the sizes and strides of some axes, from which a
thread finds the address of the n-th element. Threads take elements in groups of `GROUP`.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from lowp_backends.cuda.device import Array, words
from lowp_backends.shared import Shape

GROUP = 8
"""How many neighbouring elements a thread loads at once."""
_MOST_AXES = 32
"""The length of the arrays in a `Walk`."""
_SCATTERED, _DENSE, _REPEATED = range(3)
"""How a group is loaded: one element at a time, as an aligned vector, or as one element."""

Axis = tuple[int, int]
"""A size, and a stride in bytes."""


class Layout(NamedTuple):
    """An array without its data: all that a launch plan depends on, so that plans can be cached."""

    dtype: str
    item_size: int
    shape: Shape
    strides: Shape
    misalignment: int
    """The array's address modulo 16, which is the alignment that a vector load needs."""

    @property
    def order(self) -> list[int]:
        """The axes, from the outermost in memory. Those of a broadcast array keep their order."""
        if any(n > 1 and not step for n, step in zip(self.shape, self.strides, strict=True)):
            return [*range(len(self.shape))]
        return sorted(range(len(self.shape)), key=lambda axis: -abs(self.strides[axis]))

    @property
    def is_contiguous(self) -> bool:
        """Whether the array is in row-major order, and aligned for whole groups."""
        (size, step), *others = self.axes(range(len(self.shape)))
        return not (others or self.misalignment) and (step == self.item_size or size <= 1)

    def axes(self, order: Iterable[int], shape: Shape | None = None) -> list[Axis]:
        """List the axes in `order`, once broadcast to `shape`, from the innermost.

        Neighbours that one stride can step through are fused, and axes of length 1 are left out.
        """
        shape = self.shape if shape is None else shape
        steps = (
            0 if n == 1 else stride for n, stride in zip(self.shape, self.strides, strict=True)
        )
        strides = [*[0] * (len(shape) - len(self.shape)), *steps]
        fused: list[Axis] = []
        for size, stride in ((shape[a], strides[a]) for a in reversed([*order]) if shape[a] != 1):
            if fused and stride == fused[-1][0] * fused[-1][1]:
                fused[-1] = fused[-1][0] * size, fused[-1][1]
            else:
                fused.append((size, stride))
        return fused or [(1, 0)]

    def walk(self, axes: Sequence[Axis], others: Sequence[Axis] = ()) -> bytes:
        """Pack a walk along `axes`, which a kernel may start at any step along the `others`."""
        if len(axes) > _MOST_AXES:
            raise NotImplementedError(f"more than {_MOST_AXES} axes that cannot be fused")
        length, step = axes[0]
        starts = self.misalignment, *(stride for _, stride in (*axes[1:], *others))
        is_aligned = all(start % min(GROUP * self.item_size, 16) == 0 for start in starts)
        has_whole_groups = len(axes) == 1 or length % GROUP == 0
        mode = _SCATTERED
        if has_whole_groups and step == self.item_size and is_aligned:
            mode = _DENSE
        elif has_whole_groups and not step:
            mode = _REPEATED
        sizes, strides = zip(*axes, *[(1, 0)] * (_MOST_AXES - len(axes)), strict=True)
        return words(mode, len(axes), *sizes, *strides)


def row_walk(item_size: int, length: int) -> bytes:
    """Pack a walk along any row of a contiguous matrix."""
    # A walk needs no dtype, and 0 means aligned. The second axis only gives the stride between
    # rows, on which their alignment depends, so its size of 2 is arbitrary.
    layout = Layout("", item_size, (length,), (item_size,), 0)
    return layout.walk([(length, item_size)], [(2, length * item_size)])


_names: dict[object, str] = {}
"""The name of each dtype seen so far, as `dtype.name` is slow."""


def layout_of(x: Array) -> Layout:
    name = _names.get(x.dtype) or _names.setdefault(x.dtype, x.dtype.name)
    size, address = x.itemsize, x.data.ptr
    if x.size and (address % size or any(stride % size for stride in x.strides)):
        raise ValueError(f"a GPU cannot read {name} elements that are not aligned to {size} bytes")
    return Layout(name, size, x.shape, x.strides, address % 16)
