"""The `lowp` fixture of pytest, which records a call's error beside pytest-benchmark's time."""

import contextlib
import inspect
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import pytest

from lowp_kernels.api.error import assert_ulp, pair_results
from lowp_kernels.cases.case import Case
from lowp_kernels.cases.label import Label
from lowp_kernels.checking.announcements import (
    LISTENERS,
    Call,
    CaseCall,
    CheckCall,
    Ending,
    ExactCall,
)
from lowp_kernels.checking.check import check_once
from lowp_kernels.checking.declared import declare
from lowp_kernels.checking.holdings import Function, Inputs
from lowp_kernels.checking.program import Program, as_inputs
from lowp_kernels.checking.repeats import Repeats
from lowp_kernels.checking.search.run import check_announced
from lowp_kernels.checking.verdict import Check
from lowp_kernels.integrations.pytest_bounds import fail_if_plainly_wrong
from lowp_kernels.integrations.pytest_worker.benchmarks import gpu_of
from lowp_kernels.measure.guards import written_to
from lowp_kernels.measure.measurement import Measurement, measure_outputs
from lowp_kernels.measure.peak_memory import Peak, measure_peak, record_peaks
from lowp_kernels.measure.suite import Benchmark
from lowp_kernels.numbers import devices
from lowp_kernels.numbers.arrays import as_numpy, is_array
from lowp_kernels.numbers.trees import leaves
from lowp_kernels.plugin._backend import (
    ACCURACIES,
    DeclinedError,
    UnavailableError,
    UnsupportedError,
    read_promise,
)
from lowp_kernels.plugin._discovery import load
from lowp_kernels.records.lowp_format import Json, record_as_json
from lowp_kernels.records.pytest_format import TEST
from lowp_kernels.records.record import Figures, Record
from lowp_kernels.support.names import choose

if TYPE_CHECKING:
    from pytest_benchmark.fixture import BenchmarkFixture

FIGURES_KEY = pytest.StashKey[dict[str, Json]]()
"""Each test's record as JSON. pytest-benchmark keeps none of its own while it is disabled."""
_MOST_ROUNDS_WITH_RESET = 200
"""It bounds the time spent on fresh copies of the input, which may be more than a call takes."""


@contextlib.contextmanager
def _left_unchanged(arguments: Iterable[object]) -> Iterator[None]:
    """Fail the test if the block writes to one of the arrays among these arguments."""
    arrays = {f"input {number}": x for number, x in enumerate(arguments) if is_array(x)}
    originals = {name: as_numpy(x, name).copy() for name, x in arrays.items()}
    yield
    if written_to(originals, arrays):
        pytest.fail("the call wrote to its input, so its repeats had other results")


def _to_its_end(function: Function) -> Function:
    """Make a function wait for its GPU, as a kernel there returns as soon as it is launched."""

    def waiting(*arguments: object, **options: object) -> object:
        result = function(*arguments, **options)
        devices.wait_for(x for _, x in leaves((arguments, options, result), ""))
        return result

    return waiting if devices.is_in_use() else function


def _takes(function: Function, name: str) -> bool:
    try:
        return name in inspect.signature(function).parameters
    except (TypeError, ValueError):
        return False


def _other_kernels(item: pytest.Item, users: Iterable[pytest.Item], kernel: str) -> Iterator[str]:
    """Yield the kernels that this test function is parametrized with, where `item` has `kernel`."""

    def parameters(test: pytest.Item) -> dict[str, str]:
        given = test.callspec.params if hasattr(test, "callspec") else {}
        return {name: value for name, value in given.items() if isinstance(value, str)}

    names = [name for name, value in parameters(item).items() if value == kernel]
    for user in users:
        if user.nodeid.partition("[")[0] == item.nodeid.partition("[")[0]:
            yield from (value for name, value in parameters(user).items() if name in names)


def _read_case(case_id: str, other_kernels: Iterable[str]) -> Case:
    """Read a case's id. Its op may be one that only another backend of the same test defines."""
    with contextlib.suppress(TypeError, ValueError):
        return Case.from_id(case_id)
    for other in dict.fromkeys(other_kernels):
        with contextlib.suppress(ValueError, UnavailableError):  # Its own tests report that.
            load(other.partition(":")[0])
    return Case.from_id(case_id)


def _benchmark_of(case_id: str, kernel: str, other_kernels: Iterable[str]) -> Benchmark:
    """Prepare a kernel on a case, or end the test with the reason why it cannot run."""
    __tracebackhide__ = True
    if not isinstance(kernel, str):
        raise TypeError(f"kernel must be a backend's name or file, not {kernel!r}")
    source, colon, accuracy = kernel.partition(":")
    try:
        if colon:
            accuracy = choose("accuracy", accuracy, ACCURACIES)
        load(source)  # It comes before the case, whose op it may define.
        _read_case(case_id, other_kernels)
    except DeclinedError as error:
        pytest.skip(str(error))
    except (TypeError, ValueError, UnavailableError) as error:
        raise pytest.fail.Exception(str(error), pytrace=False) from None
    try:
        benchmark = Benchmark(case_id, f"{source}:{accuracy}")
    except (NotImplementedError, UnsupportedError) as error:
        pytest.skip(str(error))
    # A backend with no kernel of the accuracy class asked for may have served its default one.
    if benchmark.record.is_default and accuracy not in ("", benchmark.record.accuracy):
        pytest.skip(f"backend {source!r} has no separate {accuracy} kernel")
    return benchmark


class Recorder:
    """The `lowp` fixture of one test. `users` are all the collected tests that ask for it."""

    def __init__(
        self, item: pytest.Item, benchmark: "BenchmarkFixture", users: Sequence[pytest.Item]
    ) -> None:
        self._item, self._benchmark, self._users = item, benchmark, users
        self._peak: Peak | None = None

    def _measure_memory(self, call: Call, timed: Function, reset: Function = lambda: None) -> None:
        """Find the peak of one more call. A run that takes no times makes no extra call either."""
        if not self._benchmark.disabled:
            self._peak = measure_peak(timed, gpu=gpu_of(call), reset=reset)

    def _keep(self, record: Record) -> None:
        """Put a record where pytest-benchmark saves it, and where pytest_gate.py compares it."""
        fields = record_as_json(record)
        self._benchmark.extra_info.update(fields)
        self._item.config.stash.setdefault(FIGURES_KEY, {})[self._item.nodeid] = fields

    def _keep_measurement(self, measurement: Measurement) -> None:
        record = Record(Label(self._item.nodeid), TEST, "unspecified")
        record.detail, record.review = measurement.detail, measurement.review
        if self._peak:
            record_peaks(record, [self._peak])
        results = {name: Figures(error=error) for name, error in measurement.errors.items()}
        self._keep(record.with_results(results))

    def _record(
        self,
        call: ExactCall,
        result: object,
        bounds: Mapping[str, Any],
        ending: Ending,
    ) -> object:
        __tracebackhide__ = True
        pairs, review = pair_results(result, call.exact)
        ending.has_result = True
        measurement = measure_outputs(list(pairs), *zip(*pairs.values(), strict=True))
        measurement.review = review
        self._keep_measurement(measurement)
        if any(bound is not None for bound in bounds.values()):
            assert_ulp(result, call.exact, **bounds)
        else:
            fail_if_plainly_wrong(pairs, call.exact, call.kernel, call.make_inputs)
        ending.has_passed = True
        return result

    def __call__(
        self, function: Function, /, *arguments: object, exact: object, **options: Any
    ) -> object:
        """Time the call, record its result's error against `exact`, and return that result.

        `max_ulp` and `scaled_ulp` bound the error, unless the function has such a parameter. With
        neither, only a result that is plainly wrong fails.
        """
        __tracebackhide__ = True
        names = [x for x in ("max_ulp", "scaled_ulp") if x in options and not _takes(function, x)]
        bounds: dict[str, Any] = {name: options.pop(name) for name in names}
        # This only validates the bounds, before any timing. False is for `exact=False`.
        read_promise(False, **bounds)
        args, kwargs = LISTENERS.arrange((arguments, options))
        call = ExactCall(function, exact, lambda: (args, kwargs), has_setup=False)
        ending = LISTENERS.announce(call)
        with _left_unchanged(args):
            result = self._benchmark(_to_its_end(function), *args, **kwargs)
            self._measure_memory(call, partial(function, *args, **kwargs))
        return self._record(call, result, bounds, ending)

    def pedantic(
        self,
        target: Function,
        args: Sequence[object] = (),
        kwargs: Mapping[str, object] | None = None,
        *timing: Any,
        exact: object,
        max_ulp: float | None = None,
        scaled_ulp: float | None = None,
        **options: Any,
    ) -> object:
        """Time and record as a call of the fixture does, but through `benchmark.pedantic`.

        `timing` is that method's other positional arguments, of which `setup` is the first. With a
        `setup`, a call may write to its input.
        """
        __tracebackhide__ = True
        bounds = {"max_ulp": max_ulp, "scaled_ulp": scaled_ulp}
        read_promise(False, **bounds)
        setup = timing[0] if timing else options.get("setup")
        given = LISTENERS.arrange((args, kwargs or {}))

        def make_inputs() -> Inputs:
            return (setup and setup()) or given

        call = ExactCall(target, exact, make_inputs, has_setup=bool(setup))
        ending = LISTENERS.announce(call)
        with _left_unchanged(() if setup else given[0]):
            pedantic: Function = self._benchmark.pedantic
            result = pedantic(_to_its_end(target), *given, *timing, **options)
        return self._record(call, result, bounds, ending)

    def _time(self, repeats: Repeats, seconds: float | None) -> None:
        """Time calls that take about this long each."""
        if not repeats.needs_reset:
            self._benchmark(repeats.call)
            return
        option = self._item.config.getoption
        affordable = int(float(option("benchmark_max_time")) / seconds) if seconds else 0
        rounds = max(min(affordable, _MOST_ROUNDS_WITH_RESET), option("benchmark_min_rounds"))
        pedantic: Function = self._benchmark.pedantic
        pedantic(repeats.call, setup=repeats.reset, rounds=rounds)

    def check(
        self,
        kernel: Function,
        reference: Function,
        args: object,
        kwargs: Mapping[str, object] | None = None,
        *,
        grad: bool = False,
        search: bool = False,
        **declarations: object,
    ) -> Check:
        """Run `lk.check`, and then time the kernel and record the error of each result.

        The `declarations` are that function's `compute`, `may_write`, `where` and `fixed`.
        """
        __tracebackhide__ = True
        inputs = LISTENERS.arrange(as_inputs(args, kwargs))
        declared = declare(reference, inputs, **declarations)
        call = CheckCall(kernel, reference, inputs, grad, declared)
        check, raised, measurement = check_announced(call, search, in_ulps=True)
        if check.passed:
            program = Program(inputs, grad=grad, declared=declared)
            with Repeats(kernel, reference, program) as repeats:
                self._time(repeats, check.seconds)
                self._measure_memory(call, repeats.call, repeats.reset)
            afterwards, raised, _ = check_once(kernel, reference, program.with_inputs(inputs))
            if not afterwards.passed:
                check = afterwards
                check.notes.append(
                    "it was right before it was timed, so its calls leave state behind"
                )
        else:
            # Or pytest-benchmark warns that its fixture was not used.
            self._benchmark.skipped = True
        if not (check.passed and measurement):
            # Without a record, a comparison with a saved run would take the test to be gone.
            self._keep(
                Record(Label(self._item.nodeid), TEST, status="error", reason="its check failed")
            )
            raise AssertionError(str(check)) from raised
        self._keep_measurement(measurement)
        return check

    def case(self, case_id: str, kernel: str) -> None:
        """Time a backend's kernel on a case, and record its error. A broken promise fails the test.

        The test is skipped if the backend declines this machine, or has no kernel for the case.
        """
        __tracebackhide__ = True
        if self._item.get_closest_marker("lowp"):
            pytest.fail("a case's id has its threads and layout: remove the lowp marker", False)
        subject = _benchmark_of(case_id, kernel, _other_kernels(self._item, self._users, kernel))
        ending = LISTENERS.announce(CaseCall(case_id, kernel))
        self._benchmark.group = case_id
        self._benchmark(subject.call)
        self._keep(record := subject.measure())
        ending.has_result, ending.has_passed = True, not record.problem
        if record.problem:
            pytest.fail(record.problem)
