"""A user's kernel, called under guard on the input that its reference has run on.

*Junk* is a byte that fills fresh memory and the bands around each operand. A *cotangent* is the
gradient that the backward pass is given. The reference's *state* is what it writes to, and a
*counterpart* is the kernel's own copy of something that the reference holds.
"""

import sys
from collections.abc import Callable
from contextlib import ExitStack, nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from lowp_kernels.checking.bands import Banded
from lowp_kernels.checking.declared import GRAD_OUTPUT, is_within
from lowp_kernels.checking.holdings import ARGUMENTS, Function, Holdings, Inputs, Named, module_of
from lowp_kernels.checking.pairing import counterparts
from lowp_kernels.checking.program import is_variable, map_operands, on_host, operands
from lowp_kernels.checking.reference import Reference, changed_arguments
from lowp_kernels.checking.state import SameRandomNumbers, Snapshot
from lowp_kernels.measure.junk import junk_in_fresh_memory
from lowp_kernels.numbers import devices
from lowp_kernels.numbers.arrays import is_cupy
from lowp_kernels.numbers.formats import Array
from lowp_kernels.records.check_format import GRADIENT
from lowp_kernels.support.names import some_of

if TYPE_CHECKING:
    from torch import Tensor

    from lowp_kernels.checking.allocations import BandedAllocations

NAN_JUNK = 0xFF
"""In any float it is a NaN, and in an integer -1."""
HUGE_JUNK = 0x7B
"""In any float it is finite and huge, for a kernel whose maximum passes over a NaN."""
_ROW_PADDING = 16
"""In elements. Rows stay aligned, as most real ones are."""
_OWN = "the kernel's "
"""Marks a counterpart among the variables of a call."""


def with_padded_rows(x: "Tensor") -> "Tensor":
    """Copy a tensor into a slice of a wider one, as the gradient of `cat` is."""
    if not x.ndim:
        return x
    wider = x.new_full((*x.shape[:-1], x.shape[-1] + _ROW_PADDING), float("nan"))
    return wider[..., : x.shape[-1]].copy_(x)


def with_strided_rows(x: "Tensor") -> "Tensor":
    """Copy a tensor so that its last axis is not dense: transposed, or else with gaps."""
    if x.ndim > 1 and 1 not in x.shape[-2:]:
        return x.mT.contiguous().mT
    return x.new_full((*x.shape, 2), float("nan"))[..., 0].copy_(x)


def _banded_allocations(junk: int) -> "BandedAllocations | None":
    if "torch" not in sys.modules:
        return None
    from lowp_kernels.checking.allocations import BandedAllocations

    return BandedAllocations(junk) if BandedAllocations.is_supported() else None


class Conditions(NamedTuple):
    """How one call is made."""

    junk: int | None = None
    """With None, fresh memory is left as it is, and so the call's time is a true one."""
    lay_out: Callable[["Tensor"], "Tensor"] = lambda x: x
    """Gives each cotangent its strides."""
    words: str = ""
    """For a message, what is special about the cotangents."""
    bands_allocations: bool = False
    """Whether the tensors that the kernel makes get guard bands too, which slows each op."""


class Call(NamedTuple):
    outputs: dict[str, Array]
    """Under the reference's names. They may be views of what the next call overwrites."""
    trespass: str | None
    """What the kernel wrote to and should not have."""
    seconds: float


class Kernel:
    """Calls a kernel as its reference was called. Use it in a `with` block, which tidies up."""

    def __init__(self, function: Function, reference: Reference) -> None:
        self.function, self._reference, self._program = function, reference, reference.program
        self.holdings = Holdings(function, self._program.inputs)
        self.pairs = counterparts(reference.holdings, reference.snapshot.kept, self.holdings)
        """The kernel's name for each array that the reference uses, where it has one."""
        shared = set(map(id, reference.holdings.arrays.values()))
        own = {name for name, x in self.holdings.arrays.items() if id(x) not in shared}
        self.own_pairs = {name: other for name, other in self.pairs.items() if other in own}
        """Those of the pairs that are two arrays, and not one that both hold."""
        self._snapshot = Snapshot(self.holdings)
        self._snapshot.keep(self.own_pairs.values())
        self._is_module = module_of(function) is not None
        if self._is_module:
            self._snapshot.keep(name for name in own if self.holdings.places[name].in_object)
        self._has_state = any(not is_within(name, ARGUMENTS) for name in reference.state)

    def __enter__(self) -> "Kernel":
        return self

    def __exit__(self, *_: object) -> None:
        if self._is_module:
            self._snapshot.restore(counters_too=False)

    def _variables(self) -> Named:
        """Give the reference's variables and their counterparts. The kernel may use either."""
        variables = self._reference.variables()
        own = {
            _OWN + x: self.holdings.arrays[self.own_pairs[x]]
            for x in variables
            if x in self.own_pairs
        }
        return variables | {name: x for name, x in own.items() if is_variable(x)}

    def _with_all_gradients(self, results: Named) -> Named:
        """Name each gradient as the reference does. That of an ignored weight is zero."""
        results = {name.replace(GRADIENT + _OWN, GRADIENT): x for name, x in results.items()}
        if any(name.startswith(GRADIENT) for name in results):
            for name, x in self._reference.variables().items():
                if name in self.pairs and is_variable(self.holdings.arrays[self.pairs[name]]):
                    results.setdefault(GRADIENT + name, x.new_zeros(x.shape))
        return results

    def _state(self, inputs: Inputs, shared_changes: Named) -> Named:
        """Give the kernel's value of each thing that the reference writes to, where it has one."""
        if not (state := self._reference.state):
            return {}
        held = self._snapshot.current() | operands(inputs, numbers=True)
        values = {
            name: shared_changes.get(name, held.get(self.pairs.get(name, name))) for name in state
        }
        return {name: on_host(x, copy=True) for name, x in values.items() if x is not None}

    def _wrong_writes(self, inputs: Inputs, shared_changes: Named) -> str | None:
        """Describe what the call has changed that neither the reference nor the user allows."""
        reference, program = self._reference, self._program
        arguments = list(changed_arguments(program.inputs, inputs))
        kept = reference.snapshot.kept
        held = [name for name in shared_changes if name in kept or is_within(name, ARGUMENTS)]
        own_changes = self._snapshot.changes() if self.own_pairs else {}
        held += [
            name for name, other in self.own_pairs.items() if name == other and other in own_changes
        ]
        allowed = [*reference.state, *program.declared.may_write]
        if not (written := [name for name in arguments + held if not is_within(name, allowed)]):
            return None
        text = f"the kernel wrote to {some_of(written)}, and the reference does not"
        roots = (
            name.partition("[")[2].partition("]")[0]
            for name in written
            if is_within(name, ARGUMENTS)
        )
        if listed := ", ".join(dict.fromkeys(roots)):
            text += f". If it may destroy its input, pass may_write=[{listed}]"
        return text

    def _trespass(self, bands: dict[str, Banded], cotangents: dict[str, Banded]) -> str | None:
        """Describe a write outside an operand or a cotangent, or into a cotangent."""
        given = {f"the gradient that it was given for {name}": x for name, x in cotangents.items()}
        for name, banded in (bands | given).items():
            if place := banded.stray_write():
                return f"the kernel wrote {place} of {name}"
        if GRAD_OUTPUT not in self._program.declared.may_write:
            for name in (name for name, banded in given.items() if banded.was_written):
                return (
                    f"the backward pass wrote to {name}, which spoils any other use of it, as by a "
                    f"residual branch. If it may, pass may_write=[{GRAD_OUTPUT!r}]"
                )
        return None

    def call(self, conditions: Conditions) -> Call:
        """Call the kernel once, on copies between guard bands. It raises what the kernel raises."""
        program, reference = self._program, self._reference
        junk, by_id = conditions.junk or NAN_JUNK, {}

        def between_bands(x: Any) -> Any:
            by_id[id(x)] = Banded(x, junk)
            return by_id[id(x)].copy

        inputs, originals = map_operands(between_bands, program.inputs), operands(program.inputs)
        bands = {name: by_id[id(x)] for name, x in originals.items()}
        cotangents = {n: Banded(conditions.lay_out(x), junk) for n, x in program.cotangents.items()}
        upload = (
            partial(devices.to_gpu, kind="cupy") if any(map(is_cupy, originals.values())) else None
        )
        may_write = [*reference.state, *program.declared.may_write]
        with ExitStack() as stack:
            stack.callback(reference.snapshot.restore)
            # Without state, whatever the kernel keeps is to last, as it will in use.
            if self._has_state:
                stack.callback(self._snapshot.restore)
            stack.enter_context(SameRandomNumbers())
            fresh_memory = junk_in_fresh_memory(junk, reference.eager.values(), upload)
            allocations = _banded_allocations(junk) if conditions.bands_allocations else None
            with fresh_memory if conditions.junk else nullcontext(), allocations or nullcontext():
                written = [name for name in originals if is_within(name, may_write)]
                fed_back = {name: x.copy for name, x in cotangents.items()}
                forward = program.forward(self.function, inputs, written)
                results = program.backward(forward, self._variables(), fed_back)
            seconds, changes = program.seconds, reference.snapshot.changes()
            results = self._with_all_gradients(results)
            outputs = {name: on_host(x, copy=bool(reference.state)) for name, x in results.items()}
            trespass = self._trespass(bands, cotangents) or self._wrong_writes(inputs, changes)
            if allocations and (overrun := allocations.stray_write()):
                trespass = f"the kernel wrote past the end of {overrun}"
            return Call(outputs | self._state(inputs, changes), trespass, seconds)
