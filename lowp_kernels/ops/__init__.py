"""Private. Each op's arguments, exact reference and benchmark cases."""

from lowp_kernels.ops.cast import CAST
from lowp_kernels.ops.definition import Op
from lowp_kernels.ops.reductions import REDUCTIONS
from lowp_kernels.support.names import choose

OPS = {op.name: op for op in (CAST, *REDUCTIONS)}


def find_op(name: object) -> Op:
    return OPS[choose("op", name, OPS)]
