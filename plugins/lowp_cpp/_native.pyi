from typing import Any

from numpy.typing import NDArray

TYPES: tuple[str, ...]
REDUCTIONS: tuple[str, ...]

def available_isas() -> list[str]: ...
def select_isa(name: str, /) -> None: ...
def cast(
    x: NDArray[Any],
    x_type: int,
    out: NDArray[Any],
    out_type: int,
    toward_zero: bool,
    saturate: bool,
    threads: int,
    /,
) -> None: ...
def reduce(
    reduction: int,
    x: NDArray[Any],
    x_type: int,
    out: NDArray[Any],
    out_type: int,
    axes: int,
    fast: bool,
    threads: int,
    /,
) -> None: ...
