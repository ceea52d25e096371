"""Follow the comparisons of the running test: find each one's line, measure it and probe it."""

import contextlib
import dis
import math
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from types import FrameType
from typing import Any

from lowp_kernels.integrations.tolerances import isolation
from lowp_kernels.integrations.tolerances.comparer import Comparer, NotExaminedError
from lowp_kernels.integrations.tolerances.discovery import Discovery
from lowp_kernels.integrations.tolerances.distance import Distance, measure
from lowp_kernels.integrations.tolerances.hooks import STAND_IN_FILE, Hooks
from lowp_kernels.integrations.tolerances.operands import Arguments, Pair, pairs_in
from lowp_kernels.integrations.tolerances.probes import Prober, truth_of
from lowp_kernels.integrations.tolerances.tally import Tally

_SPARE_SHARE = 0.05
"""Calls that are like earlier ones are probed too, while our share of the run is below this."""
_MANY_CALLS = 1000
"""A line's later calls are only counted while we are short of time, as in a loop of comparisons."""
_MOST_SHARE = 0.2
"""We are short of time once we have taken this share of the run, and the allowance below."""
_ALLOWANCE_SECONDS = 1.0
"""Nobody minds this much, and it keeps the findings of a short run from resting on its timing."""
_NEAR = 0.25
"""Two arrays whose gap is under this share of their peak are taken to be versions of one result."""
_RELAYS = "lowp_kernels.integrations.tolerances.", "torch._dynamo.", "torch._ops", "torch.overrides"
"""Modules whose frames only pass a call on."""
_OVERRIDES = "__torch_function__", "__torch_dispatch__", "__array_function__"


def _callers() -> Iterator[FrameType]:
    """Yield the frames that led to the comparison, from the innermost."""
    frame: FrameType | None = sys._getframe(1)
    while frame:
        code = frame.f_code
        is_relay = str(frame.f_globals.get("__name__")).startswith(_RELAYS)
        if not (is_relay or code.co_filename == STAND_IN_FILE or code.co_name in _OVERRIDES):
            yield frame
        frame = frame.f_back


def _drops_result(frame: FrameType) -> bool:
    """Say whether the call that a frame is making is a statement, as when `assert` is missing."""
    code, place = frame.f_code.co_code, frame.f_lasti + 2
    while place < len(code) and dis.opname[code[place]] in ("CACHE", "CALL"):
        place += 2  # Python 3.11 may make a call from the instruction before `CALL`.
    return place < len(code) and dis.opname[code[place]] == "POP_TOP"


def _setting(value: object) -> Hashable:
    """Reduce an argument to what may bear on the tolerance. Floats within 19% become one."""
    if getattr(value, "shape", None) == () and hasattr(value, "item"):
        value = value.item()
    if isinstance(value, float):
        return ("float", round(4 * math.log2(value))) if 0 < value < math.inf else repr(value)
    return value if isinstance(value, int) else None


@dataclass
class _Call:
    comparer: Comparer
    arguments: Arguments
    site: str = ""
    is_result_used: bool = True
    measured: list[tuple[Pair, Distance, bool]] = field(default_factory=list)
    """Each pair, its distance, and whether it is one array."""
    reason: str = ""
    """Why some operands were not measured."""
    is_whole: bool = True
    """Whether comparisons inside it are part of it. Otherwise they are examined in its place."""
    seen_before: int = 0


class Watcher:
    """The listener of the hooks. It heeds only the thread in `thread`, which runs a test."""

    def __init__(self, root: Path, patterns: list[str]) -> None:
        self.hooks = Hooks(self)
        self.discovery = Discovery(self.hooks, root, patterns)
        self.tallies: defaultdict[str, Tally] = defaultdict(Tally)
        self.thread: int | None = None
        self.seen = 0
        """How many comparisons of floats there have been."""
        self._is_inside = False
        self._paths: dict[str, str] = {}
        self._sensitivities: dict[Hashable, float] = {}
        """The latest of each kind of call, at whichever line."""
        self._started, self._spent = time.perf_counter(), 0.0

    def _site(self, comparer: Comparer) -> tuple[str, bool] | None:
        """Give the test's line and whether the result is used, or None if no test is comparing."""
        callers = _callers()
        frame = caller = next(callers)
        is_test_code = self.discovery.is_test_code(caller.f_code.co_filename)
        # The code under test may call `allclose` for its own ends.
        if not (is_test_code or "assert" in comparer.name):
            return None
        while not self.discovery.is_test_file(frame.f_code.co_filename):
            if not (outer := next(callers, None)):  # A fixture, or a test that is inherited.
                frame = caller
                break
            frame = outer
        if (file := frame.f_code.co_filename) not in self._paths:
            self._paths[file] = self.discovery.short_path(file)
        return f"{self._paths[file]}:{frame.f_lineno}", not _drops_result(caller)

    def _is_too_busy_for(self, site: str) -> bool:
        """Say whether a call is to be left unmeasured, and if so count it."""
        tally = self.tallies.get(site)
        if not tally or tally.calls < _MANY_CALLS:
            return False
        if self._spent < _ALLOWANCE_SECONDS + _MOST_SHARE * (time.perf_counter() - self._started):
            return False
        tally.calls += 1
        tally.unmeasured_calls += 1
        self.seen += 1
        return True

    def enter(self, comparer: Comparer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self._is_inside or threading.get_ident() != self.thread:
            return None
        arguments: Arguments = dict([*enumerate(args), *kwargs.items()])
        call = _Call(comparer, arguments, seen_before=self.seen)
        if comparer.needs_no_tolerance:
            self.seen += 1
        elif place := self._site(comparer):
            call.site, call.is_result_used = place
            if self._is_too_busy_for(call.site):
                self._is_inside = True
                return call
            if comparer.name == "approx":
                call.arguments[2] = args[0].expected
            # It is measured now, since a project's function may write to its operands.
            with self._working(call):
                self._measure(call)
            # A helper such as `assert_matches(x, weight)` runs a kernel, and compares its results.
            call.is_whole = comparer.is_elementwise or any(
                x.largest_gap <= _NEAR * x.peak for _, x, _ in call.measured
            )
        else:
            return None
        self._is_inside = call.is_whole
        return call

    def leave(self, call: _Call, result: object, error: BaseException | None) -> None:
        self._is_inside = False
        has_inner_comparisons = self.seen != call.seen_before
        if has_inner_comparisons or not (call.measured or call.reason):
            return
        with self._working(call):
            truth = truth_of(result)
            is_array = bool(getattr(result, "shape", ()))
            if truth is False and call.comparer.name == "isclose" and is_array:
                return  # It has made a mask, for the test to count or index by.
            if error or (truth is False and call.is_result_used):
                raise NotExaminedError("its sides differ, so it failed or is meant to")
            self._examine(call)
        self.seen += 1
        tally = self.tallies[call.site]
        tally.calls += 1
        tally.reason = tally.reason or call.reason

    @contextlib.contextmanager
    def _working(self, call: _Call) -> Iterator[None]:
        """Run our part of a call. What goes wrong there is a reason, and not the test's error."""
        started, self._is_inside = time.perf_counter(), True
        try:
            with isolation.unobserved():
                yield
        except NotExaminedError as error:
            call.reason = str(error)
        except Exception as error:
            call.reason = f"its operands cannot be read ({type(error).__name__})"
        finally:
            self._is_inside = False
            self._spent += time.perf_counter() - started

    def _measure(self, call: _Call) -> None:
        for pair in pairs_in(call.comparer, call.arguments):
            try:
                call.measured.append((pair, measure(pair), pair.is_one_array))
            except NotExaminedError as error:
                call.reason = str(error)

    def _kind(self, call: _Call, pair: Pair, distance: Distance) -> Hashable:
        """Give a key that is the same for calls whose tolerance should be the same."""
        sides = pair.first.path[0], pair.second.path[0]
        settings = tuple(_setting(x) for key, x in call.arguments.items() if key not in sides)
        if call.comparer.name == "approx":
            settings = tuple(_setting(getattr(call.arguments[0], x, None)) for x in ("rel", "abs"))
        # A project's function may judge a mean, in which a row counts for less in a larger array.
        size = 0 if call.comparer.is_elementwise else math.prod(pair.first.array.shape).bit_length()
        return call.comparer, settings, pair.precision, size, distance.has_zero_side

    def _examine(self, call: _Call) -> None:
        tally, was_probed = self.tallies[call.site], False
        for pair, distance, is_one_array in call.measured:
            has_time = self._spent < _SPARE_SHARE * (time.perf_counter() - self._started)
            kind = self._kind(call, pair, distance)
            if tally.could_be_blinder(kind, distance) or has_time:
                is_own = not call.comparer.is_elementwise
                with (
                    isolation.silenced(),
                    isolation.without_side_effects() if is_own else contextlib.nullcontext(),
                ):
                    details = call.arguments, pair, distance, call.is_result_used
                    guess = self._sensitivities.get(kind, 0.0)
                    tally.blindness = Prober(call.comparer, *details).worsen(tally.blindness, guess)
                self._sensitivities[kind] = tally.blindness.sensitivity
                tally.probed_calls += not was_probed
                was_probed = True
            tally.add_distance(distance, pair.precision)
            tally.same_array |= is_one_array
