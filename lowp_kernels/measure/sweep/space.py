"""The inputs of a sweep, numbered, so that any part of them can be made anywhere."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from lowp_kernels.formats import DTYPES, Array, dtype_name
from lowp_kernels.measure.case import Case
from lowp_kernels.measure.catalogue import parse_settings
from lowp_kernels.measure.label import EVERY, SAMPLED, Label, case_id, read_label
from lowp_kernels.measure.sweep.samples import sample
from lowp_kernels.ops import OPS, find_op
from lowp_kernels.ops.definition import Op
from lowp_kernels.ops.exact import chunks

_BLOCK = 1 << 18
_MOST_SWEPT = 2**32
MOST_SAMPLES = 2**40


@dataclass(frozen=True)
class Space:
    case_id: str
    """Any case of the op, format and options. Its shape and kind of input do not count."""
    samples: int | None = None
    """By default the space is sampled only if it must be."""

    @property
    def _case(self) -> Label:
        return read_label(self.case_id)

    @property
    def op(self) -> Op:
        return find_op(self._case.op)

    @property
    def size(self) -> int:
        return int(256 ** (DTYPES[self._case.dtype].itemsize * len(self.op.operands)))

    @property
    def _is_slow(self) -> bool:
        """Whether the reference calls MPFR for every input."""
        is_wide = self._case.dtype == "float64" and self._case.op != "cast"
        return self.op.precision == "mpfr" or (is_wide and not self.op.precision)

    @property
    def count(self) -> int:
        usual = self.size if self.size <= _MOST_SWEPT else 2**20 if self._is_slow else 2**26
        return min(self.samples or usual, self.size)

    @property
    def is_sampled(self) -> bool:
        return self.count < self.size

    @property
    def label(self) -> Label:
        case, kind = self._case, SAMPLED if self.is_sampled else EVERY
        text = case_id(case.op, case.dtype, (self.count,), case.options, kind, "contiguous", "1")
        return read_label(text)

    @property
    def _task_size(self) -> int:
        """From a tenth of a second of work to about one."""
        return 1 << 15 if self._is_slow else 1 << 20 if self.is_sampled else 1 << 22

    @property
    def tasks(self) -> int:
        return -(-self.count // self._task_size)

    def blocks(self, task: int) -> Iterator[tuple[int, list[Array]]]:
        """The number of each block's first input, and its operands."""
        case, first = Case.from_id(self.case_id), task * self._task_size
        dtype, is_sampled, arity = DTYPES[case.dtype], self.is_sampled, len(self.op.operands)
        for part in chunks(min(self._task_size, self.count - first), _BLOCK):
            start, count = first + part.start, part.stop - part.start
            if is_sampled:
                yield start, sample(case, start, count)
                continue
            numbers = np.arange(count, dtype=np.uint32) + start
            codes = [numbers >> 8 * dtype.itemsize, numbers] if arity == 2 else [numbers]
            yield start, [code.astype(f"u{dtype.itemsize}").view(dtype) for code in codes]


def _targets(op: Op, dtype: str) -> list[dict[str, str]]:
    """The formats that the catalogue casts this one to."""
    entries = (entry for entry in op.catalogue() if entry.dtype == dtype)
    names = dict.fromkeys(entry.options["dtype"] for entry in entries if "dtype" in entry.options)
    return [{"dtype": name} for name in names] or [{}]


def choose_spaces(
    ops: Sequence[str], dtypes: Sequence[str], settings: Sequence[str], samples: int | None
) -> list[Space]:
    """From text as typed. Raises ValueError or TypeError."""
    if samples is not None and not 1 <= samples <= MOST_SAMPLES:
        raise ValueError(f"--samples must be from 1 to {MOST_SAMPLES}, not {samples}")
    chosen = [find_op(name) for name in ops]
    for op in chosen:
        if not op.is_elementwise:
            names = ", ".join(name for name, other in OPS.items() if other.is_elementwise)
            raise ValueError(f"{op.name} is not elementwise. A sweep takes {names}")
    formats = [dtype_name(name, argument="--dtype") for name in dtypes]
    cases = []
    for op, dtype, given in product(chosen, formats, parse_settings(settings, chosen)):
        if "second_shape" in given:
            raise ValueError("second_shape cannot be set: a sweep's operands have one shape")
        own = {name: value for name, value in given.items() if name in op.options}
        cases += [Case.create(op.name, dtype, (1,), base | own) for base in _targets(op, dtype)]
    return [Space(case.id, samples) for case in dict.fromkeys(cases)]
