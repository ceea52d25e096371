"""Three ops, with their public functions and kernels. Only `peaks` has rules for torch."""

import numpy as np

from lowp_kernels.accuracy.exact import exact_from
from lowp_kernels.api.calls import apply
from lowp_kernels.numbers.formats import FORMATS
from lowp_kernels.ops.op import Call, Op, Result


def peaks(x, pivot=0.0):
    """Raise each element to at least `pivot`, and also give the largest of each row."""
    return apply("peaks", [x], None, None, pivot)


def flip(x):
    """Transpose, which neither an operand's shape nor an image's batching would get right."""
    return apply("flip", [x], None, None)


def roll(x, name=1):
    """Rotate the first axis by `name` places."""
    return apply("roll", [x], None, None, name)


KERNELS = {
    "peaks": lambda x, *, pivot: (np.maximum(x, np.float32(pivot)), np.asarray(x.max(-1))),
    "flip": lambda x: x.T.copy(),
    "roll": lambda x, *, name: np.roll(x, name, 0),
}


def _validate_peaks(x, pivot=0.0):
    fmt = FORMATS[x.dtype]
    results = [Result(fmt, x.shape, "raised"), Result(fmt, x.shape[:-1], "largest")]
    return Call(results, {"pivot": pivot})


def _op(name, validate):
    def reference(call, x):
        values = KERNELS[name](x, **call.options)
        return [exact_from(v, call.format) for v in (values if name == "peaks" else [values])]

    cases = {"default_cases": list, "extra_cases": list}
    return Op(name=name, dtypes=("float32",), validate=validate, reference=reference, **cases)


FAMILY = [
    _op("peaks", _validate_peaks),
    _op("flip", lambda x: Call([Result(FORMATS[x.dtype], x.shape[::-1])])),
    _op("roll", lambda x, name=1: Call([Result(FORMATS[x.dtype], x.shape)], {"name": name})),
]
