"""A kernel on a case in this process, for asv (airspeed velocity) or pytest-benchmark to time."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from lowp_kernels.cases.case import Case
from lowp_kernels.cases.inputs import make_input
from lowp_kernels.measure.peak_memory import record_peaks
from lowp_kernels.measure.tally import ErrorTally
from lowp_kernels.measure.timed_kernel import TimedKernel, offers
from lowp_kernels.measure.truth import CaseTruth
from lowp_kernels.plugin._backend import UnavailableError, UnsupportedError
from lowp_kernels.plugin._checkout import CHECKOUT_VARIABLE
from lowp_kernels.plugin._discovery import is_file_name, load
from lowp_kernels.records.record import INFINITE_ULP, SAMPLES, Record


class Benchmark:
    """A kernel such as "cpp" or "cpp:fast" on a case. `call` runs it once, for others to time."""

    def __init__(self, case_id: str, kernel: str) -> None:
        source, _, accuracy = kernel.partition(":")
        backend, case = load(source), Case.from_id(case_id)
        # An offer has the fields of a kernel's record that are known before it runs.
        offer = offers(backend, case, [accuracy] if accuracy else [])[0]
        self.record = Record(case, backend.name if is_file_name(source) else source, **offer)
        self._inputs = [make_input(case, variant) for variant in (0, 1)]  # Calls alternate.
        self._kernel = TimedKernel.on_case(backend, case, offer["accuracy"], self._inputs)
        self._first_outputs = self._kernel.start()
        self.call = self._kernel.timer.call

    def measure(self) -> Record:
        """Give the record, with a peak of memory, the error of first and new calls, and no time."""
        kernel, truth, tally = self._kernel, CaseTruth(), ErrorTally(self.record)
        self.record.fingerprint = truth.prepare(self.record.case.id, self._inputs)
        kernel.swap_inputs()  # An answer that was remembered by address is now wrong.
        outputs = kernel.start()
        # `start` calls the kernel on both inputs, and lists only outputs with new bits. If there
        # are any, the bits vary, and `SAMPLES` more calls show how far the error spreads.
        if outputs:
            outputs += [output for _ in range(SAMPLES // 2) for output in kernel.start()]
        for variant, arrays in self._first_outputs + outputs:
            tally.add(variant, truth.measure(variant, arrays))
        if peak := kernel.peak_memory():
            record_peaks(self.record, [peak])
        kernel.guard_against_shortcuts()  # Raises for a cached answer or unfilled memory.
        return self.record


def _in_checkout(kernel: str) -> str:
    """Name a backend's file as asv's checkout of the commit has it, and not the working tree."""
    checkout, file = Path(os.environ.get("ASV_ENV_DIR", ""), "project"), kernel.partition(":")[0]
    if "ASV_ENV_DIR" not in os.environ or not checkout.is_dir():
        return kernel
    os.environ[CHECKOUT_VARIABLE] = str(checkout)
    if not is_file_name(file):
        return kernel
    if not (checkout / file).resolve().is_relative_to(checkout.resolve()):
        raise ValueError(f"backend {file} is outside the repository: measure it with `lowp run`")
    return str(checkout / kernel)


def _benchmark_for_asv(case_id: str, kernel: str) -> Benchmark:
    """Raise NotImplementedError, which asv takes as a skip, if the commit cannot run this."""
    source, _, accuracy = kernel.partition(":")
    try:
        offer = offers(load(source), Case.from_id(case_id), [accuracy] if accuracy else [])[0]
        # "cpp:fast" would only repeat "cpp" if it is the kernel that runs when no class is named.
        if accuracy and offer["is_default"]:
            raise UnsupportedError(f"backend {source!r} has no separate {accuracy} kernel")
    except (TypeError, ValueError, UnavailableError) as error:
        raise NotImplementedError(f"unsupported: {error}") from None
    return Benchmark(case_id, kernel)


def asv_class(cases: Sequence[str], kernels: Sequence[str] | Mapping[str, str]) -> type:
    """Make the class of benchmarks that `lk.asv_suite` returns."""
    sources = dict(kernels) if isinstance(kernels, Mapping) else {name: name for name in kernels}

    class Kernels:
        # asv would tell a repeated parameter from the first by changing its text.
        params, param_names = [list(dict.fromkeys(cases)), list(sources)], ["case", "kernel"]
        # Left to itself asv hashes this source, and drops the history whenever it is edited.
        version, timeout = "1", 120
        # Rough choices, in seconds. `repeat` is the fewest samples, the most, and a time limit.
        rounds, repeat, sample_time, warmup_time = 2, (5, 10, 0.1), 0.005, 0.02

        def setup(self, case: str, kernel: str) -> None:
            # asv repeats the setup before each sample, in a process that serves one case.
            if not hasattr(self, "benchmark"):
                self.benchmark = _benchmark_for_asv(case, _in_checkout(sources[kernel]))

        def time_call(self, case: str, kernel: str) -> None:
            self.benchmark.call()

        def track_max_ulp(self, case: str, kernel: str) -> float:
            error = self.benchmark.measure().error
            assert error
            return min(error.max_ulp, INFINITE_ULP)  # A finite stand-in for infinity.

        def track_misrounded(self, case: str, kernel: str) -> float:
            error = self.benchmark.measure().error
            assert error
            return error.misrounded

        track_max_ulp.unit, track_misrounded.unit = "ULP", "results"  # type: ignore[attr-defined]

    # asv stores a benchmark's attributes, so integrations/asv_continuous.py can read this one.
    for method in (Kernels.time_call, Kernels.track_max_ulp, Kernels.track_misrounded):
        method.sources = sources  # type: ignore[union-attr]
    return Kernels
