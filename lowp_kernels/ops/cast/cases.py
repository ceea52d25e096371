"""The cases that come with the op `cast`.

An `Entry` has the source format, the shape, the options, and then the kinds of input, such as
"midpoints" for rounding ties. `inputs=None` asks for each of the general kinds.
"""

from collections.abc import Iterator

from lowp_kernels.numbers.formats import ALL_FLOATS, FLOATS, INTEGERS
from lowp_kernels.ops.op import ONE_AND_ALL, Entry

_NARROW = ("bfloat16", "float16", "float8_e4m3fn", "float8_e5m2")
_SMALL = 257, 65  # Odd sizes, which leave a vector loop a remainder.
_MEDIUM = 1024, 1024  # An array of this shape fits the last-level cache.
_LARGE = 4096, 4096  # One of this shape does not.
_OTHER_TARGETS = {
    "float64": ("float32", "bfloat16", "float16", "float8_e4m3fn"),
    "bfloat16": ("float32", "float16", "float8_e4m3fn"),
    "float16": ("float32", "bfloat16", "float8_e5m2"),
    "float8_e4m3fn": ("bfloat16",),
    "float8_e5m2": ("float16",),
}
_STORAGE_ONLY = [name for name in ALL_FLOATS if name not in FLOATS]
"""The floats with no arithmetic, such as float4. Few kernels support them, so they occur only where
the other kernels are skipped: as a source, which a kernel must list, or as the target of stochastic
rounding, for which a kernel must take a seed."""
_SEEDED = {"rounding": "stochastic", "seed": 1}


def default_cases() -> Iterator[Entry]:
    for target in _NARROW:
        yield Entry("float32", _MEDIUM, {"dtype": target}, threads=ONE_AND_ALL)
    yield Entry("float32", _LARGE, {"dtype": "bfloat16"}, threads=("all",))
    yield Entry("float32", (16, 64, 32, 32), {"dtype": "bfloat16"}).in_every_configuration()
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


def extra_cases() -> Iterator[Entry]:
    for target in _NARROW:
        yield Entry("float32", _LARGE, {"dtype": target}, threads=ONE_AND_ALL)
        for policy in ({"rounding": "toward_zero"}, {"saturate": True}):
            yield Entry("float32", _SMALL, {"dtype": target, **policy}, ("midpoints", "overflow"))
    for length in (1, 64, 65):  # Less than a vector, whole vectors, and one element more.
        yield Entry("float32", (length,), {"dtype": "bfloat16"}, ("midpoints",))
    for source, targets in {"float32": _NARROW, **_OTHER_TARGETS}.items():
        for target in targets:
            yield Entry(source, _MEDIUM, {"dtype": target}, threads=ONE_AND_ALL)
            yield Entry(source, _SMALL, {"dtype": target}, inputs=None)
    for source in INTEGERS:
        yield Entry(source, _MEDIUM, {"dtype": "bfloat16"})
        for target in ("bfloat16", "float32"):
            yield Entry(source, _SMALL, {"dtype": target}, ("wide", "midpoints"))
    for target in (*_NARROW, *_STORAGE_ONLY):
        options = {"dtype": target, **_SEEDED}
        yield Entry("float32", _MEDIUM, options, threads=ONE_AND_ALL)
        yield Entry("float32", _SMALL, options, ("constant", "wide", "subnormal", "overflow"))
    for source in _STORAGE_ONLY:
        for target in ("bfloat16", "float32", "float8_e4m3fn"):
            yield Entry(source, _MEDIUM, {"dtype": target})
            yield Entry(source, _SMALL, {"dtype": target}, ("wide", "special"))


def swept_options(source: str) -> list[dict[str, str]]:
    """List the options of a sweep: each format that the catalogue casts `source` to."""
    entries = (x for x in extra_cases() if x.dtype == source and "seed" not in x.options)
    targets = (entry.options["dtype"] for entry in entries)
    return [{"dtype": target} for target in dict.fromkeys(targets)]
