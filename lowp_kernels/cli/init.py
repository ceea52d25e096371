"""`lowp init`."""

import os
from pathlib import Path

from lowp_kernels.cli import options
from lowp_kernels.cli.cases import ids_for
from lowp_kernels.cli.status import checking_arguments, say
from lowp_kernels.measure.catalogue import Choice
from lowp_kernels.report.rows import plain


def init(backend: options.OwnBackend = None) -> int:
    """Set this repository up for asv, pytest-benchmark and the gate. Nothing is overwritten."""
    from lowp_kernels.history.scaffold import Scaffold  # asv is slow to import.

    with checking_arguments():
        scaffold = Scaffold(Path.cwd())
        backends = scaffold.backends(backend or ())
    ids, members = ids_for(Choice(), backends)
    for verb, path in scaffold.write(ids, members):
        print(plain(f"{verb} {os.path.relpath(path)}"))
    for note in scaffold.notes:
        say(f"note: {note}")
    print("Commit these. In this folder, `lowp continuous HEAD` then gates your next change.")
    return 0
