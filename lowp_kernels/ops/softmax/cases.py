"""The catalogue's softmaxes, over attention scores, vocabularies and the classes of each pixel.

An op's extra cases join its default ones when the user names that op. An `Entry` takes a format, a
shape, options and kinds of input. `ONE_AND_ALL` runs it on one thread and on all.
"""

from collections.abc import Iterator

from lowp_kernels.ops.op import LAYER_FORMATS, ONE_AND_ALL, Entry

_SMALL = (65, 300)
_SCORES = (1024, 1024)
_VOCABULARY = (16, 50257)  # GPT-2's.


def default_cases(op: str) -> Iterator[Entry]:
    yield Entry("bfloat16", (2, 21, 32, 32), {"axis": 1}).in_every_configuration()
    if op == "softmax":
        yield Entry("bfloat16", (256, 1024), threads=ONE_AND_ALL)
    else:
        yield Entry("float32", _SMALL, {"axis": -1}, ("dominant",))


def extra_cases(op: str) -> Iterator[Entry]:
    last = {"axis": -1}
    for dtype in LAYER_FORMATS:
        for shape in (_SCORES, (128, 8192), _VOCABULARY):
            yield Entry(dtype, shape, last, threads=ONE_AND_ALL)
        yield from Entry(dtype, _SMALL, last).on_hard_inputs()
        # Rows of one element, and rows around 64, a multiple of the usual vector widths.
        for length in (1, 63, 64, 65):
            yield Entry(dtype, (257, length), last)
        yield Entry(dtype, (4, 21, 64, 64), {"axis": 1}, layouts=("contiguous", "channels_last"))
