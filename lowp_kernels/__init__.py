"""Correctly rounded low-precision kernels, and the error of any kernel in ULPs.

The public interface is the names below and those of `lowp_kernels.plugin`.
Every other module is private, and may change in any release.
"""

from lowp_kernels._api import (
    call,
    cast,
    fractional_max_pool2d,
    interpolate,
    interpolate_backward,
    mean,
    norm,
    sum,
    sum_of_squares,
)
from lowp_kernels._error import assert_ulp, reference, ulp_error
from lowp_kernels._harness import asv_suite, case_input, load_results
from lowp_kernels._math import (
    add,
    atan,
    atan2,
    cos,
    divide,
    erf,
    exp,
    log,
    multiply,
    sigmoid,
    sin,
    sqrt,
    subtract,
    tan,
    tanh,
)
from lowp_kernels.plugin._backend import UnavailableError, UnsupportedError
from lowp_kernels.plugin._discovery import load as load_backend
from lowp_kernels.plugin._dispatch import get_default_backends, set_default_backends
from lowp_kernels.plugin._threads import get_num_threads, set_num_threads

__all__ = [
    "UnavailableError",
    "UnsupportedError",
    "add",
    "assert_ulp",
    "asv_suite",
    "atan",
    "atan2",
    "call",
    "case_input",
    "cast",
    "cos",
    "divide",
    "erf",
    "exp",
    "fractional_max_pool2d",
    "get_default_backends",
    "get_num_threads",
    "interpolate",
    "interpolate_backward",
    "load_backend",
    "load_results",
    "log",
    "mean",
    "multiply",
    "norm",
    "reference",
    "set_default_backends",
    "set_num_threads",
    "sigmoid",
    "sin",
    "sqrt",
    "subtract",
    "sum",
    "sum_of_squares",
    "tan",
    "tanh",
    "ulp_error",
]
