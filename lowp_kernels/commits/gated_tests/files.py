"""Finds the files that the setting `tests` means, and lends today's to an earlier commit.

*Today's* files are the working tree's. A *place* is one entry of that setting: a folder, a file, or
a test's id, from the folder of pyproject.toml.
"""

import os
import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from lowp_kernels.commits.gated_tests.ids import is_within
from lowp_kernels.commits.git import HistoryError, git
from lowp_kernels.commits.project import Project
from lowp_kernels.records.record import Commit

_MAKES_A_CALL = re.compile(
    rb"""(?s)\blowp_kernels\b.*\bcheck\b|\blk\.check\b|def \w+\([^)]*\blowp\b|\(["']lowp["']\)"""
)
"""Matches a file that uses `check`, or asks for the fixture."""
_OF_INIT = b'"""The pytest-benchmark suite."""'
"""Marks the tests that `lowp init` writes. They repeat the backends' cases, which are gated."""
_CONFTEST = ["conftest.py"]
_SETTINGS = "pytest.ini", "pytest.toml", "pyproject.toml", "tox.ini", "setup.cfg"
"""The files in which pytest looks for its settings."""


def normal(place: str) -> str:
    """Spell a place as pytest's ids do."""
    path, colons, test = place.strip().partition("::")
    return os.path.normpath(path) + colons + test


def _is_test_file(name: str) -> bool:
    return bool(re.fullmatch(r"test_.*\.py|.*_test\.py", Path(name).name))


def files_with_calls(source: Path) -> list[str]:
    """List the test files whose text suggests a call, of their own or through a helper.

    A helper counts for the files that name it, and a conftest.py for all those below it.
    """
    listing = "ls-files", "-z", "--cached", "--others", "--exclude-standard", "--", "*.py"
    names = sorted(x for x in set(git(source, *listing).split("\0")) if (source / x).is_file())
    texts = {name: (source / name).read_bytes() for name in names}
    found = [x for x in names if _MAKES_A_CALL.search(texts[x]) and _OF_INIT not in texts[x]]
    for path in map(Path, found):  # The list grows as it is read.
        module = os.fsencode(path.parent.name if path.stem == "__init__" else path.stem)
        if path.name in _CONFTEST:
            users = [x for x in names if Path(x).is_relative_to(path.parent) and _is_test_file(x)]
        else:
            imports = re.compile(rb"(?m)^\s*(from|import) .*\b%s\b" % re.escape(module))
            users = [x for x in names if module in texts[x] and imports.search(texts[x])]
        found += [x for x in users if x not in found and _OF_INIT not in texts[x]]
    return sorted(filter(_is_test_file, found))


def files_at(places: Iterable[str], source: Path) -> list[str]:
    """List the files of these places. Of a folder, those are the ones that may make a call."""
    paths = [place.partition("::")[0] for place in places]
    folders = [path for path in paths if (source / path).is_dir()]
    found = files_with_calls(source) if folders else []
    inside = (x for x in found if any(is_within(x, folder) for folder in folders))
    return list(dict.fromkeys([*(path for path in paths if (source / path).is_file()), *inside]))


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
