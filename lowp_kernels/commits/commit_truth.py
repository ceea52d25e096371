"""A commit's own cases and their truth, reached through a worker that runs that commit's code.

Fingerprints and measurements are kept on disk from one run to the next. Most changes leave the
reference and the kernels' bits as they were, and then a case costs only its inputs. What is kept is
filed under a hash of the reference's code, its *version*, so it cannot go out of date.

A case has two inputs, so that a kernel cannot remember its answer, and `variant` is the number of
one, 0 or 1. `draw` numbers such pairs: 0 is the usual pair, and the rest are others of its kind.
"""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from lowp_kernels.accuracy.figures import ErrorFigures
from lowp_kernels.cases.label import FILE, Label, read_label
from lowp_kernels.cases.selection import Choice
from lowp_kernels.commits.builds import Build, BuildError, keep_recently_used
from lowp_kernels.commits.configuration import PYTHON
from lowp_kernels.measure.measurement import Inputs, Measurement
from lowp_kernels.measure.serve import PROTOCOL
from lowp_kernels.measure.truth import CaseTruth
from lowp_kernels.numbers.arrays import as_bits
from lowp_kernels.numbers.formats import Array
from lowp_kernels.ops.op import CaseError
from lowp_kernels.plugin._backend import InvalidKernelError
from lowp_kernels.support.files import write_atomically
from lowp_kernels.workers.worker import Worker, WorkerError

_REFERENCE_SECONDS = 1800.0
"""An exact result may take this long, however short the kernels' timeout is."""
_KEPT_VERSIONS = 8  # This limit and the next are rough choices, which only bound the disk's use.
_KEPT_OUTPUTS = 32
"""The measurements kept for one case. A kernel whose bits vary would add new ones for ever."""


@dataclass
class _Known:
    """What is known of one case."""

    fingerprint: str
    measurements: dict[str, Measurement] = field(default_factory=dict)
    """By `hash_of_outputs` of the variant and the outputs that were measured."""


def hash_of_outputs(variant: int, outputs: Sequence[Array]) -> str:
    digest = hashlib.sha256(bytes([variant]))
    for x in outputs:
        digest.update(f"{x.dtype} {x.shape}".encode())
        digest.update(np.ascontiguousarray(as_bits(x)).reshape(-1).data)
    return digest.hexdigest()


class CommitTruth(CaseTruth):
    """A `CaseTruth` that sends requests of measure/serve.py for whatever it has not kept."""

    def __init__(self, build: Build, timeout: float, timeout_flag: str, folder: Path) -> None:
        self._commit, seconds = build.commit, max(timeout, _REFERENCE_SECONDS)
        self.worker = Worker(build.interpreter, seconds, timeout_flag=timeout_flag)
        self._folder = folder
        self._known = _Known("")
        self._file: Path | None = None
        """Where `_known` is kept, if it may be."""
        self._put_off: str | None = None
        """The id of a case read from disk, if the worker has yet to compute its exact results."""
        self._last_inputs: tuple[Path | None, Inputs] = None, ()
        """A case's file and its inputs, as last fetched, so that the worker sends them once."""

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
        """List the commit's cases for this choice, or give the reason why it has none.

        With `workers`, a count of processes, it refuses a case too large for them all to hold.
        """
        answer = self._about_cases("cases", asdict(choice), workers)
        return answer if isinstance(answer, str) else [Label(**case) for case in answer]

    def resolve(self, ids: Sequence[str], workers: int | None = None) -> dict[str, Label | str]:
        """Give for each id its case as the commit spells it, or the reason why it has none."""
        answers = zip(ids, self._about_cases("resolve", ids, workers), strict=True)
        return {text: x if isinstance(x, str) else Label(**x[0]) for text, x in answers}

    def op_names(self) -> list[str]:
        return self._about_cases("op_names")

    def cases_in_format(self, op: str, dtype: str) -> list[list[Label]]:
        groups = self._about_cases("cases_in_format", op, dtype)
        return [[Label(**case) for case in group] for group in groups]

    @cached_property
    def _version(self) -> tuple[Path, list[str]]:
        """The folder for this version of the reference, and the ops that the version covers."""
        version, ops = self._ask("version")
        folder = self._folder / version
        folder.mkdir(parents=True, exist_ok=True)
        keep_recently_used(folder, _KEPT_VERSIONS)
        return folder, ops

    def _file_for(self, case_id: str) -> Path | None:
        """Name a case's file. Give None for a user's op or data, which the version leaves out."""
        case, (folder, ops) = read_label(case_id), self._version
        if case.op not in ops or FILE in case_id:
            return None
        # `case.data` is the id without its layout and threads, which change no value.
        return folder / hashlib.sha256(case.data.encode()).hexdigest()[:32]

    def _take_up(self, fingerprint: str, file: Path | None) -> str:
        """Make a newly prepared case the current one. With no `file`, nothing of it is kept."""
        self._known, self._file, self._put_off = _Known(fingerprint), file, None
        self._save()
        return fingerprint

    def _save(self) -> None:
        if self._file:
            latest = dict(list(self._known.measurements.items())[-_KEPT_OUTPUTS:])
            kept = _Known(self._known.fingerprint, latest)
            write_atomically(self._file, msgspec.msgpack.encode(kept))

    def start_preparing(self, case_id: str) -> Callable[[], str]:
        """Begin to prepare a case, and return a function that waits for its fingerprint."""
        if file := self._file_for(case_id):
            with suppress(OSError, msgspec.DecodeError):
                self._known = msgspec.msgpack.decode(file.read_bytes(), type=_Known)
                self._file, self._put_off = file, case_id
                return lambda: self._known.fingerprint
        # The answer does not matter. The request restarts a worker that has died, and `_ask` turns
        # a failure to start into a CaseError, which the bare `send` below would not.
        self._ask("protocol")
        self.worker.send("prepare", case_id)
        return lambda: self._take_up(self._ask(), file)

    def prepare(self, case_id: str, inputs: Inputs | None = None, draw: int = 0) -> str:
        """Take up a case and give its fingerprint. Only its usual inputs have results on disk."""
        if inputs is None and not draw:
            return self.start_preparing(case_id)()
        return self._take_up(self._ask("prepare", case_id, inputs, draw), None)

    def _catch_up(self) -> None:
        """Have the worker compute the exact results, if that was put off."""
        if self._put_off:
            self._ask("prepare", self._put_off, None, 0)
            self._put_off = None

    def inputs(self) -> Inputs:
        if not self._file or self._last_inputs[0] != self._file:
            made = self._ask("inputs_of", self._put_off) if self._put_off else self._ask("inputs")
            self._last_inputs = self._file, made
        return self._last_inputs[1]

    def measure(self, variant: int, outputs: Sequence[Array], judge: bool = False) -> Measurement:
        """Give the outputs' errors, asking the worker only if these bits are new."""
        assert not judge  # It asks for `lk.check`'s verdict, which no command on commits shows.
        if (key := hash_of_outputs(variant, outputs)) not in self._known.measurements:
            self._catch_up()
            answer = self._ask("measure", variant, outputs, False)
            self._known.measurements[key] = msgspec.convert(answer, Measurement)
            self._save()
        return self._known.measurements[key]

    def rounding_figures(self, variant: int) -> dict[str, ErrorFigures]:
        self._catch_up()
        return msgspec.convert(self._ask("rounding_figures", variant), dict[str, ErrorFigures])
