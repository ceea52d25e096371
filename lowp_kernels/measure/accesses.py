"""The files that a worker process reads, loads or hands to other programs.

These show whether a backend runs the code of the commit that it is measured for. A backend that
calls `checkout()` to find that commit's folder raises the audit event `CHECKOUT_EVENT`.
"""

import contextlib
import os
import re
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lowp_kernels.measure.loaded import is_installed
from lowp_kernels.plugin._checkout import CHECKOUT_EVENT

_PATH_AT = {"open": 0, "ctypes.dlopen": 0, "import": 1, CHECKOUT_EVENT: 0}
"""For each event of `sys.addaudithook` that uses a file, which of its arguments is the path."""
_COMMAND_AT = {"subprocess.Popen": 1, "os.system": 0, "os.posix_spawn": 1, "os.exec": 1}
"""For each event that starts a program, which of its arguments is the command."""


def _paths_in(command: str | list[str] | tuple[str, ...], folder: Path) -> Iterator[Path]:
    """Yield a command's words that look like paths. A bare name is more often a program."""
    previous = ""
    for argument in map(os.fsdecode, command if isinstance(command, list | tuple) else [command]):
        for word in dict.fromkeys([argument, *re.findall(r"""[^\s"'=,;]+""", argument)]):
            # A compiler's flag may be joined to its folder, as in -Iinclude.
            name = re.sub("^-(I|L|isystem)", "", word)
            if previous in ("cd", "-C", "--directory"):
                folder /= name  # The paths after it start from there.
                yield folder
            elif name and (name != word or previous in ("-I", "-L") or re.search("[./]", name)):
                yield folder / name
            previous = word


def _is_a_library_starting() -> bool:
    """Say whether an installed package is being imported. Some then run programs, harmlessly."""
    frames = (frame.f_code for frame, _ in traceback.walk_stack(None))
    return any(code.co_name == "<module>" and is_installed(code.co_filename) for code in frames)


class Accesses:
    """Collects the paths that this process uses, from when it is made until the process ends."""

    def __init__(self) -> None:
        self._paths: set[str] = set()
        self._runs_programs = False
        sys.addaudithook(self._hear)

    def _hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in _PATH_AT:
            with contextlib.suppress(OSError, TypeError):  # A descriptor, or no file.
                path = Path(os.fsdecode(arguments[_PATH_AT[event]])).absolute()
                # Skip what is opened only for writing (argument 2 has the flags), and opened
                # folders, whose names may be relative to some folder other than the current one.
                if event != "open" or not (arguments[2] & os.O_WRONLY or path.is_dir()):
                    self._paths.add(str(path))
        elif event in _COMMAND_AT:
            folder = (event == "subprocess.Popen" and arguments[2]) or ""  # Its `cwd`.
            base = Path(os.fsdecode(folder)).absolute()
            self._paths.update(map(str, _paths_in(arguments[_COMMAND_AT[event]], base)))
            if folder:
                self._paths.add(str(base))
            self._runs_programs |= not _is_a_library_starting()

    def take(self) -> dict[str, list[str] | bool]:
        """Give the `paths` used since the last call, and whether the process `runs_programs`."""
        paths, self._paths = self._paths, set()
        existing = sorted(os.path.realpath(path) for path in filter(os.path.exists, paths))
        return {"paths": existing, "runs_programs": self._runs_programs}
