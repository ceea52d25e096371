"""The catalogue's cases for var and the norms: language models' hidden states, and feature maps.

The extra cases run only if the user selects the op by name, or a format with no default case.
An `Entry` takes a format, a shape, options and kinds of input. `ONE_AND_ALL` is two thread counts.
"""

from collections.abc import Iterator

from lowp_kernels.ops.op import LAYER_FORMATS, ONE_AND_ALL, Entry

_SMALL = (65, 300)
_OPTIONS: dict[str, dict[str, object]] = {"var": {"axis": -1}, "group_norm": {"num_groups": 4}}


def default_cases(op: str) -> Iterator[Entry]:
    if op == "group_norm":
        yield Entry("bfloat16", (2, 128, 32, 32), {"num_groups": 32}).in_every_configuration()
        return
    yield Entry("bfloat16", (256, 768), _OPTIONS.get(op, {}), threads=ONE_AND_ALL)
    if op == "rms_norm":
        yield Entry("bfloat16", (64, 4096), inputs=("outliers",), threads=ONE_AND_ALL)
    elif op == "var":
        yield Entry("float32", _SMALL, _OPTIONS[op], ("offset",))


def extra_cases(op: str) -> Iterator[Entry]:
    options = _OPTIONS.get(op, {})
    for dtype in LAYER_FORMATS:
        if op == "group_norm":
            yield Entry(dtype, (2, 320, 64, 64), {"num_groups": 32}).in_every_configuration()
            yield from Entry(dtype, (5, 12, 17, 19), options).on_hard_inputs()
            continue
        for shape in ((1024, 768), (256, 4096), (128, 8192)):
            yield Entry(dtype, shape, options, threads=ONE_AND_ALL)
        yield from Entry(dtype, _SMALL, options).on_hard_inputs()
        # Rows of one element, and rows around 64, a multiple of the usual vector widths.
        for length in (1, 63, 64, 65):
            yield Entry(dtype, (257, length), options)
    if op != "var":  # A shape of None leaves the weight out.
        yield Entry("bfloat16", _SMALL, {**options, "weight.shape": None})
