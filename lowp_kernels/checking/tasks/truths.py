"""The exact outputs of a *task*, the reference model of `lowp check`, and verdicts by them.

The task's *state* is what a call writes in place, and an *output* is a result or a piece of state.
Its *constants* are the weights with one value throughout, as a new norm's ones and zeros.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from types import ModuleType

import numpy as np
import torch
from torch import Tensor

from lowp_kernels.accuracy.compute import COMPUTES
from lowp_kernels.accuracy.exact import exact_from
from lowp_kernels.checking.constant_weights import ConstantWeights
from lowp_kernels.checking.declared import GRAD_OUTPUT, Declared, is_within
from lowp_kernels.checking.expectations import Expectations
from lowp_kernels.checking.hints import hints
from lowp_kernels.checking.holdings import ARGUMENTS
from lowp_kernels.checking.kernel import Kernel
from lowp_kernels.checking.program import Program, is_real_tensor, on_host, operands, results_of
from lowp_kernels.checking.reference import CannotJudgeError, RandomReferenceError, Reference
from lowp_kernels.checking.state import are_equal
from lowp_kernels.checking.tasks import models
from lowp_kernels.checking.tasks.setup import RandomValues, Setup
from lowp_kernels.checking.tasks.task import Task
from lowp_kernels.checking.verdict import Check
from lowp_kernels.measure.measurement import Measurement, fingerprint_of
from lowp_kernels.numbers.arrays import as_numpy, as_tuple, torch_dtype
from lowp_kernels.numbers.formats import Array, format_of
from lowp_kernels.numbers.trees import copy_of, map_leaves
from lowp_kernels.support.names import some_of, suggestion


def _scaled(x: Tensor) -> Tensor:
    return x * 0.75 if is_real_tensor(x) else x


def _rotated(x: Tensor) -> Tensor:
    return x.roll(1, 0) if x.ndim else x


def _rotated_rows(x: Tensor) -> Tensor:
    return x.roll(1, -1) if x.ndim else x


def _unevenly_scaled(x: Tensor) -> Tensor:
    return (x * (1 - torch.rand(x.shape) / 2).to(x.device)).to(x.dtype) if is_real_tensor(x) else x


_CHANGES: Mapping[str, Callable[[Tensor], Tensor]] = {
    "times 0.75": _scaled,
    "rotated along its first axis": _rotated,
    "times random factors from 0.5 to 1": _unevenly_scaled,
    "rotated along its last axis": _rotated_rows,
}
"""Ways to make another input, which keep signs and zeros. The first spoil the least structure."""


def _held_state(reference: Reference) -> dict[str, bool]:
    """Name the state that the model holds, and say whether a solution must have it too."""
    holdings, state = reference.holdings, {}
    for name in reference.state:
        if is_within(name, ARGUMENTS) or name in reference.result_buffers:
            continue
        if name in holdings.arrays:
            place = holdings.places[name]
            # A batch norm that has a momentum never reads its count of batches.
            has_momentum = getattr(place.holder, "momentum", None) is not None
            if not (place.key == "num_batches_tracked" and has_momentum):
                state[name] = True
        else:
            state[name] = name not in holdings.numbers and reference.remembers(name)
    return state


class TaskTruths:
    """A task's model, with its exact outputs on two inputs. Making it may raise CannotJudgeError.

    A *variant*, 0 or 1, says which input a call got. None is the first with random constants.
    """

    def __init__(self, task: Task, file: ModuleType, device: str) -> None:
        self._task, self._file, self._device = task, file, device
        model = models.construct(file.Model, file)
        self.model = models.converted(model, device, torch_dtype(task.dtype))
        compute = COMPUTES[task.compute] if task.compute else None
        self._declared = Declared(compute, fixed=task.fixed)
        first, notes = self._draw(1), []
        self._validate_fixed(first)
        try:
            self._expected = [self._expect(first)]
        except RandomReferenceError:
            self.model.eval()
            self._expected = [self._expect(first)]
            notes.append(
                "the model draws random numbers in training, as dropout does, so both were "
                "switched to eval mode, and the random part is not checked"
            )
        self.setup = self._setup_with(notes)
        self._add_second_input()
        self._at_random: tuple[ConstantWeights, Expectations] | None = None

    def _draw(self, seed: int) -> list[object]:
        """Call the task's `get_inputs` under a seed, with its floats cast to the task's format."""

        def convert(x: object) -> Tensor:
            if not isinstance(x, Tensor):
                raise CannotJudgeError("get_inputs must give tensors, and not NumPy arrays")
            dtype = torch_dtype(self._task.dtype) if x.is_floating_point() else x.dtype
            return x.detach().to(self._device, dtype)

        models.seed_all(seed)
        return map_leaves(convert, list(as_tuple(self._file.get_inputs())))

    def _weights(self) -> dict[str, Tensor]:
        return models.registered_weights(self.model) | models.plain_weights(self.model)

    def _validate_fixed(self, arguments: Sequence[object]) -> None:
        names = [*self._weights(), *operands((arguments, {}))]
        for wanted in () if self._task.is_one_of_many else self._task.fixed:
            if not any(is_within(name, [wanted]) for name in names):
                hint = suggestion(wanted, names)
                raise CannotJudgeError(f"--fixed: the task has no weight {wanted!r}. {hint}")

    def _expect(self, arguments: Sequence[object]) -> Expectations:
        program = Program((arguments, {}), grad=False, declared=self._declared)
        return Expectations(self.model, program)

    def _reads_its_state(self) -> bool:
        """Say whether a second call's outputs depend on the state that the first call left."""
        reference, calls = self._expected[0].reference, []
        with torch.no_grad():
            for _ in range(2):
                arguments = map_leaves(copy_of, reference.program.inputs[0])
                outputs = results_of(self.model(*arguments)) | operands((arguments, {}))
                calls.append([on_host(x, copy=True) for x in outputs.values()])
        reference.snapshot.restore()
        return not all(map(are_equal, *calls))

    def _setup_with(self, notes: list[str]) -> Setup:
        reference = self._expected[0].reference
        inputs, eager = reference.program.inputs, reference.eager
        written = [name for name in reference.state if is_within(name, ARGUMENTS)]
        # What the task writes is an output, which no flag lets a solution destroy.
        spare = [GRAD_OUTPUT, *(name for name in operands(inputs) if name not in written)]
        setup = Setup(
            device=self._device,
            arguments=[map_leaves(lambda x: as_numpy(x, "an input"), list(inputs[0]))],
            weights={name: on_host(x, copy=True) for name, x in self._weights().items()},
            registered=list(models.registered_weights(self.model)),
            modes=models.modes_of(self.model),
            results={x: (eager[x].shape, eager[x].dtype.name) for x in reference.result_names},
            written_arguments=written,
            held_state=_held_state(reference),
            declared=replace(self._declared, may_write=spare if self._task.may_write else ()),
            notes=notes,
        )
        if setup.held_state:
            setup.needs_reset = not (setup.results or written) or self._reads_its_state()
        if setup.needs_reset or setup.writable:
            notes.append("both times include putting back what a call may write in place")
        return setup

    def _second_inputs(self) -> Iterator[tuple[str | None, list[object]]]:
        first, second = self._expected[0].reference.program.inputs, self._draw(2)
        shapes = [[(x.shape, x.dtype) for x in operands(y).values()] for y in (first, (second, {}))]
        if shapes[0] != shapes[1]:
            raise CannotJudgeError("get_inputs gives other shapes at each call")
        yield None, second
        for words, change in _CHANGES.items():
            yield words, map_leaves(change, second)

    def _add_second_input(self) -> None:
        """Find an input on which the answer to the first fails, so that none can be remembered."""
        setup, eager = self.setup, self._expected[0].reference.eager
        remembered, drawn = {name: eager[name] for name in setup.timed_outputs}, None
        for words, arguments in self._second_inputs():
            try:
                expected = self._expect(arguments)
            except CannotJudgeError:
                if not words:
                    raise
                continue  # The change has left the task's domain.
            if any(x.failed for x in expected.judge(remembered)):
                if words:
                    setup.notes.append(
                        "one answer suits both draws of get_inputs, so the second input is "
                        f"a draw {words}"
                    )
                break
            drawn = drawn or expected
        else:
            assert drawn
            expected = drawn
            setup.problem = (
                "the task gives the same answer on every input that was tried, so a remembered "
                "one would pass. Give it inputs that change its result, or check a wider format"
            )
        self._expected.append(expected)
        arguments = list(expected.reference.program.inputs[0])
        setup.arguments.append(map_leaves(lambda x: as_numpy(x, "an input"), arguments))

    def reset(self) -> None:
        """Put back the state that timed calls of the model have left."""
        if self._expected[0].reference.state:
            self._expected[0].reference.snapshot.restore()

    def fingerprint(self) -> str:
        truths = ([x.truths[name] for name in self.setup.timed_outputs] for x in self._expected)
        exacts = ((exact_from(x.exact, format_of(x.eager.dtype)) for x in each) for each in truths)
        return fingerprint_of(self.setup.inputs, exacts)

    def measure(self, variant: int, outputs: Sequence[Array]) -> Measurement:
        """Judge the outputs of a timed call, and measure their errors in ULPs."""
        self.reset()
        arrays = (np.asarray(x, order="C") for x in outputs)
        named = dict(zip(self.setup.timed_outputs, arrays, strict=True))
        expected = self._expected[variant]
        return expected.measure(named, expected.judge(named))

    def random_values(self, lacking: Collection[str]) -> RandomValues | None:
        """Draw values for the constants, for a solution that has no place for the `lacking`."""
        self.reset()
        reference = self._expected[0].reference
        kernel = Kernel(self.model, reference)  # It stands in for the solution, which is elsewhere.
        kernel.pairs = {name: x for name, x in kernel.pairs.items() if name not in lacking}
        if not (constants := ConstantWeights(reference, kernel)).names:
            return None
        with constants.at_random_values() as (arguments, _):
            if not (self._at_random and self._at_random[0].names == constants.names):
                self._at_random = constants, self._expect(arguments)
            changed = {id(reference.holdings.arrays.get(name)) for name in constants.names}
            weights = {n: x for n, x in self._weights().items() if id(x) in changed}
            copied = map_leaves(lambda x: on_host(x, copy=True), (weights, list(arguments)))
        return RandomValues(constants.names, *copied)

    def _judge(self, expected: Expectations, outputs: Mapping[str, Array]) -> Check:
        results = expected.judge(outputs) if outputs else []
        check = Check({x.name: x for x in results})
        if failures := [x for x in results if x.failed]:
            check.results = {x.name: x for x in expected.measure(outputs, results).checks}
            advice = hints(expected, Kernel(self.model, expected.reference), outputs, failures)
            check.notes += [text for text in advice if "where=" not in text]  # It has no flag.
            return check
        held = [name for name, is_required in self.setup.held_state.items() if is_required]
        if lacking := [x for x in (*self.setup.written_arguments, *held) if x not in outputs]:
            check.problem = (
                f"the task changes its {some_of(lacking)}, and the solution has no such thing. "
                "Give it one of the same name, and update it as the task does"
            )
        return check

    def judge(self, variant: int | None, outputs: Mapping[str, Array]) -> Check:
        """Judge all the outputs of one call."""
        self.reset()
        if variant is not None:
            return self._judge(self._expected[variant], outputs)
        assert self._at_random
        constants, expected = self._at_random
        with constants.at_random_values():  # A verdict may need more runs of the model.
            return self._judge(expected, outputs)
