"""The plugin in our asv.conf.json: the one that `lowp init` writes, run from its template.

It is read as a file, since asv's other commands must work in a Python that cannot import us.
"""

from pathlib import Path

_TEMPLATE = Path(__file__).parents[1] / "lowp_kernels/commits/init/templates/plugin.py.jinja"
exec(compile(_TEMPLATE.read_text(), _TEMPLATE, "exec"))
