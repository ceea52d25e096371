"""The backends of a run, each behind its own worker processes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from types import TracebackType
from typing import Any, TypeVar

from lowp_kernels.measure.label import Label
from lowp_kernels.measure.worker import KernelError, Site, Worker
from lowp_kernels.plugin._discovery import installed, load, locate

_Case = TypeVar("_Case", bound=Label)

_LOAD_SECONDS = 30.0
"""Importing a large library may take this long, however short the timeout for a kernel is."""


@dataclass(frozen=True)
class Member:
    source: str
    """An installed name, or a file's absolute path."""
    name: str
    description: str = ""
    arrays: str = "numpy"
    kernels: Sequence[tuple[str, str]] = ()
    """Each op with each of its accuracy classes."""
    imports: Sequence[str] = ()
    """The files that loading it imported from outside of any installation."""
    origin: str = ""
    """The file and line that made it."""
    only_by_name: bool = False
    has_ops: bool = False
    """Whether loading it defines ops."""
    audits: bool = False
    """Whether its commit's worker knows that request."""
    accesses: Mapping[str, Any] | None = None
    """The files that loading it used, if it was loaded for a commit."""
    problem: str | None = None
    """Why it is unavailable."""


class Team:
    """Use it in a `with` block. Unless `named`, a backend is left out of the ops that it lacks."""

    def __init__(self, sources: Sequence[str], site: Site, timeout: float, *, named: bool) -> None:
        self.sources, self.site, self.timeout, self.named = sources, site, timeout, named
        self.members: list[Member] = []
        self.folders: dict[str, str] = {}
        """The current folder of a backend's workers, where it is not ours."""
        self.on_accesses: Callable[[Member, Mapping[str, Any]], None] = lambda *_: None
        """Hears after each case which files a commit's backend has used."""
        self._workers: dict[tuple[str, int], Worker] = {}
        self._loading: set[Worker] = set()

    @classmethod
    def here(cls, backends: Sequence[str], timeout: float) -> "Team":
        """In this Python. With no backend named, every installed one."""
        sources = list(dict.fromkeys(map(locate, backends))) or list(installed())
        return cls(sources, Site(), timeout, named=bool(backends))

    @property
    def lacks_a_named_backend(self) -> bool:
        return self.named and any(member.problem is not None for member in self.members)

    def __enter__(self) -> "Team":
        try:
            self.launch()
            self.enlist()
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.stop()

    def launch(self) -> None:
        for source in self.sources:
            self._launch(source, 0)

    def enlist(self) -> None:
        """Wait for what `launch` started."""
        for source in self.sources:
            self.members.append(self._enlist(source))

    def adopt_ops(self) -> None:
        """Define here the ops of backends that have loaded safely in their workers."""
        for member in self.members:
            if member.has_ops:
                load(member.source)

    @property
    def players(self) -> list[Member]:
        return [member for member in self.members if self.named or not member.only_by_name]

    def served(self, cases: Sequence[_Case]) -> list[_Case]:
        """Those whose op some backend has, or all if that leaves none."""
        ops = {op for member in self.players for op, _ in member.kernels}
        return [case for case in cases if case.op in ops] or list(cases)

    def stop(self) -> None:
        for worker in self._workers.values():
            worker.stop()

    def _launch(self, source: str, seat: int) -> Worker:
        worker = self._workers[source, seat] = Worker(source, self.site, self.folders.get(source))
        worker.send("describe")
        self._loading.add(worker)
        return worker

    def _loaded(self, source: str, worker: Worker) -> Member:
        self._loading.remove(worker)
        try:
            found = worker.answer(max(self.timeout, _LOAD_SECONDS))
        except KernelError:
            worker.stop()
            raise
        return Member(
            source, **{key: found[key] for key in Member.__dataclass_fields__ if key in found}
        )

    def _enlist(self, source: str) -> Member:
        try:
            member = self._loaded(source, self._workers[source, 0])
        except KernelError as error:
            reason = f"{error}" if error.status == "unavailable" else f"{error.status}: {error}"
        else:
            if not Path(source).is_absolute():
                return replace(member, name=source)
            taken = [*self.sources, *(member.name for member in self.members)]
            if member.name.lower() not in map(str.lower, taken):
                return member
            reason = f"{member.origin}: its name {member.name!r} is taken".removeprefix(": ")
            self._workers[source, 0].stop()
        return Member(source, Path(source).name, problem=reason)

    def renew(self, member: Member, seat: int) -> None:
        """Start a new process in this seat, without waiting for it."""
        if old := self._workers.get((member.source, seat)):
            old.stop()
            self._loading.discard(old)
        self._launch(member.source, seat)

    def worker(self, member: Member, seat: int) -> Worker:
        """A loaded worker. Kernels of one backend that share a case take different seats."""
        worker = self._workers.get((member.source, seat))
        if worker is None or worker.stopped:
            worker = self._launch(member.source, seat)
        if worker in self._loading:
            self._loaded(member.source, worker)
        return worker
