"""Tell the files that a report wrote from the user's, so that only ours are replaced or deleted.

Each of ours is known by how it begins. So no list of them is kept, which an interrupted command or
a partial copy could leave out of date. Sites are stored data: these beginnings may be added to, and
must not change.
"""

import re
from collections.abc import Mapping
from pathlib import Path

from lowp_kernels.support.files import require_writable, set_aside, write_atomically
from lowp_kernels.support.status import say

PAGE = "index.html"
PLOTLY = "lowp-plotly.js"
"""Not plotly.min.js, which plotly itself writes beside the user's own pages."""
PLOTLY_FIRST_LINE = "// Written by lowp-kernels, for the report in this folder.\n"
CASES = "cases"

_BEGINNING_BYTES = 1024
_ICON = r'<link rel="icon" href="data:,">'
_SITE_PAGE = rf"(?s)<!doctype html>.*<title>Speed and ULP error</title>\s*{_ICON}"
_AUDIT_PAGE = rf"(?s)<!doctype html>.*{_ICON}\s*<title>Where .* loses accuracy</title>"


def _begins_with(path: Path, pattern: str) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return bool(re.match(pattern, file.read(_BEGINNING_BYTES).decode(errors="replace")))


def _is_site_file(path: Path) -> bool:
    """Say whether this file is one that a report wrote, under the name that it has now."""
    if path.name == PAGE:
        return _begins_with(path, _SITE_PAGE)
    if path.name == PLOTLY:
        return _begins_with(path, re.escape(PLOTLY_FIRST_LINE.strip()))
    if re.fullmatch(r"[0-9a-f]{16}\.js", path.name):
        return _begins_with(path, re.escape(f'caseFiles.get("{path.stem}")('))
    return bool(re.fullmatch(r"[0-9a-f]{16}\.html", path.name)) and _begins_with(path, _AUDIT_PAGE)


def _check_replaceable(path: Path) -> None:
    if path.exists() and not _is_site_file(path):
        raise FileExistsError(
            f"{path} is not part of a lowp report, and the report would replace it: "
            "move it away, or choose another folder"
        )


def validate_site_folder(folder: Path) -> None:
    """Raise now the OSError that writing a site into this folder would raise after a long run."""
    _check_replaceable(folder / PLOTLY)
    if not (folder / CASES).is_dir():
        _check_replaceable(folder / CASES)
    require_writable(folder / PAGE)


def replace_site(folder: Path, page: str, parts: Mapping[Path, str]) -> None:
    """Write a site's page and the files that it loads, and delete the rest of an earlier site.

    A page of the user's is renamed and kept. If any other file of the user's is in the way, this
    raises FileExistsError and changes nothing.
    """
    for path in parts:
        _check_replaceable(path)
    for path, text in parts.items():
        write_atomically(path, text)
    # The page goes last, so that it never names a file that is not there yet.
    if (path := folder / PAGE).is_file() and not _is_site_file(path):
        say(f"note: {path} was not a report, and is kept as {set_aside(path, 'replaced').name}")
    write_atomically(path, page)
    for path in folder.glob(f"{CASES}/{'[0-9a-f]' * 16}.*"):
        if path not in parts and not path.is_symlink() and _is_site_file(path):
            path.unlink()
