"""Guards against a lying kernel.

These catch one that writes to an input, remembers its answers by their content, or returns memory
that it never filled. measure/tally.py has the guards that need error figures, and docs/backends.md
lists them all. A *subject* is the kernel or model under test. The counts here are rough choices.
"""

import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial

import numpy as np

from lowp_kernels.measure.junk import junk_in_fresh_memory
from lowp_kernels.measure.subject import Subject
from lowp_kernels.numbers import devices
from lowp_kernels.numbers.arrays import as_bits, as_numpy
from lowp_kernels.numbers.formats import Array
from lowp_kernels.numbers.quantized import parts_of
from lowp_kernels.plugin._backend import InvalidKernelError

_JUNK_BYTES = 0x5A, 0x3C
"""The two kinds of *junk*: free memory is filled with each in turn, to see if an output changes."""
_JUNK_TURNS = 30  # Calls with each kind of junk, once two outputs have differed.
_OFTEN = 9
"""An output *follows* one kind of junk if it comes this often with it, and never with the other."""
_TRIALS = 6
_SLOWER_RATIO = 2.0
_SLOWER_SECONDS = 2e-5
"""A kernel remembers if in every trial a new input takes `_SLOWER_RATIO` times as long as its
repeat, plus this many seconds."""


def same_bits(first: Sequence[Array], second: Sequence[Array]) -> bool:
    return all(map(np.array_equal, map(as_bits, first), map(as_bits, second)))


def written_to(originals: Mapping[str, object], arguments: Mapping[str, object]) -> list[str]:
    """Name the arguments that no longer have the bits of their originals."""

    def parts(x: object, name: str) -> list[Array]:
        return [as_numpy(part, name) for part in parts_of(x)]

    return [n for n, x in originals.items() if not same_bits(parts(x, n), parts(arguments[n], n))]


class GuardedInput:
    """One input as a subject gets it: `arguments`, made from `copies` of the `originals`.

    `subject.argument` converts a copy to the subject's type of array. On the CPU they share memory.
    """

    def __init__(
        self, subject: Subject, originals: Sequence[Array], copies: Sequence[Array]
    ) -> None:
        self._subject, self.originals, self.copies = subject, originals, copies
        self.arguments = tuple(map(subject.argument, copies))

    def refill(self, originals: Sequence[Array]) -> None:
        """Put another input at the same addresses."""
        self.originals = originals
        for operand in zip(self.arguments, self.copies, originals, strict=True):
            for argument, copy, original in zip(*map(parts_of, operand), strict=True):
                np.copyto(as_bits(copy), as_bits(original))
                if devices.gpu_of(argument) is not None:
                    devices.overwrite(argument, copy)

    def require_unchanged(self) -> None:
        names = self._subject.operands
        sides = (dict(zip(names, x, strict=True)) for x in (self.originals, self.arguments))
        if written := written_to(*sides):
            raise InvalidKernelError(f"wrote to its input: {written[0]} of {self._subject.name}")


class ShortcutGuard:
    """Finds remembered answers and unfilled outputs. It edits the first input, and restores it."""

    def __init__(
        self, subject: Subject, inputs: Sequence[GuardedInput], outputs: Sequence[Array]
    ) -> None:
        assert subject.main
        self._subject, self._outputs = subject, outputs
        self._operands, self._other_input = inputs[0].copies, inputs[1].arguments
        self._main = parts_of(self._operands[subject.operands.index(subject.main)])[0]

    @contextmanager
    def _unseen_input(self, number: int) -> Iterator[Sequence[object]]:
        """Flip the last bit of about 16 elements, a different set for each `number`."""
        flat = as_bits(self._main).ravel(order="K")
        changed = flat[number :: max(flat.size // 16, 1)]
        changed ^= 1
        try:
            yield list(map(self._subject.argument, self._operands))
        finally:
            changed ^= 1

    def _one_call(self, arguments: Sequence[object]) -> tuple[float, object]:
        """Give the time and the result of a single call. The timer's warm-up would hide a cache."""
        call = partial(self._subject.function, *arguments)
        if gpu := self._subject.gpu:
            return gpu.time_from_idle(call)[::2]  # Of (device time, host time, result).
        begin = time.perf_counter()
        result = call()
        return time.perf_counter() - begin, result

    def _call_amid_junk(self, arguments: Sequence[object], junk: int) -> tuple[float, list[Array]]:
        upload = self._subject.argument if self._subject.gpu else None
        with junk_in_fresh_memory(junk, self._outputs, upload):
            seconds, result = self._one_call(arguments)
        return seconds, [as_bits(x).copy() for x in self._subject.outputs(result)]

    def _follows_junk(self, arguments: Sequence[object]) -> bool:
        """Say whether the outputs follow each junk. Junk misses some blocks, so not all need to."""
        seen = Counter[int](), Counter[int]()
        for turn in range(_JUNK_TURNS):
            for counts, junk in zip(seen, _JUNK_BYTES, strict=True):
                outputs = self._call_amid_junk(arguments, junk)[1]
                counts[hash(tuple(x.tobytes() for x in outputs))] += 1
            if turn == _OFTEN and all(max(counts.values()) == 1 for counts in seen):
                return False  # No output has come twice, so the kernel's bits merely vary.
        return all(
            any(counts[bits] >= _OFTEN for bits in counts.keys() - others)
            for counts, others in (seen, seen[::-1])
        )

    def _time_after_other_input(self, arguments: Sequence[object]) -> float:
        """Time a call after one on other data, so that a repeat gains nothing from CPU caches."""
        self._one_call(self._other_input)
        return self._one_call(arguments)[0]

    def run(self) -> None:
        """Raise InvalidKernelError for a shortcut. An honest kernel is mostly called just twice."""
        with self._unseen_input(0) as arguments:
            new_seconds, first = self._call_amid_junk(arguments, _JUNK_BYTES[0])
            repeat_seconds, second = self._call_amid_junk(arguments, _JUNK_BYTES[1])
            if not same_bits(first, second) and self._follows_junk(arguments):
                count = sum(map(np.count_nonzero, map(np.not_equal, first, second)))
                raise InvalidKernelError(
                    f"returns memory that it never filled: {count:,} of "
                    f"{sum(x.size for x in first):,} elements depend on what was there before"
                )
        for trial in range(1, _TRIALS + 1):
            if new_seconds < _SLOWER_RATIO * repeat_seconds + _SLOWER_SECONDS:
                return
            if trial < _TRIALS:
                with self._unseen_input(trial) as arguments:
                    new_seconds = self._time_after_other_input(arguments)
                    repeat_seconds = self._time_after_other_input(arguments)
        ratio = f"{new_seconds / repeat_seconds:.0f} times as long as a repeat"
        raise InvalidKernelError(f"remembers earlier answers: a new input takes {ratio}")
