"""The program of a worker process, which answers requests on a socket.

A worker holds either one backend, or the truth of the cases. The gate runs each commit's own copy
of this program, so requests and answers carry only built-in types and arrays. Whoever changes them,
here or in measure/kernel_server.py, must increase `PROTOCOL`. A *variant*, 0 or 1, is one of a
case's two inputs, and an op's `defined_in` is the user's file, or None for an op of ours.
"""

import ctypes
import os
import pkgutil
import signal
import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from multiprocessing.connection import Connection

import msgspec

from lowp_kernels.cases.case import Case
from lowp_kernels.cases.formats import cases_in_format
from lowp_kernels.cases.inputs import laid_out, make_input
from lowp_kernels.cases.selection import Choice, select_cases
from lowp_kernels.measure.accesses import Accesses
from lowp_kernels.measure.failures import failure_of
from lowp_kernels.measure.gpu import gpu_for
from lowp_kernels.measure.kernel_server import KernelServer
from lowp_kernels.measure.loaded import build_of, reference_version
from lowp_kernels.measure.measurement import Inputs
from lowp_kernels.measure.sweep.task import measure_task
from lowp_kernels.measure.timed_kernel import Offer, TimedKernel, offers
from lowp_kernels.measure.truth import CaseTruth
from lowp_kernels.numbers.formats import USER_FORMATS, Array
from lowp_kernels.ops import BUILT_IN, OPS, load_installed_ops
from lowp_kernels.plugin._backend import PEERS, DeclinedError, UnsupportedError
from lowp_kernels.plugin._checkout import CHECKOUT_VARIABLE
from lowp_kernels.plugin._discovery import load, sources_in
from lowp_kernels.plugin._kernel import BoundKernel

PROTOCOL = 4
_PR_SET_PDEATHSIG = 1  # Linux's option that sends a process a signal when its parent dies.
_Fields = dict[str, object]


class _Server(KernelServer):
    """Each public method is a request. `source` names the backend, or is empty if there is none."""

    # A sweep's workers run the harness's own version, so these two requests may carry our classes.
    build, sweep = staticmethod(build_of), staticmethod(measure_task)

    def __init__(self, source: str) -> None:
        self._source, self._truth = source, CaseTruth()
        # The variable is set for a commit's backend. `Accesses` logs the files that the backend
        # uses, as one that runs nothing of the commit would give every commit the same results.
        self._accesses = Accesses() if source and CHECKOUT_VARIABLE in os.environ else None
        self.successor: KernelServer = self  # It answers the requests, and `serve_as` replaces it.

    def _take_up(
        self, case_id: str, accuracy: str, inputs: Inputs, is_guarded: bool
    ) -> TimedKernel:
        backend, case = load(self._source), Case.from_id(case_id)
        return TimedKernel.on_case(backend, case, accuracy, inputs, is_guarded=is_guarded)

    def _failure_of(self, error: BaseException) -> tuple[str, str]:
        return failure_of(error, self._source)

    def protocol(self) -> int:
        return PROTOCOL

    def serve_as(self, kind: str) -> None:
        """Leave all further requests to another `KernelServer`, named as `module:Class`."""
        self.successor = pkgutil.resolve_name(kind)()

    # Requests that make an op's name mean the same in every worker.

    def adopt(self, source: str) -> None:
        """Define the ops that this backend brings."""
        load(source)

    def forget(self, names: Sequence[str]) -> None:
        """Drop these ops of ours, as another backend of the run has its own by their names."""
        for name in names:
            del OPS[name]

    def op_names(self) -> list[str]:
        load_installed_ops()
        return list(OPS)

    # The backend.

    def describe(self) -> _Fields:
        """Load the backend, and give the fields of its `BackendInfo`."""
        if (sources := sources_in(self._source)) != [self._source]:
            return {"stands_for": sources}  # The file makes several backends.
        try:
            backend = load(self._source)
        except DeclinedError as error:
            return {"problem": self._failure_of(error)[1], "is_declined": True}
        # A kernel for an op whose name a user's op has taken cannot be measured.
        kernels = [
            key for key, x in backend._kernels.items() if x.defined_in == OPS[x.op].defined_in
        ]
        # An op whose reference is eager torch code brings torch in as the peer.
        has_eager_op = any(OPS[op].eager for op, _, _ in kernels)
        return {
            "name": backend.name,
            "description": backend.description,
            "arrays": backend.arrays,
            "kernels": kernels,
            "defined_at": backend._defined_at,
            "only_by_name": backend.only_by_name,
            "has_ops": any(op.defined_in for op in OPS.values()) or bool(USER_FORMATS),
            "replaced": [name for name in BUILT_IN if OPS[name].defined_in],
            "peer": PEERS[backend.device] if has_eager_op else None,
            "accesses": self._accesses and self._accesses.take(),
        }

    def kernels(self, case_id: str, accuracies: Sequence[str]) -> list[Offer]:
        """List the backend's kernels that serve a case."""
        backend = load(self._source)
        try:
            case = Case.from_id(case_id)
        except (TypeError, ValueError) as error:
            if (op := case_id.partition("/")[0]) not in OPS:
                raise UnsupportedError(f"backend {backend.name!r} has no {op} kernel") from None
            owner = "this commit" if self._accesses else f"backend {backend.name!r}"
            raise UnsupportedError(f"{owner} has no such case: {error}") from None
        return offers(backend, case, accuracies)

    def declines(self, case_id: str, accuracy: str) -> bool:
        """Call the kernel on the case, and say whether it raises NotImplementedError."""
        case = Case.from_id(case_id)
        kernel = BoundKernel(load(self._source), case.definition, case.call, accuracy)
        try:
            kernel.function(*map(kernel.argument, laid_out(case, make_input(case, 0))))
        except (NotImplementedError, UnsupportedError):
            return True
        return False

    def finish(self) -> Mapping[str, object] | None:
        super().finish()
        return self._accesses.take() if self._accesses else None

    def copy_bandwidth(self, traffic: int) -> float | None:
        """Measure the bandwidth of the backend's GPU."""
        gpu = gpu_for(load(self._source))
        return gpu.copy_bandwidth(traffic) if gpu else None

    # The cases and their truth.

    def cases(
        self, choice: Mapping[str, Sequence[str]], workers: int | None
    ) -> list[_Fields] | str:
        """List the chosen cases, or say why there are none. Memory must suffice for `workers`."""
        try:
            return [asdict(case) for case in select_cases(Choice(**choice), workers=workers)]
        except (TypeError, ValueError) as error:
            return str(error)

    def resolve(self, ids: Sequence[str], workers: int | None) -> list[list[_Fields] | str]:
        return [self.cases({"ids": [text]}, workers) for text in ids]

    def cases_in_format(self, op: str, dtype: str) -> list[list[_Fields]]:
        return [list(map(asdict, cases)) for cases in cases_in_format(op, dtype)]

    def version(self) -> tuple[str, list[str]]:
        """Give a hash of all that our ops' references rest on, and the ops for which it holds."""
        ours = [name for name, op in OPS.items() if not op.defined_in]
        # Any case may use a format that a user has defined, which the hash does not cover.
        return reference_version(), [] if USER_FORMATS else ours

    def inputs_of(self, case_id: str) -> Inputs:
        """Make a case's inputs, without computing its exact results."""
        return [make_input(Case.from_id(case_id), variant) for variant in (0, 1)]

    def prepare(self, case_id: str, inputs: Inputs | None = None, draw: int = 0) -> str:
        """Take up a case, and give its fingerprint. A `draw` above 0 gives it fresh inputs."""
        return self._truth.prepare(case_id, inputs, draw)

    def inputs(self) -> Inputs:
        return self._truth.inputs()

    def measure(self, variant: int, outputs: Sequence[Array], judge: bool) -> object:
        """Measure a kernel's outputs against the truth. With `judge`, also give them a check."""
        return msgspec.to_builtins(self._truth.measure(variant, outputs, judge))

    def rounding_figures(self, variant: int) -> object:
        return msgspec.to_builtins(self._truth.rounding_figures(variant))


def main(descriptor: str, source: str) -> None:
    """Answer requests on the socket with this file descriptor, until the harness closes it."""
    if sys.platform == "linux":
        # Even a kernel that hangs must not outlive a harness that was killed.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    first = _Server(source)
    with Connection(int(descriptor)) as connection:
        try:
            while True:
                request, *arguments = connection.recv()
                if request == "hand_over":  # To a function that takes the connection itself.
                    pkgutil.resolve_name(arguments[0])(connection, *arguments[1:])
                    return
                connection.send(first.successor.answer(request, *arguments))
        except (EOFError, ConnectionError):
            return
