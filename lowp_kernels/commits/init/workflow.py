"""Finds what the GitHub workflow of `lowp init` needs: a Python, and lowp-kernels' address."""

import contextlib
import json
import re
from importlib.metadata import distribution
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from packaging.specifiers import SpecifierSet

from lowp_kernels.commits.configuration import PYTHON
from lowp_kernels.commits.git import HistoryError, git
from lowp_kernels.commits.project import Project

_PYTHONS = [f"3.{minor}" for minor in range(11, 30)]
"""The versions that lowp-kernels can run on. The upper end is only to make the list finite."""


def _public(address: str) -> str | None:
    """Give a repository's web address with no login, as CI has no secrets for a fork's changes."""
    # git's short form `user@host:path` is made a URL first.
    parts = urlsplit(re.sub(r"^([\w.-]+@[\w.-]+):", r"ssh://\1/", address))
    if not parts.hostname:
        return None
    if parts.scheme in ("http", "https"):
        return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
    return f"https://{parts.hostname}{parts.path}"


def own_address() -> str | None:
    """Say where pip can get this lowp-kernels, if it came from a repository or a clone of one."""
    # pip records in this file where a package came from, unless that was an index.
    source = json.loads(distribution("lowp-kernels").read_text("direct_url.json") or "{}")
    address, commit = source.get("url", ""), source.get("vcs_info", {}).get("commit_id")
    if address.startswith("file:") and "archive_info" not in source:
        with contextlib.suppress(HistoryError, OSError):
            clone = Path(url2pathname(urlsplit(address).path))
            # The clone's latest commits may not have been pushed.
            commit = git(clone, "merge-base", commit or "HEAD", "origin/HEAD")
            address = git(clone, "remote", "get-url", "origin")
    public = _public(address)
    return f"git+{public}@{commit}" if public and commit else None


def python_of(project: Project) -> str:
    """Choose the Python that the project pins or asv's configuration names, or one it allows."""
    # PYTHON, the version that is running now, comes first among equals and is the last resort.
    pins = (folder / ".python-version" for folder in (project.source, project.repository.root))
    pinned = [re.search(r"3\.\d+", path.read_text()) for path in pins if path.is_file()]
    allowed = SpecifierSet(project.package.get("requires-python", ""))
    configured = sorted(project.conf.pythons, key=lambda version: version != PYTHON)
    choices = (*(match[0] for match in pinned if match), *configured, PYTHON, *_PYTHONS)
    # 3.12.99 stands for the latest patch, so that 3.12 fits a requirement such as ">=3.12.2".
    fitting = (x for x in choices if x in _PYTHONS and (x in allowed or f"{x}.99" in allowed))
    return next(fitting, PYTHON)
