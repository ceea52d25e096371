"""What the asv and pytest-benchmark suites call.

asv runs today's benchmarks against the package of any commit, so these names and their arguments
must stay as they are.
"""

from typing import Any

from lowp_kernels.measure.case import Case
from lowp_kernels.measure.catalogue import Choice, select_cases
from lowp_kernels.measure.contestant import ROUNDS
from lowp_kernels.measure.inputs import make_inputs
from lowp_kernels.measure.record import Record, Tally
from lowp_kernels.measure.run_json import record_as_json
from lowp_kernels.measure.trial import Output, Trial, offers
from lowp_kernels.measure.umpire import Umpire
from lowp_kernels.plugin._backend import UnavailableError, UnsupportedError
from lowp_kernels.plugin._discovery import load


def case_ids() -> list[str]:
    return [case.id for case in select_cases(Choice())]


class Benchmark:
    """A case on a kernel such as "cpp" or "cpp:fast".

    Raises NotImplementedError, which asv takes as a skip, if this version cannot run it.
    """

    def __init__(self, case_id: str, kernel: str) -> None:
        name, _, accuracy = kernel.partition(":")
        try:
            case, backend = Case.from_id(case_id), load(name)
            offer = offers(backend, case, [accuracy] if accuracy else [])[0]
            if accuracy and offer["is_default"]:
                raise UnsupportedError(f"backend {name!r} has no separate {accuracy} kernel")
        except (TypeError, ValueError, UnavailableError) as error:
            raise NotImplementedError(f"unsupported: {error}") from None
        self._record = Record(case, name, **offer)
        self._inputs = make_inputs(case)
        self._trial = Trial(backend, case, offer["accuracy"], self._inputs)
        self._outputs = self._trial.start()
        self.call = self._trial.call

    def figures(self) -> dict[str, Any]:
        """The record as in a results file, with no timing. Checks first and fresh calls."""
        record, trial, umpire = self._record, self._trial, Umpire()
        record.fingerprint = umpire.prepare(record.case.id, self._inputs)
        trial.swap_inputs()
        outputs: list[Output] = self._outputs + trial.start()
        if len(outputs) > len(self._outputs):
            # The bits vary, and a spread needs more than two calls.
            outputs += [output for _ in range(ROUNDS // 2) for output in trial.start()]
        tally = Tally(record)
        for variant, result in outputs:
            tally.add(variant, umpire.judge(variant, result))
        timing = ("seconds", "samples", "control", "copy_bandwidth")
        return {name: value for name, value in record_as_json(record).items() if name not in timing}
