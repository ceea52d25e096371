"""Both commits on more inputs of a case's kind, until a rise in error is shown to be chance or a
loss."""

import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from lowp_kernels.accuracy.statistics import ErrorStatistics, worst_statistics
from lowp_kernels.measure.reference import CaseTruth
from lowp_kernels.measure.runner import KernelRunner
from lowp_kernels.regression import chance
from lowp_kernels.regression.chance import Cause, PairedErrors
from lowp_kernels.regression.error import error_findings, paired_results

_MOST_SECONDS = 120
"""For one kernel and case. A rise that is still open then has not been shown to be chance."""
_ByResult = Mapping[str, Mapping[str, Any]]


def risen_results(runners: Sequence[KernelRunner]) -> list[str]:
    """Name the results whose error has risen under either rule, and has an RMS to compare."""
    old, new = (runner.record for runner in runners)
    findings = (x for rule in ("any", "significant") for x in error_findings(old, new, rule))
    risen = {finding.result for finding in findings if finding.effect == "worse"}
    results = paired_results(old, new).items()
    return [name for name, (x, y) in results if name in risen and x.statistics and y.statistics]


def _of_result(found: _ByResult, name: str) -> ErrorStatistics | None:
    return worst_statistics(ErrorStatistics(**x) for key, x in found.items() if name in ("", key))


def _measure_draw(
    runners: Sequence[KernelRunner], reference: CaseTruth, draw: int
) -> Iterator[list[_ByResult]]:
    """Yield for both inputs of a draw the statistics of each kernel and of correct rounding."""
    reference.prepare(runners[0].record.case.id, draw=draw)
    inputs = reference.inputs()
    for runner in runners:
        runner.launch(inputs)
    for outputs in zip(*[runner.first_outputs() for runner in runners], strict=False):
        found = [reference.measure(*output)["statistics"] for output in outputs]
        yield [*found, reference.rounding_statistics(outputs[0][0])]


def find_causes(
    runners: Sequence[KernelRunner], reference: CaseTruth, names: Sequence[str]
) -> dict[str, Cause]:
    """Run the old and the new kernel on ever more inputs, until each named result has a cause."""
    runners = [runner.again() for runner in runners]
    errors: dict[str, list[PairedErrors]] = {name: [] for name in names}
    causes = dict.fromkeys(names, Cause("unknown", "too few other inputs gave finite results"))
    deadline, next_look = time.monotonic() + _MOST_SECONDS, chance.FEWEST_INPUTS
    for draw in range(chance.MOST_INPUTS // 2):
        for found in _measure_draw(runners, reference, draw):
            for name, own in errors.items():
                old, new, rounded = (_of_result(x, name) for x in found)
                if old and new and rounded:
                    own.append(PairedErrors(old, new, rounded))
        for runner, side in zip(runners, ("base", "head"), strict=True):
            if not runner.ok:
                text = f"the {side} fails on another input: {runner.record.reason}"
                return causes | dict.fromkeys(errors, Cause("unknown", text))
        if 2 * (draw + 1) == next_look:
            causes |= {name: chance.from_pairs(own) for name, own in errors.items() if own[1:]}
            errors = {name: own for name, own in errors.items() if causes[name].kind == "unknown"}
            next_look *= 2
            if not errors or time.monotonic() > deadline:
                break
    return causes
