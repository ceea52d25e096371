"""What a reference gives in its own formats, in float64, and as its inputs move."""

from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from lowp_kernels.accuracy.exact import Exact, chunks, exact_from
from lowp_kernels.accuracy.widening import Widening
from lowp_kernels.checking.program import Program, operands
from lowp_kernels.checking.rule import Expectation, ResultCheck, input_width, judge, typical_size
from lowp_kernels.numbers.arrays import as_numpy
from lowp_kernels.numbers.formats import ALL_FORMATS, Array
from lowp_kernels.numbers.trees import float_format
from lowp_kernels.support.names import with_place

_RUNS, _MORE_RUNS, _WIDER = 8, 24, 4.0
_LARGE = 1 << 18
"""With more elements than this, a kernel that is clearly right passes after the first run."""
_CLEAR_BIAS = 3.0
"""In units. No further run would explain it."""
_JUMP = 8.0
"""An error as large as one that moving the inputs caused counts as this many units at most."""


class CannotJudgeError(Exception):
    """The reference gives nothing to hold a kernel to. The message says why."""


class RandomReferenceError(CannotJudgeError):
    """It draws random numbers."""


class Expectations:
    """Runs the reference on one input. Raises CannotJudgeError."""

    def __init__(self, reference: Any, program: Program) -> None:
        self._reference, self.program, self._runs = reference, program, 0
        try:
            eager = program.run(reference, is_reference=True)
        except Exception as error:
            raise CannotJudgeError(f"the reference fails: {with_place(error)}") from error
        if eager.is_random:
            raise RandomReferenceError(
                "the reference draws random numbers, as dropout does, so it has no one exact "
                "value: call .eval(), or pass the random numbers in as an argument"
            )
        if not any(x.size for x in eager.values.values()):
            raise CannotJudgeError("the reference returns no array, or only empty ones")
        floats = [x for x in operands(program.inputs).values() if float_format(x)]
        if all(x.itemsize == 8 and float_format(x) for x in (*floats, *eager.values.values())):
            raise CannotJudgeError("the results are float64, and no wider format is at hand")
        self.written, widening = eager.written, Widening()
        self.changed_buffers = list(dict.fromkeys(eager.changed_buffers))
        exact = self._run_wide(widening)
        for name, x in eager.values.items():
            if name not in exact or exact[name].shape != x.shape:
                raise CannotJudgeError(f"in float64 the reference gives {name} another shape")
            if float_format(x) and exact[name].dtype != np.float64:
                raise CannotJudgeError(
                    f"the reference cannot run in float64: {name} comes out as {exact[name].dtype}"
                )
        size = max((typical_size(as_numpy(x, "an operand")) for x in floats), default=0)
        self._terms = terms = widening.longest_sum
        self.results = {
            name: Expectation(name, x, exact[name], np.zeros(x.shape), terms, size)
            for name, x in eager.values.items()
        }
        self._add_runs(_RUNS if sum(x.size for x in eager.values.values()) <= _LARGE else 1)

    def _add_runs(self, total: int) -> None:
        """Until all have been added, each variance is below its final value."""
        for due, part, squares in self._deviations(range(self._runs, total), 1.0):
            squares *= 1 / _RUNS
            due.variance.reshape(-1)[part] += squares
        self._runs = max(self._runs, total)

    def complete(self) -> None:
        self._add_runs(_RUNS)

    def as_exact(self, name: str) -> Exact:
        """For the error meter. At its scale, one rounding is as large as its noise."""
        self.complete()
        due = self.results[name]
        exact = exact_from(due.exact, fmt := ALL_FORMATS[due.eager.dtype.name])
        exact.scale_by(np.sqrt(12 * due.variance) * 2.0 ** (fmt.precision - 1))
        return exact

    def _run_wide(self, widening: Widening) -> dict[str, Array]:
        try:
            return self.program.run_wide(self._reference, widening, self.written)
        except Exception as error:
            raise CannotJudgeError(
                f"the reference cannot run in float64: {with_place(error)}"
            ) from error

    def _deviations(
        self, seeds: Iterable[int], spread: float
    ) -> Iterator[tuple[Expectation, slice, Array]]:
        """Their squares, chunk by chunk, so that memory does not grow with the runs."""
        width = partial(input_width, terms=self._terms, ulps=spread)
        for seed in seeds:
            moved = self._run_wide(Widening(seed, width))
            for name, due in self.results.items():
                if moved[name].shape != due.exact.shape:
                    continue  # A threshold on the data decides it.
                if np.may_share_memory(moved[name], due.exact):
                    raise CannotJudgeError(f"the reference writes each {name} over the last one")
                flat, exact = moved[name].reshape(-1), due.exact.reshape(-1)
                for part in chunks(flat.size):
                    with np.errstate(all="ignore"):
                        squares = np.subtract(flat[part], exact[part], dtype=np.float64)
                        squares *= squares
                        if not np.isfinite(squares.sum()):
                            squares[~np.isfinite(squares)] = 0
                    yield due, part, squares
            del moved

    def _refine(self) -> None:
        """Eight runs can miss an element's noise by chance, and miss a jump such as a ReLU's."""
        self._runs = total = _RUNS + _MORE_RUNS
        largest = {name: np.zeros(due.exact.size) for name, due in self.results.items()}
        for due in self.results.values():
            due.variance *= _RUNS / total
        for due, part, squares in self._deviations(range(_RUNS, total), _WIDER):
            due.variance.reshape(-1)[part] += squares / (_WIDER**2 * total)
            np.maximum(largest[due.name][part], squares, out=largest[due.name][part])
        for name, due in self.results.items():
            flat = due.variance.reshape(-1)
            # Where the change is smooth, its largest is within 4 deviations, and adds nothing.
            is_jump = largest[name] > flat * (4 * _WIDER) ** 2 / 2
            flat[is_jump] = largest[name][is_jump] / _JUMP**2

    def judge(self, values: Mapping[str, Array], slack: float = 1) -> list[ResultCheck]:
        """`values` has each of the reference's results."""
        is_early = self._runs < _RUNS
        found = [judge(due, values[n], slack, is_early) for n, due in self.results.items()]
        is_off = any(x.fault in ("bias", "edge", "tail", "noise") for x in found)
        is_clear = any(x.fault and x.error and abs(x.error.bias) > _CLEAR_BIAS for x in found)
        if is_early and (is_off or any(x.error is None for x in found)):
            self.complete()
        elif is_off and not is_clear and self._runs == _RUNS:
            self._refine()
        else:
            return found
        return self.judge(values, slack)
