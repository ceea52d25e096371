"""A task's file, and a solution's, run with other values for their top-level assignments."""

import ast
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from lowp_kernels.checking.expectations import CannotJudgeError
from lowp_kernels.plugin._discovery import run_file
from lowp_kernels.support.names import listing, suggestion, with_place
from lowp_kernels.support.status import UsageError


def parse_assignments(texts: Sequence[str]) -> dict[str, Any]:
    found = {}
    for text in texts:
        name, _, value = (part.strip() for part in text.partition("="))
        try:
            found[name] = ast.literal_eval(value)
        except (SyntaxError, ValueError, TypeError):
            example = "batch_size=16 or input_shape=(64,64)"
            raise UsageError(
                f"--set takes a name and a Python value, as in {example}, not {text!r}"
            ) from None
    return found


def _assigned_in(statement: ast.stmt) -> list[str]:
    if not isinstance(statement, ast.Assign | ast.AnnAssign | ast.AugAssign):
        return []
    targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
    names = (x for target in targets for x in ast.walk(target) if isinstance(x, ast.Name))
    return [x.id for x in names if isinstance(x.ctx, ast.Store)]


@dataclass(frozen=True)
class Task:
    path: str
    assignments: Mapping[str, Any]
    dtype: str
    device: str | None
    """None chooses a GPU if torch sees one."""
    is_one_of_many: bool = False
    """Then an assignment to a name that it lacks may be meant for another task."""

    def _run(
        self, path: str, needed: Sequence[str], names: Mapping[str, Any]
    ) -> tuple[ModuleType, list[str]]:
        assigned: list[str] = []

        def edit(tree: ast.Module) -> ast.Module:
            statements, tree.body = tree.body, []
            for statement in statements:
                assigned.extend(own := _assigned_in(statement))
                lines = (f"{x} = {self.assignments[x]!r}" for x in own if x in self.assignments)
                tree.body += [statement, *ast.parse("\n".join(lines)).body]
            return tree

        try:
            module = run_file(path, edit, names)
        except (Exception, SystemExit) as error:
            raise CannotJudgeError(f"it does not load: {with_place(error)}") from None
        if lacking := [name for name in needed if not callable(getattr(module, name, None))]:
            raise CannotJudgeError(f"{path} does not define {listing(lacking)}")
        return module, assigned

    def load(self) -> tuple[ModuleType, list[str]]:
        """Its module, and the names that it assigns. Raises CannotJudgeError."""
        module, assigned = self._run(self.path, ("Model", "get_inputs", "get_init_inputs"), {})
        for name in () if self.is_one_of_many else self.assignments.keys() - assigned:
            hint = suggestion(name, dict.fromkeys(assigned))
            raise CannotJudgeError(
                f"--set: {self.path} assigns no {name!r} at its top level. {hint}"
            )
        return module, assigned

    def load_solution(self, path: str) -> ModuleType:
        """It sees the task's names, as it does in KernelBench. Raises CannotJudgeError."""
        names = vars(self.load()[0]).items()
        shared = {name: x for name, x in names if not name.startswith(("__", "ModelNew"))}
        return self._run(path, ["ModelNew"], shared)[0]
