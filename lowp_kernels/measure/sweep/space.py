"""Number the inputs of a sweep and divide them into *tasks*, which are stretches of those numbers.

An input follows from its number alone, so any machine can run any task.
"""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np

from lowp_kernels.accuracy.exact import chunks
from lowp_kernels.cases.case import Case, CaseOperand
from lowp_kernels.cases.label import EVERY, SAMPLED, Label, read_label
from lowp_kernels.cases.selection import Choice, expand
from lowp_kernels.measure.sweep.samples import sample
from lowp_kernels.numbers.formats import FORMATS, Array, dtype_name
from lowp_kernels.ops import OPS, find_op
from lowp_kernels.ops.op import Elementwise, Entry

_BLOCK = 1 << 18  # Inputs in one call of a kernel. The samples' bits depend on it.
_MOST_SWEPT = 2**32  # A larger space is sampled.
MOST_SAMPLES = 2**40  # A rough cap on `--samples`.
Block = tuple[int, list[Array]]


def _value_count(x: CaseOperand) -> int:
    """Count an operand's values: the integers of its range if it has one, or else every code."""
    return x.ends[1] - x.ends[0] if x.ends else 2 ** FORMATS[x.dtype]._bits


def _numbered(operands: Sequence[CaseOperand], numbers: Array) -> list[Array]:
    """Make the inputs with these numbers. The last operand's bits count up fastest."""
    arrays = []
    for place, operand in reversed(list(enumerate(operands))):
        codes = numbers
        if place:  # The first operand takes all that is left of the number.
            numbers, codes = np.divmod(numbers, _value_count(operand))
        if operand.ends:
            codes = codes.astype(np.int64) + operand.ends[0]
        arrays.append(codes.astype(f"u{np.dtype(operand.dtype).itemsize}").view(operand.dtype))
    return arrays[::-1]


@dataclass(frozen=True)
class Space:
    """All the inputs of the case's op, format and options, or a sample of them.

    Without a number of `samples`, it is sampled only if it is too large to sweep.
    """

    case: Case
    samples: int | None = None

    @property
    def elementwise(self) -> Elementwise:
        assert self.case.definition.elementwise
        return self.case.definition.elementwise

    @cached_property
    def _possible_inputs(self) -> int:
        return math.prod(_value_count(x) for x in self.case.operands)

    @property
    def _has_slow_reference(self) -> bool:
        return self.case.dtype in self.elementwise.mpfr_formats

    @property
    def count(self) -> int:
        """The number of inputs that are measured."""
        if self.samples or self._possible_inputs <= _MOST_SWEPT:
            return min(self.samples or _MOST_SWEPT, self._possible_inputs)
        # Rough choices, which make 32 or 64 tasks. The slow reference calls MPFR for each input.
        return 2**20 if self._has_slow_reference else 2**26

    @property
    def is_sampled(self) -> bool:
        return self.count < self._possible_inputs

    @property
    def label(self) -> Label:
        case = self.case
        kind = SAMPLED if self.is_sampled else EVERY
        # A label is the parts of a case's id. The last two are the layout and the threads.
        whole = Label.of(case.op, case.dtype, (self.count,), case.options, kind, "contiguous", "1")
        return read_label(whole.id)  # So that its options are those of a stored record.

    @property
    def _task_size(self) -> int:
        """The number of inputs in a task, which takes from a tenth of a second to about one."""
        return 1 << 15 if self._has_slow_reference else 1 << 20 if self.is_sampled else 1 << 22

    @property
    def tasks(self) -> int:
        return math.ceil(self.count / self._task_size)

    def blocks(self, task: int) -> Iterator[Block]:
        """Yield the task's inputs in blocks: the number of the first input, and the operands."""
        first = task * self._task_size
        for part in chunks(min(self._task_size, self.count - first), _BLOCK):
            start, count = first + part.start, part.stop - part.start
            if self.is_sampled:
                yield start, sample(self.case, start, count)
            else:
                # 32 bits are quicker, but `--samples` can cover a larger space whole.
                dtype = np.uint32 if self.count <= 2**32 else np.uint64
                yield start, _numbered(self.case.operands, np.arange(count, dtype=dtype) + start)


def choose_spaces(
    ops: Sequence[str], dtypes: Sequence[str], settings: Sequence[str], samples: int | None
) -> list[Space]:
    """List the spaces that the arguments of `lowp sweep` name. Raises ValueError or TypeError."""
    if samples is not None and not 1 <= samples <= MOST_SAMPLES:
        raise ValueError(f"--samples must be from 1 to {MOST_SAMPLES}, not {samples}")
    for setting in settings:
        if re.search(r"^[^=]*[._-](shape|input|layout)\s*=", setting, re.IGNORECASE):
            raise ValueError(f"{setting} cannot be set: a sweep has one shape and layout")
    entries = []
    for op, name in product(map(find_op, ops), dtypes):
        if not op.elementwise:
            names = ", ".join(name for name, other in OPS.items() if other.elementwise)
            raise ValueError(f"{op.name} is not elementwise. A sweep takes {names}")
        dtype = op.format_of(op.main, dtype_name(name, argument="--dtype"))
        # The shape is a placeholder, as each block of inputs brings its own.
        entries += [(op, Entry(dtype, (1,), x)) for x in op.elementwise.swept_options(dtype)]
    return [Space(case, samples) for case in expand(entries, Choice(ops, settings=settings))]
