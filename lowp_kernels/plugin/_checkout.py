"""Where the code under test is."""

import os
import sys
from pathlib import Path

CHECKOUT_VARIABLE = "LOWP_CHECKOUT"
CHECKOUT_EVENT = "lowp_kernels.checkout"


def checkout() -> Path:
    """The root of the commit that is being measured.

    Where none is, the root of the repository around the current folder, or else that folder.
    """
    here = Path.cwd()
    roots = (place for place in (here, *here.parents) if (place / ".git").exists())
    folder = Path(os.environ.get(CHECKOUT_VARIABLE) or next(roots, here))
    sys.audit(CHECKOUT_EVENT, folder)
    return folder
