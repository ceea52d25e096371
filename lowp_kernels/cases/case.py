"""One thing to measure: a call, the data and layout of each operand, and a number of threads."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from lowp_kernels.cases.data_files import file_input, file_text, names_a_file
from lowp_kernels.cases.kinds import KINDS
from lowp_kernels.cases.label import (
    FILE,
    Label,
    format_value,
    parse_label,
    parse_shape,
    parse_threads,
)
from lowp_kernels.numbers.arrays import as_tuple
from lowp_kernels.numbers.formats import FLOATS, INTEGERS, Format, dtype_name
from lowp_kernels.numbers.schemes import scheme_of
from lowp_kernels.ops import OPS, find_op
from lowp_kernels.ops.arguments import is_integer, validate_axes, validate_shape
from lowp_kernels.ops.op import OPERAND_KEYS, SECOND_SHAPE, Call, Op, Shape
from lowp_kernels.support.names import choose

LAYOUTS = {"contiguous": 0, "channels_last": 3, "transposed": 2}
"""The fewest axes that an array of each layout can have."""


def parse_layout(text: str) -> str:
    return choose("layout", str(text).replace("-", "_"), LAYOUTS)


def parse_kind(text: str) -> str:
    """The name of a kind of input, or a file as an id spells it."""
    if (text := str(text)).startswith(FILE):
        # These two would split the id in the wrong places.
        return file_input(file_text(text)) if {"/", "="} & set(text) else text
    if {".", "/"} & set(text):  # No kind has these.
        return file_input(text)
    try:
        return choose("input", text.replace("-", "_"), KINDS)
    except ValueError:
        if names_a_file(text):
            return file_input(text)
        raise


class CaseOperand(NamedTuple):
    name: str
    shape: Shape
    dtype: str
    range: tuple[int, int] | None
    """The lowest of its integers, and one more than the highest."""
    input: str
    layout: str
    scheme: str | None
    """The one that it is quantized to, once it is made."""
    axis: int
    """That of the scheme's blocks."""

    @property
    def size(self) -> int:
        """In bytes."""
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    @property
    def ends(self) -> tuple[int, int] | None:
        """Its range, which a mask has too."""
        return (0, 2) if self.dtype == "bool" else self.range


def by_operand_name(op: Op, options: Mapping[str, Any]) -> dict[str, Any]:
    """The options, with `second_shape` spelled as the shape of that operand."""
    named = dict(options)
    if SECOND_SHAPE in named and SECOND_SHAPE in op.options:
        named[f"{op.operands[1]}.shape"] = named.pop(SECOND_SHAPE)
    return named


def _check_range(given: Any, dtype: str) -> tuple[int, int]:
    if dtype not in INTEGERS:
        raise ValueError(f"a range is for integers, and not for {dtype}")
    info, ends = np.iinfo(dtype), as_tuple(given)
    is_pair = len(ends) == 2 and all(map(is_integer, ends))
    if not (is_pair and info.min <= ends[0] < ends[1] <= info.max + 1):
        raise ValueError(f"range must be a start and a stop within {dtype}, not {given!r}")
    return int(ends[0]), int(ends[1])


def _check_layout(text: str, shape: Shape) -> str:
    if len(shape) < LAYOUTS[layout := parse_layout(text)]:
        raise ValueError(f"layout {layout} needs {LAYOUTS[layout]} or more axes, not {len(shape)}")
    return layout


def _check_blocks(own: Mapping[str, Any], dtype: str, shape: Shape) -> tuple[str | None, int]:
    if "scheme" not in own:
        if "axis" in own:
            raise ValueError("axis is that of a scheme's blocks, and it has no scheme")
        return None, len(shape) - 1
    dtype_name(dtype, FLOATS, "the format that it is quantized from")
    if not (shape and is_integer(axis := own.get("axis", -1))):
        raise ValueError("a scheme needs one axis for its blocks")
    return scheme_of(own["scheme"]).name, validate_axes(axis, len(shape))[0]


def _is_absent(op: Op, name: str, options: Mapping[str, Any]) -> bool:
    """An optional operand is left out by `NAME.shape=none`, and brought in by any other setting."""
    if f"{name}.shape" in options:
        return options[f"{name}.shape"] is None
    return not (op.optional[name] or any(key.startswith(f"{name}.") for key in options))


def _operand(
    op: Op, case: Label, name: str, options: Mapping[str, Any], before: Sequence[CaseOperand]
) -> CaseOperand:
    """Made from the case's defaults and its own options. Only the main one inherits a file."""
    own = {key: x for key in OPERAND_KEYS if (x := options.get(f"{name}.{key}")) is not None}
    kind, shape = case.input, case.shape
    if name != op.main and op.operand_shape:
        kind, shape = "normal", op.operand_shape(name, {x[0]: x[1] for x in before}, case.arguments)
    elif name != op.main and kind.startswith(FILE):
        kind = "normal"
    dtype = op.format_of(name, own.get("dtype", case.dtype))
    try:
        shape = validate_shape("shape", own.get("shape", shape))
        ends = _check_range(own["range"], dtype) if "range" in own else None
        layout = _check_layout(own["layout"], shape) if "layout" in own else case.layout
        kind = parse_kind(own.get("input", kind))
        return CaseOperand(
            name, shape, dtype, ends, kind, layout, *_check_blocks(own, dtype, shape)
        )
    except (TypeError, ValueError) as error:
        raise type(error)(f"operand {name} of {op.name}: {error}") from None


def _operand_options(op: Op, case: "Case") -> Iterator[tuple[str, Any]]:
    """What the id must say of the operands."""
    operands = case.operands
    for number, x in enumerate(operands):
        usual = _operand(op, case, x.name, {}, operands[:number])
        is_extra = not op.optional.get(x.name, True)
        usual = usual._replace(axis=len(x.shape) - 1)
        for key in OPERAND_KEYS:
            if getattr(x, key) != getattr(usual, key) or (is_extra and key == "shape"):
                is_second = key == "shape" and number == 1 and SECOND_SHAPE in op.options
                yield SECOND_SHAPE if is_second else f"{x.name}.{key}", getattr(x, key)
    for name, is_usual in op.optional.items():
        if is_usual and name not in case.definition.operands:
            yield f"{name}.shape", None
    # Making such a case's inputs reports the unknown operand, so the other cases still run.
    yield from ((key, "unknown") for key in case.options if op.unknown_operand([key]))


class Case(Label):
    """A label that this version can measure. `create` gives equal cases equal ids."""

    @classmethod
    def create(
        cls,
        op: str,
        dtype: str,
        shape: Shape,
        options: Mapping[str, Any],
        kind: str = "normal",
        layout: str = "contiguous",
        threads: str = "1",
    ) -> "Case":
        definition = find_op(op)
        options, main = by_operand_name(definition, options), definition.main
        known = [key for key in options if not definition.unknown_operand([key])]
        definition.require_options(known, definition.settings)
        dtype = definition.format_of(main, options.pop(f"{main}.dtype", dtype))
        shape = validate_shape(f"the shape of {main}", options.pop(f"{main}.shape", shape))
        parse_shape(format_value(shape))  # Its id must be one that can be read back.
        if parse_kind(options.get(f"{main}.input", "normal")).startswith(FILE):
            kind = options.pop(f"{main}.input")
        conditions = parse_kind(kind), _check_layout(layout, shape), parse_threads(threads)
        given = cls("", definition.name, dtype, shape, options, *conditions)
        if (call := given.call).unmeasurable:
            raise ValueError(call.unmeasurable)
        for x in given.operands:
            definition.require_kind(x.name, bool(x.scheme))
            if x.scheme and call.is_backward:
                raise ValueError(f"{x.name} is quantized, and so has no gradient")
        identity = call.id_options or {key: call.options[key] for key in call.required}
        pairs = sorted([*identity.items(), *_operand_options(definition, given)])
        kept = {
            key: value.name if isinstance(value, np.dtype | Format) else value
            for key, value in pairs
        }
        return cls.of(definition.name, dtype, shape, kept, *conditions)

    @classmethod
    def from_id(cls, text: str) -> "Case":
        """Raises ValueError or TypeError for an id that this version does not know."""
        try:
            if not (isinstance(text, str) and text.strip().isprintable()):
                raise ValueError("it must be one line of printable text")
            x = parse_label(text.strip())
        except ValueError as error:
            example = "sum/bfloat16/1024x1024/axis=0/normal/contiguous/threads=1"
            raise ValueError(f"a case is an id such as {example}, not {text!r}: {error}") from None
        if x.is_sweep:
            raise ValueError(f"{text} is the id of a sweep, which only `lowp sweep` measures")
        return cls.create(x.op, x.dtype, x.shape, x.options, x.input, x.layout, x.threads)

    @property
    def definition(self) -> Op:
        op = OPS[self.op]
        return op.without(tuple(x for x in op.optional if _is_absent(op, x, self.options)))

    @property
    def operands(self) -> list[CaseOperand]:
        op, options = self.definition, by_operand_name(self.definition, self.options)
        found: list[CaseOperand] = []
        for name in op.operands:
            found.append(_operand(op, self, name, options, found))
        return found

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
