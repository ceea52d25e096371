"""Loads the files that `lowp check` judges: a task in KernelBench's form, and its solution.

A *task* defines a reference torch `Model` and its inputs, and a *solution* a faster `ModelNew`.
"""

import ast
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import ModuleType

from lowp_kernels.checking.reference import CannotJudgeError
from lowp_kernels.plugin._discovery import run_file
from lowp_kernels.support.names import listing, suggestion, with_place
from lowp_kernels.support.status import UsageError


def parse_assignments(texts: Sequence[str]) -> dict[str, object]:
    """Read the `NAME=VALUE` of each `--set` flag."""
    assignments = {}
    for text in texts:
        name, _, value = (part.strip() for part in text.partition("="))
        try:
            assignments[name] = ast.literal_eval(value)
        except (SyntaxError, ValueError, TypeError):
            example = "batch_size=16 or input_shape=(64,64)"
            raise UsageError(
                f"--set takes a name and a Python value, as in {example}, not {text!r}"
            ) from None
    return assignments


def _names_assigned_in(statement: ast.stmt) -> list[str]:
    if not isinstance(statement, ast.Assign | ast.AnnAssign | ast.AugAssign):
        return []
    targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
    names = (x for target in targets for x in ast.walk(target) if isinstance(x, ast.Name))
    return [x.id for x in names if isinstance(x.ctx, ast.Store)]


@dataclass(frozen=True)
class Task:
    """A file that defines a `Model` and its inputs, and how to run it."""

    path: str
    assignments: Mapping[str, object]
    """The values from `--set`, which replace those that the file assigns at its top level."""
    dtype: str
    device: str | None
    """None chooses a GPU if torch sees one."""
    compute: str | None = None
    """The narrowest format that a solution may compute in."""
    may_write: bool = False
    """Whether a solution may destroy its inputs, and the gradient that its backward pass gets."""
    fixed: Sequence[str] = ()
    """The weights that never change, and so get no random values."""
    is_one_of_many: bool = False
    """Whether other tasks run too, so that a name which this one lacks is no mistake in a flag."""

    def _run(
        self, path: str, needed: Sequence[str], predefined: Mapping[str, object]
    ) -> tuple[ModuleType, list[str]]:
        """Run a file that must define the `needed` names. Give its module, and what it assigns."""
        assigned: list[str] = []

        def override(tree: ast.Module) -> ast.Module:
            """Assign a `--set` value right after the file's own, so that derived sizes follow."""
            statements, tree.body = tree.body, []
            for statement in statements:
                names = _names_assigned_in(statement)
                assigned.extend(names)
                lines = (f"{x} = {self.assignments[x]!r}" for x in names if x in self.assignments)
                tree.body += [statement, *ast.parse("\n".join(lines)).body]
            return tree

        try:
            module = run_file(path, override, predefined)
        except (Exception, SystemExit) as error:
            raise CannotJudgeError(f"it does not load: {with_place(error)}") from None
        if lacking := [name for name in needed if not callable(getattr(module, name, None))]:
            raise CannotJudgeError(f"{path} does not define {listing(lacking)}")
        return module, assigned

    def load(self) -> tuple[ModuleType, list[str]]:
        """Run the task's file. Give its module and what it assigns, or raise CannotJudgeError."""
        module, assigned = self._run(self.path, ("Model", "get_inputs", "get_init_inputs"), {})
        name = next((name for name in self.assignments if name not in assigned), None)
        if name is not None and not self.is_one_of_many:
            hint = suggestion(name, dict.fromkeys(assigned))
            raise CannotJudgeError(
                f"--set: {self.path} assigns no {name!r} at its top level. {hint}"
            )
        return module, assigned

    def load_solution(self, path: str) -> ModuleType:
        """Run a solution's file, which sees the task's names. Raises CannotJudgeError."""
        names = vars(self.load()[0]).items()
        shared = {name: x for name, x in names if not name.startswith(("__", "ModelNew"))}
        return self._run(path, ["ModelNew"], shared)[0]
