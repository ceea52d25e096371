"""The catalogue's products: square ones, a model's projections, and one token's."""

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
        yield from Entry(dtype, _SMALL).on_hard_inputs()
        # Beside equal factors, the terms cancel and tie as the kind of input means them to.
        kinds = "cancelling", "remainder", "midpoints", "one_sign"
        yield Entry(dtype, _SMALL, {f"{second}.input": "constant"}, kinds)
        for length in (1, 63, 64, 65):
            yield Entry(dtype, (33, length))
    if op == "matmul":
        yield Entry("bfloat16", (8, 512, 64), {"b.shape": (8, 64, 512), "b.layout": "transposed"})
        for dtype in ("float8_e4m3fn", "float8_e5m2"):
            yield Entry(dtype, (768, 768), {"dtype": "bfloat16"}, threads=ONE_AND_ALL)
            yield from Entry(dtype, _SMALL, {"dtype": "float32"}).on_hard_inputs()
