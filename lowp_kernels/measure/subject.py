"""A function under measurement. The timer and the guards see a kernel and a model alike."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from lowp_kernels.measure.gpu import Gpu, gpu_for
from lowp_kernels.numbers.formats import Array
from lowp_kernels.plugin._kernel import BoundKernel


@dataclass(frozen=True)
class Subject:
    """A function of arrays, with the conversions from NumPy to its library's arrays and back."""

    name: str
    """What it computes, for messages."""
    operands: Sequence[str]
    main: str | None
    """The operand whose low bits a guard may flip, to make an input that is new to the function."""
    function: Callable[..., object]
    argument: Callable[[Array], object]
    """Converts a NumPy array into what the function takes. On the CPU both share their memory."""
    outputs: Callable[[object], tuple[Array, ...]]
    """Converts what the function returns into NumPy arrays. Raises InvalidKernelError."""
    gpu: Gpu | None
    """The timer of its GPU, or None if it runs on the CPU."""
    reset: Callable[[], None] | None = None
    """Must come before each call, if a call changes its input or its state."""

    @classmethod
    def of_kernel(cls, kernel: BoundKernel) -> "Subject":
        op, gpu = kernel.op, gpu_for(kernel.backend)
        return cls(
            op.name, op.operands, op.main, kernel.function, kernel.argument, kernel.outputs, gpu
        )
