"""One task of a sweep, in a worker process. Its kernels share the inputs and the reference."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np

from lowp_kernels.accuracy.error import measure_error
from lowp_kernels.accuracy.exact import Exact
from lowp_kernels.measure.sweep.figures import BINS, NO_ANGLE, Findings, KernelFindings
from lowp_kernels.measure.sweep.space import Block, Space
from lowp_kernels.measure.timing import limit_threads
from lowp_kernels.measure.validity import Arguments, failure_of
from lowp_kernels.numbers.arrays import as_bits, number_text
from lowp_kernels.numbers.formats import Array
from lowp_kernels.ops.op import Call, Op
from lowp_kernels.plugin._discovery import load
from lowp_kernels.plugin._kernel import BoundKernel
from lowp_kernels.support.fpenv import ieee_arithmetic

KernelName = tuple[str, str]
"""A backend's source, and an accuracy class."""


def _binades(x: Array) -> Array:
    return (x.astype(np.float64).view(np.uint64) >> 52).view(np.int64)


@ieee_arithmetic()
def _bins(by_angle: bool, first: Array, exact: Exact, is_in_order: bool) -> Array | int:
    """Each input's bin, or the one that they all share."""
    if by_angle:
        angle = exact.rounded.astype(np.float64) + np.ldexp(exact.offset, exact.spacing)
        # The slight shift keeps the diagonals and axes, whose offsets are rounded, in one bin.
        degrees = np.floor(np.degrees(angle) + 1e-5).clip(-180, 179) + 180
        return np.nan_to_num(degrees, nan=NO_ANGLE).astype(np.int64)
    low, high = _binades(first[[0, -1]])
    return int(low) if is_in_order and low == high else _binades(first)


class _Scorer:
    """Runs one kernel on a task's blocks, and adds up what it finds."""

    def __init__(self, kernel: KernelName) -> None:
        (self._source, self._accuracy), self._backend = kernel, load(kernel[0])
        self._ulp, self._wrong = np.zeros(BINS), np.zeros(BINS, np.int64)
        self._found = KernelFindings()

    def _watch(self, bins: Array | int, part: slice, errors: Array, wrong: Array) -> None:
        if isinstance(bins, int):
            self._ulp[bins] = max(self._ulp[bins], errors.max())
            self._wrong[bins] += np.count_nonzero(wrong)
        else:
            np.maximum.at(self._ulp, bins[part], errors)
            np.add.at(self._wrong, bins[part][wrong], 1)

    def score(
        self, op: Op, call: Call, block: Block, due: Sequence[Exact], bins: Array | int
    ) -> None:
        if self._found.status != "ok":
            return
        start, operands = block
        try:
            kernel = BoundKernel(self._backend, op, call, self._accuracy)
            arguments = Arguments(kernel, operands, [x.copy() for x in operands])
            outputs = kernel.outputs(kernel.function(*arguments.values))
            arguments.check_unchanged()
        except (Exception, SystemExit) as failure:
            self._found = KernelFindings(*failure_of(failure, self._source))
            return
        for result, exact in zip(outputs, due, strict=True):
            error, worst = measure_error(result, exact, partial(self._watch, bins))
            assert worst
            inputs = [number_text(x[worst.position]) for x in operands]
            worst = replace(worst, position=start + worst.position)
            found = KernelFindings(errors={exact.name: error}, worst=worst, worst_inputs=inputs)
            self._found.add(found)

    def finish(self, task: int, counts: Array) -> KernelFindings:
        used = np.flatnonzero(counts).tolist()
        bins = {n: (int(counts[n]), float(self._ulp[n]), int(self._wrong[n])) for n in used}
        return replace(self._found, tasks={task}, bins=bins)


@ieee_arithmetic()
def _checksum(x: Array) -> int:
    """A NaN's sign and payload differ between processors."""
    bits = as_bits(x) * ~np.isnan(x)
    return int(bits.sum(dtype=np.promote_types(bits.dtype, np.uint32)))


@cache
def _prepare_process() -> None:
    limit_threads(1)
    # Freeing a large block stops glibc from giving each small one back to the system.
    np.empty(30 << 20, np.uint8)


def measure_task(space: Space, kernels: Mapping[int, KernelName], task: int) -> Findings:
    case, op, is_sampled = space.case, space.case.definition, space.is_sampled
    scorers = {number: _Scorer(kernel) for number, kernel in kernels.items()}
    _prepare_process()
    counts, checksums = np.zeros(BINS, np.int64), [task]
    for start, operands in space.blocks(task):
        call = op.bind([(x.dtype, x.shape) for x in operands], **case.arguments)
        due = op.evaluate(call, *operands)
        checksums += map(_checksum, [*(x.rounded for x in due), *(operands if is_sampled else ())])
        bins = _bins(space.elementwise.gives_angle, operands[0], due[0], not is_sampled)
        if isinstance(bins, int):
            counts[bins] += operands[0].size
        else:
            counts += np.bincount(bins, minlength=BINS)
        for scorer in scorers.values():
            scorer.score(op, call, (start, operands), due, bins)
    fingerprint = int.from_bytes(hashlib.sha256(repr(checksums).encode()).digest()[:8])
    return Findings({n: s.finish(task, counts) for n, s in scorers.items()}, {task: fingerprint})
