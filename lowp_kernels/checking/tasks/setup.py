"""What `lowp check` passes from the reference model's process to that of the model to be judged.

The first model is the *task*, and the second its *solution*. The command between them imports no
torch, so tensors travel as NumPy arrays.
"""

from dataclasses import dataclass

from lowp_kernels.checking.program import operands
from lowp_kernels.measure.measurement import Inputs
from lowp_kernels.numbers.formats import Array


@dataclass
class Setup:
    """All that the solution needs to run just as the task does."""

    device: str
    arguments: list[list[object]]
    """Two lists, each from one call of the task's `get_inputs`."""
    weights: dict[str, Array]
    is_training: bool
    results: list[str]
    """The name of each array that the model returns."""
    writes_to_inputs: bool
    notes: list[str]

    @property
    def inputs(self) -> Inputs:
        """The arrays among each list of arguments."""
        return [list(operands((arguments, {})).values()) for arguments in self.arguments]
