"""Finds what a project's asv suite calls our benchmarks and its backends, without running it."""

import ast
import contextlib
from pathlib import Path

from lowp_kernels.commits.project import Project
from lowp_kernels.plugin._discovery import is_file_name
from lowp_kernels.records.store_writer import StoreWriter
from lowp_kernels.support.status import warn


def module_in(folder: Path) -> str:
    """Name the module for our benchmarks: `kernels`, or `lowp_suite` if the user has that name."""
    usual = folder / "kernels.py"
    is_taken = usual.exists() and b"asv_suite" not in usual.read_bytes()
    return "lowp_suite" if is_taken or (folder / "lowp_suite.py").exists() else "kernels"


def store_of(project: Project) -> StoreWriter:
    """Open the project's history, to write results under the names that its suite uses."""
    module, kernels = module_in(project.benchmarks), []
    with contextlib.suppress(OSError, SyntaxError, ValueError):
        for line in ast.parse((project.benchmarks / f"{module}.py").read_bytes()).body:
            match line:
                case ast.Assign(targets=[ast.Name("KERNELS")], value=ast.List() as value):
                    kernels = [str(kernel) for kernel in ast.literal_eval(value)]
    backends = (kernel.partition(":")[0] for kernel in kernels)
    spellings = {str(Path(name)): name for name in backends if is_file_name(name)}
    return StoreWriter(project.results, warn, f"{module}.Kernels", spellings)
