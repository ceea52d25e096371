"""What the asv and pytest-benchmark suites call.

asv runs today's benchmarks against the package of any commit, so these names and their arguments
must stay as they are.
"""

from typing import Any

from lowp_kernels.measure.case import Case
from lowp_kernels.measure.catalogue import Choice, select_cases
from lowp_kernels.measure.inputs import make_inputs
from lowp_kernels.measure.record import Record
from lowp_kernels.measure.trial import Trial
from lowp_kernels.measure.yardstick import Yardstick, worst_of
from lowp_kernels.plugin._backend import UnavailableError, UnsupportedError, choose_kernel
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
            chosen = choose_kernel(
                name, backend._kernels, case.op, case.dtype, case.call, accuracy or None
            )
            if accuracy and chosen.accuracy != accuracy:
                raise UnsupportedError(f"backend {name!r} has no separate {accuracy} kernel")
        except (TypeError, ValueError, UnavailableError) as error:
            raise NotImplementedError(f"unsupported: {error}") from None
        self._record = Record(case, name, chosen.accuracy, chosen.promise)
        self._inputs = make_inputs(case)
        self._trial = Trial(backend, case, chosen.accuracy, self._inputs)
        self._outputs = self._trial.start()
        self.call = self._trial.call

    def figures(self) -> dict[str, Any]:
        """The record as in a results file, with no timing. Checks first and fresh calls."""
        record, trial = self._record, self._trial
        trial.swap_inputs()
        outputs = self._outputs + trial.start()
        yardstick = Yardstick(record.case, self._inputs)
        record.error = worst_of(yardstick.judge(*output) for output in outputs)
        record.fingerprint = yardstick.fingerprint
        timing = ("seconds", "samples", "copy_bandwidth")
        return {name: value for name, value in record.as_json().items() if name not in timing}
