"""The backends of a run, each behind its own worker processes."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from types import TracebackType

from lowp_kernels.measure.serve import Offer
from lowp_kernels.measure.worker import KernelError, Worker
from lowp_kernels.plugin._discovery import installed, locate

_LOAD_SECONDS = 30.0
"""Importing a large library may take this long, however short the timeout for a kernel is."""


@dataclass(frozen=True)
class Member:
    source: str
    """An installed name or a file."""
    offer: Offer
    problem: str | None = None
    """Why it is unavailable."""

    @property
    def name(self) -> str:
        return self.offer.name


class Team:
    """With no backend named, every installed one. Use it in a `with` block."""

    def __init__(self, backends: Sequence[str], timeout: float) -> None:
        self.named = bool(backends)
        self.timeout = timeout
        self.members: list[Member] = []
        self._sources = list(dict.fromkeys(map(locate, backends))) or list(installed())
        self._workers: dict[tuple[str, int], Worker] = {}

    @property
    def size(self) -> int:
        return len(self._sources)

    @property
    def lacks_a_named_backend(self) -> bool:
        return self.named and any(member.problem is not None for member in self.members)

    def __enter__(self) -> "Team":
        try:
            for source in self._sources:
                self._workers[source, 0] = Worker(source)
                self._workers[source, 0].send("describe")
            for source in self._sources:
                self.members.append(self._enlist(source))
        except BaseException:
            self._stop()
            raise
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._stop()

    def _stop(self) -> None:
        for worker in self._workers.values():
            worker.stop()

    def _enlist(self, source: str) -> Member:
        try:
            offer = self._workers[source, 0].answer(max(self.timeout, _LOAD_SECONDS))
        except KernelError as error:
            reason = f"{error}" if error.status == "unavailable" else f"{error.status}: {error}"
        else:
            if source in installed():
                return Member(source, Offer(source, offer.description, offer.kernels))
            taken = [*self._sources, *(member.name for member in self.members)]
            if offer.name.lower() not in map(str.lower, taken):
                return Member(source, offer)
            reason = f"its name {offer.name!r} is taken"
        self._workers[source, 0].stop()
        return Member(source, Offer(Path(source).name, "", ()), reason)

    def worker(self, member: Member, seat: int) -> Worker:
        """A loaded worker. Kernels of one backend that share a case take different seats."""
        worker = self._workers.get((member.source, seat))
        if worker is None or worker.stopped:
            worker = self._workers[member.source, seat] = Worker(member.source)
            worker.ask(max(self.timeout, _LOAD_SECONDS), "describe")
        return worker
