"""Tell the files that a report wrote from the user's, so that only ours are replaced or deleted.

Each of ours is known by how it begins. So no list of them is kept, which an interrupted command or
a partial copy could leave out of date. Sites from earlier versions must stay recognisable, so
new beginnings may be listed, but none may change.
"""

import re
from collections.abc import Mapping
from pathlib import Path

from lowp_kernels.support.files import require_writable, set_aside, write_atomically
from lowp_kernels.support.status import say

PAGE = "index.html"
PLOTLY = "lowp-plotly.js"  # Not plotly.min.js, which plotly writes beside the user's pages.
PLOTLY_FIRST_LINE = "// Written by lowp-kernels, for the report in this folder.\n"
CASES = "cases"

_ICON = r'<link rel="icon" href="data:,">'
_BEGINNINGS = {
    r"index\.html": rf"<!doctype html>.*<title>Speed and ULP error</title>\s*{_ICON}",
    re.escape(PLOTLY): re.escape(PLOTLY_FIRST_LINE.strip()),
    r"[0-9a-f]{16}\.js": r'caseFiles\.get\("STEM"\)\(',
    r"[0-9a-f]{16}\.html": rf"<!doctype html>.*{_ICON}\s*<title>Where .* loses accuracy</title>",
}
"""For each pattern of a name, how a file of ours begins. STEM is the name without its suffix. A
name of 16 hex digits is a hash: .js for a case's data, and .html for an audit's page."""


def _is_site_file(path: Path) -> bool:
    """Say whether this file is one that a report wrote, under the name that it has now."""
    for name, beginning in _BEGINNINGS.items():
        if re.fullmatch(name, path.name) and path.is_file():
            with path.open("rb") as file:
                text = file.read(1024).decode(errors="replace")
            return bool(re.match(beginning.replace("STEM", path.stem), text, re.DOTALL))
    return False


def _require_replaceable(path: Path) -> None:
    if path.exists() and not _is_site_file(path):
        raise FileExistsError(
            f"{path} is not part of a lowp report, and the report would replace it: "
            "move it away, or choose another folder"
        )


def validate_site_folder(folder: Path) -> None:
    """Raise now the OSError that writing a site into this folder would raise after a long run."""
    _require_replaceable(folder / PLOTLY)
    if not (folder / CASES).is_dir():
        _require_replaceable(folder / CASES)
    require_writable(folder / PAGE)


def replace_site(folder: Path, page: str, parts: Mapping[Path, str]) -> None:
    """Write a site's page and the files that it loads, and delete the rest of an earlier site.

    A page of the user's is renamed and kept. If any other file of the user's is in the way, this
    raises FileExistsError and changes nothing.
    """
    for path in parts:
        _require_replaceable(path)
    for path, text in parts.items():
        write_atomically(path, text)
    # The page goes last, so that it never names a file that is not there yet.
    if (path := folder / PAGE).is_file() and not _is_site_file(path):
        say(f"note: {path} was not a report, and is kept as {set_aside(path, 'replaced').name}")
    write_atomically(path, page)
    for path in folder.glob(f"{CASES}/{'[0-9a-f]' * 16}.*"):
        if path not in parts and not path.is_symlink() and _is_site_file(path):
            path.unlink()
