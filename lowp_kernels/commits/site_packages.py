"""Lends one Python's installed packages to another environment, by symbolic links."""

import json
import shutil
import subprocess
from collections.abc import Collection, Sequence
from importlib.metadata import distributions
from pathlib import Path

from packaging.utils import canonicalize_name

LINKS_FILE = "lowp-borrowed.pth"
_DESCRIBE = """
import json, site, sys
user = [site.getusersitepackages()] if site.ENABLE_USER_SITE else []
print(json.dumps([sys.implementation.cache_tag, user + site.getsitepackages()]))
"""


def package_folders(pythons: Sequence[str]) -> list[Path]:
    """List the site-packages of the first Python, and of the others that have its version."""
    answers = [json.loads(subprocess.check_output([p, "-P", "-c", _DESCRIBE])) for p in pythons]
    folders = (Path(folder) for tag, listed in answers if tag == answers[0][0] for folder in listed)
    return [folder for folder in dict.fromkeys(folders) if folder.is_dir()]


def _entries_of(folder: Path, projects: Collection[str]) -> set[str]:
    """Name the top-level files and folders that these projects installed in a site-packages."""
    return {
        file.parts[0]
        for package in distributions(path=[str(folder)])
        if canonicalize_name(package.name or "") in map(canonicalize_name, projects)
        for file in package.files or ()
    }


def link(folders: Sequence[Path], projects: Collection[str], place: Path) -> str:
    """Link what the folders hold into `place`, and return the text of a .pth file for the links.

    The packages named in `projects` are left out. If one were visible, pip would skip a commit's
    wheel as installed already, and an editable one would run the working tree for every commit.
    """
    shutil.rmtree(place, ignore_errors=True)
    lines = []
    for number, folder in enumerate(folders):
        links, left_out = place / str(number), _entries_of(folder, projects) | {"__pycache__"}
        links.mkdir(parents=True)
        for entry in folder.iterdir():
            if entry.name not in left_out:
                (links / entry.name).symlink_to(entry)
        lines.append(f"import site; site.addsitedir({str(links)!a})\n")
    return "".join(lines)
