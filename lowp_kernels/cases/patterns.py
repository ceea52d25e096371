"""The inputs that a user names for each operand, with the patterns among them expanded."""

import os
from collections.abc import Iterator, Sequence
from itertools import product

from lowp_kernels.cases.case import parse_kind
from lowp_kernels.cases.data_files import matches, text_of
from lowp_kernels.cases.label import FILE
from lowp_kernels.ops.op import Op
from lowp_kernels.support.names import listing


def split_operand(text: str) -> tuple[str, str]:
    """`OPERAND=VALUE`, or "" and a value for the whole case. A file's name may have a `=` too."""
    name, _, value = text.partition("=")
    is_named = name.isidentifier() and value and not os.path.lexists(text.partition(":")[0])
    return (name, value) if is_named else ("", text)


def input_sets(ops: Sequence[Op], texts: Sequence[str]) -> Iterator[list[dict[str, str]]]:
    """For each combination of the inputs that were typed, the inputs by operand that it names.

    That is one set, unless it has patterns. Those are paired where they match the same text.
    """
    by_operand: dict[str, list[str]] = {}
    for name, kind in ((name, parse_kind(text)) for name, text in map(split_operand, texts)):
        mains = {op.main for op in ops if name in op.operands}
        by_operand.setdefault("" if mains == {name} and kind.startswith(FILE) else name, []).append(
            kind
        )
    for kinds in product(*by_operand.values()):
        found = [matches(kind) if kind.startswith(FILE) else {(): kind} for kind in kinds]
        patterns = [one for one in found if () not in one]
        keys = [key for key in (patterns or [[()]])[0] if all(key in one for one in patterns)]
        if not keys:
            raise ValueError(
                f"{listing(map(text_of, kinds))} cannot be paired: each * must match alike"
            )
        yield [
            {name: one.get(key) or one[()] for name, one in zip(by_operand, found, strict=True)}
            for key in keys
        ]
