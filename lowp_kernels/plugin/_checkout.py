"""`checkout`: the folder of the commit that is being measured, for a backend to load code from."""

import os
import sys
from pathlib import Path

CHECKOUT_VARIABLE = "LOWP_CHECKOUT"
"""The environment variable that gives that folder to a worker, the process that runs kernels."""
CHECKOUT_EVENT = "lowp_kernels.checkout"
"""The `sys.audit` event by which the worker learns that a backend depends on the commit."""


def checkout() -> Path:
    """Find the root folder of the commit that is being measured.

    Returns:
        That folder. Outside the gate and `lowp run`, it is the root of the repository around the
        current folder, or else the current folder.

    Example:
        >>> library = checkout() / "build/libmine.so"
        >>> library.name
        'libmine.so'
    """
    here = Path.cwd()
    roots = (place for place in (here, *here.parents) if (place / ".git").exists())
    folder = Path(os.environ.get(CHECKOUT_VARIABLE) or next(roots, here))
    sys.audit(CHECKOUT_EVENT, folder)
    return folder
