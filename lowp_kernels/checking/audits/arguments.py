"""Choose the arguments on which a reference's module is comparable with the model's.

A fast model often tells a module the same thing in another way than its reference does: a flag for
a mask, or a mask of Booleans for one of floats. Such arguments differ in *kind*. *Data* is any
tensor of floats that is not a mask.
"""

from typing import Any

from torch import Tensor
from torch.nn import Module

from lowp_kernels.checking.audits.calls import named_arguments
from lowp_kernels.checking.audits.errors import dense
from lowp_kernels.checking.holdings import Inputs
from lowp_kernels.numbers.trees import leaves

_SMALLEST_MASK = 9000
"""A mask hides a term from a softmax with a huge negative value. This admits -10,000, rounded."""


class NotComparableError(Exception):
    """The reference's module cannot be given what the model's got."""


def is_data(x: object) -> bool:
    if not (isinstance(x, Tensor) and x.is_floating_point()):
        return False
    values = dense(x).float()
    return not ((values == 0) | (values == 1) | (values < -_SMALLEST_MASK)).all()


def kind_of(x: Any) -> object:
    """Describe an argument without its values. A flag or a word is a kind of its own."""
    if isinstance(x, Tensor):
        # The first axis may count the tokens that were routed here, which rounding can change.
        shape = "nested" if x.is_nested else (x.ndim, x.shape[1:])
        return shape, x.is_floating_point(), x.dtype.itemsize == 1 and not x.is_signed()
    if isinstance(x, tuple):
        return tuple(map(kind_of, x))
    if isinstance(x, bool | str):
        return x
    return float if isinstance(x, int) else type(x)


def for_reference(module: Module, real: Inputs, usual: Inputs | None) -> Inputs:
    """Give a reference's module the `real` arguments, but its `usual` ones where the kinds differ.

    The real ones are what the model's module got, and the usual ones what this module got in the
    reference's own run. Data is never replaced, as the usual data lacks earlier layers' error.
    """
    if usual is None:
        raise NotComparableError("the reference makes no such call")
    got, chosen = named_arguments(module, real), named_arguments(module, usual)
    for name, x in got.items():
        if name in chosen and kind_of(x) == kind_of(chosen[name]):
            chosen[name] = x
        elif any(is_data(leaf) for _, leaf in leaves(x, name)):
            raise NotComparableError(f"the reference's module gets no `{name}` of that shape")
    positional = len(usual[0])
    return list(chosen.values())[:positional], dict(list(chosen.items())[positional:])
