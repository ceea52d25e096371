"""A commit's own cases and their truth, reached through a worker that runs that commit's code."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any

import msgspec

from lowp_kernels.accuracy.figures import ErrorFigures
from lowp_kernels.cases.label import Label
from lowp_kernels.cases.selection import Choice
from lowp_kernels.commits.builds import Build, BuildError
from lowp_kernels.commits.configuration import PYTHON
from lowp_kernels.measure.measurement import Inputs, Measurement
from lowp_kernels.measure.serve import PROTOCOL
from lowp_kernels.measure.truth import CaseTruth
from lowp_kernels.numbers.formats import Array
from lowp_kernels.ops.op import CaseError
from lowp_kernels.plugin._backend import InvalidKernelError
from lowp_kernels.workers.worker import Worker, WorkerError

_REFERENCE_SECONDS = 1800.0
"""An exact result may take this long, however short the kernels' timeout is."""


def _labels(cases: Sequence[dict[str, Any]]) -> list[Label]:
    return [Label(**case) for case in cases]


class RemoteTruth(CaseTruth):
    """A `CaseTruth` whose methods are requests of measure/serve.py."""

    def __init__(self, build: Build, timeout: float, timeout_flag: str) -> None:
        self._commit, seconds = build.commit, max(timeout, _REFERENCE_SECONDS)
        self.worker = Worker(build.interpreter, seconds, timeout_flag=timeout_flag)

    def _ask(self, *request: object) -> Any:
        """Send a request and wait for its answer. With none, wait for that of the last one sent."""
        try:
            return self.worker.ask(*request) if request else self.worker.answer()
        except WorkerError as error:
            kind = InvalidKernelError if error.status == "invalid" else CaseError
            raise kind(str(error).removeprefix("CaseError: ")) from None

    def require_protocol(self) -> None:
        """Raise BuildError unless the commit's workers understand our requests."""
        try:
            protocol = self._ask("protocol")
        except CaseError as error:
            advice = ""
            if "No module named 'lowp_kernels'" in str(error):
                advice = f". Only an environment with Python {PYTHON} can use our lowp-kernels"
            raise BuildError(f"{self._commit} cannot be imported: {error}{advice}") from None
        if protocol != PROTOCOL:
            raise BuildError(
                f"{self._commit} has a lowp-kernels whose workers speak protocol {protocol}, and "
                f"this one speaks {PROTOCOL}: check it out, install it and use its own `lowp run`"
            )

    def _about_cases(self, *request: object) -> Any:
        """Ask about cases. A worker that fails here must not pass for a commit that lacks them."""
        try:
            return self._ask(*request)
        except CaseError as error:
            raise BuildError(f"{self._commit} cannot list its cases: {error}") from None

    def cases(self, choice: Choice, workers: int | None = None) -> list[Label] | str:
        """List the commit's cases for this choice, or give the reason why it has none."""
        answer = self._about_cases("cases", asdict(choice), workers)
        return answer if isinstance(answer, str) else _labels(answer)

    def resolve(self, ids: Sequence[str], workers: int | None = None) -> dict[str, Label | str]:
        """Give for each id its case as the commit spells it, or the reason why it has none."""
        answers = zip(ids, self._about_cases("resolve", ids, workers), strict=True)
        return {text: x if isinstance(x, str) else Label(**x[0]) for text, x in answers}

    def op_names(self) -> list[str]:
        return self._about_cases("op_names")

    def cases_in_format(self, op: str, dtype: str) -> list[list[Label]]:
        return list(map(_labels, self._about_cases("cases_in_format", op, dtype)))

    def start_preparing(self, case_id: str) -> Callable[[], str]:
        """Begin to prepare a case, and return a function that waits for its fingerprint."""
        self._ask("protocol")  # If it must start again, a failure to do so is the case's.
        self.worker.send("prepare", case_id)
        return self._ask

    def prepare(self, case_id: str, inputs: Inputs | None = None, draw: int = 0) -> str:
        return self._ask("prepare", case_id, inputs, draw)

    def inputs(self) -> Inputs:
        return self._ask("inputs")

    def measure(self, variant: int, outputs: Sequence[Array], judge: bool = False) -> Measurement:
        return msgspec.convert(self._ask("measure", variant, outputs, judge), Measurement)

    def rounding_figures(self, variant: int) -> dict[str, ErrorFigures]:
        return msgspec.convert(self._ask("rounding_figures", variant), dict[str, ErrorFigures])
