"""Eager code as reference and peer, with gradients: `lowp compare --backend examples/swiglu.py`."""

from torch import Tensor
from torch.nn.functional import silu

from lowp_kernels.plugin import Backend, define_op

CASES = [{"shape": (64, 768)}]


@define_op(
    "swiglu", dtypes=["bfloat16"], cases=CASES, arrays="torch", grad=True, scale="sensitivity"
)
def swiglu(gate: Tensor, up: Tensor) -> Tensor:
    return silu(gate) * up


backend = Backend("rounds-once", arrays="torch")


@backend.kernel("swiglu", dtypes=["bfloat16"])
def rounds_once(gate: Tensor, up: Tensor) -> Tensor:
    return (silu(gate.float()) * up).to(gate.dtype)
