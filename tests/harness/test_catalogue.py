import hashlib

import numpy as np
import pytest

import lowp_kernels as lk
from benchmarks import CASES
from lowp_kernels.cases.case import Case
from lowp_kernels.cases.inputs import lay_out, make_input
from lowp_kernels.cases.kinds import COMMON_KINDS, KINDS
from lowp_kernels.cases.label import parse_shape
from lowp_kernels.cases.selection import Choice, select_cases
from lowp_kernels.ops import OPS
from tests import oracle
from tests.layer_samples import LAYERS
from tests.oracle import FLOATS, INTEGERS


def ids(**choice):
    return [case.id for case in select_cases(Choice(**choice))]


def data(kind, source="float32", shape=(200, 300), op="sum", **options):
    return make_input(Case.create(op, source, shape, options or {"axis": 1}, kind), 0)[0]


def test_the_checked_in_list_is_current():
    defaults = ids()
    assert CASES[: len(defaults)] == defaults, "run `make cases`"
    listed = {tuple(case.split("/")[:2]) for case in CASES}
    declared = {key[:2] for key in lk.load_backend("numpy")._kernels}
    assert declared - listed == set(), "run `make cases`"


def test_every_id_names_its_case():
    cases = select_cases(Choice(ops=list(OPS)))
    assert [vars(Case.from_id(case.id)) for case in cases] == list(map(vars, cases))


@pytest.mark.parametrize(
    "case_id", ["fft/float32/8/normal/contiguous/threads=1", "sum/f32/8/new=1/normal/contiguous/1"]
)
def test_an_id_from_another_commit_is_skipped(case_id):
    with pytest.raises(NotImplementedError, match="unsupported"):
        lk.asv_suite([case_id], ["numpy"])().setup(case_id, "numpy")


@pytest.mark.parametrize("text", ["3x5", "3X5", "3×5", "3,5", "[3, 5]", "(3, 5,)", " 3 x 5 "])
def test_spellings_of_a_shape(text):
    assert parse_shape(text) == (3, 5)


@pytest.mark.parametrize("op", OPS)
def test_a_named_op_runs_every_kind_of_input(op):
    found = {case.input for case in select_cases(Choice(ops=[op], dtypes=["bf16"]))}
    assert found == set(
        KINDS if op.removesuffix("_backward") in (*LAYERS, "quantize") else COMMON_KINDS
    )


def test_overrides_replace_the_catalogue():
    assert ids(
        ops=["SUM"],
        dtypes=["half"],
        shapes=["2x3x4"],
        settings=["axis=-1", "Axis=0,1"],
        inputs=["Wide"],
        layouts=["channels-last"],
        threads=["ALL"],
    ) == [
        "sum/float16/2x3x4/axis=2/wide/channels_last/threads=all",
        "sum/float16/2x3x4/axis=0,1/wide/channels_last/threads=all",
    ]


def test_catalogue_options_that_do_not_fit_are_dropped():
    found = ids(ops=["norm"], dtypes=["f32"], shapes=["7"], inputs=["normal"], threads=["1"])
    assert found == ["norm/float32/7/normal/contiguous/threads=1"]


def test_an_option_selects_the_ops_that_have_it():
    assert {name.split("/")[0] for name in ids(settings=["saturate=true"])} == {"cast"}


@pytest.mark.parametrize("shape", [(), (0,), (1,), (2,), (3, 0), (3, 5)])
def test_every_kind_exists_in_every_format_and_shape(shape):
    for kind in KINDS:
        for dtype in [*FLOATS, *INTEGERS]:
            x = data(kind, dtype, shape, "cast", dtype="float16")
            assert (x.shape, x.dtype.name) == (shape, dtype)
        assert data(kind, "float64", shape, axis=None).shape == shape


def test_inputs_have_the_same_bits_everywhere():
    """Stored fingerprints rest on these bits. The digest was recorded, not derived."""
    digest = hashlib.sha256()
    for kind in COMMON_KINDS:
        for dtype in FLOATS:
            digest.update(data(kind, dtype, (9, 65)).tobytes())
        for dtype in [*FLOATS, *INTEGERS]:
            digest.update(data(kind, dtype, (300,), "cast", dtype="float16").tobytes())
    assert digest.hexdigest()[:16] == "b6df409156ba66db"
    for kind in ("dominant", "outliers", "masked"):
        digest.update(data(kind, "float32", (9, 300)).tobytes())
    assert digest.hexdigest()[:16] == "c119edc22ac1110f"


def test_normal_data_is_close_to_normal():
    x = data("normal", "float64", (400, 500))
    assert (x.mean(), x.std()) == pytest.approx((0, 1), abs=0.01)
    assert [np.mean(np.abs(x) < k) for k in (1, 2, 3)] == pytest.approx(
        [0.6827, 0.9545, 0.9973], abs=0.01
    )


@pytest.mark.parametrize("shape", [(4, 3), (4, 64), (4, 65), (4, 1001)])
def test_cancelling_kinds_cancel(shape):
    zero, rest = (
        oracle.wide(data(kind, "bfloat16", shape)) for kind in ("cancelling", "remainder")
    )
    assert [oracle.reduce_row("sum", row) for row in zero.tolist()] == [0] * 4
    assert all(0 < abs(oracle.reduce_row("sum", row)) < 1000 for row in rest.tolist())
    assert np.abs(rest).max() >= 2.0**100


@pytest.mark.parametrize("source", ["float64", "int64"])
def test_midpoints_catch_rounding_twice(source):
    x = data("midpoints", source, (1000,), "cast", dtype="bfloat16")
    twice = oracle.cast_floats(x.astype(np.float32), "bfloat16")
    assert lk.ulp_error(twice, lk.reference("cast", x, "bfloat16")).misrounded > 50


def test_midpoints_catch_a_sum_in_float64():
    x = data("midpoints", "bfloat16")
    naive = oracle.cast_floats(oracle.wide(x).sum(1), "bfloat16")
    assert lk.ulp_error(naive, lk.reference("sum", x, 1)).misrounded > 20


def test_the_other_kinds_hold_what_they_say():
    assert np.unique(np.frexp(data("wide"))[1]).size > 260
    assert 0 < np.abs(data("subnormal")).max() <= 2.0**-126
    assert 0.9 < np.mean(data("sparse") == 0) < 1
    assert data("checker", shape=(2, 2)).tolist() == [[0, 255], [255, 0]]
    for kind in ("special", "overflow"):
        assert 0.1 < np.isfinite(oracle.reduce_rows("sum", data(kind), "float32")).mean() < 0.9


def test_channels_last_puts_axis_1_innermost():
    x = np.arange(120, dtype=np.uint8).reshape(2, 3, 4, 5)
    laid = lay_out(x, "channels_last")
    assert (laid.strides, laid.tolist()) == ((60, 1, 15, 3), x.tolist())
