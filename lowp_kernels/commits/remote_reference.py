"""A commit's own cases, inputs and reference, reached through a worker."""

import re
from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any

from lowp_kernels.cases.label import Label
from lowp_kernels.cases.selection import Choice
from lowp_kernels.commits.builds import Build, BuildError
from lowp_kernels.commits.configuration import PYTHON
from lowp_kernels.measure.reference import CaseReference
from lowp_kernels.numbers.formats import Array
from lowp_kernels.ops.op import CaseError
from lowp_kernels.plugin._backend import InvalidKernelError
from lowp_kernels.workers.worker import Worker, WorkerError, known_fields

_REFERENCE_SECONDS = 1800.0


class RemoteReference(CaseReference):
    def __init__(self, build: Build) -> None:
        self._commit, self.worker = build.commit, Worker(build.interpreter, _REFERENCE_SECONDS)

    def _ask(self, *request: Any) -> Any:
        """With no request, the answer to the one that was sent."""
        try:
            return self.worker.ask(*request) if request else self.worker.answer()
        except WorkerError as error:
            kind = InvalidKernelError if error.status == "invalid" else CaseError
            raise kind(str(error).removeprefix("CaseError: ")) from None

    def start_preparing(self, case_id: str) -> Callable[[], str]:
        """Returns a function that waits for the fingerprint."""
        self._ask("protocol")  # If it must start again, a failure to do so is the case's.
        self.worker.send("prepare", case_id, None)
        return self._ask

    def cases(self, choice: Choice, workers: int) -> tuple[list[Label], str | None]:
        """The commit's cases, or why it has none for this choice."""
        try:
            self._ask("protocol")
        except CaseError as error:
            commit = self._commit
            if re.search(r"^AttributeError|named 'lowp_kernels\.measure(\.serve)?'", str(error)):
                advice = "its lowp-kernels predates the gate. Choose a later one"
                raise BuildError(f"{commit} cannot be measured: {advice}.") from None
            advice = ""
            if "No module named 'lowp_kernels'" in str(error):
                advice = f". Only an environment with Python {PYTHON} can use our lowp-kernels"
            raise BuildError(f"{commit} cannot be imported: {error}{advice}") from None
        try:
            listed = self._ask("cases", {k: v for k, v in asdict(choice).items() if v}, workers)
        except CaseError as error:
            # A commit may have some of the cases that are asked for by id.
            parts = [Choice(ids=[one]) for one in choice.ids] if len(choice.ids) > 1 else []
            return [case for part in parts for case in self.cases(part, workers)[0]], str(error)
        return [Label(**known_fields(Label, case)) for case in listed], None

    def prepare(self, case_id: str, inputs: Sequence[Array] | None = None) -> str:
        return self._ask("prepare", case_id, inputs)

    def inputs(self) -> Sequence[Array]:
        return self._ask("inputs")

    def measure(self, variant: int, output: Any) -> dict[str, Any]:
        return self._ask("judge", variant, output)
