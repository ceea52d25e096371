"""What a user declares to `lk.check`: `compute`, `may_write`, `where` and `fixed`."""

import inspect
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from lowp_kernels.accuracy.compute import COMPUTES, Compute
from lowp_kernels.checking.holdings import Function, Holdings, Inputs, module_of
from lowp_kernels.numbers.arrays import as_numpy, is_array
from lowp_kernels.numbers.formats import Array, dtype_name
from lowp_kernels.numbers.trees import leaves
from lowp_kernels.support.names import choose, listing, suggestion, with_place

GRAD_OUTPUT = "grad_output"
"""In `may_write`, it stands for the gradients that the backward pass is given."""


class DeclarationError(ValueError):
    """A mask of `where` does not fit the results. That is the caller's mistake, and no verdict."""


def is_within(name: str, roots: Iterable[str]) -> bool:
    """Say whether an expression such as `args[1].keys` is one of the roots, or a part of one."""
    return any(name == root or name.startswith((f"{root}.", f"{root}[")) for root in roots)


@dataclass(frozen=True)
class Declared:
    """The declarations, with each argument under its expression, such as `args[0]`."""

    compute: Compute | None = None
    may_write: Collection[str] = ()
    where: object = None
    """A mask, masks nested as the results are, or a function of the arguments that gives either."""
    fixed: Collection[str] = ()

    def masks(self, inputs: Inputs, shapes: Mapping[str, tuple[int, ...]]) -> dict[str, Array]:
        """Give the mask of each result that has one, in the shape that `shapes` has for it."""
        if (where := self.where) is None:
            return {}
        if callable(where):
            try:
                where = where(*inputs[0], **inputs[1])
            except Exception as error:
                text = f"where fails on the kernel's arguments: {with_place(error)}"
                raise DeclarationError(text) from error
        given = dict.fromkeys(shapes, where) if is_array(where) else dict(leaves(where, "result"))
        if not given:
            raise DeclarationError(
                f"where must be an array of Booleans, or one for each result: {where!r}"
            )
        masks = {}
        for name, each in given.items():
            if name not in shapes:
                raise DeclarationError(
                    f"where has a mask for {name}, but there is only {listing(shapes)}"
                )
            mask = as_numpy(each, "where")
            if mask.dtype != bool and not np.isin(mask, (0, 1)).all():
                raise DeclarationError(
                    f"where must hold Booleans, not other values of {mask.dtype}"
                )
            try:
                masks[name] = np.broadcast_to(mask.astype(bool), shapes[name])
            except ValueError:
                raise DeclarationError(
                    f"where has shape {mask.shape}, which does not broadcast to the {shapes[name]} "
                    f"of {name}. Add axes, as with mask[..., None], or give each result its own"
                ) from None
        return masks


def _expressions(reference: Function, inputs: Inputs) -> dict[int | str, str]:
    """Map each way to name an argument to its expression: its position, or its parameter's name."""
    args, kwargs = inputs
    names: dict[int | str, str] = {
        i: f"args[{i % len(args)}]" for i in range(-len(args), len(args))
    }
    with suppress(TypeError, ValueError):  # A built-in function may have no signature.
        signature = inspect.signature(getattr(module_of(reference), "forward", reference))
        for position, parameter in zip(
            range(len(args)), signature.parameters.values(), strict=False
        ):
            if parameter.kind is parameter.VAR_POSITIONAL:
                break
            names[parameter.name] = names[position]
    return names | {key: f"kwargs[{key!r}]" for key in kwargs}


def _resolved(
    keyword: str, given: object, names: Mapping[int | str, str], others: Callable[[], Iterable[str]]
) -> frozenset[str]:
    """Turn the arguments that a keyword lists into expressions. `others` gives more valid names."""
    items = [given] if isinstance(given, str | int) else () if given is None else given
    if not isinstance(items, Collection) or any(type(x) not in (int, str) for x in items):
        raise TypeError(f"{keyword} must list arguments by position or keyword, as [0, 'bias']")
    for item in items:
        if item not in names and item not in others():
            words = [*(x for x in names if isinstance(x, str)), *others()]
            count = sum(isinstance(x, int) for x in names) // 2
            hint = suggestion(item, words) if isinstance(item, str) else f"args has {count}."
            raise ValueError(f"{keyword}: there is no argument {item!r}. {hint}")
    return frozenset(names.get(item, item) for item in items)


def declare(
    reference: Function,
    inputs: Inputs,
    compute: object = None,
    may_write: object = (),
    where: object = None,
    fixed: object = (),
) -> Declared:
    """Validate the keywords of `lk.check`. `fixed` may also name a weight of the reference."""
    if compute is not None:
        with suppress(TypeError, ValueError):  # It may be a dtype or an alias, but TF32 has none.
            compute = dtype_name(compute)
        compute = choose("compute", compute, COMPUTES, suggests=False)
    names = _expressions(reference, inputs)
    return Declared(
        COMPUTES[compute] if compute else None,
        _resolved("may_write", may_write, names, lambda: [GRAD_OUTPUT]),
        where,
        _resolved("fixed", fixed, names, lambda: Holdings(reference, inputs).arrays),
    )
