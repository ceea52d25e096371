import re
from fractions import Fraction

import numpy as np
import pytest

import lowp_kernels as lk
from lowp_kernels.cases.case import Case
from lowp_kernels.measure.suite import Benchmark
from lowp_kernels.measure.truth import CaseTruth
from lowp_kernels.ops import OPS
from lowp_kernels.report.detail import BIN_NAMES, explain
from tests.math_oracle import BINARY, UNARY

END = "normal/contiguous/threads=1"
CASES = [
    f"cast/float64/7x9/dtype=float16/rounding=toward_zero/{END}",
    f"cast/int64/[]/dtype=bfloat16/{END}",
    f"sum/float32/9x7/{END}",
    "mean/bfloat16/2x3x9x7/axis=0,2/normal/channels_last/threads=all",
    f"sum_of_squares/float16/9x7/axis=1/dtype=float32/{END}",
    f"norm/float32/9x7/axis=0/{END}",
    f"interpolate/float32/2x2x9x7/mode=bicubic/size=13,5/{END}",
    f"interpolate/float32/1x2x9/mode=linear/scale_factor=1.7/{END}",
    f"interpolate_backward/float32/1x2x9x8/input_size=1,2,4,3/mode=bilinear/{END}",
    f"fractional_max_pool2d/float32/1x2x9x12/kernel_size=2,3/output_size=4,5/samples=0.9,0.2/{END}",
    *(f"{op}/float32/9x7/{END}" for op in UNARY + BINARY),
    "atan2/float16/2x3x1x7/second_shape=3,5,1/normal/channels_last/threads=1",
    f"divide/bfloat16/9/second_shape=[]/{END}",
    *(f"{op}/float32/9x7/{END}" for op in ("log_softmax", "silu", "layer_norm", "rms_norm")),
    f"softmax/float16/9x7/axis=-2/{END}",
    f"logsumexp/float32/3x9x7/axis=0,2/{END}",
    f"var/float32/9x7/axis=1/correction=1/{END}",
    f"gelu/float32/9x7/approximate=tanh/{END}",
    "group_norm/bfloat16/2x6x3x5/num_groups=3/normal/channels_last/threads=1",
    f"matmul/float32/2x9x7/b.shape=7,5/{END}",
    f"linear/bfloat16/2x9x7/{END}",
    f"attention/float32/2x9x7/is_causal=true/{END}",
    *(f"{op}_backward/float16/9x7/{END}" for op in ("gelu", "silu", "softmax", "log_softmax")),
    f"layer_norm_backward/float32/9x7/weight.shape=none/{END}",
    f"rms_norm_backward/bfloat16/9x7/{END}",
    f"group_norm_backward/float32/2x6x5/num_groups=3/{END}",
]


QUANTIZED = {
    f"quantize/float32/40x3/axis=0/scheme=nvfp4/{END}": r"x\[\d+(:\d+)?, \d(:3)?\]",
    f"quantize/float32/3x40/scheme=mxfp4/{END}": r"x\[\d, \d+\]",
    f"dequantize/float16/3x40/q.scheme=int8_row/{END}": r"x\[\d, \d+\]",
}


def test_every_op_is_covered():
    assert {case.partition("/")[0] for case in (*CASES, *QUANTIZED)} == set(OPS)


@pytest.mark.parametrize(("case_id", "source"), QUANTIZED.items())
def test_the_snippet_repeats_a_quantized_element(case_id, source, capsys):
    record = Benchmark(case_id, "numpy").measure()
    exec(explain(record).snippet, {})
    assert capsys.readouterr().out.startswith(f"{record.detail['got']} ")
    assert re.fullmatch(source, record.detail["source"])


@pytest.mark.parametrize("case_id", CASES)
def test_the_snippet_repeats_the_worst_element_and_its_inputs_alone_decide_it(case_id, capsys):
    record = Benchmark(case_id, "numpy").measure()
    names, detail = {}, record.detail
    exec(explain(record).snippet, names)
    assert capsys.readouterr().out.startswith(f"{detail['got']} ")
    assert names["error"].max_ulp == record.error.max_ulp

    case, source = Case.from_id(case_id), eval(detail["source"], names)
    parts = source if isinstance(source, tuple) else [source]
    shown = [float(x) for part in parts for x in np.ravel(part)[:16]]
    assert list(map(float, detail["inputs"])) == shown
    operands = case.definition.operands if len(case.operands) > 1 else ("x",)
    others = {name: np.full_like(names[name], 99) for name in operands}
    exec(f"{detail['source']} = source", {"source": source}, others)
    options = {} if case.op in BINARY else case.arguments
    first, *rest = others.values()
    named = dict(zip(operands[1:], rest, strict=True))
    again = lk.call(case.op, first, **named, **options, backend="numpy")
    if record.results:
        again = again[list(record.results).index(detail["result"])]
    assert float(again[tuple(detail["index"])]) == float(detail["got"])


def test_the_histogram_and_the_map_count_and_place_each_error():
    reference, x = CaseTruth(), np.ones((1, 2, 64, 4), np.float32)
    reference.prepare(f"cast/float32/1x2x64x4/dtype=float16/{END}", [[x], [x]])
    got = x.astype(np.float16)
    got[0, 1, 63, 0], got[0, 0, 2, 3], got[0, 0, 0, 0] = 1 + 2**-10, 1 + 5 * 2**-10, np.nan
    detail = reference.measure(0, [got]).detail
    counts = {
        name: count for name, count in zip(BIN_NAMES, detail["histogram"], strict=True) if count
    }
    assert counts == {"≤ 1/16": 509, "≤ 1": 1, "≤ 8": 1, "NaN or ∞": 1}
    cells = {
        (i, j): BIN_NAMES[ord(c) - 97]
        for i, row in enumerate(detail["map"])
        for j, c in enumerate(row)
        if c != "a"
    }
    assert cells == {(31, 0): "≤ 1", (1, 3): "≤ 8", (0, 0): "NaN or ∞"}
    assert (detail["index"], detail["got"], detail["ulp"]) == ([0, 0, 0, 0], "nan", "inf")


@pytest.mark.parametrize("value", [0.1, -70000.0, 1e300, 1e-9, -np.inf])
def test_the_exact_value_is_shown_also_beyond_the_format(value):
    reference, x = CaseTruth(), np.array([value])
    reference.prepare(f"cast/float64/1/dtype=float16/{END}", [[x], [x]])
    detail = reference.measure(0, [np.ones(1, np.float16)]).detail
    assert float(detail["exact"]) == pytest.approx(value, rel=1e-6)


def test_a_zero_of_the_wrong_sign_is_the_worst_element():
    reference, x = CaseTruth(), np.array([0.1, -0.0])
    reference.prepare(f"cast/float64/2/dtype=float16/{END}", [[x], [x]])
    assert reference.measure(0, [np.array([0.1, 0.0], np.float16)]).detail["index"] == [1]


def test_explain_points_at_a_planted_fault(cli, tmp_path):
    (tmp_path / "mine.py").write_text(
        "from lowp_kernels.plugin import Backend\n"
        "backend = Backend('mine')\n"
        "@backend.kernel('sum', dtypes=['float32'])\n"
        "def total(x, axis):\n"
        "    out = x.sum(axis, 'f8').astype('f4'); out[1, 2, 3] = 1e9; return out\n"
    )
    case = f"sum/float32/3x2x4x5/axis=0/{END}"
    result = cli("explain", case, "--backend", "mine.py")
    assert result.returncode == 0
    variant = int(
        re.search(r"element +\[1, 2, 3\] of the result, for input (\d)", result.stdout)[1]
    )
    terms = lk.case_input(case, variant)[:, 1, 2, 3].tolist()
    assert f"x[0:3, 1, 2, 3] = {terms[0]!r}," in result.stdout
    exact = float(re.search(r"exact +(\S+)", result.stdout)[1])
    assert exact == pytest.approx(float(sum(map(Fraction, terms))), rel=1e-12)
    assert "\n  ······██··\n" in result.stdout
    assert "backend='mine.py'" in result.stdout


@pytest.mark.parametrize(
    ("case", "message"),
    [("sum", "an id such as"), (f"summ/float32/3/{END}", "Did you mean 'sum'?")],
)
def test_an_unknown_case_is_a_mistake(cli, case, message):
    result = cli("explain", case, "--backend", "numpy")
    assert (result.returncode, message in result.stderr) == (2, True)
