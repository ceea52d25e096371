"""The ops. Each folder here is a family of them, and nothing else needs to list it.

A family has definition.py, whose `FAMILY` lists its `Op`s, and most have reference.py with the
exact values, cases.py with the benchmark cases, and torch.py with the rules for torch.
"""

import pkgutil
from functools import cache
from importlib import import_module

from lowp_kernels.ops.op import Op
from lowp_kernels.support.names import choose, with_place

FAMILIES: list[str] = []
"""The package of each family."""

BUILT_IN: dict[str, Op] = {}
"""The ops of the families in this folder. The public functions run these, whatever users define."""

OPS: dict[str, Op] = {}
"""What each name means in this process: the op of a user, or else ours."""

GROUP = "lowp_kernels.ops"
"""The group of entry points through which an installed package defines ops."""


def add_family(package: str) -> None:
    """Add the ops of a family. Its torch.py is read later, when torch first needs any rule."""
    FAMILIES.append(package)
    for op in import_module(f"{package}.definition").FAMILY:
        BUILT_IN[op.name] = OPS[op.name] = op


for _module in pkgutil.iter_modules(__path__):
    if _module.ispkg:
        add_family(f"{__name__}.{_module.name}")


@cache
def load_installed_ops() -> list[str]:
    """Import the modules that define the ops of installed packages, and list what went wrong."""
    from importlib.metadata import entry_points

    problems = []
    for point in entry_points(group=GROUP):
        try:
            import_module(point.module)
        except (Exception, SystemExit) as error:
            problems.append(f"the ops of {point.module} cannot be loaded: {with_place(error)}")
    return problems


def find_op(name: object) -> Op:
    """Find the op that a name means, or raise ValueError with the nearest name."""
    # Only a user's op has `defined_in`. Any other name may be given a meaning by a package.
    is_users = isinstance(name, str) and name in OPS and OPS[name].defined_in
    problems = [] if is_users else load_installed_ops()
    try:
        return OPS[choose("op", name, OPS)]
    except ValueError as error:
        raise ValueError("; ".join([str(error), *problems]).replace(".; ", "; ")) from None
