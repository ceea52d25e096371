"""A commit's truth, whose fingerprints and measurements are kept on disk from one run to the next.

Most changes leave the reference and the kernels' bits as they were. Then a case costs only its
inputs. What is kept is filed under a hash of the reference's code, so it cannot go out of date.
"""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import msgspec
import numpy as np

from lowp_kernels.accuracy.figures import ErrorFigures
from lowp_kernels.cases.label import FILE, read_label
from lowp_kernels.commits.builds import Build, keep_recently_used
from lowp_kernels.commits.remote_truth import RemoteTruth
from lowp_kernels.measure.measurement import Inputs, Measurement
from lowp_kernels.numbers.arrays import as_bits
from lowp_kernels.numbers.formats import Array
from lowp_kernels.support.files import write_atomically

_KEPT_VERSIONS = 8
_KEPT_OUTPUTS = 32
"""For one case. A kernel whose bits vary would add to them for ever."""


@dataclass
class _Known:
    """What is known of one case."""

    fingerprint: str
    measurements: dict[str, Measurement] = field(default_factory=dict)
    """By the hash of an input's variant and of the outputs."""


def _hash_of(variant: int, outputs: Sequence[Array]) -> str:
    digest = hashlib.sha256(bytes([variant]))
    for x in outputs:
        digest.update(f"{x.dtype} {x.shape}".encode())
        digest.update(np.ascontiguousarray(as_bits(x)).reshape(-1).data)
    return digest.hexdigest()


class KeptTruth(RemoteTruth):
    """A commit's reference that computes exact results only for an output that is new to it."""

    def __init__(self, build: Build, timeout: float, timeout_flag: str, folder: Path) -> None:
        super().__init__(build, timeout, timeout_flag)
        self._folder = folder
        self._known = _Known("")
        self._file: Path | None = None
        """Where `_known` is kept, if it may be."""
        self._put_off: str | None = None
        """The id of the case that the worker has not been asked to prepare yet."""
        self._last_inputs: tuple[Path | None, Inputs] = None, ()

    @cached_property
    def _version(self) -> tuple[Path, list[str]]:
        """The folder for this version of the reference, and the ops that the version covers."""
        version, ops = self._ask("version")
        folder = self._folder / version
        folder.mkdir(parents=True, exist_ok=True)
        keep_recently_used(folder, _KEPT_VERSIONS)
        return folder, ops

    def _file_for(self, case_id: str) -> Path | None:
        """Give None if the case rests on the user's code or data, which the version leaves out."""
        case, (folder, ops) = read_label(case_id), self._version
        if case.op not in ops or FILE in case_id:
            return None
        return folder / hashlib.sha256(case.data.encode()).hexdigest()[:32]

    def _take_up(self, fingerprint: str, file: Path | None) -> str:
        self._known, self._file, self._put_off = _Known(fingerprint), file, None
        self._save()
        return fingerprint

    def _save(self) -> None:
        if self._file:
            latest = dict(list(self._known.measurements.items())[-_KEPT_OUTPUTS:])
            kept = _Known(self._known.fingerprint, latest)
            write_atomically(self._file, msgspec.msgpack.encode(kept))

    def start_preparing(self, case_id: str) -> Callable[[], str]:
        if file := self._file_for(case_id):
            with suppress(OSError, msgspec.DecodeError):
                self._known = msgspec.msgpack.decode(file.read_bytes(), type=_Known)
                self._file, self._put_off = file, case_id
                return lambda: self._known.fingerprint
        wait = super().start_preparing(case_id)
        return lambda: self._take_up(wait(), file)

    def prepare(self, case_id: str, inputs: Inputs | None = None, draw: int = 0) -> str:
        if inputs is None and not draw:
            return self.start_preparing(case_id)()
        return self._take_up(super().prepare(case_id, inputs, draw), None)

    def _catch_up(self) -> None:
        """Have the worker compute the exact results, if that was put off."""
        if self._put_off:
            super().prepare(self._put_off)
            self._put_off = None

    def inputs(self) -> Inputs:
        if not self._file or self._last_inputs[0] != self._file:
            made = self._ask("inputs_of", self._put_off) if self._put_off else super().inputs()
            self._last_inputs = self._file, made
        return self._last_inputs[1]

    def measure(self, variant: int, outputs: Sequence[Array], judge: bool = False) -> Measurement:
        assert not judge  # What is kept has no verdicts, as no command on commits shows them.
        if (key := _hash_of(variant, outputs)) not in self._known.measurements:
            self._catch_up()
            self._known.measurements[key] = super().measure(variant, outputs)
            self._save()
        return self._known.measurements[key]

    def rounding_figures(self, variant: int) -> dict[str, ErrorFigures]:
        self._catch_up()
        return super().rounding_figures(variant)
