"""Finds the files that the setting `tests` means, and lends today's to an earlier commit.

*Today's* files are the working tree's. A *place* is one entry of that setting: a folder, a file, or
a test's id, from the folder of pyproject.toml.
"""

import os
import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from lowp_kernels.commits.git import HistoryError, git
from lowp_kernels.commits.project import Project
from lowp_kernels.records.record import Commit

_CONFTEST = ["conftest.py"]
_SETTINGS = "pytest.ini", "pytest.toml", "pyproject.toml", "tox.ini", "setup.cfg"
"""The files in which pytest looks for its settings."""


def normal(place: str) -> str:
    """Spell a place as pytest's ids do."""
    path, colons, test = place.strip().partition("::")
    return os.path.normpath(path) + colons + test


def files_that_mention(pattern: bytes, source: Path, folder: str = ".") -> list[str]:
    """List a folder's test files whose text has the pattern, but for those that git ignores."""
    listing = "--literal-pathspecs", "ls-files", "-z", "--cached", "--others", "--exclude-standard"
    names = sorted(set(git(source, *listing, "--", folder).split("\0")))
    tests = (x for x in names if re.fullmatch(r"test_.*\.py|.*_test\.py", Path(x).name))
    return [
        x for x in tests if (source / x).is_file() and re.search(pattern, (source / x).read_bytes())
    ]


def files_at(places: Iterable[str], source: Path) -> list[str]:
    """List the files of these places. Of a folder, only those that mention us can have a call."""
    files = []
    for path in (place.partition("::")[0] for place in places):
        if (source / path).is_dir():
            files += files_that_mention(rb"\blowp(_kernels)?\b", source, path)
        elif (source / path).is_file():
            files.append(path)
    return list(dict.fromkeys(files))


def validate_places(project: Project, commits: Sequence[Commit]) -> None:
    """Refuse, before anything is built, a place that is neither here nor in one of the commits."""
    for place in map(normal, project.settings.tests):
        path = project.source / place.partition("::")[0]
        where = f"{project.source / 'pyproject.toml'} lists {place!r} under `tests`"
        if not path.resolve().is_relative_to(project.source):
            raise HistoryError(f"{where}, which is outside its folder")
        if not (path.exists() or any(project.repository.mentions(x, "", path) for x in commits)):
            raise HistoryError(f"{where}, which does not exist")


def _around(file: Path, root: Path, names: Sequence[str]) -> Iterator[Path]:
    """Yield the files of these names in a file's folder, and in each above it up to the root."""
    for folder in (x for x in file.parents if x.is_relative_to(root)):
        yield from (folder / name for name in names if (folder / name).is_file())


def are_unchanged(file: Path, root: Path, checkout: Path) -> bool:
    """Say whether a commit has this test file and its conftest.py files as they are today."""
    pairs = ((x, checkout / x.relative_to(root)) for x in (file, *_around(file, root, _CONFTEST)))
    return all(old.is_file() and old.read_bytes() == x.read_bytes() for x, old in pairs)


def lend(project: Project, files: Sequence[Path], checkout: Path) -> Path:
    """Make a view of a checkout in which these test files are today's, and give its root.

    So are their conftest.py files and pytest's settings. Anything else is a link to the commit's
    own, so that today's code cannot pass for it. The setting `backend_files` fills gaps.
    """
    root, view = project.repository.root, checkout.with_name("todays-tests")
    copies = {x for file in files for x in (file, *_around(file, root, [*_CONFTEST, *_SETTINGS]))}
    copies |= {x for file in files if (x := file.with_name("__init__.py")).is_file()}
    packages = (x for file in files for x in _around(file, root, ["__init__.py"]))
    for path in (*packages, *project.backend_files()):
        if path.is_relative_to(root) and not (checkout / path.relative_to(root)).exists():
            copies.add(path)
    names = {path.relative_to(root) for path in copies}
    shutil.rmtree(view, ignore_errors=True)
    folders = {folder for name in names for folder in name.parents}
    for folder in folders:
        (view / folder).mkdir(parents=True, exist_ok=True)
        for entry in (checkout / folder).glob("*"):
            if folder / entry.name not in names | folders and entry.name != "__pycache__":
                (view / folder / entry.name).symlink_to(entry)
    for name in names:
        shutil.copyfile(root / name, view / name)
    return view
