"""What a project's asv suite calls our benchmarks and its backends."""

import ast
import contextlib
import re
from pathlib import Path

from lowp_kernels.commits.project import Project
from lowp_kernels.plugin._discovery import is_file_name
from lowp_kernels.records.store import Store, Suite
from lowp_kernels.support.status import warn

_MODULE, _SPARE_MODULE = "kernels", "lowp_suite"


def module_in(folder: Path) -> str:
    """The one that has our benchmarks, or will have: the usual name may be the user's own."""
    usual = folder / f"{_MODULE}.py"
    is_theirs = usual.exists() and not re.search(rb"asv_suite|measure\.suite", usual.read_bytes())
    return _SPARE_MODULE if is_theirs or (folder / f"{_SPARE_MODULE}.py").exists() else _MODULE


def _suite_of(project: Project) -> Suite:
    """From its text, since importing it would run the user's code."""
    module, listed = module_in(project.benchmarks), []
    with contextlib.suppress(OSError, SyntaxError, ValueError):
        for line in ast.parse((project.benchmarks / f"{module}.py").read_bytes()).body:
            match line:
                case ast.Assign(targets=[ast.Name("KERNELS")], value=ast.List() as value):
                    listed = [str(kernel) for kernel in ast.literal_eval(value)]
    names = (kernel.partition(":")[0] for kernel in listed)
    return Suite(f"{module}.Kernels", {str(Path(x)): x for x in names if is_file_name(x)})


def store_of(project: Project, *, tidy: bool = True) -> Store:
    return Store(project.results, warn, tidy, _suite_of(project))
