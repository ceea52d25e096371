"""One task of a sweep, in a worker process. Its kernels share the inputs and the reference."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, cast

import numpy as np

from lowp_kernels.arrays import as_bits
from lowp_kernels.formats import Array
from lowp_kernels.measure.calling import (
    InvalidKernelError,
    as_arguments,
    as_output,
    failure_of,
    limit_threads,
    on_host,
)
from lowp_kernels.measure.case import Case
from lowp_kernels.measure.detail import number_text
from lowp_kernels.measure.sweep.figures import BINS, NO_ANGLE, Figures, Findings, Worst
from lowp_kernels.measure.sweep.space import Space
from lowp_kernels.ops import find_op
from lowp_kernels.ops.definition import Call
from lowp_kernels.ops.error import measure_error, worst_of
from lowp_kernels.ops.exact import Exact, exact_text
from lowp_kernels.plugin._discovery import load
from lowp_kernels.plugin._dispatch import bind_kernel
from lowp_kernels.support.fpenv import ieee_arithmetic

Entrant = tuple[str, str]
"""A backend's source, and an accuracy class."""


def is_by_angle(op: str) -> bool:
    return op == "atan2"


def _binades(x: Array) -> Array:
    return (x.astype(np.float64).view(np.uint64) >> 52).view(np.int64)


@ieee_arithmetic()
def _bins(op: str, first: Array, exact: Exact, is_in_order: bool) -> Array | int:
    """Each input's bin, or the one that they all share."""
    if is_by_angle(op):
        angle = exact.rounded.astype(np.float64) + np.ldexp(exact.offset, exact.spacing)
        # The slight shift keeps the diagonals and axes, whose offsets are rounded, in one bin.
        degrees = np.floor(np.degrees(angle) + 1e-5).clip(-180, 179) + 180
        return np.nan_to_num(degrees, nan=NO_ANGLE).astype(np.int64)
    low, high = _binades(first[[0, -1]])
    return int(low) if is_in_order and low == high else _binades(first)


class _Scorer:
    def __init__(self, case: Case, entrant: Entrant) -> None:
        self._source, self._backend = entrant[0], load(entrant[0])
        self._kernel = bind_kernel(
            self._backend, find_op(case.op), case.dtype, case.call, entrant[1]
        )
        self._ulp, self._wrong = np.zeros(BINS), np.zeros(BINS, np.int64)
        self.figures = Figures()

    def _run(self, operands: Sequence[Array], call: Call) -> Array | None:
        try:
            copies = as_arguments(self._backend, [x.copy() for x in operands])
            result = as_output(self._kernel(*copies), call)
            if not all(map(np.array_equal, map(as_bits, on_host(copies)), map(as_bits, operands))):
                raise InvalidKernelError("wrote to its input")
        except (Exception, SystemExit) as error:
            status, reason = failure_of(error, self._source)
            self.figures = Figures(cast(Any, status), reason)
            return None
        return result

    def score(
        self, start: int, operands: Sequence[Array], call: Call, exact: Exact, bins: Array | int
    ) -> None:
        figures = self.figures
        if figures.status != "ok" or (result := self._run(operands, call)) is None:
            return

        def watch(part: slice, errors: Array, wrong: Array) -> None:
            if isinstance(bins, int):
                self._ulp[bins] = max(self._ulp[bins], errors.max())
                self._wrong[bins] += np.count_nonzero(wrong)
            else:
                np.maximum.at(self._ulp, bins[part], errors)
                np.add.at(self._wrong, bins[part][wrong], 1)
            rank, here = worst_of(errors, wrong)
            if figures.worst is None or rank > figures.worst.rank[:2]:
                at = part.start + here
                inputs = [number_text(x[at]) for x in operands]
                rounded, got = (repr(float(x[at])) for x in (exact.rounded, result))
                figures.worst = Worst(
                    *rank, start + at, inputs, exact_text(exact, at), rounded, got
                )

        figures.special_mismatches += measure_error(result, exact, watch).special_mismatches

    def finish(self, task: int, counts: Array) -> Figures:
        used = np.flatnonzero(counts).tolist()
        bins = {n: (int(counts[n]), float(self._ulp[n]), int(self._wrong[n])) for n in used}
        return replace(self.figures, tasks={task}, bins=bins)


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


def measure_task(space: Space, entrants: Mapping[int, Entrant], task: int) -> Findings:
    case, op, is_sampled = Case.from_id(space.case_id), space.op, space.is_sampled
    scorers = {number: _Scorer(case, entrant) for number, entrant in entrants.items()}
    _prepare_process()
    counts, checksums = np.zeros(BINS, np.int64), [task]
    bind = cache(lambda shape: op.bind(case.dtype, shape, **case.options))
    for start, operands in space.blocks(task):
        call = bind(operands[0].shape)
        exact = op.reference(call, *operands)
        checksums += map(_checksum, [exact.rounded, *(operands if is_sampled else ())])
        bins = _bins(op.name, operands[0], exact, not is_sampled)
        if isinstance(bins, int):
            counts[bins] += operands[0].size
        else:
            counts += np.bincount(bins, minlength=BINS)
        for scorer in scorers.values():
            scorer.score(start, operands, call, exact, bins)
    fingerprint = int.from_bytes(hashlib.sha256(repr(checksums).encode()).digest()[:8])
    return Findings({n: s.finish(task, counts) for n, s in scorers.items()}, {task: fingerprint})
