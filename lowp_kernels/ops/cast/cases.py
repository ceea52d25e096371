"""The catalogue's casts."""

from collections.abc import Iterator

from lowp_kernels.numbers.formats import INTEGERS, MORE_FLOATS
from lowp_kernels.ops.op import ONE_AND_ALL, Entry, in_every_configuration

_NARROW = ("bfloat16", "float16", "float8_e4m3fn", "float8_e5m2")
_SMALL, _MEDIUM, _LARGE = (257, 65), (1024, 1024), (4096, 4096)
_OTHER_TARGETS = {
    "float64": ("float32", "bfloat16", "float16", "float8_e4m3fn"),
    "bfloat16": ("float32", "float16", "float8_e4m3fn"),
    "float16": ("float32", "bfloat16", "float8_e5m2"),
    "float8_e4m3fn": ("bfloat16",),
    "float8_e5m2": ("float16",),
}
# A kernel that predates these formats and stochastic rounding must meet neither unasked. So each
# case with them has a source that the kernel does not list, or a seed that it does not take.
_SEEDED = {"rounding": "stochastic", "seed": 1}


def selection() -> Iterator[Entry]:
    for target in _NARROW:
        yield Entry("float32", _MEDIUM, {"dtype": target}, threads=ONE_AND_ALL)
    yield Entry("float32", _LARGE, {"dtype": "bfloat16"}, threads=("all",))
    yield in_every_configuration("float32", (16, 64, 32, 32), {"dtype": "bfloat16"})
    yield Entry("bfloat16", _MEDIUM, {"dtype": "float32"})
    yield Entry("bfloat16", _MEDIUM, {"dtype": "float8_e4m3fn"})
    yield Entry("float16", _MEDIUM, {"dtype": "bfloat16"})
    yield Entry("float32", _SMALL, {"dtype": "bfloat16"}, ("midpoints", "subnormal", "special"))
    yield Entry("float32", _SMALL, {"dtype": "float16", "rounding": "toward_zero"}, ("wide",))
    yield Entry("float32", _SMALL, {"dtype": "float8_e4m3fn"}, ("overflow",))
    yield Entry("float32", _SMALL, {"dtype": "float8_e4m3fn", "saturate": True}, ("overflow",))
    yield Entry("float64", _SMALL, {"dtype": "float16"}, ("midpoints", "overflow"))
    yield Entry("int32", _SMALL, {"dtype": "bfloat16"}, ("midpoints",))
    yield Entry("float32", _MEDIUM, {"dtype": "bfloat16", **_SEEDED}, threads=ONE_AND_ALL)
    yield Entry("bfloat16", _MEDIUM, {"dtype": "float4_e2m1fn", **_SEEDED})
    yield Entry("float8_e4m3fnuz", _MEDIUM, {"dtype": "bfloat16"})


def catalogue() -> Iterator[Entry]:
    for target in _NARROW:
        yield Entry("float32", _LARGE, {"dtype": target}, threads=ONE_AND_ALL)
        for policy in ({"rounding": "toward_zero"}, {"saturate": True}):
            yield Entry("float32", _SMALL, {"dtype": target, **policy}, ("midpoints", "overflow"))
    for length in (1, 64, 65):
        yield Entry("float32", (length,), {"dtype": "bfloat16"}, ("midpoints",))
    for source, targets in {"float32": _NARROW, **_OTHER_TARGETS}.items():
        for target in targets:
            yield Entry(source, _MEDIUM, {"dtype": target}, threads=ONE_AND_ALL)
            yield Entry(source, _SMALL, {"dtype": target}, inputs=None)
    for source in INTEGERS:
        yield Entry(source, _MEDIUM, {"dtype": "bfloat16"})
        for target in ("bfloat16", "float32"):
            yield Entry(source, _SMALL, {"dtype": target}, ("wide", "midpoints"))
    for target in (*_NARROW, *MORE_FLOATS):
        options = {"dtype": target, **_SEEDED}
        yield Entry("float32", _MEDIUM, options, threads=ONE_AND_ALL)
        yield Entry("float32", _SMALL, options, ("constant", "wide", "subnormal", "overflow"))
    for source in MORE_FLOATS:
        for target in ("bfloat16", "float32", "float8_e4m3fn"):
            yield Entry(source, _MEDIUM, {"dtype": target})
            yield Entry(source, _SMALL, {"dtype": target}, ("wide", "special"))


def swept_options(source: str) -> list[dict[str, str]]:
    """The formats that the catalogue casts this one to."""
    own = (x.options for x in catalogue() if x.dtype == source and "seed" not in x.options)
    targets = (options["dtype"] for options in own)
    return [{"dtype": target} for target in dict.fromkeys(targets)]
