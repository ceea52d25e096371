"""The inputs of a sweep, numbered, so that any part of them can be made anywhere."""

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
from lowp_kernels.numbers.formats import ALL_FORMATS, Array, dtype_name
from lowp_kernels.ops import OPS, find_op
from lowp_kernels.ops.op import Elementwise, Entry

_BLOCK = 1 << 18
_MOST_SWEPT = 2**32
MOST_SAMPLES = 2**40

Block = tuple[int, list[Array]]
"""The number of its first input, and its operands."""


def _choices(x: CaseOperand) -> int:
    return x.ends[1] - x.ends[0] if x.ends else 2 ** ALL_FORMATS[x.dtype]._bits


def _numbered(operands: Sequence[CaseOperand], numbers: Array) -> list[Array]:
    """The last operand changes fastest."""
    found = []
    for index, x in reversed(list(enumerate(operands))):
        codes = numbers
        if index:
            numbers, codes = np.divmod(numbers, _choices(x))
        if x.ends:
            codes = codes.astype(np.int64) + x.ends[0]
        found.append(codes.astype(f"u{np.dtype(x.dtype).itemsize}").view(x.dtype))
    return found[::-1]


@dataclass(frozen=True)
class Space:
    case: Case
    """Any case of the op, format and options. Its shape and kind of input do not count."""
    samples: int | None = None
    """By default the space is sampled only if it must be."""

    @property
    def elementwise(self) -> Elementwise:
        assert self.case.definition.elementwise
        return self.case.definition.elementwise

    @cached_property
    def size(self) -> int:
        return math.prod(_choices(x) for x in self.case.operands)

    @property
    def _is_slow(self) -> bool:
        return self.case.dtype in self.elementwise.mpfr_formats

    @property
    def count(self) -> int:
        usual = self.size if self.size <= _MOST_SWEPT else 2**20 if self._is_slow else 2**26
        return min(self.samples or usual, self.size)

    @property
    def is_sampled(self) -> bool:
        return self.count < self.size

    @property
    def label(self) -> Label:
        case, kind = self.case, SAMPLED if self.is_sampled else EVERY
        whole = Label.of(case.op, case.dtype, (self.count,), case.options, kind, "contiguous", "1")
        return read_label(whole.id)

    @property
    def _task_size(self) -> int:
        """From a tenth of a second of work to about one."""
        return 1 << 15 if self._is_slow else 1 << 20 if self.is_sampled else 1 << 22

    @property
    def tasks(self) -> int:
        return -(-self.count // self._task_size)

    def blocks(self, task: int) -> Iterator[Block]:
        first = task * self._task_size
        for part in chunks(min(self._task_size, self.count - first), _BLOCK):
            start, count = first + part.start, part.stop - part.start
            if self.is_sampled:
                yield start, sample(self.case, start, count)
            else:
                yield start, _numbered(self.case.operands, np.arange(count, dtype="u4") + start)


def choose_spaces(
    ops: Sequence[str], dtypes: Sequence[str], settings: Sequence[str], samples: int | None
) -> list[Space]:
    """From text as typed. Raises ValueError or TypeError."""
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
        entries += [(op, Entry(dtype, (1,), own)) for own in op.elementwise.swept_options(dtype)]
    choice = Choice(ops, settings=settings)
    return [Space(case, samples) for case in expand(entries, choice)]
