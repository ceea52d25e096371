"""Private. Each op's arguments, exact reference and benchmark cases."""

import pkgutil
from functools import cache
from importlib import import_module

from lowp_kernels.ops.op import Op
from lowp_kernels.support.names import choose, with_place

BUILT_IN: dict[str, Op] = {
    op.name: op
    for family in pkgutil.iter_modules(__path__)
    if family.ispkg
    for op in import_module(f"{__name__}.{family.name}.definition").FAMILY
}
"""Those of each folder here. The public functions run these, whatever users define."""

OPS = dict(BUILT_IN)
"""What each name means in this process: the op of a user, or else ours."""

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
    is_users = isinstance(name, str) and name in OPS and OPS[name].defined_in
    problems = [] if is_users else load_installed_ops()
    try:
        return OPS[choose("op", name, OPS)]
    except ValueError as error:
        raise ValueError("; ".join([str(error), *problems]).replace(".; ", "; ")) from None
