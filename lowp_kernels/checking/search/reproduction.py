"""Writes the call of `lk.check` that ends a reproduction, with all that the user declared."""

from ast import literal_eval
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from lowp_kernels.checking.declared import is_within
from lowp_kernels.checking.holdings import ARGUMENTS
from lowp_kernels.checking.program import Program
from lowp_kernels.numbers.arrays import as_numpy, is_array


def _as_listed(expressions: Collection[str]) -> list[object]:
    """Turn expressions such as `args[0]` back into the positions and keywords that a user lists."""

    def item(name: str) -> object:
        root, _, key = name.partition("[")
        is_argument = is_within(name, ARGUMENTS) and name.endswith("]") and "]" not in key[:-1]
        return literal_eval(key[:-1]) if is_argument and root in ARGUMENTS else name

    return list(map(item, sorted(expressions)))


def _mask_literal(given: Any) -> str:
    """Write a mask by the lengths of its runs, without the axes along which it does not vary."""
    mask = as_numpy(given, "where").astype(bool)
    for axis in range(mask.ndim):
        if (mask == (first := mask.take([0], axis))).all():
            mask = first
    flat = mask.reshape(-1)
    runs = np.diff([0, *(np.flatnonzero(flat[1:] != flat[:-1]) + 1), flat.size]).tolist()
    values = f"np.arange({len(runs)}) % 2 == {int(not flat[0])}"
    return f"np.repeat({values}, {runs}).reshape({mask.shape})"


def _masks_literal(where: Any) -> str:
    if is_array(where):
        return _mask_literal(where)
    if isinstance(where, Mapping):
        return f"{{{', '.join(f'{key!r}: {_masks_literal(x)}' for key, x in where.items())}}}"
    is_sequence = isinstance(where, list | tuple)
    return f"[{', '.join(map(_masks_literal, where))}]" if is_sequence else "None"


def call_of(program: Program) -> list[str]:
    """Write the lines that check the program's input, once that is in `args` and `kwargs`."""
    (args, kwargs), declared, lines = program.inputs, program.declared, []
    words = ["kernel", "reference", "args", *(["kwargs"] if kwargs else [])]
    if program.has_gradients:
        words.append("grad=True")
    if declared.compute:
        words.append(f"compute={declared.compute.name!r}")
    for keyword, names in (("may_write", declared.may_write), ("fixed", declared.fixed)):
        if names:
            words.append(f"{keyword}={_as_listed(names)}")
    if (where := declared.where) is not None:
        lines.append(
            f"where = {_masks_literal(where(*args, **kwargs) if callable(where) else where)}"
        )
        words.append("where=where")
    return [*lines, f"lk.check({', '.join(words)})"]
