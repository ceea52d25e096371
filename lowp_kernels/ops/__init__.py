"""Private. Each op's arguments, exact reference and benchmark cases."""

from lowp_kernels.ops.cast import CAST
from lowp_kernels.ops.definition import Op
from lowp_kernels.ops.elementwise import ELEMENTWISE
from lowp_kernels.ops.interpolate import INTERPOLATE, INTERPOLATE_BACKWARD
from lowp_kernels.ops.pooling import FRACTIONAL_MAX_POOL2D
from lowp_kernels.ops.reductions import REDUCTIONS
from lowp_kernels.support.names import choose

_ALL = (CAST, *REDUCTIONS, INTERPOLATE, INTERPOLATE_BACKWARD, FRACTIONAL_MAX_POOL2D, *ELEMENTWISE)
OPS = {op.name: op for op in _ALL}


def find_op(name: object) -> Op:
    return OPS[choose("op", name, OPS)]
