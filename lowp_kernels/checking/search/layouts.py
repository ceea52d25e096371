"""Changes of an operand's layout in memory, which keep its values."""

from collections.abc import Iterator, Sequence

from lowp_kernels.checking.search.change import Change, in_turns
from lowp_kernels.checking.search.operands import Operand


def _layouts(x: Operand) -> Iterator[str]:
    """Yield it with padded rows, transposed, with gaps, channels-last, and plain if it was not."""
    name, rank = x.name, len(x.shape)
    dense = ".contiguous()" if x.lib == "torch" else ".copy()"
    if x.size > x.shape[-1]:
        yield f"{x.lib}.concatenate([{name}] * 2, -1)[..., : {name}.shape[-1]]"
    if rank > 1 and 1 not in x.shape[-2:]:
        yield f"{name}.swapaxes(-1, -2){dense}.swapaxes(-1, -2)"
    yield f"{x.lib}.stack([{name}] * 2, -1)[..., 0]"
    if rank > 2:
        first = 1 if rank > 3 else 0
        yield f"{name}.swapaxes({first}, -1){dense}.swapaxes({first}, -1)"
    if x.dense() != dense:
        yield name + dense


def layout_changes(operands: Sequence[Operand]) -> list[Change]:
    return in_turns(
        [Change("layout", [f"{x.name} = {layout}"]) for layout in _layouts(x)]
        for x in operands
        if x.size > 1 and not x.is_list
    )
