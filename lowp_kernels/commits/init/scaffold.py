"""The work of `lowp init`: writes the files that set a project up for asv and the gate.

asv is the benchmark tool that builds commits, and the *suite* is its folder of benchmarks. Our
*plugin* for it makes `asv continuous` run the gate. A user's files are only ever added to.
"""

import contextlib
import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import jinja2
import json5

from lowp_kernels.commits import configuration
from lowp_kernels.commits.case_list import LISTING, SPARE_LISTING
from lowp_kernels.commits.gated_tests.files import files_with_calls
from lowp_kernels.commits.git import HistoryError, Repository
from lowp_kernels.commits.init import workflow
from lowp_kernels.commits.project import (
    Project,
    entry_points,
    is_package,
    module_in,
    read_pyproject,
)
from lowp_kernels.measure.backends import BackendInfo
from lowp_kernels.plugin._discovery import installed, is_file_name, locate
from lowp_kernels.regression.settings import listed_backends, load_settings, parse_toml
from lowp_kernels.support.files import write_atomically
from lowp_kernels.support.names import listing

_PLUGIN = "_lowp_asv"
"""The plugin's module. With the underscore, setuptools leaves it out of the project's package."""


def _kernel_suffixes(backend: BackendInfo) -> list[str]:
    """List "" for a backend's default kernels, and ":fast" if an exact one has a fast version."""
    exact = (kernel for kernel in backend.kernels if kernel.accuracy == "exact")
    has_twin = any(kernel._replace(accuracy="fast") in backend.kernels for kernel in exact)
    return ["", ":fast"] if has_twin else [""]


def _relative(backends: Iterable[str], base: Path) -> list[str]:
    return [os.path.relpath(name, base) if is_file_name(name) else name for name in backends]


def _with_lines(before: bytes, lines: Sequence[str]) -> bytes:
    """Add lines at the end of a file's content, in its style of line endings."""
    newline = "\r\n" if b"\r\n" in before else "\n"
    ending = newline if before and not before.endswith(b"\n") else ""
    return before + (ending + "".join(line + newline for line in lines)).encode()


def with_plugin(text: str) -> str | None:
    """Add our plugin to asv's configuration, keeping its comments and layout. None if it fails."""
    given, name = json5.loads(text), f".{_PLUGIN}"
    wanted = given | {"plugins": [name, *given.get("plugins", ())]}
    newline = "\r\n" if "\r\n" in text else "\n"
    place, addition = r"\{", f'{newline}    "plugins": ["{name}"],'
    if "plugins" in given:
        place = r"""plugins["']?\s*:\s*\["""
        addition = f'"{name}", ' if given["plugins"] else f'"{name}"'
    for match in re.finditer(place, text):  # The first may be in a comment.
        changed = text[: match.end()] + addition + text[match.end() :]
        with contextlib.suppress(ValueError):
            if json5.loads(changed) == wanted:
                return changed
    return None


class Scaffold:
    """Sets one folder up. A method that changes a file returns what it did, such as "wrote"."""

    def __init__(self, folder: Path) -> None:
        folder = folder.resolve()
        self.root = Repository(folder).root
        self.notes: list[str] = []
        self.tests: list[str] = []
        self._has_backends = False
        self.folder = self.source = folder
        """Where asv's configuration is, and where the settings are."""
        self._conf_path, self._suite = folder / configuration.NAMES[0], folder / "benchmarks"
        if path := configuration.find([folder]):
            self._conf_path, self.folder = path, path.parent
            project = Project(folder, path)
            self.source, self._suite = project.source, project.benchmarks
        self.pyproject = read_pyproject(self.source)
        load_settings(self.source)  # A mistake there is told before any kernel is tried.

    def _find_tests(self) -> list[str]:
        """List the tests of the settings, or else the folders of those that could be measured."""
        if listed := load_settings(self.source).tests:
            return list(listed)
        # The top folder, so that tests which are written later are gated too.
        files = files_with_calls(self.source)
        folders = list(dict.fromkeys(x.partition("/")[0] if "/" in x else "." for x in files))
        return ["."] if "." in folders else folders

    def backends(self, named: Sequence[str]) -> list[str]:
        """Validate the named backends, or else those of the settings or of the entry points.

        This also fills `tests`. With some of those, a project needs no backend.
        """
        points = entry_points(self.source)
        names = list(named or listed_backends(self.source) or points)
        self.tests, self._has_backends = self._find_tests(), bool(names)
        if not (names or self.tests):
            raise ValueError(
                "no test here calls lk.check or uses the lowp fixture. Write one, or name this "
                "project's backend, as in `lowp init --backend ./mine.py`"
            )
        for name in names:
            if is_file_name(name) and not Path(name).resolve().is_relative_to(self.root):
                raise ValueError(f"backend file {name!r} is outside this repository")
            if re.search("[\ud800-\udfff]", name):  # Python's stand-ins for undecodable bytes.
                raise ValueError(f"the name of {name} is not UTF-8, so no setting can hold it")
            if name in points and name not in installed():
                raise ValueError(f"backend {name!r} is not installed yet: run `pip install -e .`")
        return names

    def _configuration(self) -> str:
        project = self.pyproject.get("project", {}).get("name", self.root.name)
        no_commands = {f"{step}_command": () for step in ("build", "install", "uninstall")}
        subfolder = os.path.relpath(self.folder, self.root)
        settings = {
            "version": 1,
            "project": project,
            "repo": os.path.relpath(self.root, self.folder),
            "repo_subdir": "" if subfolder == "." else subfolder,
            "branches": ["HEAD"],
            "plugins": [f".{_PLUGIN}"],
            **(configuration.BUILD_DEFAULTS | ({} if is_package(self.folder) else no_commands)),
            "environment_type": "lowp",
            "matrix": {"req": {"pytest": [""]}},
            "launch_method": "forkserver",
            # asv imports every file there, so it must not be where the tests may be.
            "benchmark_dir": "benchmarks" if self._has_backends else "asv_benchmarks",
            **{f"{name}_dir": f".asv/{name}" for name in ("env", "results", "html")},
        }
        return json.dumps(settings, indent=4) + "\n"

    def _add_plugin(self) -> str:
        path = self._conf_path
        if not path.exists():
            write_atomically(path, self._configuration())
            return "wrote"
        with contextlib.suppress(ValueError):  # `require_usable` reports it.
            if {f".{_PLUGIN}", ".lowp_kernels.asv_plugin"} & set(configuration.read(path).plugins):
                return "kept"
            if changed := with_plugin(path.read_bytes().decode()):
                write_atomically(path, changed)
                return "added the plugin to"
        self.notes.append(f'for `asv continuous`, add ".{_PLUGIN}" to the plugins of {path.name}')
        return "kept"

    def _add_settings(self, named: Sequence[str]) -> str:
        path, table = self.source / "pyproject.toml", self.pyproject.get("tool", {}).get("lowp")
        backends = _relative(dict.fromkeys(map(locate, named)), self.source)
        # A table that names nothing to measure has meant the backends of the entry points.
        if table is not None and "tests" not in table:
            backends = []
        wanted = {"backends": backends, "tests": self.tests}
        if not (added := {key: x for key, x in wanted.items() if x and key not in (table or {})}):
            return "kept"
        lines = [f"{key} = {json.dumps(x, ensure_ascii=False)}" for key, x in added.items()]
        before = path.read_bytes() if path.exists() else b""
        if table is None:
            gap = [""] if before.endswith(b"\n") else []
            content = _with_lines(before, [*gap, "[tool.lowp]", *lines])
        else:
            header = re.compile(rb"^\[tool\.lowp\].*\n", re.MULTILINE)
            content = header.sub(lambda x: _with_lines(x[0], lines), before, count=1)
        with contextlib.suppress(KeyError, ValueError):
            if parse_toml(content.decode())["tool"]["lowp"].keys() >= added.keys():
                write_atomically(path, content)
                what = "[tool.lowp]" if table is None else listing(f"`{key}`" for key in added)
                return f"added {what} to" if before else "wrote"
        self.notes += [f"add `{line}` under [tool.lowp] in {path.name} yourself" for line in lines]
        return "kept"

    def _ignore_outputs(self) -> str:
        """Keep builds and results out of `git add --all`, and out of the working tree's commit."""
        path, ignores = self.folder / ".gitignore", Repository(self.folder).ignores
        names = [x for x in (".asv/", "__pycache__/") if not ignores(f"{self.folder}/{x}")]
        if not names:
            return "kept"
        before = path.read_bytes() if path.exists() else b""
        write_atomically(path, _with_lines(before, names))
        return f"added {listing(names)} to" if before else "wrote"

    def _python(self) -> str:
        try:
            return workflow.python_of(Project(self.folder, self._conf_path))
        except ValueError:
            return configuration.PYTHON

    def write(
        self,
        named: Sequence[str],
        cases: Sequence[str],
        backends: Sequence[BackendInfo],
        address: str | None,
    ) -> Iterator[tuple[str, Path]]:
        """Write each file, and yield what was done. The workflow gets lowp-kernels at `address`.

        `named` are the backends' names for the settings, and `backends` describe their kernels.
        """
        yield self._add_plugin(), self._conf_path
        module = module_in(self._suite)
        # The list of cases takes a spare name if the usual one was there before our `module` was.
        is_taken = (self._suite / LISTING).exists() and not (self._suite / f"{module}.py").exists()
        list_name = SPARE_LISTING if is_taken or (self._suite / SPARE_LISTING).exists() else LISTING
        from_root = _relative((backend.source for backend in backends), self.root)
        facts = {
            "cases": cases,
            # A benchmark names a file from the root for asv, which has only the checkout.
            "kernels": {
                f"{backend.name}{suffix}": f"{name}{suffix}"
                for name, backend in zip(from_root, backends, strict=True)
                for suffix in _kernel_suffixes(backend)
            },
            "module": module,
            "listing": list_name,
            # How many folders the suite lies below the repository's root.
            "up": len(self._suite.relative_to(self.root).parts),
            "is_package": is_package(self.source),
            "has_tests": bool(self.tests),
            "address": address or workflow.own_address(),
            "python": self._python(),
            "folder": os.path.relpath(self.folder, self.root),
            "source": os.path.relpath(self.source, self.root),
        }
        flow = self.root / ".github/workflows/lowp.yml"
        if facts["address"] is None and not flow.exists():
            self.notes.append(
                f"this lowp-kernels came from no repository on the network, so set LOWP_KERNELS in "
                f"{os.path.relpath(flow)} to where pip can get it. --source does that at the start."
            )
        loader = jinja2.PackageLoader("lowp_kernels.commits.init")
        # Jinja's usual braces would clash with the `${{ }}` of a GitHub workflow.
        templates = jinja2.Environment(
            *("<%", "%>", "<<", ">>"), loader=loader, trim_blocks=True, keep_trailing_newline=True
        )
        suite = {
            self._suite / "__init__.py": "__init__.py",
            self._suite / f"{module}.py": "kernels.py",
            self._suite / f"test_{module}.py": "test_kernels.py",
            self._suite / list_name: "cases.txt",
        }
        plugin = {self.folder / f"{_PLUGIN}.py": "plugin.py"}
        flows = {flow: "workflow.yml", flow.with_name("lowp-comment.yml"): "comment.yml"}
        places = plugin | (suite if backends else {}) | flows
        for path, name in places.items():
            if is_new := not os.path.lexists(path):
                write_atomically(path, templates.get_template(f"{name}.jinja").render(facts))
            yield "wrote" if is_new else "kept", path
        yield self._add_settings(named), self.source / "pyproject.toml"
        yield self._ignore_outputs(), self.folder / ".gitignore"

    def note_if_ignored(self, path: Path) -> None:
        """Note a file that `git add --all` would leave out, as under a pattern such as *.json."""
        repository, name = Repository(self.folder), os.path.relpath(path)
        if repository.ignores(str(path)) and not repository.tracks(path):
            self.notes.append(f"git ignores {name}: add it with `git add --force`")

    def require_usable(self) -> None:
        """Raise HistoryError if the gate would refuse asv's configuration."""
        project = Project(self.folder, self._conf_path)
        first = project.asv_environments()[0]
        names = [*first.requirements, *self.pyproject.get("project", {}).get("dependencies", ())]
        if first.python != configuration.PYTHON and not re.search("lowp[-_]kernels", str(names)):
            raise HistoryError(
                f"{self._conf_path} asks for Python {first.python}, which cannot use the "
                f"lowp-kernels of this one: add {configuration.PYTHON} to its `pythons`"
            )
