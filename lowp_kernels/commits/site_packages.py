"""Links that give a commit's environment the packages of another, but not the project's own."""

import json
import shutil
import subprocess
from collections.abc import Collection, Sequence
from importlib.metadata import distributions
from pathlib import Path

from packaging.utils import canonicalize_name

_DESCRIBE = """
import json, site, sys
folders = [site.getusersitepackages()] * bool(site.ENABLE_USER_SITE) + site.getsitepackages()
print(json.dumps([sys.implementation.cache_tag, folders]))
"""


def package_folders(pythons: Sequence[str]) -> list[Path]:
    """Those of the first Python, and of the others that have its version."""
    found = [json.loads(subprocess.check_output([p, "-P", "-c", _DESCRIBE])) for p in pythons]
    folders = (Path(folder) for tag, listed in found if tag == found[0][0] for folder in listed)
    return [folder for folder in dict.fromkeys(folders) if folder.is_dir()]


def _owned(folder: Path, projects: Collection[str]) -> set[str]:
    return {
        file.parts[0]
        for package in distributions(path=[str(folder)])
        if canonicalize_name(package.name or "") in map(canonicalize_name, projects)
        for file in package.files or ()
    }


def link(folders: Sequence[Path], projects: Collection[str], place: Path) -> str:
    """Link what the folders hold into `place`, and return the text of a .pth file for the links.

    With the project's own installation in sight, pip would skip a commit's wheel as installed
    already, and an editable one would put the working tree in the place of every commit.
    """
    shutil.rmtree(place, ignore_errors=True)
    lines = []
    for number, folder in enumerate(folders):
        links, left_out = place / str(number), _owned(folder, projects) | {"__pycache__"}
        links.mkdir(parents=True)
        for entry in folder.iterdir():
            if entry.name not in left_out:
                (links / entry.name).symlink_to(entry)
        lines.append(f"import site; site.addsitedir({str(links)!a})\n")
    return "".join(lines)
