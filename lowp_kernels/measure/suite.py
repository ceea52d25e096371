"""What the asv and pytest-benchmark suites call.

asv runs today's benchmarks against the package of any commit, so these names and their arguments
must stay as they are.
"""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from lowp_kernels.cases.case import Case
from lowp_kernels.cases.inputs import make_input, pack
from lowp_kernels.measure.reference import CaseTruth
from lowp_kernels.measure.tally import ErrorTally
from lowp_kernels.measure.timing import Output, TimedKernel, offers
from lowp_kernels.plugin._backend import UnavailableError, UnsupportedError
from lowp_kernels.plugin._checkout import CHECKOUT_VARIABLE
from lowp_kernels.plugin._discovery import is_file_name, load
from lowp_kernels.records.lowp_format import record_as_json
from lowp_kernels.records.record import INFINITE_ULP, SAMPLES, Record


class Benchmark:
    """A case on a kernel such as "cpp" or "cpp:fast".

    Raises NotImplementedError, which asv takes as a skip, if this version cannot run it.
    """

    def __init__(self, case_id: str, kernel: str) -> None:
        name, _, accuracy = kernel.partition(":")
        try:
            backend, case = load(name), Case.from_id(case_id)
            offer = offers(backend, case, [accuracy] if accuracy else [])[0]
            if accuracy and offer["is_default"]:
                raise UnsupportedError(f"backend {name!r} has no separate {accuracy} kernel")
        except (TypeError, ValueError, UnavailableError) as error:
            raise NotImplementedError(f"unsupported: {error}") from None
        self._record = Record(case, backend.name if is_file_name(name) else name, **offer)
        self._inputs = [make_input(case, variant) for variant in (0, 1)]
        self._timed = TimedKernel.on_case(backend, case, offer["accuracy"], self._inputs)
        self._outputs = self._timed.start()
        self.call = self._timed.call

    def figures(self) -> dict[str, Any]:
        """The record as in a results file, with no timing. Checks first and fresh calls."""
        record, timed, reference = self._record, self._timed, CaseTruth()
        record.fingerprint = reference.prepare(record.case.id, list(map(pack, self._inputs)))
        timed.swap_inputs()
        outputs: list[Output] = self._outputs + timed.start()
        if len(outputs) > len(self._outputs):
            # The bits vary, and a spread needs more than two calls.
            outputs += [output for _ in range(SAMPLES // 2) for output in timed.start()]
        tally = ErrorTally(record)
        for variant, result in outputs:
            tally.add(variant, reference.measure(variant, result))
        timed.check_for_shortcuts()
        timing = ("seconds", "samples", "control", "copy_bandwidth")
        return {name: value for name, value in record_as_json(record).items() if name not in timing}


def asv_class(cases: Sequence[str], kernels: Sequence[str] | Mapping[str, str]) -> type:
    sources = dict(kernels) if isinstance(kernels, Mapping) else {name: name for name in kernels}

    class Kernels:
        # asv would tell a repeated parameter from the first by changing its text.
        params, param_names = [list(dict.fromkeys(cases)), list(sources)], ["case", "kernel"]
        # Left to itself asv hashes this source, and drops the history whenever it is edited.
        version, timeout = "1", 120
        rounds, repeat, sample_time, warmup_time = 2, (5, 10, 0.1), 0.005, 0.02

        def setup(self, case: str, kernel: str) -> None:
            # asv repeats the setup before each sample, in a process that serves one case.
            if not hasattr(self, "benchmark"):
                self.benchmark = Benchmark(case, _in_checkout(sources[kernel]))

        def time_call(self, case: str, kernel: str) -> None:
            self.benchmark.call()

        def track_max_ulp(self, case: str, kernel: str) -> float:
            return min(float(self.benchmark.figures()["max_ulp"]), INFINITE_ULP)

        def track_misrounded(self, case: str, kernel: str) -> int:
            return int(self.benchmark.figures()["misrounded"])

        track_max_ulp.unit, track_misrounded.unit = "ULP", "results"  # type: ignore[attr-defined]

    for method in (Kernels.time_call, Kernels.track_max_ulp, Kernels.track_misrounded):
        method.sources = sources  # type: ignore[union-attr]  # asv's discovery passes it on.
    return Kernels


def _in_checkout(kernel: str) -> str:
    """A backend's file as the commit has it, and not the working tree."""
    checkout, file = Path(os.environ.get("ASV_ENV_DIR", ""), "project"), kernel.partition(":")[0]
    if "ASV_ENV_DIR" not in os.environ or not checkout.is_dir():
        return kernel
    os.environ[CHECKOUT_VARIABLE] = str(checkout)
    if not is_file_name(file):
        return kernel
    if not (checkout / file).resolve().is_relative_to(checkout.resolve()):
        raise ValueError(f"backend {file} is outside the repository: measure it with `lowp run`")
    return str(checkout / kernel)
