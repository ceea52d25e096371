"""Changes of floats and of Python numbers. The sizes of the changes are rough choices.

Each is only a proposal. The search drops those that leave the operand's domain.
"""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from lowp_kernels.checking.search.change import Change, Kind, in_turns
from lowp_kernels.checking.search.operands import Operand, subscript

_Edits = Iterator[tuple[Kind, list[str]]]
_LOG_OF_NOTHING = -100
"""Its exponential is below float32's normal range, and that of its negative overflows."""
_BLOCK = 16
"""Every block of a kernel starts at a multiple of this."""
_RANDOM = {
    "torch": "torch.rand({x}.shape, generator=torch.Generator().manual_seed(0)).to({x})",
    "np": "np.random.default_rng(0).random({x}.shape).astype({x}.dtype)",
}


def _of_normalised_rows(x: Operand, kind: str, axis: int) -> _Edits:
    """Make one element of each row vanish, make rows peaked, and make them flat."""
    first = [subscript(axis, ":1")]
    if kind == "log-probabilities":
        edits = x.put(first, _LOG_OF_NOTHING), x.assign("{x} * 4"), x.assign("{x} / 1024")
    else:
        edits = x.put(first, 0), x.assign("{x} ** 3", in_float32=True), x.assign("abs({x}) ** 0.01")
    for edit in edits:
        yield "small values", [edit, *x.renormalised()]


def _of_log_gates(x: Operand) -> _Edits:
    """Make a recurrence forget nothing, forget all at some steps, and forget faster or slower."""
    yield "small values", [x.assign("{x} * 0")]
    if x.shape:
        steps = subscript(int(np.argmax(x.shape)), f"::{_BLOCK}")
        yield "large values", [x.put([steps], _LOG_OF_NOTHING)]
    yield "large values", [x.assign("{x} * 8")]
    yield "small values", [x.assign("{x} / 1024")]


def _of_any_floats(x: Operand) -> _Edits:
    is_bounded = "within one" in x.domain
    yield "large values", [x.assign("{x} / abs({x}).max()" if is_bounded else "{x} * 64")]
    yield "small values", [x.assign("{x} / 1024")]
    if x.size == 1:
        yield "small values", [x.assign("{x} * 0.75")]
        return
    yield "small values", [x.assign("{x} * 0")]
    if is_bounded:
        yield "small values", [x.put(["[..., 0]"], 0)]
        yield "large values", [x.put(["[..., -1]"], 1)]
    else:
        yield "large values", [x.put(["[..., -1]"], 300)]
        yield from (("large values", [x.assign(f"{{x}} {sign} 1000")]) for sign in "+-")
        yield "large values", [x.assign("abs({x}) + 1")]
    yield "small values", [x.assign("{x} * 0 + {x}[..., :1]")]
    if not is_bounded:
        yield "large values", [x.put(["[..., 0]"], 300)]
        yield "large values", [x.assign("{x} / 8 + 1000")]


def _of_one(x: Operand, may_be_copied: bool) -> Iterator[Change]:
    if x.domain.is_constant and x.size > 1:
        # The constant may be a buffer for the result, which a kernel is entitled to find clear.
        template = "{x} * (1 - %s / 2)" if x.values().any() else "%s / 8"
        yield Change("small values", [x.assign(template % _RANDOM[x.lib])], must_matter=True)
        if not x.values().any():
            return
    if x.domain.norm:
        edits = _of_normalised_rows(x, *x.domain.norm)
    else:
        edits = _of_log_gates(x) if "not positive" in x.domain else _of_any_floats(x)
    control = [x.assign("{x} * 0.875")] if may_be_copied else []
    yield from (Change(kind, lines, control=control) for kind, lines in edits)


def _of_several(floats: Sequence[Operand]) -> Iterator[Change]:
    """Scale operands together, as a sum of two is small only if both are."""
    free = [x for x in floats if not x.domain.norm and x.size > 1]
    largest = max(free, key=lambda x: x.size, default=None)
    alike = [x for x in free if largest and x.shape == largest.shape]
    unbounded = [x for x in alike if "within one" not in x.domain]
    scalings: list[tuple[Kind, list[Operand], str]] = [
        ("small values", alike if len(alike) > 1 else free, "/ 1024"),
        ("small values", free, "/ 8"),
        ("large values", unbounded, "* 16"),
    ]
    for kind, group, scaling in scalings:
        if len(group) > 1:
            yield Change(kind, [x.assign(f"{{x}} {scaling}") for x in group])


def value_changes(operands: Sequence[Operand], may_be_copied: bool) -> list[Change]:
    """List changes of floats. With `may_be_copied`, the kernel has arguments of its own."""
    floats = [x for x in operands if x.format and "mask" not in x.domain]
    together = [] if may_be_copied else [_of_several(floats)]
    return in_turns([*(_of_one(x, may_be_copied) for x in floats), *together])


def _other_numbers(number: float) -> Sequence[float]:
    if isinstance(number, bool):
        return [not number]
    if isinstance(number, int):  # A negative one is an axis, or a mark such as an ignored index.
        return [number + 1] if number >= 0 else []
    if number == 0:  # A term that is switched off. At 0.01 it may be lost in a 16-bit result.
        return [0.01, 0.5]
    if 0 < number < 1e-3:  # An epsilon
        return [0.01]
    return [0.5, 1.5] if number == 1 else [number / 2] if abs(number) < np.inf else []


def number_changes(numbers: Mapping[str, float]) -> list[Change]:
    """List changes of Python numbers, above all of those at which a term drops out."""
    return in_turns(
        [Change("numbers", [f"{name} = {new!r}"], must_matter=True) for new in _other_numbers(old)]
        for name, old in sorted(numbers.items(), key=lambda item: type(item[1]) is not float)
    )
