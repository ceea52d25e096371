"""When an error rises, the gate runs both commits on more inputs of the case's kind.

That goes on until regression/chance.py finds the rise's *cause*: chance, as when sums are only
reordered, or a true loss of accuracy. Inputs come in *draws*, two for a case and one
for a test, whose `variant` is 0 or 1.
`runners` are always the old commit's kernel and then the new one's.
"""

import time
from collections.abc import Iterator, Mapping, Sequence
from itertools import count

from lowp_kernels.accuracy.figures import ErrorFigures, worst_of
from lowp_kernels.measure.runner import KernelRunner
from lowp_kernels.measure.truth import CaseTruth
from lowp_kernels.regression import chance
from lowp_kernels.regression.chance import Cause, PairedErrors
from lowp_kernels.regression.error import error_findings, paired_results

_MOST_SECONDS = 120
"""The time for one kernel and case. A rise that is undecided by then keeps the cause `unknown`."""
_ByResult = Mapping[str, ErrorFigures]


def risen_results(runners: Sequence[KernelRunner]) -> list[str]:
    """Name the results whose error has risen, by either of the gate's rules, and has an RMS."""
    # `any` counts every rise, and `significant` one that another order of sums does not explain.
    old, new = (runner.record for runner in runners)
    findings = (x for rule in ("any", "significant") for x in error_findings(old, new, rule))
    risen = {finding.result for finding in findings if finding.effect == "worse"}
    return [
        name
        for name, sides in paired_results(old, new).items()
        if name in risen and all(side.error and side.error.has_statistics for side in sides)
    ]


def _of_result(errors: _ByResult, name: str) -> ErrorFigures | None:
    """Pick one result's figures if they have an RMS. The empty name stands for all results."""
    chosen = [x for result, x in errors.items() if name in ("", result) and x.has_statistics]
    return worst_of(chosen) if chosen else None


def _measure_draw(
    runners: Sequence[KernelRunner], truth: CaseTruth, draw: int
) -> Iterator[list[_ByResult]]:
    """Yield for each input of a draw the errors of each kernel, and those of correct rounding."""
    truth.prepare(runners[0].record.case.id, draw=draw)
    inputs = truth.inputs()
    for runner in runners:
        runner.launch(inputs)
    for old, new in zip(*[runner.first_outputs() for runner in runners], strict=False):
        errors = [truth.measure(variant, outputs).errors for variant, outputs in (old, new)]
        yield [*errors, truth.rounding_figures(variant=old[0])]


def find_causes(
    runners: Sequence[KernelRunner], truth: CaseTruth, names: Sequence[str]
) -> dict[str, Cause]:
    """Run the old and the new kernel on ever more inputs, until each named result has a cause."""
    runners = [runner.again() for runner in runners]
    open_results: dict[str, list[PairedErrors]] = {name: [] for name in names}
    causes = dict.fromkeys(names, Cause("unknown", "too few other inputs gave finite results"))
    deadline, next_look = time.monotonic() + _MOST_SECONDS, chance.FEWEST_INPUTS
    tried = 0
    for draw in count():
        for errors in _measure_draw(runners, truth, draw):
            tried += 1
            for name, pairs in open_results.items():
                old, new, rounded = (_of_result(side, name) for side in errors)
                if old and new and rounded:
                    pairs.append(PairedErrors(old, new, rounded))
        for runner, side in zip(runners, ("base", "head"), strict=True):
            if not runner.ok:
                text = f"the {side} fails on another input: {runner.record.reason}"
                return causes | dict.fromkeys(open_results, Cause("unknown", text))
        # Test only when the count of inputs has doubled, as every test risks a wrong answer.
        if tried >= next_look:
            causes |= {name: chance.from_pairs(x) for name, x in open_results.items() if len(x) > 1}
            open_results = {n: x for n, x in open_results.items() if causes[n].kind == "unknown"}
            next_look *= 2
            if not open_results or tried >= chance.MOST_INPUTS or time.monotonic() > deadline:
                break
    return causes
