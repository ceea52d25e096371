"""One thing to measure, and its id."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lowp_kernels.formats import dtype_name
from lowp_kernels.measure.kinds import KINDS
from lowp_kernels.ops import OPS, find_op
from lowp_kernels.ops.definition import BOTH_LAYOUTS, Call, Shape
from lowp_kernels.plugin._threads import MAX_THREADS, usable_cores
from lowp_kernels.support.names import choose

_WORDS = {"none": None, "true": True, "false": False}


def parse_shape(text: str) -> Shape:
    """`3x5`, `3,5`, `[3, 5]` and `(3, 5)` are the same. `[]` has no axes."""
    inner = re.sub(r"^[\[(](.*)[\])]$", r"\1", text.strip()).strip().removesuffix(",")
    sizes = re.split(r"\s*[x×,]\s*|\s+", inner.lower()) if inner else []
    if not text.strip() or not all(re.fullmatch("[0-9]{1,30}", size) for size in sizes):
        raise ValueError(f"shape must be whole numbers, as in 3x5, 3,5 or [3, 5], not {text!r}")
    if len(sizes) > 32:
        raise ValueError(f"shape may have at most 32 axes, not {len(sizes)}")
    return tuple(map(int, sizes))


def parse_value(text: str) -> Any:
    """An option's value as typed: a number, several of them, true, false, none or a name."""
    text = text.strip()
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if re.search(r"^[\[(].*[\])]$|,|^[\d.]+([x×][\d.]+)+$", text, re.IGNORECASE):
        parts = re.split(r"[,x×X]", text.strip("[]() "))
        return tuple(parse_value(part) for part in parts if part.strip())
    for number in (int, float):
        try:
            return number(text)
        except ValueError:
            continue
    return text


def format_value(value: Any) -> str:
    if isinstance(value, tuple | list):
        return ",".join(map(format_value, value)) or "[]"
    return str(value).lower()


def parse_layout(text: str) -> str:
    return choose("layout", text.replace("-", "_"), BOTH_LAYOUTS)


def parse_kind(text: str) -> str:
    return choose("input", text.replace("-", "_"), KINDS)


def parse_threads(text: str) -> str:
    text = text.strip().lower()
    if re.fullmatch("[0-9]{1,9}", text) and 1 <= int(text) <= MAX_THREADS:
        return str(int(text))
    if text != "all":
        raise ValueError(f"threads must be 'all' or from 1 to {MAX_THREADS}, not {text!r}")
    return text


@dataclass(frozen=True)
class Case:
    """Make one with `create`, so that equal cases have equal ids."""

    op: str
    dtype: str
    shape: Shape
    options: Mapping[str, Any] = field(hash=False)
    """Only those that the result depends on, normalised."""
    input: str
    layout: str
    threads: str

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
        return cls(definition.name, dtype_name(dtype), shape, kept, *settings)

    @classmethod
    def from_id(cls, case_id: str) -> "Case":
        """Raises ValueError or TypeError for an id that this version does not know."""
        op, dtype, shape, *pairs, kind, layout, threads = case_id.split("/")
        options = {name: parse_value(text) for name, text in (pair.split("=") for pair in pairs)}
        threads = threads.removeprefix("threads=")
        return cls.create(op, dtype, parse_shape(shape), options, kind, layout, threads)

    @property
    def id(self) -> str:
        shape = "x".join(map(str, self.shape)) or "[]"
        pairs = [f"{name}={format_value(value)}" for name, value in self.options.items()]
        settings = [self.input, self.layout, f"threads={self.threads}"]
        return "/".join([self.op, self.dtype, shape, *pairs, *settings])

    @property
    def call(self) -> Call:
        return OPS[self.op].bind(self.dtype, self.shape, **self.options)

    @property
    def thread_count(self) -> int:
        return usable_cores() if self.threads == "all" else int(self.threads)

    @property
    def input_bytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    @property
    def output_bytes(self) -> int:
        call = self.call
        return math.prod(call.shape) * call.format.dtype.itemsize
