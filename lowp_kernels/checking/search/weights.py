"""Changes of the parameters and buffers that both a kernel and its reference hold."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from lowp_kernels.accuracy.codes import is_code
from lowp_kernels.checking.declared import is_within
from lowp_kernels.checking.holdings import ARGUMENTS, Function, Named, is_parameter, module_of
from lowp_kernels.checking.kernel import Kernel
from lowp_kernels.checking.reference import Reference
from lowp_kernels.checking.search.change import Change, in_turns
from lowp_kernels.checking.search.domain import Domain
from lowp_kernels.checking.state import clone, overwrite
from lowp_kernels.numbers.trees import float_format


def _expression(variable: str, function: Function, name: str) -> str:
    """Write how a line reaches a weight: through its module, or else by the name that it has."""
    if module_of(function) is function:
        members = dict(module_of(function).named_parameters())
        if name in members:
            return f"{variable}.get_parameter({name!r})"
    return f"Holdings({variable}).arrays[{name!r}]"


class Weights:
    def __init__(
        self, functions: tuple[Function, Function], kernel: Kernel, reference: Reference
    ) -> None:
        holdings, left_alone = reference.holdings, [*reference.program.declared.fixed, *ARGUMENTS]
        self._copies: list[Named] = []
        """For each weight, its one or two arrays, under the expressions that reach them."""
        for name, other in kernel.pairs.items():
            x, own = holdings.arrays[name], kernel.holdings.arrays[other]
            if is_within(name, left_alone) or is_code(float_format(x)) or 0 in x.shape:
                continue
            if holdings.is_learned(name) and not holdings.places[name].in_tensor:
                copies = {_expression("reference", functions[1], name): x}
                if hasattr(own, "data_ptr") and own.data_ptr() != x.data_ptr():
                    copies[_expression("kernel", functions[0], other)] = own
                self._copies.append(copies)

    def _changes_of(self, copies: Named) -> Iterator[Change]:
        def scaled(factor: float) -> list[str]:
            return [f"{expression}.data.mul_({factor})" for expression in copies]

        weight = next(iter(copies.values()))
        domain = Domain(weight)
        if "mask" in domain or domain.norm or not weight.any():
            return
        # Training takes a parameter through zero, unless its values show that it keeps a sign.
        has_sign = not domain.is_constant and ("not negative" in domain or "not positive" in domain)
        factors = (0, 16, -1) if is_parameter(weight) and not has_sign else (2.0**-10,)
        yield from (Change("weights", scaled(x), control=scaled(0.875)) for x in factors)

    def changes(self) -> list[Change]:
        return in_turns(map(self._changes_of, self._copies))

    @contextmanager
    def restored(self, change: Change) -> Iterator[None]:
        """Put back the weights that a change's lines write to within the block."""
        with ExitStack() as stack:
            for copies in self._copies:
                for expression, x in copies.items():
                    if any(line.startswith(expression) for line in change.lines):
                        stack.callback(overwrite, x, clone(x))
            yield
