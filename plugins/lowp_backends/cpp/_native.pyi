from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

TYPES: tuple[str, ...]
REDUCTIONS: tuple[str, ...]
FUNCTIONS: tuple[str, ...]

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
def cast_stochastically(
    x: NDArray[Any],
    x_type: int,
    out: NDArray[Any],
    out_type: int,
    noise: tuple[Any, ...],
    seed: int,
    saturate: bool,
    threads: int,
    /,
) -> None: ...

SCALE_ROUNDINGS: tuple[str, ...]

def quantize(
    x: NDArray[Any],
    x_type: int,
    blocks: tuple[Any, ...],
    rule: int,
    finds_tensor_scale: bool,
    threads: int,
    /,
) -> None: ...
def dequantize(
    blocks: tuple[Any, ...], out: NDArray[Any], out_type: int, threads: int, /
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
def operands_of(function: int, /) -> int: ...
def fast_bound(function: int, /) -> float: ...
def elementwise(
    function: int,
    fast: bool,
    x: NDArray[Any],
    y: NDArray[Any],
    out: NDArray[Any],
    element_type: int,
    threads: int,
    /,
) -> None: ...
def look_up(
    table: NDArray[Any], x: NDArray[Any], out: NDArray[Any], element_type: int, threads: int, /
) -> None: ...
def interpolate(
    x: NDArray[Any],
    out: NDArray[Any],
    element_type: int,
    planes: int,
    channels: int,
    axes: list[tuple[int, ...]],
    backward: bool,
    threads: int,
    /,
) -> None: ...
def max_pool(
    x: NDArray[Any],
    out: NDArray[Any],
    indices: NDArray[Any] | None,
    element_type: int,
    planes: int,
    channels: int,
    window: tuple[int, ...],
    tops: NDArray[Any],
    lefts: NDArray[Any],
    threads: int,
    /,
) -> None: ...
def softmax(
    op: int,
    x: NDArray[Any],
    out: NDArray[Any],
    element_type: int,
    width: int,
    fast: bool,
    threads: int,
    /,
) -> list[int]: ...
def variance(
    x: NDArray[Any],
    out: NDArray[Any],
    element_type: int,
    width: int,
    correction: float,
    threads: int,
    /,
) -> list[int]: ...
def normalise_rows(
    x: NDArray[Any],
    out: NDArray[Any],
    element_type: int,
    width: int,
    weight: tuple[Any, ...],
    bias: tuple[Any, ...],
    eps: float,
    centres: bool,
    fast: bool,
    threads: int,
    /,
) -> list[int]: ...
def normalise_groups(
    x: NDArray[Any],
    out: NDArray[Any],
    element_type: int,
    groups: int,
    channels_last: bool,
    weight: tuple[Any, ...],
    bias: tuple[Any, ...],
    eps: float,
    fast: bool,
    threads: int,
    /,
) -> list[int]: ...
def multiply(
    a: NDArray[Any],
    a_type: int,
    b: NDArray[Any],
    b_type: int,
    bias: tuple[Any, ...],
    out: NDArray[Any],
    out_type: int,
    fast: bool,
    threads: int,
    /,
) -> None: ...
def attend(
    query: NDArray[Any],
    key: NDArray[Any],
    value: NDArray[Any],
    mask: tuple[Any, ...],
    out: NDArray[Any],
    element_type: int,
    is_causal: bool,
    scale: float,
    fast: bool,
    threads: int,
    /,
) -> list[int]: ...

class TensorCall:
    def __init__(
        self,
        type: type,
        dtypes: dict[Any, Any],
        function: Callable[..., Any],
        fallback: Callable[..., Any],
    ) -> None: ...
    def __call__(self, *tensors: Any) -> Any: ...
