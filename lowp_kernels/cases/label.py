"""Read and write a case's id, such as `sum/bfloat16/64x300/axis=1/normal/contiguous/threads=1`.

Only its syntax is validated, as stored results may name ops that this version lacks.
"""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Self

from lowp_kernels.ops.op import SECOND_SHAPE, Shape
from lowp_kernels.plugin._threads import MAX_THREADS, usable_cores

EVERY = "every"  # The kind of input of a sweep over every input.
SAMPLED = "sampled"  # The kind of input of a sweep over a sample.
FILE = "file:"  # Starts the kind of input that is a file. Its path follows, quoted as in a URL.
MOST_AXES = 32
_WORDS = {"none": None, "true": True, "false": False}


def parse_shape(text: str) -> Shape:
    """Parse a shape that is written as `3x5`, `3,5`, `[3, 5]` or `(3, 5)`. `[]` has no axes."""
    inner = re.sub(r"^[\[(](.*)[\])]$", r"\1", text.strip()).strip().removesuffix(",")
    sizes = re.split(r"\s*[x×,]\s*|\s+", inner.lower()) if inner else []
    if not text.strip() or not all(re.fullmatch("[0-9]{1,30}", size) for size in sizes):
        raise ValueError(f"shape must be whole numbers, as in 3x5, 3,5 or [3, 5], not {text!r}")
    if len(sizes) > MOST_AXES:
        raise ValueError(f"shape may have at most {MOST_AXES} axes, not {len(sizes)}")
    return tuple(map(int, sizes))


def parse_threads(text: str) -> str:
    """Validate a number of threads, or `all`, and return it as an id spells it."""
    text = text.strip().lower()
    if re.fullmatch("[0-9]{1,9}", text) and 1 <= int(text) <= MAX_THREADS:
        return str(int(text))
    if text != "all":
        raise ValueError(f"threads must be 'all' or from 1 to {MAX_THREADS}, not {text!r}")
    return text


def _parse_scalar(text: str) -> bool | int | float | str | None:
    for number_type in (int, float):
        with suppress(ValueError):
            return number_type(text)
    return _WORDS.get(text.lower(), text)


def parse_value(text: str) -> object:
    """Parse an option's value: a number, a tuple of them, true, false, none or a name."""
    text = text.strip()
    if re.search(r"^[\[(].*[\])]$|,|^[\d.]+([x×][\d.]+)+$", text, re.IGNORECASE):
        parts = re.split(r"[,x×X]", text.strip("[]() "))
        return tuple(_parse_scalar(part.strip()) for part in parts if part.strip())
    return _parse_scalar(text)


def format_value(value: object) -> str:
    """Write an option's value as an id has it. Only a file's name keeps its capitals."""
    if isinstance(value, tuple | list):
        return ",".join(map(format_value, value)) or "[]"
    return value if isinstance(value, str) and value.startswith(FILE) else str(value).lower()


@dataclass(frozen=True)
class Label:
    """A case's id and its parts. Two labels are equal if their ids are."""

    id: str
    op: str = field(default="", compare=False)
    dtype: str = field(default="", compare=False)
    shape: Shape = field(default=(), compare=False)
    options: Mapping[str, Any] = field(default_factory=dict, compare=False)
    """The op's options that the result depends on, and operands' settings, as `weight.dtype`."""
    input: str = field(default="", compare=False)
    layout: str = field(default="", compare=False)
    threads: str = field(default="", compare=False)

    @classmethod
    def of(cls, op: str, dtype: str, shape: Shape, options: Mapping[str, Any], *rest: str) -> Self:
        """Build the label and its id. `rest` is the kind of input, the layout and the threads."""
        kind, layout, threads = rest
        pairs = [f"{name}={format_value(value)}" for name, value in options.items()]
        size = "x".join(map(str, shape)) or "[]"
        text = "/".join([op, dtype, size, *pairs, kind, layout, f"threads={threads}"])
        return cls(text, op, dtype, shape, options, kind, layout, threads)

    @property
    def is_sweep(self) -> bool:
        """Whether this is the label of a sweep, whose shape is its number of inputs."""
        return self.input in (EVERY, SAMPLED)

    @property
    def arguments(self) -> dict[str, Any]:
        """The options that go to the op: not `NAME.KEY` or `second_shape`, which set an operand."""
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
    options = {}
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
    with suppress(ValueError):
        return parse_label(text)
    return Label(text)
