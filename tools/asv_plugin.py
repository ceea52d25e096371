"""asv's plugin, which sends `asv continuous` through the gate of lowp-kernels.

Where asv's Python lacks lowp-kernels, asv's other commands work as they do with no plugin.
"""

import sys


def setup() -> None:
    try:
        from lowp_kernels import asv_plugin
    except ModuleNotFoundError as error:
        from asv.commands.continuous import Continuous
        from asv.plugins.virtualenv import Virtualenv

        message = f"error: ULP error cannot be gated ({error}): install lowp-kernels beside asv"

        def refuse(*_: object, **__: object) -> int:
            print(message, file=sys.stderr)
            return 2

        # asv's own comparison would skip these benchmarks, and pass.
        Continuous.run_from_conf_args = staticmethod(refuse)
        # asv knows a type of environment by the subclasses that exist.
        globals()["Plain"] = type("Plain", (Virtualenv,), {"tool_name": "lowp"})
    else:
        asv_plugin.setup()
