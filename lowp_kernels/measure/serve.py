"""The program of a worker process: it hosts one backend or a reference, and answers on a socket.

The gate runs this program as each commit has it. So the requests, which are the methods of
`_Server`, carry only built-in types and arrays, and a change to any of them raises `PROTOCOL`.
"""

import contextlib
import ctypes
import os
import pickle
import signal
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from lowp_kernels.cases.case import Case
from lowp_kernels.cases.formats import cases_in_format
from lowp_kernels.cases.inputs import laid_out, make_input, pack, unpack
from lowp_kernels.cases.selection import Choice, select_cases
from lowp_kernels.measure.accesses import Accesses
from lowp_kernels.measure.gpu import gpu_for
from lowp_kernels.measure.loaded import build_of, reference_version, uninstalled_modules
from lowp_kernels.measure.reference import CaseTruth
from lowp_kernels.measure.sweep.task import measure_task
from lowp_kernels.measure.timing import Output, TimedKernel, offers, time_control
from lowp_kernels.measure.validity import failure_of
from lowp_kernels.numbers.formats import USER_FORMATS, Array
from lowp_kernels.ops import BUILT_IN, OPS
from lowp_kernels.plugin._backend import PEERS, DeclinedError, UnsupportedError
from lowp_kernels.plugin._checkout import CHECKOUT_VARIABLE
from lowp_kernels.plugin._discovery import load, sources_in
from lowp_kernels.plugin._kernel import BoundKernel

PROTOCOL = 2
_PR_SET_PDEATHSIG = 1


def _running_threads() -> int:
    count = 0
    for task in Path("/proc/self/task").iterdir():
        with contextlib.suppress(OSError):  # The thread has just ended.
            count += (task / "stat").read_bytes().rpartition(b")")[2].split()[0] == b"R"
    return count


def _wait_until_idle() -> None:
    """Thread pools spin for milliseconds after a call, on cores that the next backend needs."""
    if sys.platform != "linux":
        time.sleep(0.02)
        return
    deadline = time.monotonic() + 0.25
    while _running_threads() > 1 and time.monotonic() < deadline:
        time.sleep(0.0005)


class _Server(CaseTruth):
    judge = CaseTruth.measure
    # Only this version asks for these two, `host` and `guest`, so their data need not be plain.
    build, sweep = staticmethod(build_of), staticmethod(measure_task)

    def __init__(self, source: str) -> None:
        super().__init__()
        self._source = source
        self._inputs: list[Array] = []
        self._accesses = Accesses() if source and CHECKOUT_VARIABLE in os.environ else None

    def protocol(self) -> int:
        return PROTOCOL

    def version(self) -> tuple[str, list[str]]:
        """Give a hash of all that our ops' references rest on, and the names of those ops."""
        ours = [name for name, op in OPS.items() if not op.defined_in]
        return reference_version(), [] if USER_FORMATS else ours  # A case may use such a format.

    def inputs_of(self, case_id: str) -> list[Array]:
        """Make a case's inputs, without its reference."""
        return [pack(make_input(Case.from_id(case_id), variant)) for variant in (0, 1)]

    def describe(self) -> dict[str, Any]:
        """Load the backend, and give the fields of its `BackendInfo`."""
        if (sources := sources_in(self._source)) != [self._source]:
            return {"stands_for": sources}
        try:
            backend = load(self._source)
        except DeclinedError as error:
            return {"problem": failure_of(error, self._source)[1], "is_declined": True}
        kernels = {
            key: x for key, x in backend._kernels.items() if x.defined_in == OPS[x.op].defined_in
        }
        has_eager_op = any(OPS[x.op].eager for x in kernels.values())
        return {
            "name": backend.name,
            "description": backend.description,
            "arrays": backend.arrays,
            "kernels": list(kernels),
            "imports": uninstalled_modules(),
            "defined_at": backend._defined_at,
            "only_by_name": backend.only_by_name,
            "has_ops": any(op.defined_in for op in OPS.values()) or bool(USER_FORMATS),
            "replaced": [name for name in BUILT_IN if OPS[name].defined_in],
            "peer": PEERS[backend.device] if has_eager_op else None,
            "accesses": self._accesses and self._accesses.take(),
        }

    def cases(
        self, choice: Mapping[str, Sequence[str]], workers: int | None
    ) -> list[dict[str, Any]] | str:
        """List the chosen cases, or give the reason why this commit has none."""
        try:
            return [asdict(case) for case in select_cases(Choice(**choice), workers=workers)]
        except (TypeError, ValueError) as error:
            return str(error)

    def resolve(self, ids: Sequence[str], workers: int | None) -> list[list[dict[str, Any]] | str]:
        return [self.cases({"ids": [text]}, workers) for text in ids]

    def candidates(self, op: str, dtype: str) -> list[list[dict[str, Any]]]:
        return [list(map(asdict, cases)) for cases in cases_in_format(op, dtype)]

    def adopt(self, source: str) -> None:
        """Define the ops that this backend brings."""
        load(source)

    def forget(self, names: Sequence[str]) -> None:
        """Drop these ops of ours, as another backend of the run has its own by their names."""
        for name in names:
            del OPS[name]

    def audit(self) -> None:
        self._kernel.check_for_shortcuts()

    def kernels(self, case_id: str, accuracies: Sequence[str]) -> list[dict[str, Any]]:
        try:
            case = Case.from_id(case_id)
        except (TypeError, ValueError) as error:
            name, backend = case_id.partition("/")[0], load(self._source)
            lacking = f"backend {backend.name!r} has no {name} kernel"
            owner = "this commit" if self._accesses else f"backend {backend.name!r}"
            cause = f"{owner} has no such case: {error}" if name in OPS else lacking
            raise UnsupportedError(cause) from None
        return offers(load(self._source), case, accuracies)

    def declines(self, case_id: str, accuracy: str) -> bool:
        """Call the kernel on the case, and say whether it raises NotImplementedError."""
        case = Case.from_id(case_id)
        kernel = BoundKernel(load(self._source), case.definition, case.call, accuracy)
        try:
            kernel.function(*map(kernel.argument, laid_out(case, make_input(case, 0))))
        except (NotImplementedError, UnsupportedError):
            return True
        return False

    def receive(self, x: Array) -> None:
        self._inputs.append(x)

    def start(self, case_id: str, accuracy: str) -> list[Output]:
        case, packed, self._inputs = Case.from_id(case_id), self._inputs, []
        inputs = [unpack(case, x) for x in packed]
        self._kernel = TimedKernel.on_case(load(self._source), case, accuracy, inputs)
        return self._kernel.start()

    def start_unchecked(self, case_id: str, accuracy: str, file: str) -> None:
        """Take up a case for its time alone. The file has its inputs, as a pickle."""
        case = Case.from_id(case_id)
        inputs = [unpack(case, x) for x in pickle.loads(Path(file).read_bytes())]
        backend = load(self._source)
        self._kernel = TimedKernel.on_case(backend, case, accuracy, inputs, is_checked=False)
        self._kernel.time_calls(0)  # A first call may compile, or fill tables.

    def sample(self, length: float, is_checked: bool) -> dict[str, Any]:
        kernel = self._kernel
        seconds, outputs = (
            kernel.sample(length) if is_checked else (kernel.time_calls(length)[0], [])
        )
        _wait_until_idle()
        return {
            "seconds": seconds,
            "outputs": outputs,
            "control": time_control() if is_checked else None,
            "gpu_state": kernel.gpu_state and asdict(kernel.gpu_state),
        }

    def finish(self, is_checked: bool) -> dict[str, Any] | None:
        if is_checked:
            self._kernel.check_inputs()
        del self._kernel
        return self._accesses.take() if self._accesses else None

    def copy_bandwidth(self, traffic: int) -> float | None:
        """Of the backend's GPU."""
        gpu = gpu_for(load(self._source))
        return gpu.copy_bandwidth(traffic) if gpu else None

    def host(self, kind: Callable[..., Any], *arguments: Any) -> None:
        """Make an object of a later folder's class, whose methods `guest` calls."""
        self._guest = kind(*arguments)

    def guest(self, method: str, *arguments: Any) -> Any:
        try:
            return getattr(self._guest, method)(*arguments)
        finally:
            _wait_until_idle()

    def answer(self, request: str, *arguments: Any) -> tuple[str, Any]:
        """A status, and the result or the reason."""
        try:
            return "ok", getattr(self, request)(*arguments)
        except (Exception, SystemExit) as error:
            return failure_of(error, self._source)


def main(descriptor: str, source: str) -> None:
    if sys.platform == "linux":
        # Even a kernel that hangs must not outlive a harness that was killed.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    server = _Server(source)
    with Connection(int(descriptor)) as connection:
        try:
            while True:
                connection.send(server.answer(*connection.recv()))
        except (EOFError, ConnectionError):
            return
