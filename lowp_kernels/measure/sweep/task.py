"""Run one task of a sweep in a worker process: the reference once, and then every kernel.

A *task* is a numbered stretch of the sweep's inputs, and a *block* is the part of it that goes into
one call. Errors are also counted in *bins*: one for each binade, or for each degree of an angle.
"""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np

from lowp_kernels.accuracy.error import measure_error
from lowp_kernels.accuracy.exact import Exact
from lowp_kernels.measure.failures import failure_of
from lowp_kernels.measure.guards import GuardedInput
from lowp_kernels.measure.subject import Subject
from lowp_kernels.measure.sweep.findings import BINS, NO_ANGLE, Findings, KernelFindings
from lowp_kernels.measure.sweep.space import Block, Space
from lowp_kernels.measure.timed_kernel import limit_threads
from lowp_kernels.numbers.arrays import as_bits, number_text
from lowp_kernels.numbers.formats import Array
from lowp_kernels.ops.op import Call, Op
from lowp_kernels.plugin._discovery import load
from lowp_kernels.plugin._kernel import BoundKernel
from lowp_kernels.support.fpenv import ieee_arithmetic

Kernels = Mapping[int, tuple[str, str]]
"""For each kernel's number in the sweep, its backend's name or file, and its accuracy class."""


def _binades(x: Array) -> Array:
    """Give each value's binade, as the sign and exponent bits that it has in float64."""
    return (x.astype(np.float64).view(np.uint64) >> 52).view(np.int64)


@ieee_arithmetic()
def _bins(by_angle: bool, first: Array, exact: Exact, is_in_order: bool) -> Array | int:
    """Find each input's bin, by angle or by the first operand's binade, or the one they share."""
    if by_angle:
        angle = exact.rounded.astype(np.float64) + np.ldexp(exact.offset, exact.spacing)
        # The slight shift keeps the diagonals and axes, whose offsets are rounded, in one bin.
        degrees = np.floor(np.degrees(angle) + 1e-5).clip(-180, 179) + 180
        return np.nan_to_num(degrees, nan=NO_ANGLE).astype(np.int64)
    # If the inputs count up by their bits, the two ends tell whether all share a binade.
    low, high = _binades(first[[0, -1]])
    return int(low) if is_in_order and low == high else _binades(first)


class _Scorer:
    """One kernel's errors on the blocks of a task, as a whole and in each bin."""

    def __init__(self, source: str, accuracy: str) -> None:
        self._source, self._accuracy = source, accuracy
        self._backend = load(source)
        self._max_ulp, self._wrong = np.zeros(BINS), np.zeros(BINS, np.int64)
        self.findings = KernelFindings()

    def _add_to_bins(self, bins: Array | int, part: slice, ulps: Array, is_wrong: Array) -> None:
        if isinstance(bins, int):
            self._max_ulp[bins] = max(self._max_ulp[bins], ulps.max())
            self._wrong[bins] += np.count_nonzero(is_wrong)
        else:
            np.maximum.at(self._max_ulp, bins[part], ulps)
            np.add.at(self._wrong, bins[part][is_wrong], 1)

    def score(
        self, op: Op, call: Call, block: Block, exacts: Sequence[Exact], bins: Array | int
    ) -> None:
        """Run the kernel on the block and add its errors, or else note how it failed."""
        start, operands = block
        try:
            kernel = Subject.of_kernel(BoundKernel(self._backend, op, call, self._accuracy))
            given = GuardedInput(kernel, operands, [x.copy() for x in operands])
            outputs = kernel.outputs(kernel.function(*given.arguments))
            given.require_unchanged()
        except (Exception, SystemExit) as failure:
            self.findings = KernelFindings(*failure_of(failure, self._source))
            return
        for output, exact in zip(outputs, exacts, strict=True):
            error, worst = measure_error(output, exact, partial(self._add_to_bins, bins))
            assert worst
            inputs = [number_text(x[worst.position]) for x in operands]
            worst = replace(worst, position=start + worst.position)
            errors = {exact.name: error}
            self.findings.add(KernelFindings(errors=errors, worst=worst, worst_inputs=inputs))

    def finish(self, task: int, counts: Array) -> KernelFindings:
        """Give the findings of the task, in which each bin had `counts` inputs."""
        used = np.flatnonzero(counts).tolist()
        bins = {n: (int(counts[n]), float(self._max_ulp[n]), int(self._wrong[n])) for n in used}
        return replace(self.findings, tasks={task}, bins=bins)


@ieee_arithmetic()
def _checksum(x: Array) -> int:
    """Sum the array's bits, but for NaNs, whose signs and payloads differ between processors."""
    bits = as_bits(x) * ~np.isnan(x)
    return int(bits.sum(dtype=np.promote_types(bits.dtype, np.uint32)))


@cache
def _prepare_process() -> None:
    limit_threads(1)
    # Once glibc has freed an allocation of up to 32 MiB, it keeps smaller ones for reuse. That
    # spares every temporary array its page faults.
    np.empty(30 << 20, np.uint8)


def measure_task(space: Space, kernels: Kernels, task: int) -> Findings:
    """Measure the kernels' errors on the task's inputs, and hash the inputs and exact values."""
    op = space.case.definition
    scorers = {number: _Scorer(*kernel) for number, kernel in kernels.items()}
    _prepare_process()
    counts = np.zeros(BINS, np.int64)
    checksums = [task]
    for start, operands in space.blocks(task):
        call = op.bind([(x.dtype, x.shape) for x in operands], **space.case.arguments)
        exacts = op.evaluate(call, *operands)
        checksums += [_checksum(exact.rounded) for exact in exacts]
        if space.is_sampled:  # Otherwise the task's number fixes the inputs.
            checksums += map(_checksum, operands)
        bins = _bins(space.elementwise.gives_angle, operands[0], exacts[0], not space.is_sampled)
        if isinstance(bins, int):
            counts[bins] += operands[0].size
        else:
            counts += np.bincount(bins, minlength=BINS)
        for scorer in scorers.values():
            if scorer.findings.status == "ok":
                scorer.score(op, call, (start, operands), exacts, bins)
    fingerprint = int.from_bytes(hashlib.sha256(repr(checksums).encode()).digest()[:8])
    return Findings({n: x.finish(task, counts) for n, x in scorers.items()}, {task: fingerprint})
