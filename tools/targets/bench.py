"""The summary of a stored run of `make bench`. It reads the file, and measures nothing."""

from collections.abc import Iterator
from pathlib import Path

from lowp_kernels.ops import BUILT_IN
from lowp_kernels.records.files import read_run
from tools.targets.timing import HEADER, Ratio, table_row

_STORED_RUN = Path("reports/default.json")
_OURS = "cpp", "cuda", "numpy", "faulty"
_HALVES = "bfloat16", "float16"
_ARITHMETIC = "add", "subtract", "multiply", "divide"
_ACTIVATIONS = "gelu", "silu"
_MATH = [
    name
    for name, op in BUILT_IN.items()
    if op.elementwise and name not in ("cast", *_ARITHMETIC, *_ACTIVATIONS)
]
_ROW_OPS = "softmax", "log_softmax", "layer_norm", "rms_norm", "group_norm"
_INTERPOLATION = "interpolate", "interpolate_backward"
_GROUPS = (
    ("interpolation, forward and backward, bfloat16", _INTERPOLATION, ["bfloat16"]),
    ("casts", ["cast"], (*_HALVES, "float32")),
    ("math functions, 16 bits", _MATH, _HALVES),
    ("math functions, float32", _MATH, ["float32"]),
    ("arithmetic", _ARITHMETIC, (*_HALVES, "float32")),
    ("softmax and norms, 16 bits", _ROW_OPS, _HALVES),
    ("`sum`, 16 bits and float32", ["sum"], (*_HALVES, "float32")),
    ("`attention`, bfloat16", ["attention"], ["bfloat16"]),
    ("`gelu`, float32", ["gelu"], ["float32"]),
    ("`linear`, float32", ["linear"], ["float32"]),
    ("`matmul`, bfloat16", ["matmul"], ["bfloat16"]),
    ("`sum`, float64", ["sum"], ["float64"]),
)
"""Each row's title, ops and input formats."""


def bench() -> Iterator[str]:
    """Pool the speed-ups of cpp's exact kernels over each case's fastest peer, on normal data."""
    timed = [x for x in read_run(_STORED_RUN).records if x.case.input == "normal"]
    ours = {x.case.id: x for x in timed if x.kernel == "cpp"}
    ratios = [
        Ratio(x.case, x.backend, x.seconds / cpp.seconds, cpp.bandwidth_share)
        for x in timed
        if x.backend not in _OURS and x.seconds and (cpp := ours.get(x.case.id)) and cpp.seconds
    ]
    yield HEADER
    for title, ops, dtypes in _GROUPS:
        yield table_row(title, [x for x in ratios if x.case.op in ops and x.case.dtype in dtypes])
