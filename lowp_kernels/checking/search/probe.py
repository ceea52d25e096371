"""Questions about a reference, which are answered by running it eagerly on changed inputs.

An *outcome* stands for the reference's outputs on one input: equal outputs have equal outcomes. It
is None if the reference raises, or gives a NaN or an infinity where it gave none before.
"""

import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from hashlib import blake2b
from typing import Any, NamedTuple

import numpy as np

from lowp_kernels.accuracy.widening import Widening
from lowp_kernels.checking.holdings import Function, Holdings, Inputs
from lowp_kernels.checking.program import Program, map_operands
from lowp_kernels.checking.reference import CannotJudgeError, Reference
from lowp_kernels.checking.search.domain import values_of
from lowp_kernels.checking.search.operands import Arguments
from lowp_kernels.numbers.arrays import is_tensor

_FEWEST_BYTES = 4
"""A smaller result, such as a 16-bit loss, is often equal by chance. It is taken in float64."""


class Outcome(NamedTuple):
    shapes: dict[str, tuple[int, ...]]
    digests: tuple[bytes, ...]


def _is_on_device(x: Any) -> bool:
    return is_tensor(x) and not x.is_cpu


class Probe:
    """Runs the reference without the kernel, which might not survive what the reference rejects."""

    def __init__(self, function: Function, arguments: Arguments) -> None:
        self._function, self._arguments = function, arguments
        self.holdings = Holdings(function, arguments.inputs)
        # On a GPU, an index that is out of range spoils the process. On the host it only raises.
        has_indices = any(not (x.format or "mask" in x.domain) for x in arguments.operands.values())
        arrays = *(x.array for x in arguments.operands.values()), *self.holdings.arrays.values()
        self.uses_the_host = has_indices and any(map(_is_on_device, arrays))
        self._finite: dict[str, bool] = {}
        self._outcomes: dict[tuple[str, ...], Outcome | None] = {}
        self.given = self.outcome([])
        """The outcome on the caller's input."""

    @contextmanager
    def _placed(self, inputs: Inputs) -> Iterator[Inputs]:
        with ExitStack() as stack:
            stack.enter_context(warnings.catch_warnings(action="ignore"))
            if self.uses_the_host:
                for x in filter(_is_on_device, self.holdings.arrays.values()):
                    stack.callback(setattr, x, "data", x.data)
                    x.data = x.data.cpu()
                inputs = map_operands(lambda x: x.cpu() if is_tensor(x) else x, inputs)
            yield inputs

    def _run(self, lines: Sequence[str], function: Function) -> Outcome | None:
        with self._placed(self._arguments.after(lines)) as inputs:
            try:
                reference = Reference(function, Program(inputs, grad=False))
            except CannotJudgeError:
                return None
            # A cache that it writes to keeps any NaN that it had, though no result reads that.
            names = reference.result_names or list(reference.eager)
            outputs = reference.eager
            if sum(outputs[name].nbytes for name in names) < _FEWEST_BYTES:
                with suppress(CannotJudgeError):
                    outputs = reference.run_wide(Widening())
        digests = []
        for name in names:
            values = values_of(outputs[name])
            is_finite = bool(np.isfinite(values_of(reference.eager[name])).all())
            if self._finite.setdefault(name, is_finite) and not is_finite:
                return None
            unsigned_zeros = np.ascontiguousarray(values + values.dtype.type(0))
            digests.append(blake2b(unsigned_zeros.tobytes()).digest())
        return Outcome({name: reference.eager[name].shape for name in names}, tuple(digests))

    def outcome(self, lines: Sequence[str]) -> Outcome | None:
        """Give the outcome on the input that some lines make."""
        if (key := tuple(lines)) not in self._outcomes:
            self._outcomes[key] = self._run(lines, self._function)
        return self._outcomes[key]

    def is_affected_by(self, lines: Sequence[str]) -> bool:
        return self.outcome(lines) not in (None, self.given)

    def is_affected_throughout(self, lines: Sequence[str]) -> bool:
        """Say whether some lines change every one of the results."""
        given, outcome = self.given, self.outcome(lines)
        return bool(given and outcome and not set(given.digests) & set(outcome.digests))

    def ignores(self, name: str) -> bool:
        """Say whether the reference never looks at an argument, which is then the kernel's own."""
        return self.given is not None and self.outcome([f"{name} = object()"]) == self.given

    def calls(self) -> list[tuple[str, Sequence[object], dict[str, object]]]:
        """List the reference's calls of torch, with None for each tensor among their arguments."""
        if not (torch := sys.modules.get("torch")):
            return []
        calls = []

        def plain(x: object) -> object:
            return x if isinstance(x, int) else None

        class Spy(torch.overrides.TorchFunctionMode):  # type: ignore[name-defined,misc]
            def __torch_function__(
                self, func: Callable[..., object], types: object, args: Any = (), kwargs: Any = None
            ) -> object:
                options = {key: plain(x) for key, x in (kwargs or {}).items()}
                calls.append((getattr(func, "__name__", ""), list(map(plain, args)), options))
                return func(*args, **(kwargs or {}))

        function = self._function

        def spied(*args: object, **kwargs: object) -> object:
            with Spy():
                return function(*args, **kwargs)

        self._run([], spied)
        return calls  # type: ignore[return-value]
