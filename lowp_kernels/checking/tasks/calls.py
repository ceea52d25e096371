"""Calls either model of `lowp check`: once under guard, or again and again for the timer.

The reference model, the *task*, may write in place to its arguments and to what it holds. That is
its *state*, and an *output* is a result or a piece of state. *Junk* is a byte that fills fresh
memory and the bands around each argument.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from lowp_kernels.checking.bands import Banded
from lowp_kernels.checking.check import mismatch_in
from lowp_kernels.checking.holdings import Holdings
from lowp_kernels.checking.program import on_host, operands, results_of
from lowp_kernels.checking.state import Snapshot
from lowp_kernels.checking.tasks.setup import Setup
from lowp_kernels.measure.gpu import gpu_for
from lowp_kernels.measure.junk import junk_in_fresh_memory
from lowp_kernels.measure.subject import Subject
from lowp_kernels.numbers import devices
from lowp_kernels.numbers.arrays import as_numpy, numpy_to_tensor
from lowp_kernels.numbers.formats import Array
from lowp_kernels.numbers.trees import float_format, map_leaves
from lowp_kernels.plugin._backend import Backend, InvalidKernelError


def on_device(arguments: Sequence[object], device: str) -> list[object]:
    return map_leaves(lambda x: numpy_to_tensor(x).to(device), list(arguments))


class ModelCalls:
    """Calls a model that no call has changed yet. `names` has its own names for the task's."""

    def __init__(self, model: torch.nn.Module, setup: Setup, names: Mapping[str, str]) -> None:
        self._model, self._setup = model, setup
        self._held = {name: names.get(name, name) for name in setup.held_state}
        self._snapshot = Snapshot(holdings := Holdings(model))
        self._snapshot.keep(name for name in self._held.values() if name in holdings.arrays)

    def _reset(self) -> None:
        # Where the task holds no state, what a solution keeps is to last, as it will in use.
        if self._held:
            self._snapshot.restore()

    def _outputs(self, returned: object, arguments: Sequence[object]) -> dict[str, Any]:
        """Give a call's outputs under the task's names, but for state that the model lacks."""
        results = results_of(returned)
        if fault := mismatch_in(results, self._setup.results):
            raise InvalidKernelError(f"returns other results: {fault}")
        given = operands((arguments, {}), numbers=True)
        held = self._snapshot.current() if self._held else {}
        state = {name: given[name] for name in self._setup.written_arguments if name in given}
        return results | state | {name: held[x] for name, x in self._held.items() if x in held}

    @torch.no_grad()
    def guarded(self, arguments: Sequence[object], junk: int) -> dict[str, Array]:
        """Make one call amid junk, from the first state. Raises InvalidKernelError."""
        setup, originals = self._setup, on_device(arguments, self._setup.device)
        bands = {id(x): Banded(x, junk) for x in operands((originals, {})).values()}
        given = map_leaves(lambda x: bands[id(x)].copy, originals)
        sized = [np.broadcast_to(np.zeros((), x), shape) for shape, x in setup.results.values()]
        self._reset()
        with junk_in_fresh_memory(junk, sized):
            returned = self._model(*given)
        if setup.device == "cuda":
            torch.cuda.synchronize()  # It may have worked on another stream.
        writable = {id(x) for n, x in operands((originals, {})).items() if n in setup.writable}
        for name, x in operands((originals, {})).items():
            if place := bands[id(x)].stray_write():
                raise InvalidKernelError(f"wrote {place} of {name}")
            if id(x) not in writable and bands[id(x)].was_written:
                raise InvalidKernelError(
                    f"wrote to its input {name}, and the task does not. If it may destroy its "
                    "inputs, pass --may-write"
                )
        return {name: on_host(x, copy=True) for name, x in self._outputs(returned, given).items()}

    def subject(self) -> Subject:
        """Present the model as a function of the tensors among its arguments, for the timer."""
        setup, arguments = self._setup, self._setup.arguments[0]
        arrays = operands((arguments, {}))
        writable = {id(x) for name, x in arrays.items() if name in setup.writable}
        # If the arguments are just the tensors, the model is timed with no wrapper around it.
        is_flat = list(map(id, arguments)) == list(map(id, arrays.values()))
        is_bare = is_flat and not (writable or setup.needs_reset)

        def wrapped(*tensors: torch.Tensor) -> tuple[object, list[object]]:
            if setup.needs_reset:
                self._reset()
            by_id = dict(zip(map(id, arrays.values()), tensors, strict=True))
            by_id |= {key: by_id[key].clone() for key in writable}
            given = map_leaves(lambda x: by_id[id(x)], arguments)
            return self._model(*given), given

        def outputs(called: Any) -> tuple[Array, ...]:
            named = self._outputs(called, ()) if is_bare else self._outputs(*called)
            return tuple(as_numpy(named[name], name) for name in setup.timed_outputs)

        floats = [name for name, x in arrays.items() if float_format(x) and x.size]
        gpu = gpu_for(Backend("model", arrays="torch", device=setup.device))
        return Subject(
            name="the model",
            operands=list(arrays),
            main=max(floats, key=lambda name: arrays[name].size, default=None),
            function=self._model if is_bare else wrapped,
            argument=(lambda x: devices.to_gpu(x, "torch")) if gpu else numpy_to_tensor,
            outputs=outputs,
            gpu=gpu,
        )
