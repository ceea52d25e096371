"""Private. Each op's arguments, exact reference and benchmark cases."""

from functools import cache
from importlib import import_module

from lowp_kernels.ops.cast import CAST
from lowp_kernels.ops.definition import Op
from lowp_kernels.ops.elementwise import ELEMENTWISE
from lowp_kernels.ops.interpolate import INTERPOLATE, INTERPOLATE_BACKWARD
from lowp_kernels.ops.pooling import FRACTIONAL_MAX_POOL2D
from lowp_kernels.ops.reductions import REDUCTIONS
from lowp_kernels.support.names import choose, with_place

_ALL = (CAST, *REDUCTIONS, INTERPOLATE, INTERPOLATE_BACKWARD, FRACTIONAL_MAX_POOL2D, *ELEMENTWISE)
OPS = {op.name: op for op in _ALL}
"""Ours, and then those that users have defined in this process."""

GROUP = "lowp_kernels.ops"


@cache
def load_installed_ops() -> list[str]:
    """Import what the entry points name, which defines its ops. Returns what went wrong."""
    from importlib.metadata import entry_points

    problems = []
    for point in entry_points(group=GROUP):
        try:
            import_module(point.module)
        except (Exception, SystemExit) as error:
            problems.append(f"the ops of {point.module} cannot be loaded: {with_place(error)}")
    return problems


def find_op(name: object) -> Op:
    problems = [] if isinstance(name, str) and name in OPS else load_installed_ops()
    try:
        return OPS[choose("op", name, OPS)]
    except ValueError as error:
        raise ValueError("; ".join([str(error), *problems]).replace(".; ", "; ")) from None
