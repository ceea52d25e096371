"""A kernel checked against its eager reference, on one input.

A `Program` holds the input, and calls either function on copies of it. `Expectations` holds the
truth of each output, whose `eager` is the reference's own result. Outputs have names such as
`result[0]`, `gradient of args[1]` and `gradient of weight`. A check's `fault` fails the kernel, and
its `problem` says why the kernel could not be judged.
"""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from lowp_kernels.checking.expectations import CannotJudgeError, Expectations
from lowp_kernels.checking.program import Function, Named, Program
from lowp_kernels.checking.state import module_of
from lowp_kernels.checking.verdict import Check
from lowp_kernels.measure.measurement import Measurement
from lowp_kernels.numbers.formats import Array
from lowp_kernels.records.check_format import GRADIENT
from lowp_kernels.support.names import listing, with_place


class Trial(NamedTuple):
    """A check, with what its callers need beside the verdict."""

    check: Check
    raised: Exception | None = None
    """What the kernel raised."""
    measurement: Measurement | None = None
    """The errors in ULPs, if they were asked for and the check passed."""


def mismatch_in(got: Collection[str], expected: Collection[str]) -> str | None:
    """Say why the kernel's results cannot be paired with the reference's, given their names."""
    sides = [[name for name in names if name.startswith("result")] for names in (got, expected)]
    if set(sides[0]) == set(sides[1]):
        return None
    kernels, references = (f"{len(x)} ({', '.join(x[:4]) or 'no array'})" for x in sides)
    return f"the kernel's results are {kernels}, and the reference's are {references}"


def pair_weights(kernels: Named, references: Named) -> dict[str, str]:
    """Pair each weight of the kernel with the reference's of its name, or else of its shape."""
    pairs = {
        name: name
        for name, weight in kernels.items()
        if name in references and references[name].shape == weight.shape
    }
    spare = [name for name in references if name not in pairs]
    for name in (name for name in kernels if name not in pairs):
        if match := next((x for x in spare if references[x].shape == kernels[name].shape), None):
            pairs[name] = match
            spare.remove(match)
    return pairs


def _is_weight_gradient(name: str) -> bool:
    """Say whether this names the gradient of a module's parameter, and not of an argument."""
    return bool(re.match(rf"{GRADIENT}(?!(kw)?args\[)", name))


def _under_references_names(outputs: Named, expected: Expectations) -> Named:
    """Add each weight's gradient under the name that the reference has for that weight."""
    kernels = {name: x for name, x in outputs.items() if _is_weight_gradient(name)}
    references = {name: x.eager for name, x in expected.truths.items() if _is_weight_gradient(name)}
    pairs = pair_weights(kernels, references)
    return outputs | {paired: outputs[name] for name, paired in pairs.items()}


def _notes_on_modules(
    kernel: Function, reference: Function, expected: Expectations, check: Check
) -> Iterator[str]:
    """Yield notes on buffers that are not judged, and on unequal weights behind a failure."""
    if buffers := expected.changed_buffers:
        yield f"the reference changes its {listing(buffers)}: buffers are not judged"
    kernel_module, reference_module = module_of(kernel), module_of(reference)
    if check.passed or kernel_module is None or reference_module is None:
        return
    kernels, references = (dict(x.named_parameters()) for x in (kernel_module, reference_module))
    for name, paired in pair_weights(kernels, references).items():
        if not kernels[name].to(references[paired]).equal(references[paired]):
            yield f"its {name} is not the reference's: copy the weights with load_state_dict"
            return


def _judge(
    kernel: Function, expected: Expectations, outputs: Mapping[str, Array], slack: float
) -> Check:
    """Judge the outputs, and account for each gradient that the kernel does not have."""
    check = Check({result.name: result for result in expected.judge(outputs, slack)})
    absent = [name for name in expected.truths if name not in outputs]
    if absent and check.passed and not any(name.startswith(GRADIENT) for name in outputs):
        check.fault = "no result of the kernel has a gradient"
    elif weights := list(filter(_is_weight_gradient, absent)):
        text = f"the kernel has no parameters for the {listing(weights)}"
        if module_of(kernel) is None:
            check.notes.append(f"{text}, so only its arguments' were judged")
        else:
            check.problem = f"{text}: give them the reference's names"
    return check


def _try(
    kernel: Function, reference: Function, program: Program, slack: float, in_ulps: bool
) -> Trial:
    """Do the work of `check_once`, raising CannotJudgeError if the reference is of no use."""
    expected = Expectations(reference, program)
    if program.has_gradients and not any(name.startswith(GRADIENT) for name in expected.truths):
        raise CannotJudgeError("grad=True needs torch tensors, and a result that depends on one")
    try:  # An argument that the reference writes to is judged as one more output.
        outcome = program.run(kernel, keep=expected.written)
    except Exception as error:
        return Trial(Check(fault=f"the kernel raised {with_place(error)}"), error)
    if fault := mismatch_in(outcome.values, expected.truths):
        return Trial(Check(fault=fault))
    if written := [name for name in outcome.written if name not in expected.written]:
        fault = f"the kernel wrote to {listing(written)}, and the reference does not"
        return Trial(Check(fault=fault))
    outputs = _under_references_names(outcome.values, expected)
    check = _judge(kernel, expected, outputs, slack)
    check.notes += _notes_on_modules(kernel, reference, expected, check)
    if not (in_ulps and check.passed):
        return Trial(check)
    measurement = expected.measure(outputs, list(check.results.values()))
    results = {x.name: x for x in measurement.checks}
    return Trial(replace(check, results=results), None, measurement)


def check_once(
    kernel: Function, reference: Function, program: Program, slack: float = 1, in_ulps: bool = False
) -> Trial:
    """Check a kernel on the program's input. A `slack` above 1 widens the rule's limits.

    `in_ulps` also measures the errors in ULPs, which costs several times as much as the verdict.
    """
    try:
        return _try(kernel, reference, program, slack, in_ulps)
    except CannotJudgeError as error:
        return Trial(Check(problem=str(error)))
