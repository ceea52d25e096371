"""The findings of unfinished sweeps, on disk. The format is private to a build."""

import hashlib
import json
from dataclasses import astuple, dataclass, field
from pathlib import Path

import msgspec

from lowp_kernels.measure.sweep.figures import Findings
from lowp_kernels.support.files import read_json, write_atomically


@dataclass(frozen=True)
class Subject:
    sweeps: list[str]
    kernels: list[str]

    @property
    def default_path(self) -> Path:
        """In the current folder, and the same for the same command."""
        digest = hashlib.sha256(ascii(self).encode()).hexdigest()[:12]
        return Path(f"lowp-sweep-{digest}.checkpoint")


@dataclass
class Checkpoint:
    subject: Subject
    build: str
    findings: dict[str, Findings] = field(default_factory=dict)
    """By the sweep's id."""

    def save(self, path: Path) -> None:
        write_atomically(path, json.dumps(msgspec.to_builtins(self, order="deterministic")))

    def resume(self, path: Path) -> None:
        """Takes up the file's findings, if there is one. Raises ValueError if they do not fit."""
        if not path.exists():
            return
        advice = "Delete it to start afresh, or name another file with --checkpoint."
        try:
            stored = msgspec.convert(read_json(path), Checkpoint, str_keys=True)
        except (ValueError, msgspec.ValidationError):
            raise ValueError(
                f"{path} is damaged, or is not a checkpoint: name another file"
            ) from None
        for old, new in zip(astuple(stored.subject), astuple(self.subject), strict=True):
            if old != new:
                was, now = ", ".join(old), ", ".join(new)
                raise ValueError(f"checkpoint {path} is of {was}, not {now}. {advice}")
        if stored.build != self.build:
            cause = "a backend's code, a library's version or the instruction set has changed"
            raise ValueError(f"checkpoint {path} is from another build: {cause}. {advice}")
        self.findings = stored.findings
        for found in self.findings.values():
            found.forget_failures()
