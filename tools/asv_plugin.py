"""asv's plugin, which sends `asv continuous` through the gate of lowp-kernels.

Where asv's Python lacks lowp-kernels, asv works as it does with no plugin.
"""

import sys


def setup() -> None:
    try:
        from lowp_kernels import asv_plugin
    except ModuleNotFoundError as error:
        from asv.plugins.virtualenv import Virtualenv

        # asv knows a type of environment by the subclasses that exist.
        globals()["Plain"] = type("Plain", (Virtualenv,), {"tool_name": "lowp"})
        if "continuous" in sys.argv:
            advice = "install lowp-kernels beside asv"
            print(f"warning: ULP error is not gated ({error}): {advice}", file=sys.stderr)
    else:
        asv_plugin.setup()
