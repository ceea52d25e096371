"""The backends of a run. Each is loaded in worker processes, where a crash harms no other.

A backend's *source* is its installed name or its file. `PEERS` has torch's backend for each kind of
device. A user's op may have an *eager* reference, in plain torch code, which a peer also runs.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar

from lowp_kernels.cases.case import Case
from lowp_kernels.cases.label import Label
from lowp_kernels.cases.selection import Choice, select_cases
from lowp_kernels.plugin._backend import PEERS
from lowp_kernels.plugin._discovery import file_of, installed, is_file_name, load, locate
from lowp_kernels.support.status import UsageError, as_usage_errors, say
from lowp_kernels.workers.process import Interpreter
from lowp_kernels.workers.worker import Worker, WorkerError

_Case = TypeVar("_Case", bound=Label)
_Chosen = TypeVar("_Chosen")


class Declared(NamedTuple):
    """A kernel that a backend has registered, in one of its formats."""

    op: str
    dtype: str
    accuracy: str


@dataclass
class BackendInfo:
    """What a worker says of the backend that it has loaded."""

    source: str
    """An installed name, or a file's absolute path, with `#name` if it has several backends."""
    name: str
    description: str = ""
    arrays: str = "numpy"
    kernels: Sequence[Declared] = ()
    defined_at: str = ""
    """The file and line that made the backend."""
    only_by_name: bool = False
    """Whether it is left out of a run that does not name it."""
    has_ops: bool = False
    """Whether loading it defines ops."""
    replaced: Sequence[str] = ()
    """The built-in ops whose names it gives to ops of its own."""
    peer: str | None = None
    """The backend that runs the eager reference of its ops, if one has such a reference."""
    accesses: Mapping[str, Any] | None = None
    """The files that loading it for a commit used, which show whose code it really runs."""
    stands_for: Sequence[str] = ()
    """The sources of its backends, if this is a file that has several."""
    problem: str | None = None
    """Why the backend is unavailable, if it is. The next three flags classify this problem."""
    is_declined: bool = False
    """Whether the backend chose not to load, as when it needs a GPU that this machine lacks."""
    was_cut_short: bool = False
    """Whether its worker crashed or ran out of time."""
    is_duplicate: bool = False
    """Whether an earlier backend has its name."""

    def unavailable(self, where: str = "") -> str:
        return f"backend {self.name!r} is unavailable{where}: {self.problem}"


class BackendWorkers:
    """The workers of all backends, which run within a `with` block and describe `backends`.

    `named` says that the user asked for these backends, so one that is missing or lacks an op is
    shown. `timeout_flag` is the flag that a message about a timeout tells the user to raise.
    """

    def __init__(
        self,
        sources: Sequence[str],
        interpreter: Interpreter,
        timeout: float,
        *,
        named: bool,
        timeout_flag: str = "--timeout",
    ) -> None:
        self.sources, self.named = sources, named
        self._new_worker = partial(
            Worker, interpreter, timeout, setup=[("describe",)], timeout_flag=timeout_flag
        )
        self.backends: list[BackendInfo] = []
        self.added_peers: list[BackendInfo] = []
        """Backends that nobody named, which only run the eager code that defines a user's op."""
        self.folders: dict[str, str] = {}
        """The current folder of a backend's workers, where it is not ours."""
        self.on_accesses: Callable[[BackendInfo, Mapping[str, Any]], None] = lambda *_: None
        """Is called after each case with the files that a commit's backend has used."""
        self._workers: dict[tuple[str, int], Worker] = {}

    @classmethod
    def here(cls, backends: Sequence[str] | None, timeout: float) -> "BackendWorkers":
        """Make workers in this Python for the named backends, or else for all installed ones."""
        with as_usage_errors():
            sources = list(dict.fromkeys(map(locate, backends or ()))) or list(installed())
        return cls(sources, Interpreter(), timeout, named=bool(backends))

    def __enter__(self) -> Self:
        try:
            self.start()
            self.wait_until_ready()
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    @contextmanager
    def started_for(self, choose: Callable[[], _Chosen]) -> Iterator[_Chosen]:
        """Start the workers, define their backends' ops in this process, and yield `choose()`."""
        has_files = any(map(is_file_name, self.sources))
        if not has_files:  # With no file to define more ops, a wrong choice is reported at once.
            with as_usage_errors():
                chosen = choose()
        with self:
            try:
                for backend in self.backends:
                    if backend.has_ops:  # It has loaded safely in its worker.
                        load(backend.source)
                if has_files or any(backend.replaced for backend in self.backends):
                    chosen = choose()
            except (TypeError, ValueError) as error:
                causes = self.problems() if self.named else []
                raise UsageError("; ".join([*causes, str(error)]).replace(".; ", "; ")) from None
            yield chosen

    @contextmanager
    def started_for_cases(self, choice: Choice) -> Iterator[list[Case]]:
        """Start the workers, and yield the cases. If no op is named, only those of their ops."""
        with self.started_for(lambda: select_cases(choice, workers=len(self.sources))) as cases:
            yield cases if choice.ops or choice.ids else self.served(cases)

    def worker(self, source: str, slot: int = 0) -> Worker:
        """Give a backend's worker. Kernels that take turns on a case each have their own `slot`."""
        # Making a Worker starts no process, so a spare one is simply dropped.
        worker = self._new_worker(source, self.folders.get(file_of(source)))
        return self._workers.setdefault((source, slot), worker)

    def start(self) -> None:
        for source in self.sources:
            self.worker(source).restart()

    def wait_until_ready(self) -> None:
        for source in self.sources:
            self._add(source)
        for backend in self.backends:
            self._share_ops(backend)

    def _add(self, source: str) -> None:
        """List the backend of a source, or each one of a file that has several."""
        if any(backend.source == source for backend in self.backends):
            return
        if not (backend := self._describe(source)).stands_for:
            self.backends.append(backend)
            return
        self.worker(source).stop()
        for member in backend.stands_for:
            self._add(member)

    def _share_ops(self, backend: BackendInfo) -> None:
        """Make an op's name mean the same in this backend's worker as in all the others."""
        # The worker forgets each built-in op that only another backend has redefined.
        taken = sorted({name for x in self.backends for name in x.replaced} - {*backend.replaced})
        backend.kernels = [kernel for kernel in backend.kernels if kernel.op not in taken]
        requests: list[tuple[str, object]] = [("forget", taken)] if taken else []
        if backend.source in PEERS.values():  # A peer loads the ops that it is to run eagerly.
            requests += [("adopt", x.source) for x in self.backends if x.peer and x.has_ops]
        if requests and not backend.problem:
            worker = self.worker(backend.source)
            worker.setup = [("describe",), *requests]  # These are sent whenever it starts.
            worker.restart()

    def add_peers(self) -> None:
        """Fill `added_peers`, and start their workers."""
        wanted = {backend.peer for backend in self.chosen} - {*self.sources}
        for source in (source for source in PEERS.values() if source in wanted):
            self.added_peers.append(peer := self._describe(source))
            self._share_ops(peer)

    def _describe(self, source: str) -> BackendInfo:
        """Wait for a backend to load. If it fails or its name is taken, that is its `problem`."""
        name = Path(source).name if source == file_of(source) else source.rpartition("#")[2]
        try:
            fields = {"name": name} | self.worker(source).wait_until_ready()[0]
        except WorkerError as error:
            reason = f"{error}" if error.status == "unavailable" else f"{error.status}: {error}"
            was_cut_short = error.status in ("crash", "timeout")
            return BackendInfo(source, name, problem=reason, was_cut_short=was_cut_short)
        backend = BackendInfo(source, **fields)
        backend.kernels = [Declared(*kernel) for kernel in backend.kernels]
        if not Path(source).is_absolute():
            return replace(backend, name=source)
        taken = [*self.sources, *(other.name for other in self.backends)]
        if backend.problem or backend.name.lower() not in map(str.lower, taken):
            return backend
        self.worker(source).stop()
        reason = f"{backend.defined_at}: its name {backend.name!r} is taken".removeprefix(": ")
        return BackendInfo(source, name, problem=reason, is_duplicate=True)

    @property
    def chosen(self) -> list[BackendInfo]:
        """The backends to measure. One that is `only_by_name` must have been named."""
        return [backend for backend in self.backends if self.named or not backend.only_by_name]

    def problems(self, where: str = "") -> list[str]:
        return [backend.unavailable(where) for backend in self.chosen if backend.problem]

    def note_problems(self) -> None:
        for problem in self.problems():
            say(f"{'error' if self.named else 'note'}: {problem}")

    @property
    def lacks_a_named_backend(self) -> bool:
        return self.named and bool(self.problems())

    def served(self, cases: Sequence[_Case]) -> list[_Case]:
        """Keep the cases whose op some backend has, or all if that leaves none."""
        ops = {kernel.op for backend in self.chosen for kernel in backend.kernels}
        return [case for case in cases if case.op in ops] or list(cases)

    def stop(self) -> None:
        for worker in self._workers.values():
            worker.stop()
