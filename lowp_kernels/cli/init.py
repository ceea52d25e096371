"""The command `lowp init`, whose work is in commits/init/."""

import os
from pathlib import Path
from typing import Annotated

from lowp_kernels.cli import options
from lowp_kernels.cli.options import flag
from lowp_kernels.support.names import plain
from lowp_kernels.support.status import UsageError, as_usage_errors, say


def init(
    backend: options.OwnBackend = None,
    source: Annotated[str | None, flag("ADDRESS", "Where the workflow gets lowp-kernels.")] = None,
    timeout: options.Timeout = 60,
) -> int:
    """Set this repository up for asv, pytest-benchmark and the gate. Nothing is overwritten."""
    from lowp_kernels.cases.selection import Choice
    from lowp_kernels.commits.init.scaffold import Scaffold
    from lowp_kernels.measure.coverage import cases_for

    with as_usage_errors():
        scaffold = Scaffold(Path.cwd())
        named = scaffold.backends(backend or ())
        cases, backends = cases_for(Choice(), named, timeout)
        for verb, path in scaffold.write(named, [case.id for case in cases], backends, source):
            print(plain(f"{verb} {os.path.relpath(path)}"))
    for note in scaffold.notes:
        say(f"note: {note}")
    try:
        scaffold.require_usable()
    except ValueError as error:
        raise UsageError(f"the gate cannot run here yet: {error}") from None
    place = os.path.relpath(scaffold.folder)
    where = "this folder" if place == "." else plain(place)
    print(f"Commit these. In {where}, `asv continuous HEAD~1 HEAD` then gates a commit.")
    return 0
