"""One thing to measure."""

import math
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from lowp_kernels.formats import Array, dtype_name
from lowp_kernels.measure.kinds import KINDS
from lowp_kernels.measure.label import FILE, Label, case_id, read_label
from lowp_kernels.ops import OPS, find_op
from lowp_kernels.ops.definition import BOTH_LAYOUTS, Call, Shape
from lowp_kernels.plugin._threads import MAX_THREADS, usable_cores
from lowp_kernels.support.names import choose


def parse_layout(text: str) -> str:
    return choose("layout", text.replace("-", "_"), BOTH_LAYOUTS)


def parse_kind(text: str) -> str:
    if text.startswith(FILE):
        return text
    return choose("input", text.replace("-", "_"), KINDS)


def parse_threads(text: str) -> str:
    text = text.strip().lower()
    if re.fullmatch("[0-9]{1,9}", text) and 1 <= int(text) <= MAX_THREADS:
        return str(int(text))
    if text != "all":
        raise ValueError(f"threads must be 'all' or from 1 to {MAX_THREADS}, not {text!r}")
    return text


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
        call = definition.bind(dtype, shape, **options)
        if call.options.get("return_indices"):
            raise ValueError("return_indices cannot be measured: only values have an error")
        layout = parse_layout(layout)
        if layout == "channels_last" and len(shape) < 3:
            raise ValueError(f"layout channels_last needs three or more axes, not {len(shape)}")
        identity = call.identity or {name: call.options[name] for name in call.required}
        kept = {
            name: value.name if isinstance(value, np.dtype) else value
            for name, value in sorted(identity.items())
        }
        settings = parse_kind(kind), layout, parse_threads(threads)
        parts = definition.name, dtype_name(dtype), shape, kept, *settings
        return cls(case_id(*parts), *parts)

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
    def call(self) -> Call:
        return OPS[self.op].bind(self.dtype, self.shape, **self.options)

    @property
    def thread_count(self) -> int:
        return usable_cores() if self.threads == "all" else int(self.threads)

    @property
    def shapes(self) -> list[Shape]:
        """Of each operand."""
        second = self.call.second_shape
        return [self.shape] if second is None else [self.shape, second]

    def operands(self, x: Array) -> list[Array]:
        """Views of an input. Two operands travel as one flat array, the first before the second."""
        if len(shapes := self.shapes) == 1:
            return [x]
        parts = np.split(x, [math.prod(self.shape)])
        return [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]

    @property
    def input_bytes(self) -> int:
        return sum(map(math.prod, self.shapes)) * np.dtype(self.dtype).itemsize

    @property
    def output_bytes(self) -> int:
        call = self.call
        return math.prod(call.shape) * call.format.dtype.itemsize
