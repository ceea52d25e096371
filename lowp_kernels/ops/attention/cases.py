"""The catalogue's attention: a whole prompt, and one token beside a long cache.

An `Entry` has a format, the query's shape (..., tokens, head size), and options. An option such as
`key.shape` or `value.input` gives another operand its own shape or kind of input.
"""

from collections.abc import Iterator

from lowp_kernels.ops.op import LAYER_FORMATS, ONE_AND_ALL, Entry

_SMALL = (2, 33, 24)  # Sizes that leave a vector loop a remainder.
_PROMPT = (1, 8, 512, 64)


def default_cases() -> Iterator[Entry]:
    yield Entry("bfloat16", (1, 4, 128, 64), {"is_causal": True}, threads=ONE_AND_ALL)


def extra_cases() -> Iterator[Entry]:
    for dtype in LAYER_FORMATS:
        for is_causal in (False, True):
            yield Entry(dtype, _PROMPT, {"is_causal": is_causal}, threads=ONE_AND_ALL)
        yield Entry(dtype, (1, 8, 1, 64), {"key.shape": (1, 8, 2048, 64)}, threads=ONE_AND_ALL)
        yield from Entry(dtype, _SMALL).on_hard_inputs()
        for kind in ("offset", "wide", "outliers", "constant"):
            yield Entry(dtype, _SMALL, {"value.input": kind})
        yield Entry(dtype, _SMALL, {"key.input": "constant"})
        yield Entry(dtype, _SMALL, {"mask.dtype": "bool"})
        yield Entry(dtype, _SMALL, {"mask.input": "special"})
        for length in (1, 63, 64, 65):  # One token, and each side of a common tile's edge.
            yield Entry(dtype, (2, length, 24))
