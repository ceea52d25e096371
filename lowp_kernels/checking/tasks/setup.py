"""What `lowp check` passes between the reference model's process and that of the model to judge.

The first model is the *task*, and the second its *solution*. The command between them imports no
torch, so tensors travel as NumPy arrays. A *weight* is any tensor that a model holds. The task's
*state* is what a call writes in place, and an *output* is a result or a piece of state.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

from lowp_kernels.checking.declared import Declared
from lowp_kernels.checking.program import operands
from lowp_kernels.measure.measurement import Inputs
from lowp_kernels.numbers.formats import Array


class Mode(NamedTuple):
    """Whether one submodule is in training mode, and the name of its class."""

    kind: str
    is_training: bool


@dataclass
class Setup:
    """All that the solution needs to run just as the task does. It holds no output's values."""

    device: str
    arguments: list[list[object]]
    """Two lists, each from one call of the task's `get_inputs`."""
    weights: dict[str, Array]
    registered: list[str]
    """The weights that `state_dict` has. The others are mostly plain attributes."""
    modes: dict[str, Mode]
    results: dict[str, tuple[tuple[int, ...], str]]
    """The shape and the format of each array that the model returns."""
    written_arguments: list[str]
    held_state: dict[str, bool]
    """The state that the model holds, and for each name whether a solution must have it too."""
    declared: Declared
    needs_reset: bool = False
    """Whether timed calls must each start from the first state, for their outputs to be judged."""
    problem: str | None = None
    """Why no solution can earn a pass, though one may still fail."""
    notes: list[str] = field(default_factory=list)

    @property
    def inputs(self) -> Inputs:
        """The arrays among each list of arguments."""
        return [list(operands((arguments, {})).values()) for arguments in self.arguments]

    @property
    def timed_outputs(self) -> list[str]:
        """The outputs that are judged after a timed call."""
        held = [name for name, is_required in self.held_state.items() if is_required]
        return [*self.results, *self.written_arguments] or held

    @property
    def writable(self) -> list[str]:
        """The arguments that a solution may write to."""
        return [*self.written_arguments, *self.declared.may_write]


class RandomValues(NamedTuple):
    """Values for the task's *constants*: weights with one value throughout, as a new norm has."""

    names: list[str]
    weights: dict[str, Array]
    arguments: list[object]
    """The first list of arguments, in which a constant vector counts as a weight too."""


class Way(NamedTuple):
    """How a solution gets the task's weights."""

    is_early: bool
    """Whether it has them while its `__init__` runs, which may fold or convert them."""
    casts_all: bool
    """Whether its float32 attributes get the format even if the task has nothing like them."""


WAYS = Way(False, False), Way(False, True), Way(True, False), Way(True, True)
"""The usual way comes first. The others are tried only if a solution does not pass with that."""


class Loaded(NamedTuple):
    """What came of giving a solution the task's weights."""

    notes: list[str]
    lacking: list[str]
    """The task's weights for which it has no place."""
    has_others: bool
    """Whether it holds floats that got none of the task's weights."""
