"""Finds the kernel's *counterpart* of each array that a reference holds, such as a weight."""

from collections.abc import Callable, Iterable

from lowp_kernels.checking.holdings import Holdings, Named, is_parameter
from lowp_kernels.checking.state import are_equal

_Likeness = Callable[[str, str], bool]
"""From the name of an array of the reference's and of the kernel's, whether they may be a pair."""


def _pairs(
    references: Iterable[str], kernels: Iterable[str], tests: list[_Likeness]
) -> dict[str, str]:
    """Pair names in their order, by the first test that holds. No name is used twice."""
    pairs: dict[str, str] = {}
    wanted, spare = list(references), list(kernels)
    for are_alike in tests:
        for name in (name for name in wanted if name not in pairs):
            if (
                match := next((other for other in spare if are_alike(name, other)), None)
            ) is not None:
                pairs[name] = match
                spare.remove(match)
    return pairs


def _last_part(name: str) -> str:
    return name.rpartition(".")[2]


def pair_weights(kernels: Named, references: Named) -> dict[str, str]:
    """Pair each weight of the kernel with the reference's of its name, or else of its shape."""

    def have_one_shape(name: str, other: str) -> bool:
        return bool(kernels[name].shape == references[other].shape)

    by_name: _Likeness = lambda name, other: name == other and have_one_shape(name, other)  # noqa: E731
    return _pairs(kernels, references, [by_name, have_one_shape])


def counterparts(reference: Holdings, names: Iterable[str], kernel: Holdings) -> dict[str, str]:
    """Give the kernel's name for each of these arrays of the reference's, if it has one.

    An array that both hold is its own counterpart, unless the kernel has another of the same name.
    Names that differ need equal values, or two parameters of one shape.
    """
    ours, theirs = reference.arrays, kernel.arrays
    shared = set(map(id, ours.values()))

    def is_own_of_one_shape(name: str, other: str) -> bool:
        return id(theirs[other]) not in shared and ours[name].shape == theirs[other].shape

    def are_copies(name: str, other: str) -> bool:
        return is_own_of_one_shape(name, other) and are_equal(ours[name], theirs[other])

    def are_learned(name: str, other: str) -> bool:
        is_learned = reference.is_learned(name) and kernel.is_learned(other)
        return is_learned and is_own_of_one_shape(name, other)

    tests: list[_Likeness] = [
        lambda name, other: name == other and is_own_of_one_shape(name, other),
        lambda name, other: ours[name] is theirs[other],
        lambda name, other: _last_part(name) == _last_part(other) and are_copies(name, other),
        lambda name, other: (
            is_parameter(ours[name]) == is_parameter(theirs[other]) and are_copies(name, other)
        ),
        are_copies,
        are_learned,
    ]
    return _pairs(names, theirs, tests)
