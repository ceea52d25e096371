"""The cases of `matmul` and `linear`: square ones, and a model's projections of 1 or 128 tokens.

The extra cases run, beside the default ones, when a user selects the op by name. An `Entry` takes a
format, the first operand's shape, options, and kinds of input. The second operand is square, unless
an option such as `b.shape` is set. `linear` stores its weight transposed, as (outputs, inputs).
"""

from collections.abc import Iterator

from lowp_kernels.ops.op import LAYER_FORMATS, ONE_AND_ALL, Entry

_SMALL = (33, 130)


def default_cases(op: str) -> Iterator[Entry]:
    if op == "matmul":
        yield Entry("bfloat16", (128, 256), threads=ONE_AND_ALL)
    else:
        yield Entry("float32", _SMALL, threads=ONE_AND_ALL)


def extra_cases(op: str) -> Iterator[Entry]:
    second = "b" if op == "matmul" else "weight"
    for dtype in LAYER_FORMATS:
        wide = (768, 3072) if op == "matmul" else (3072, 768)
        yield Entry(dtype, (768, 768), threads=ONE_AND_ALL)
        for tokens in (1, 128):
            yield Entry(dtype, (tokens, 768), {f"{second}.shape": wide}, threads=ONE_AND_ALL)
        yield from Entry(dtype, _SMALL).on_hard_inputs()  # On every kind of input.
        # The sums of these kinds cancel, tie or grow by design. A constant factor keeps that.
        kinds = "cancelling", "remainder", "midpoints", "one_sign"
        yield Entry(dtype, _SMALL, {f"{second}.input": "constant"}, kinds)
        # Rows of one element, and rows around 64, a multiple of the usual vector widths.
        for length in (1, 63, 64, 65):
            yield Entry(dtype, (33, length))
    if op == "matmul":
        yield Entry("bfloat16", (8, 512, 64), {"b.shape": (8, 64, 512), "b.layout": "transposed"})
        for dtype in ("float8_e4m3fn", "float8_e5m2"):
            yield Entry(dtype, (768, 768), {"dtype": "bfloat16"}, threads=ONE_AND_ALL)
            yield from Entry(dtype, _SMALL, {"dtype": "float32"}).on_hard_inputs()
