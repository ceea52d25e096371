"""The files that `lowp init` gives another project."""

import codecs
import json
import os
import tomllib
from collections.abc import Iterator, Sequence
from importlib.metadata import distribution
from pathlib import Path

import jinja2

from lowp_kernels.history.git import Repository
from lowp_kernels.history.project import BUILD_DEFAULTS, is_package, read_pyproject
from lowp_kernels.history.settings import listed_backends
from lowp_kernels.measure.team import Member
from lowp_kernels.plugin._discovery import GROUP, installed, is_file_name

_BENCHMARKS = ("__init__.py", "kernels.py", "test_kernels.py", "cases.txt")


def _own_address() -> str | None:
    """Where pip can get this very lowp-kernels, if it came from a repository on the network."""
    origin = json.loads(distribution("lowp-kernels").read_text("direct_url.json") or "{}")
    if "vcs_info" in origin and not origin["url"].startswith("file:"):
        return f"{origin['vcs_info']['vcs']}+{origin['url']}@{origin['vcs_info']['commit_id']}"
    return None


def _has_second_class(member: Member) -> bool:
    return any((op, "fast") in member.kernels for op, kind in member.kernels if kind == "exact")


class Scaffold:
    def __init__(self, folder: Path) -> None:
        self.folder, self.root = folder.resolve(), Repository(folder).root
        try:
            self.pyproject = read_pyproject(self.folder)
        except ValueError as error:
            raise ValueError(f"cannot read {self.folder / 'pyproject.toml'}: {error}") from None
        self.notes: list[str] = []

    def backends(self, named: Sequence[str]) -> list[str]:
        """Those named, or else those of the settings or of the entry points."""
        points = self.pyproject.get("project", {}).get("entry-points", {}).get(GROUP, {})
        if not (found := list(named or listed_backends(self.folder) or points)):
            raise ValueError("name this project's backend, as in `lowp init --backend ./mine.py`")
        for name in found:
            if is_file_name(name) and not Path(name).resolve().is_relative_to(self.root):
                raise ValueError(f"backend file {name!r} is outside this repository")
            if name in points and name not in installed():
                raise ValueError(f"backend {name!r} is not installed yet: run `pip install -e .`")
        return found

    def _names(self, members: Sequence[Member], base: Path) -> list[str]:
        sources = (member.source for member in members)
        return [os.path.relpath(x, base) if is_file_name(x) else x for x in sources]

    def _configuration(self) -> str:
        project = self.pyproject.get("project", {}).get("name", self.root.name)
        nothing: dict[str, list[str]] = {
            f"{step}_command": [] for step in ("build", "install", "uninstall")
        }
        settings = {
            "version": 1,
            "project": project,
            "repo": os.path.relpath(self.root, self.folder),
            "repo_subdir": ""
            if self.root == self.folder
            else str(self.folder.relative_to(self.root)),
            "branches": ["HEAD"],
            "plugins": [".lowp_kernels.asv_plugin"],
            **(BUILD_DEFAULTS | ({} if is_package(self.folder) else nothing)),
            "environment_type": "lowp",
            "matrix": {"req": {"pytest": [""]}},
            "launch_method": "forkserver",
            "benchmark_dir": "benchmarks",
            **{f"{name}_dir": f".asv/{name}" for name in ("env", "results", "html")},
        }
        return json.dumps(settings, indent=4) + "\n"

    def _add_settings(self, members: Sequence[Member]) -> str:
        path = self.folder / "pyproject.toml"
        if "lowp" in self.pyproject.get("tool", {}):
            return "kept"
        before = path.read_bytes() if path.exists() else b""
        names = json.dumps(self._names(members, self.folder), ensure_ascii=False)
        text = "\n" * bool(before) + f"[tool.lowp]\nbackends = {names}\n"
        added = text.replace("\n", "\r\n" if b"\r\n" in before else "\n").encode()
        try:
            tomllib.loads((before.removeprefix(codecs.BOM_UTF8) + added).decode())
        except ValueError:
            self.notes.append(f"add `backends = {names}` under [tool.lowp] in {path.name} yourself")
            return "kept"
        with path.open("ab") as file:
            file.write(added)
        return "added [tool.lowp] to" if before else "wrote"

    def write(self, cases: Sequence[str], members: Sequence[Member]) -> Iterator[tuple[str, Path]]:
        """What it did with each file."""
        # A benchmark names a file from the root for asv, which has only the checkout.
        kernels = [
            f"{name}{suffix}"
            for name, member in zip(self._names(members, self.root), members, strict=True)
            for suffix in ("", *([":fast"] if _has_second_class(member) else []))
        ]
        facts: dict[str, object] = {
            "cases": cases,
            "kernels": kernels,
            "is_package": is_package(self.folder),
        }
        facts |= {"address": _own_address(), "folder": os.path.relpath(self.folder, self.root)}
        facts["up"] = 1 + len(self.folder.relative_to(self.root).parts)
        loader = jinja2.PackageLoader("lowp_kernels.history")
        templates = jinja2.Environment(
            *("<%", "%>", "<<", ">>"), loader=loader, trim_blocks=True, keep_trailing_newline=True
        )
        suite = self.folder / "benchmarks"
        theirs = suite / "kernels.py"
        is_taken = theirs.exists() and b"asv_suite" not in theirs.read_bytes()
        facts["module"] = module = "lowp_suite" if is_taken else "kernels"
        places = {suite / name.replace("kernels", module): name for name in _BENCHMARKS}
        places[self.root / ".github/workflows/lowp.yml"] = "workflow.yml"
        files = {self.folder / "asv.conf.json": self._configuration()}
        files |= {
            p: templates.get_template(f"{name}.jinja").render(facts) for p, name in places.items()
        }
        for path, text in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            try:
                with path.open("x", encoding="utf-8") as file:
                    file.write(text)
            except FileExistsError:
                yield "kept", path
            else:
                yield "wrote", path
        yield self._add_settings(members), self.folder / "pyproject.toml"
        if facts["address"] is None:
            self.notes.append(
                "for the workflow, set the repository's variable LOWP_KERNELS to where pip can get "
                "lowp-kernels"
            )
