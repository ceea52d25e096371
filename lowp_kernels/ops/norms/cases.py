"""The catalogue's hidden states of language models, and feature maps of image models."""

from collections.abc import Iterator

from lowp_kernels.ops.op import (
    LAYER_FORMATS,
    ONE_AND_ALL,
    Entry,
    in_every_configuration,
    on_hard_inputs,
)

_SMALL = (65, 300)
_OPTIONS: dict[str, dict[str, object]] = {"var": {"axis": -1}, "group_norm": {"num_groups": 4}}


def selection(op: str) -> Iterator[Entry]:
    """List the cases that run when no op is named."""
    if op == "group_norm":
        yield in_every_configuration("bfloat16", (2, 128, 32, 32), {"num_groups": 32})
        return
    yield Entry("bfloat16", (256, 768), _OPTIONS.get(op, {}), threads=ONE_AND_ALL)
    if op == "rms_norm":
        yield Entry("bfloat16", (64, 4096), inputs=("outliers",), threads=ONE_AND_ALL)
    elif op == "var":
        yield Entry("float32", _SMALL, _OPTIONS[op], ("offset",))


def catalogue(op: str) -> Iterator[Entry]:
    """List the cases that naming the op adds."""
    options = _OPTIONS.get(op, {})
    for dtype in LAYER_FORMATS:
        if op == "group_norm":
            yield in_every_configuration(dtype, (2, 320, 64, 64), {"num_groups": 32})
            yield from on_hard_inputs(dtype, (5, 12, 17, 19), options)
            continue
        for shape in ((1024, 768), (256, 4096), (128, 8192)):
            yield Entry(dtype, shape, options, threads=ONE_AND_ALL)
        yield from on_hard_inputs(dtype, _SMALL, options)
        for length in (1, 63, 64, 65):
            yield Entry(dtype, (257, length), options)
    if op != "var":
        yield Entry("bfloat16", _SMALL, {**options, "weight.shape": None})
