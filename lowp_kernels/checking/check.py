"""A kernel checked against its eager reference, on one input."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

from lowp_kernels.checking.expectations import CannotJudgeError, Expectations
from lowp_kernels.checking.program import Inputs, Program
from lowp_kernels.checking.rule import GRADIENT
from lowp_kernels.checking.state import module_of
from lowp_kernels.checking.verdict import Check
from lowp_kernels.numbers.formats import Array
from lowp_kernels.support.names import listing, with_place

Watcher = Callable[[Expectations, Mapping[str, Array]], None]


def mismatch_in(found: Collection[str], due: Collection[str]) -> str | None:
    """Why the kernel's results cannot be paired with the reference's."""
    mine, theirs = ([name for name in names if name.startswith("result")] for names in (found, due))
    if set(mine) != set(theirs):
        described = (f"{len(x)} ({', '.join(x[:4]) or 'no array'})" for x in (mine, theirs))
        return "the kernel's results are {}, and the reference's are {}".format(*described)
    return None


def pair_weights(own: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, str]:
    """For each of `own`, the name in `given`: the same one, or else the next of its shape."""
    names = {n: n for n, x in own.items() if n in given and given[n].shape == x.shape}
    spare = [name for name in given if name not in names]
    for name in (name for name in own if name not in names):
        if match := next((x for x in spare if given[x].shape == own[name].shape), None):
            names[name] = match
            spare.remove(match)
    return names


def _of_parameters(values: Mapping[str, Any]) -> dict[str, Any]:
    return {n: x for n, x in values.items() if re.match(rf"{GRADIENT}(?!(kw)?args\[)", n)}


def _notes_on_modules(
    kernel: Any, reference: Any, due: Expectations, check: Check
) -> Iterator[str]:
    if due.changed_buffers:
        yield f"the reference changes its {listing(due.changed_buffers)}: buffers are not judged"
    modules = module_of(kernel), module_of(reference)
    if not check.passed and all(module is not None for module in modules):
        mine, theirs = (dict(module.named_parameters()) for module in modules)
        pairs = pair_weights(mine, theirs).items()
        if names := [x for x, y in pairs if not mine[x].to(theirs[y]).equal(theirs[y])]:
            yield f"its {names[0]} is not the reference's: copy the weights with load_state_dict"


def check_once(
    kernel: Any,
    reference: Any,
    inputs: Inputs,
    *,
    grad: bool,
    slack: float = 1,
    timed: bool = False,
    watch: Watcher | None = None,
) -> tuple[Check, Exception | None]:
    """Also returns what the kernel raised. `watch` gets its results, if they pass."""
    program = Program(inputs, grad=grad)
    try:
        due = Expectations(reference, program)
        if grad and not any(name.startswith(GRADIENT) for name in due.results):
            raise CannotJudgeError(
                "grad=True needs torch tensors, and a result that depends on one"
            )
        try:
            got = program.run(kernel, keep=due.written)
        except Exception as error:
            return Check(fault=f"the kernel raised {with_place(error)}"), error
        if fault := mismatch_in(got.values, due.results):
            return Check(fault=fault), None
        if written := [name for name in got.written if name not in due.written]:
            return Check(
                fault=f"the kernel wrote to {listing(written)}, and the reference does not"
            ), None
        eager = _of_parameters({name: x.eager for name, x in due.results.items()})
        names = pair_weights(_of_parameters(got.values), eager)
        values = got.values | {theirs: got.values[name] for name, theirs in names.items()}
        check = _judged(kernel, due, values, slack)
        check.notes += _notes_on_modules(kernel, reference, due, check)
        if watch and check.passed:
            watch(due, values)
    except CannotJudgeError as error:
        return Check(problem=str(error)), None
    if timed:
        check.seconds = program.seconds(kernel)
        check.reference_seconds = program.seconds(reference, is_reference=True)
    return check, None


def _judged(kernel: Any, due: Expectations, values: Mapping[str, Array], slack: float) -> Check:
    check, absent = Check(), [name for name in due.results if name not in values]
    parameters = list(_of_parameters(dict.fromkeys(absent)))
    for name in absent:
        del due.results[name]
    check.results = {result.name: result for result in due.judge(values, slack)}
    if absent and not any(name.startswith(GRADIENT) for name in values) and check.passed:
        check.fault = "no result of the kernel has a gradient"
    elif parameters:
        text = f"the kernel has no parameters for the {listing(parameters)}"
        if module_of(kernel) is None:
            check.notes.append(f"{text}, so only its arguments' were judged")
        else:
            check.problem = f"{text}: give them the reference's names"
    return check
