"""How a pytest test's calls of `lk.check` and of the `lowp` fixture become known to others.

Each such call first has its arguments *arranged*, which the `lowp` marker uses to give them another
layout. Then it is *announced*, which the gate's worker uses to measure it. Elsewhere, both do
nothing.
"""

from collections.abc import Callable
from dataclasses import dataclass

from lowp_kernels.checking.declared import Declared
from lowp_kernels.checking.holdings import Function, Inputs


@dataclass(frozen=True)
class CheckCall:
    """A call of `lk.check` or `lowp.check`."""

    kernel: Function
    reference: Function
    inputs: Inputs
    grad: bool
    declared: Declared


@dataclass(frozen=True)
class ExactCall:
    """A call of `lowp(…)` or `lowp.pedantic(…)`, which comes with its exact value."""

    kernel: Function
    exact: object
    make_inputs: Callable[[], Inputs]
    has_setup: bool
    """Whether `make_inputs` must run before every call."""


@dataclass(frozen=True)
class CaseCall:
    """A call of `lowp.case`."""

    case_id: str
    kernel: str


Call = CheckCall | ExactCall | CaseCall


@dataclass
class Ending:
    """How an announced call ended. Its caller fills this in."""

    has_result: bool = False
    """Whether the kernel returned something whose error can be measured."""
    has_passed: bool = False


@dataclass
class Listeners:
    arrange: Callable[[Inputs], Inputs] = lambda inputs: inputs
    announce: Callable[[Call], Ending] = lambda call: Ending()


LISTENERS = Listeners()
