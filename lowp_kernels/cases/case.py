"""One thing to measure: a call, the data and layout of each operand, and a number of threads."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from lowp_kernels.cases.data_files import kind_of, names_a_file, shape_of
from lowp_kernels.cases.kinds import KINDS
from lowp_kernels.cases.label import FILE, Label, case_id, read_label
from lowp_kernels.numbers.formats import DTYPES, INTEGERS
from lowp_kernels.ops import OPS, find_op
from lowp_kernels.ops.op import OPERAND_KEYS, SECOND_SHAPE, Call, Op, Shape, check_shape, is_integer
from lowp_kernels.plugin._threads import MAX_THREADS
from lowp_kernels.support.names import choose

LAYOUTS = {"contiguous": 0, "channels_last": 3, "transposed": 2}
"""The fewest axes that an array of each layout can have."""


def parse_layout(text: str) -> str:
    return choose("layout", str(text).replace("-", "_"), LAYOUTS)


def parse_kind(text: str) -> str:
    """The name of a kind of input, or a file as an id spells it."""
    if (text := str(text)).startswith(FILE):
        return text
    return kind_of(text) if names_a_file(text) else choose("input", text.replace("-", "_"), KINDS)


def parse_threads(text: str) -> str:
    text = text.strip().lower()
    if re.fullmatch("[0-9]{1,9}", text) and 1 <= int(text) <= MAX_THREADS:
        return str(int(text))
    if text != "all":
        raise ValueError(f"threads must be 'all' or from 1 to {MAX_THREADS}, not {text!r}")
    return text


class CaseOperand(NamedTuple):
    name: str
    shape: Shape
    dtype: str
    range: tuple[int, int] | None
    """The lowest of its integers, and one more than the highest."""
    input: str
    layout: str

    @property
    def size(self) -> int:
        """In bytes."""
        return math.prod(self.shape) * DTYPES[self.dtype].itemsize


def by_operand_name(op: Op, options: Mapping[str, Any]) -> dict[str, Any]:
    """The options, with `second_shape` spelled as the shape of that operand."""
    named = dict(options)
    if SECOND_SHAPE in op.options and (shape := named.pop(SECOND_SHAPE, None)) is not None:
        named[f"{op.operands[1]}.shape"] = shape
    return named


def _check_range(given: Any, dtype: str) -> tuple[int, int]:
    if dtype not in INTEGERS:
        raise ValueError(f"a range is for integers, and not for {dtype}")
    info, is_pair = np.iinfo(dtype), isinstance(given, tuple | list) and len(given) == 2
    if not (
        is_pair and all(map(is_integer, given)) and info.min <= given[0] < given[1] <= info.max + 1
    ):
        raise ValueError(f"range must be a start and a stop within {dtype}, not {given!r}")
    return int(given[0]), int(given[1])


def _check_layout(text: str, shape: Shape) -> str:
    if len(shape) < LAYOUTS[layout := parse_layout(text)]:
        raise ValueError(f"layout {layout} needs {LAYOUTS[layout]} or more axes, not {len(shape)}")
    return layout


def _usual(op: Op, name: str, case: Label) -> CaseOperand:
    """The operand, if no option is about it. A case's file is for its main operand alone."""
    kind = "normal" if case.input.startswith(FILE) and name != op.main else case.input
    return CaseOperand(name, case.shape, case.dtype, None, kind, case.layout)


def _operands(op: Op, case: Label) -> Iterator[CaseOperand]:
    options = by_operand_name(op, case.options)
    for name, given in zip(
        op.operands, op.operands_in(case.dtype, case.shape, options), strict=True
    ):
        x = _usual(op, name, case)._replace(dtype=given.dtype, shape=given.shape)
        try:
            if (kind := options.get(f"{name}.input")) is not None:
                x = x._replace(input=parse_kind(kind))
                if x.input.startswith(FILE) and f"{name}.shape" not in options:
                    x = x._replace(shape=shape_of(x.input, x.dtype))
            if (ends := options.get(f"{name}.range")) is not None:
                x = x._replace(range=_check_range(ends, x.dtype))
            if (layout := options.get(f"{name}.layout")) is not None:
                x = x._replace(layout=_check_layout(layout, x.shape))
        except (TypeError, ValueError) as error:
            raise type(error)(f"operand {name} of {op.name}: {error}") from None
        yield x


def _operand_options(op: Op, case: Label, operands: Sequence[CaseOperand]) -> dict[str, Any]:
    """What the id must say of the operands."""
    found = {}
    for x in operands:
        usual, has_own_file = (
            _usual(op, x.name, case),
            x.input.startswith(FILE) and x.name != op.main,
        )
        for key in OPERAND_KEYS:
            if getattr(x, key) != getattr(usual, key) or (key == "shape" and has_own_file):
                found[f"{x.name}.{key}"] = getattr(x, key)
    if SECOND_SHAPE in op.options and (key := f"{op.operands[1]}.shape") in found:
        found[SECOND_SHAPE] = found.pop(key)
    # Making such a case's inputs reports the unknown operand, so the other cases still run.
    return found | {key: "unknown" for key in case.options if op.unknown_operand([key])}


class Case(Label):
    """A label that this version can measure. `create` gives equal cases equal ids."""

    @classmethod
    def create(
        cls,
        op: str,
        dtype: str,
        shape: Shape | None,
        options: Mapping[str, Any],
        kind: str = "normal",
        layout: str = "contiguous",
        threads: str = "1",
    ) -> "Case":
        """With no shape, the main operand has that of its file."""
        definition, options, kind = find_op(op), dict(options), parse_kind(kind)
        main, name = definition.main, definition.name
        definition.require_options(
            (k for k in options if not definition.unknown_operand([k])), definition.settings
        )
        dtype = definition.format_of(main, options.pop(f"{main}.dtype", dtype))
        if parse_kind(options.get(f"{main}.input", "normal")).startswith(FILE):
            kind = parse_kind(options.pop(f"{main}.input"))
        if (size := options.pop(f"{main}.shape", shape)) is None:
            size = shape_of(kind, dtype) if kind.startswith(FILE) else ()
        shape = check_shape(f"the shape of {main}", size)
        settings = kind, _check_layout(layout, shape), parse_threads(threads)
        given = Label("", name, dtype, shape, options, *settings)
        operands = list(_operands(definition, given))
        call = definition.bind([(x.dtype, x.shape) for x in operands], **given.arguments)
        if call.unmeasurable:
            raise ValueError(call.unmeasurable)
        identity = call.identity or {key: call.options[key] for key in call.required}
        kept = {
            key: value.name if isinstance(value, np.dtype) else value
            for key, value in sorted(
                {**identity, **_operand_options(definition, given, operands)}.items()
            )
        }
        return cls(
            case_id(name, dtype, shape, kept, *settings), name, dtype, shape, kept, *settings
        )

    @classmethod
    def from_id(cls, text: str) -> "Case":
        """Raises ValueError or TypeError for an id that this version does not know."""
        if not isinstance(text, str) or not (x := read_label(text.strip())).op:
            example = "sum/bfloat16/1024x1024/axis=0/normal/contiguous/threads=1"
            raise ValueError(f"a case is an id such as {example}, not {text!r}")
        if x.is_sweep:
            raise ValueError(f"{text} is the id of a sweep, which only `lowp sweep` measures")
        return cls.create(x.op, x.dtype, x.shape, x.options, x.input, x.layout, x.threads)

    @property
    def definition(self) -> Op:
        return OPS[self.op]

    @property
    def operands(self) -> list[CaseOperand]:
        return list(_operands(self.definition, self))

    @property
    def call(self) -> Call:
        return self.definition.bind([(x.dtype, x.shape) for x in self.operands], **self.arguments)

    @property
    def sizes(self) -> tuple[int, int, int]:
        """The operands' bytes, the results' bytes, and the results' elements.

        A result whose shape only the reference can tell counts as one of the case's shape.
        """
        results = self.call.results
        counts = [math.prod(self.shape if x.shape is None else x.shape) for x in results]
        written = sum(n * x.format.dtype.itemsize for n, x in zip(counts, results, strict=True))
        return sum(x.size for x in self.operands), written, sum(counts)
