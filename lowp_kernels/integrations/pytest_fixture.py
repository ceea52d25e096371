"""The `lowp` fixture: a call's error, beside its time from pytest-benchmark."""

import contextlib
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import pytest

from lowp_kernels.accuracy.exact import Exact
from lowp_kernels.accuracy.review import Review
from lowp_kernels.accuracy.statistics import measure_statistics
from lowp_kernels.api.error import assert_ulp, pair_results
from lowp_kernels.cases.case import Case
from lowp_kernels.cases.label import Label
from lowp_kernels.checking.expectations import Expectations
from lowp_kernels.checking.program import Program, as_inputs
from lowp_kernels.checking.search import check_fully
from lowp_kernels.checking.verdict import Check
from lowp_kernels.measure.detail import measure_results
from lowp_kernels.measure.suite import Benchmark
from lowp_kernels.numbers import devices
from lowp_kernels.numbers.arrays import as_numpy, is_array
from lowp_kernels.numbers.formats import Array
from lowp_kernels.numbers.trees import leaves
from lowp_kernels.plugin._backend import (
    ACCURACIES,
    DeclinedError,
    UnavailableError,
    UnsupportedError,
    choose_kernel,
    read_promise,
)
from lowp_kernels.plugin._discovery import load
from lowp_kernels.records.lowp_format import record_as_json, record_from_json
from lowp_kernels.records.pytest_format import TEST
from lowp_kernels.records.record import Figures, Record
from lowp_kernels.support.names import choose

FIGURES_KEY = pytest.StashKey[dict[str, dict[str, Any]]]()
"""Each test's record as JSON. pytest-benchmark keeps none of its own while it is disabled."""


@contextlib.contextmanager
def _left_unchanged(arguments: Iterable[Any]) -> Iterator[None]:
    inputs = [x for x in arguments if is_array(x)]
    before = [as_numpy(x, "the input").tobytes() for x in inputs]
    yield
    if [as_numpy(x, "the input").tobytes() for x in inputs] != before:
        pytest.fail("the call wrote to its input, so its repeats had other results")


def _to_its_end(function: Callable[..., Any]) -> Callable[..., Any]:
    """A GPU's kernel returns as soon as it is launched."""

    def waiting(*arguments: Any, **options: Any) -> Any:
        result = function(*arguments, **options)
        devices.wait_for(x for _, x in leaves((arguments, options, result), ""))
        return result

    return waiting if devices.is_in_use() else function


def _takes(function: Callable[..., Any], name: str) -> bool:
    try:
        return name in inspect.signature(function).parameters
    except (TypeError, ValueError):
        return False


def _other_kernels(item: pytest.Item, users: Iterable[pytest.Item], kernel: str) -> Iterator[str]:
    """Yield the values that a test's other variants have for the parameter which gave `kernel`."""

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
    """Prepare a kernel on a case, or end the test with the reason why it cannot run.

    `Benchmark` takes a name that it does not know for one of another commit, which asv must skip.
    A test has only today's code, so here such a name is a mistake.
    """
    __tracebackhide__ = True
    if not isinstance(kernel, str):
        raise TypeError(f"kernel must be a backend's name or file, not {kernel!r}")
    name, colon, accuracy = kernel.partition(":")
    try:
        if colon:
            accuracy = choose("accuracy", accuracy, ACCURACIES)
        backend = load(name)  # It comes before the case, whose op it may define.
        case = _read_case(case_id, other_kernels)
        default = choose_kernel(backend, case.definition, case.call, None)
    except (DeclinedError, UnsupportedError) as error:
        pytest.skip(str(error))
    except (TypeError, ValueError, UnavailableError) as error:
        raise pytest.fail.Exception(str(error), pytrace=False) from None
    try:
        is_default = accuracy in ("", default.accuracy)
        return Benchmark(case_id, name if is_default else f"{name}:{accuracy}")
    except NotImplementedError as error:  # It lacks that class, or its kernel declines the call.
        pytest.skip(str(error))


class Recorder:
    """The `lowp` fixture of one test. `users` are all the collected tests that ask for it."""

    def __init__(self, item: pytest.Item, benchmark: Any, users: Sequence[pytest.Item]) -> None:
        self._item, self._benchmark, self._users = item, benchmark, users

    def _keep(self, figures: dict[str, Any]) -> None:
        self._benchmark.extra_info.update(figures)
        self._item.config.stash.setdefault(FIGURES_KEY, {})[self._item.nodeid] = figures

    def _keep_results(
        self, pairs: Mapping[str, tuple[Array, Exact]], review: Review | None = None
    ) -> None:
        errors, detail = measure_results(list(pairs), *zip(*pairs.values(), strict=True))
        results = {
            name: Figures(error=error, statistics=measure_statistics(*pairs[name]))
            for name, error in zip(pairs, errors, strict=True)
        }
        record = Record(Label(self._item.nodeid), TEST, "unspecified", detail=detail, review=review)
        self._keep(record_as_json(record.with_results(results)))

    def _record(self, result: Any, exact: Any, bounds: Mapping[str, Any]) -> Any:
        __tracebackhide__ = True
        self._keep_results(*pair_results(result, exact))
        if any(bound is not None for bound in bounds.values()):
            assert_ulp(result, exact, **bounds)
        return result

    def __call__(
        self, function: Callable[..., Any], /, *arguments: Any, exact: Any, **options: Any
    ) -> Any:
        """Time the call, record its result's error against `exact`, and return that result.

        `max_ulp` and `scaled_ulp` bound the error, unless the function has such a parameter.
        """
        __tracebackhide__ = True
        names = [x for x in ("max_ulp", "scaled_ulp") if x in options and not _takes(function, x)]
        bounds: dict[str, Any] = {name: options.pop(name) for name in names}
        read_promise(False, **bounds)
        with _left_unchanged(arguments):
            result = self._benchmark(_to_its_end(function), *arguments, **options)
        return self._record(result, exact, bounds)

    def pedantic(
        self,
        target: Callable[..., Any],
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        *timing: Any,
        exact: Any,
        max_ulp: float | None = None,
        scaled_ulp: float | None = None,
        **options: Any,
    ) -> Any:
        """The same for `benchmark.pedantic`. With its `setup`, a call may write to its input."""
        __tracebackhide__ = True
        bounds = {"max_ulp": max_ulp, "scaled_ulp": scaled_ulp}
        read_promise(False, **bounds)
        with _left_unchanged(() if options.get("setup") or any(timing[:1]) else args):
            result = self._benchmark.pedantic(_to_its_end(target), args, kwargs, *timing, **options)
        return self._record(result, exact, bounds)

    def check(
        self,
        kernel: Callable[..., Any],
        reference: Callable[..., Any],
        args: Any,
        kwargs: Mapping[str, Any] | None = None,
        *,
        grad: bool = False,
        search: bool = False,
    ) -> Check:
        """`lk.check`, which then times the kernel and records the error of each result."""
        __tracebackhide__ = True
        inputs, pairs = as_inputs(args, kwargs), {}

        def watch(due: Expectations, values: Mapping[str, Array]) -> None:
            pairs.update({name: (values[name], due.as_exact(name)) for name in due.results})

        check, raised = check_fully(kernel, reference, inputs, grad, search, watch)
        if not check.passed:
            # Otherwise a comparison with a saved run would take it to be gone.
            self._benchmark.skipped, label = True, Label(self._item.nodeid)
            self._keep(
                record_as_json(Record(label, TEST, status="error", reason="its check failed"))
            )
            raise AssertionError(str(check)) from raised
        with Program(inputs, grad=grad).repeatable(kernel) as call:
            call()  # It draws the cotangents.
            self._benchmark(call)
        self._keep_results(pairs)
        return check

    def case(self, case_id: str, kernel: str) -> None:
        """Time a backend's kernel on a case, and record its error. A broken promise fails the test.

        The test is skipped if the backend declines this machine, or has no kernel for the case.
        """
        __tracebackhide__ = True
        subject = _benchmark_of(case_id, kernel, _other_kernels(self._item, self._users, kernel))
        self._benchmark.group = case_id
        self._benchmark(subject.call)
        self._keep(figures := subject.figures())
        if problem := record_from_json(figures).problem:
            pytest.fail(problem)
