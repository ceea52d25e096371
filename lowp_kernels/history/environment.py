"""asv's environment type `lowp`, which asv finds as a subclass once this is imported."""

import sys
from pathlib import Path

from asv.plugins.virtualenv import Virtualenv

from lowp_kernels.history import borrowing


class BorrowingEnvironment(Virtualenv):  # type: ignore[misc]
    """A virtualenv that has what it lacks from the running Python: lowp-kernels, and torch too."""

    tool_name = "lowp"
    matches_python_fallback = False

    def create(self) -> None:
        if self._is_setup:
            return
        super().create()
        folder = Path(self._path)
        own, *lent = borrowing.package_folders([self.find_executable("python"), sys.executable])
        names = [self._project, *(name.removeprefix("pip+") for name in self._requirements)]
        links = borrowing.lend(lent, set(map(borrowing.canonical, names)), folder / "lowp-links")
        (own / "lowp-borrowed.pth").write_text(links)
