"""A case as text. Stored results may name ops that this version lacks, so nothing is checked."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Self

from lowp_kernels.ops.op import SECOND_SHAPE, Shape
from lowp_kernels.plugin._threads import MAX_THREADS, usable_cores

EVERY, SAMPLED = "every", "sampled"
FILE = "file:"
"""Starts the kind of input that is a file. Its path follows, quoted as in an address."""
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


def parse_threads(text: str) -> str:
    text = text.strip().lower()
    if re.fullmatch("[0-9]{1,9}", text) and 1 <= int(text) <= MAX_THREADS:
        return str(int(text))
    if text != "all":
        raise ValueError(f"threads must be 'all' or from 1 to {MAX_THREADS}, not {text!r}")
    return text


def _parse_scalar(text: str) -> Any:
    if (text := text.strip()).lower() in _WORDS:
        return _WORDS[text.lower()]
    for number in (int, float):
        with suppress(ValueError):
            return number(text)
    return text


def parse_value(text: str) -> Any:
    """An option's value as typed: a number, several of them, true, false, none or a name."""
    text = text.strip()
    if re.search(r"^[\[(].*[\])]$|,|^[\d.]+([x×][\d.]+)+$", text, re.IGNORECASE):
        parts = re.split(r"[,x×X]", text.strip("[]() "))
        return tuple(_parse_scalar(part) for part in parts if part.strip())
    return _parse_scalar(text)


def format_value(value: Any) -> str:
    if isinstance(value, tuple | list):
        return ",".join(map(format_value, value)) or "[]"
    return value if isinstance(value, str) and value.startswith(FILE) else str(value).lower()


@dataclass(frozen=True)
class Label:
    """A case's id and its parts."""

    id: str
    op: str = field(default="", compare=False)
    dtype: str = field(default="", compare=False)
    shape: Shape = field(default=(), compare=False)
    options: Mapping[str, Any] = field(default_factory=dict, compare=False)
    """Those that the result depends on, and those of single operands, such as `weight.dtype`."""
    input: str = field(default="", compare=False)
    layout: str = field(default="", compare=False)
    threads: str = field(default="", compare=False)

    @classmethod
    def of(cls, op: str, dtype: str, shape: Shape, options: Mapping[str, Any], *rest: str) -> Self:
        """`rest` is the kind of input, the layout and the threads."""
        pairs = [f"{name}={format_value(value)}" for name, value in options.items()]
        parts = (
            op,
            dtype,
            "x".join(map(str, shape)) or "[]",
            *pairs,
            *rest[:2],
            f"threads={rest[2]}",
        )
        return cls("/".join(parts), op, dtype, shape, options, *rest)

    @property
    def is_sweep(self) -> bool:
        """Then the shape is the number of inputs."""
        return self.input in (EVERY, SAMPLED)

    @property
    def arguments(self) -> dict[str, Any]:
        """The options that are the op's own."""
        return {k: v for k, v in self.options.items() if "." not in k and k != SECOND_SHAPE}

    @property
    def thread_count(self) -> int:
        return usable_cores() if self.threads == "all" else int(self.threads)

    @property
    def data(self) -> str:
        """The id without the layout and the threads, which do not affect any value."""
        return self.id.rsplit("/", 2)[0] if self.op else self.id


def parse_label(text: str) -> Label:
    """Split an id into its parts. Raises ValueError with the reason if the text is not an id."""
    if text.count("/") < 5:
        raise ValueError("it needs an op, a format, a shape, an input, a layout and threads")
    op, dtype, shape, *pairs, kind, layout, threads = text.split("/")
    options: dict[str, Any] = {}
    for pair in pairs:
        if pair.count("=") != 1:
            raise ValueError(f"an option is NAME=VALUE, not {pair!r}")
        name, value = pair.split("=")
        if name in options:
            raise ValueError(f"it gives {name} twice")
        options[name] = parse_value(value)
    threads = threads.removeprefix("threads=")
    return Label(text, op, dtype, parse_shape(shape), options, kind, layout, threads)


def read_label(text: str) -> Label:
    """Make the label of a stored record. Its parts are empty if the text is not an id."""
    try:
        return parse_label(text)
    except ValueError:
        return Label(text)
