"""Private. The entry point of `lowp`. It is apart so that help does not wait for ml_dtypes.

`import lowp_kernels` has to load that, as programs count on it for NumPy's "bfloat16".
"""

import sys
from importlib.util import find_spec, module_from_spec
from typing import NoReturn


def main() -> NoReturn:
    words = sys.argv[1:]
    if words[-1:] in ([], ["-h"], ["--help"], ["--version"]) and len(words) <= 2:
        spec = find_spec("lowp_kernels")
        assert spec is not None
        # Its submodules can then be imported, and its `__init__` is not run.
        sys.modules.setdefault(spec.name, module_from_spec(spec))

    from lowp_kernels import cli

    cli.main()
