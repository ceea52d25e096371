"""The `lowp` marker, which repeats a test in several *configurations* of threads and layout."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import product
from typing import Any, NamedTuple

import pytest

from lowp_kernels.cases.case import LAYOUTS
from lowp_kernels.cases.inputs import lay_out
from lowp_kernels.cases.label import parse_threads
from lowp_kernels.checking.announcements import LISTENERS
from lowp_kernels.checking.holdings import Inputs
from lowp_kernels.checking.program import map_operands, operands
from lowp_kernels.measure.timed_kernel import limited_threads
from lowp_kernels.numbers.arrays import is_tensor
from lowp_kernels.plugin._threads import usable_cores
from lowp_kernels.support.names import choose

_PARAMETER = "lowp_configuration"
_AS_GIVEN = "contiguous"


class Configuration(NamedTuple):
    """A test's threads and layout, as a case's id spells them."""

    threads: str = "1"
    layout: str = _AS_GIVEN

    @property
    def thread_count(self) -> int:
        return usable_cores() if self.threads == "all" else int(self.threads)

    @property
    def id(self) -> Any:
        """The configuration's part of a test's id. The default has none, to keep the test's id."""
        parts = [self.layout] if self.layout != _AS_GIVEN else []
        if self.threads != "1":
            parts.append(f"threads={self.threads}")
        return "-".join(parts) or pytest.HIDDEN_PARAM

    @classmethod
    def of(cls, test: pytest.Item) -> "Configuration":
        parameters = test.callspec.params if hasattr(test, "callspec") else {}
        return parameters.get(_PARAMETER, cls())


_USUAL = Configuration(), Configuration("all"), Configuration(layout="channels_last")


def _configurations(*, threads: object = None, layouts: object = None) -> list[Configuration]:
    """List what a marker's arguments ask for: every combination, or with none, the usual three."""
    if threads is None and layouts is None:
        return list(_USUAL)

    def listed(given: object, default: str) -> list[object]:
        values = default if given is None else given
        return list(values) if isinstance(values, list | tuple) else [values]

    counts = [parse_threads(str(x)) for x in listed(threads, "1")]
    names = [choose("layout", x, LAYOUTS) for x in listed(layouts, _AS_GIVEN)]
    if not (counts and names):
        raise ValueError("an empty list leaves nothing to run")
    return list(dict.fromkeys(Configuration(*pair) for pair in product(counts, names)))


def parametrize(metafunc: pytest.Metafunc, marker: pytest.Mark) -> None:
    """Repeat a marked test in each of its configurations."""
    try:
        if marker.args or not marker.kwargs.keys() <= {"threads", "layouts"}:
            raise ValueError('it takes threads= and layouts=, as in lowp(threads=[1, "all"])')
        chosen = _configurations(**marker.kwargs)
    except (TypeError, ValueError) as error:
        text = f"the lowp marker of {metafunc.definition.name}: {error}"
        raise pytest.fail.Exception(text, pytrace=False) from None
    metafunc.fixturenames.append(_PARAMETER)
    metafunc.parametrize(_PARAMETER, chosen, ids=[x.id for x in chosen])


def _in_layout(x: Any, layout: str) -> Any:
    if x.ndim < LAYOUTS[layout]:
        return x
    if not is_tensor(x):
        return lay_out(x, layout)
    axis = 1 if layout == "channels_last" else -2
    copy = x.detach().movedim(axis, -1).contiguous().movedim(-1, axis)
    if isinstance(x, parameter := sys.modules["torch"].nn.Parameter):
        return parameter(copy, x.requires_grad)
    return copy.requires_grad_(x.requires_grad)


@contextmanager
def configured(test: pytest.Item) -> Iterator[None]:
    """Give a marked test's configuration to each call of `lk.check` or the `lowp` fixture."""
    if not hasattr(test, "callspec"):
        pytest.fail("the lowp marker needs parameters, which a unittest method cannot have", False)
    configuration = Configuration.of(test)
    layout, calls = configuration.layout, 0

    def arrange(inputs: Inputs) -> Inputs:
        nonlocal calls
        calls += 1
        # Only now are the test's libraries sure to be loaded, each with its pool of threads.
        stack.enter_context(limited_threads(configuration.thread_count))
        if layout == _AS_GIVEN:
            return inputs
        if calls == 1 and all(x.ndim < LAYOUTS[layout] for x in operands(inputs).values()):
            pytest.skip(f"{layout} needs an argument with at least {LAYOUTS[layout]} axes")
        return map_operands(lambda x: _in_layout(x, layout), inputs)

    with ExitStack() as stack, pytest.MonkeyPatch.context() as patch:
        patch.setattr(LISTENERS, "arrange", arrange)
        yield
