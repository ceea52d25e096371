"""The error of one call's outputs, in the same form wherever their exact values came from."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np

from lowp_kernels.accuracy.distribution import ErrorDistribution
from lowp_kernels.accuracy.error import measure_error
from lowp_kernels.accuracy.exact import Exact
from lowp_kernels.accuracy.figures import ErrorFigures
from lowp_kernels.accuracy.review import Review
from lowp_kernels.accuracy.rule import ResultCheck
from lowp_kernels.accuracy.statistics import with_statistics
from lowp_kernels.numbers.arrays import as_bits
from lowp_kernels.numbers.formats import Array
from lowp_kernels.records.lowp_format import worst_as_json
from lowp_kernels.records.record import Detail
from lowp_kernels.support.fpenv import ieee_arithmetic

Inputs = Sequence[Sequence[Array]]
"""A case's two inputs, each a list of operands. An input's position, 0 or 1, is its *variant*."""


@dataclass
class Measurement:
    """What one call's outputs showed. Each mapping is by the name of a result."""

    errors: dict[str, ErrorFigures]
    hashes: dict[str, str] = field(default_factory=dict)
    """A hash of each output's bits, which tells apart the outputs of a kernel that varies."""
    detail: Detail | None = None
    """The worst element of the worst result, and how that result's error is distributed."""
    review: Review | None = None
    """What only the outputs as a whole show, such as a bias in stochastic rounding."""
    traffic: int | None = None
    """The bytes that the call read and wrote."""
    checks: list[ResultCheck] = field(default_factory=list)
    """The verdicts of the check's rule, if it was applied."""

    def with_checks(self, checks: list[ResultCheck]) -> "Measurement":
        """Add the check's verdicts. `errors` and `checks` then both have ULPs and noise units."""
        errors = {x.name: self.errors[x.name].with_noise_of(x.error) for x in checks}
        checks = [replace(x, error=errors[x.name]) if x.error else x for x in checks]
        return replace(self, errors=self.errors | errors, checks=checks)


class Meter(Protocol):
    """Holds the exact results of two inputs, in this process or in a worker."""

    def measure(self, variant: int, outputs: Sequence[Array], judge: bool = False) -> Measurement:
        """Measure a kernel's outputs for one input, and with `judge` apply the check's rule."""


@ieee_arithmetic()
def _canonical_bits(x: Array) -> memoryview:
    """Give the bits of an array with every NaN alike, as they differ between processors."""
    flat = x.reshape(-1)
    return np.where(np.isnan(flat), 1, as_bits(flat)).data


def hash_of(output: Array) -> str:
    return hashlib.sha256(_canonical_bits(output)).hexdigest()[:16]


def fingerprint_of(inputs: Inputs, exacts: Iterable[Iterable[Exact]]) -> str:
    """Hash both inputs and their correctly rounded results. Stored records hold this hash."""
    digest = hashlib.sha256()
    for operands, results in zip(inputs, exacts, strict=True):
        for operand in operands:
            digest.update(as_bits(operand.ravel()).data)
        for exact in results:
            digest.update(_canonical_bits(exact.rounded))
    return digest.hexdigest()[:16]


def _measure_result(output: Array, exact: Exact) -> tuple[ErrorFigures, Detail | None]:
    distribution = ErrorDistribution(exact.shape)
    error, worst = measure_error(output, exact, distribution.watch)
    if worst is None:
        return error, None
    index = list(map(int, np.unravel_index(worst.position, exact.shape)))
    detail = {"index": index, **worst_as_json(worst), **distribution.as_json()}
    return with_statistics(error, output, exact), detail


def measure_outputs(
    names: Sequence[str], outputs: Sequence[Array], exacts: Sequence[Exact]
) -> Measurement:
    """Measure each output against the `Exact` of the same position, and detail the worst output."""
    errors, details = zip(*map(_measure_result, outputs, exacts), strict=True)
    # A misrounded result outranks any correct one, and an empty result comes last.
    ranks = [(x.misrounded > 0, x.max_ulp, x.worst_index is not None) for x in errors]
    worst = ranks.index(max(ranks))
    detail = details[worst]
    if detail and len(names) > 1:
        detail |= {"result": names[worst]}
    hashes = dict(zip(names, map(hash_of, outputs), strict=True))
    return Measurement(dict(zip(names, errors, strict=True)), hashes, detail)
