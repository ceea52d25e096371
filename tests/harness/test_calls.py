"""Ops with any operands and results, through each command."""

import json
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import lowp_kernels as lk
from lowp_kernels.cases.selection import Choice, select_cases
from lowp_kernels.plugin import Backend, _discovery, define_op
from tests.history.conftest import verdicts
from tests.project.conftest import ROOT, commit, run

HEAD = """
import numpy as np
from lowp_kernels.plugin import Backend, define_op

OPERANDS = {
    "x": {"shape": (33, 70)},
    "gain": {"shape": (70,), "dtype": "float32"},
    "rows": {"shape": (12,), "dtype": "int64", "range": (0, 33)},
}

@define_op("gathered", dtypes=["float16"], results=("y", "total"), cases=[{"operands": OPERANDS}])
def gathered(x, gain, rows):
    assert (x.dtype, gain.dtype, rows.dtype) == ("f8", "f8", "i8")
    return x[rows] * gain, (x[rows] * gain).sum(-1)

def right(x, gain, rows):
    assert (x.dtype, gain.dtype, rows.dtype) == ("f2", "f4", "i8")
    return [one.astype("f2") for one in gathered(x.astype("f8"), gain.astype("f8"), rows)]

backend = Backend("mine")
"""
CASE = (
    "gathered/float16/33x70/gain.dtype=float32/gain.shape=70/"
    "rows.dtype=int64/rows.range=0,33/rows.shape=12/normal/contiguous/threads=1"
)
ALSO_SUMS = "backend.kernel('sum', dtypes=['f32'])(lambda x: x.sum())\n"
A_SUM = "sum/float32/9/normal/contiguous/threads=1"


@pytest.fixture(autouse=True)
def _fresh_files(monkeypatch, tmp_path):
    monkeypatch.setattr(_discovery, "_loaded", {})
    monkeypatch.chdir(tmp_path)


def write(body="pass", head=HEAD, promise="", parameters="x, gain, rows", returns="y, total"):
    Path("mine.py").write_text(
        f"{head}{ALSO_SUMS}@backend.kernel('gathered', dtypes=['f16'], {promise})\n"
        f"def kernel({parameters}):\n"
        f"    y, total = right(x, gain, rows)\n    {body}\n    return {returns}\n"
    )
    _discovery._loaded.clear()
    return "--backend", "mine.py"


def test_each_operand_has_its_own_shape_format_and_data():
    lk.load_backend(write()[1])
    (x, gain, rows), other = (lk.case_input(CASE, variant) for variant in (0, 1))
    assert [(one.dtype.name, one.shape) for one in (x, gain, rows)] == [
        ("float16", (33, 70)),
        ("float32", (70,)),
        ("int64", (12,)),
    ]
    assert not any(map(np.array_equal, (x, gain, rows), other))
    assert abs(np.corrcoef(x[0], gain)[0, 1]) < 0.4
    many = lk.case_input(CASE.replace("0,33/rows.shape=12", "-3,4/rows.shape=999"))[2]
    assert np.unique(many).tolist() == [-3, -2, -1, 0, 1, 2, 3]


def test_an_operand_may_have_its_own_kind_and_layout_and_need_not_come_first():
    own = {"rows": {"shape": 4, "range": (0, 3)}, "table": {"shape": (3, 5)}}
    own["w"] = {"shape": (5, 2), "input": "constant", "layout": "transposed"}
    define_op("embed", dtypes=["f32"], cases=[{"operands": own}])(
        lambda rows, table, w: table[rows] @ w
    )
    (case,) = select_cases(Choice(ops=["embed"], inputs=["one_sign"]))
    rows, table, w = lk.case_input(case.id)
    assert (case.dtype, case.shape, rows.dtype, table.min() >= 0) == ("float32", (3, 5), "i8", True)
    assert (w.strides, set(w.flat), table.strides) == ((4, 20), {np.float32(0.7)}, (20, 4))


def test_a_record_covers_all_results_and_has_the_figures_of_each(compare, cli):
    flags = write("y.view('u2')[0, :2] += 1; total.view('u2')[5] += 8", promise="max_ulp=2")
    result = compare(*flags, "--case", CASE, "--html", "site")
    (record,) = result.records
    y, total = record["results"]["y"], record["results"]["total"]
    assert (result.returncode, record["promise_kept"]) == (1, False)
    assert (y["misrounded"], total["misrounded"], record["misrounded"]) == (2, 1, 3)
    assert 0.5 < y["max_ulp"] <= 1.5 < 7.5 <= total["max_ulp"] == record["max_ulp"]
    assert record["traffic"] == 33 * 70 * 2 + 70 * 4 + 12 * 8 + 12 * 70 * 2 + 12 * 2
    assert re.search(rf" total +{total['max_ulp']:.2f} +1\n", result.stdout)

    table = lk.load_results("out/run.json")
    assert table[["y.misrounded", "total.max_ulp"]].iloc[0].tolist() == [2, total["max_ulp"]]
    explained = cli("explain", CASE, *flags).stdout
    assert "[5] of total" in explained
    again = run(sys.executable, "-c", explained.partition("reproduce it\n")[2], cwd=".")
    assert again.stdout.startswith(record["detail"]["got"])


def test_results_may_have_their_own_formats():
    formats = {"top": None, "mass": "float32", "where": "int64"}

    @define_op("peak", dtypes=["f16"], results=formats, cases=[{"shape": (4, 9)}])
    def peak(x):
        return x.max(-1), x.sum(), x.argmax(-1)

    x = np.float16([[1, 2049, 3], [0.5, 0.25, 0]])
    exact, right = lk.reference("peak", x), (np.float16([2048, 0.5]), np.float32(2052.75))
    lk.assert_ulp((*right, np.array([1, 0])), exact)
    with pytest.raises(
        AssertionError, match=r"(?s)result where: .*exact    0\n.*got      2, which is 2"
    ):
        lk.assert_ulp((*right, np.array([1, 2])), exact)
    with pytest.raises(TypeError, match="2 arrays and exact has 3"):
        lk.ulp_error(right, exact)


@pytest.mark.parametrize("arrays", ["numpy", "torch"])
@pytest.mark.parametrize("kind", [np.asarray, torch.as_tensor])
def test_a_call_converts_every_operand_and_result(arrays, kind):
    lk.load_backend(write()[1])
    backend = Backend("other", arrays=arrays)
    backend.kernel("gathered", dtypes=["f16"])(lambda x, gain, rows: (x[rows], gain * 2))
    operands = [kind(x) for x in (np.float16([[1], [2]]), np.float32([3]), np.array([1, 1]))]
    y, total = lk.call("gathered", *operands, backend=backend)
    assert (y.tolist(), total.tolist(), type(total)) == ([[2], [2]], [6], type(operands[0]))
    with pytest.raises(TypeError, match="gathered takes x, gain and rows"):
        lk.call("gathered", *operands[:2], backend=backend)


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        ({"body": "rows[0] ^= rows[0] != 32"}, "wrote to its input: rows of gathered"),
        ({"body": "gain[0] = 7"}, "wrote to its input: gain of gathered"),
        ({"returns": "y"}, "returned 1 result, where gathered has 2: y and total"),
        ({"returns": "y, total, y"}, "returned 3 results, where gathered has 2"),
        (
            {"returns": "y, total[:5]"},
            "shape (5,), where float16 of shape (12,) is due for total of gathered",
        ),
        ({"returns": "y, total.astype('f4')"}, "float16 is due for total of gathered"),
        ({"returns": "y, None"}, "NoneType, not an array, for total of gathered"),
        ({"returns": "y, np.empty_like(total)"}, "never filled|remembers|only on some"),
        ({"parameters": "x, gain"}, "'gathered' must take x, gain and rows .* it lacks rows"),
        ({"parameters": "x, gain, rows, bias"}, "takes 'bias', which gathered does not have"),
    ],
)
def test_a_wrong_kernel_is_named_and_the_other_cases_run(compare, kernel, message):
    result = compare(*write(**kernel), "--case", CASE, "--case", A_SUM)
    wrong, other = result.records
    assert (result.returncode, wrong["status"], other["status"]) == (1, "invalid", "ok")
    assert message in wrong["reason"] or re.search(message, wrong["reason"])


def test_a_case_with_an_unknown_operand_is_named_and_the_others_run(compare, cli):
    cases = 'cases=[{"operands": OPERANDS | {"gian": {"shape": 3}}}, {'
    flags = write(head=HEAD.replace("cases=[{", cases))
    result = compare(*flags, "--op", "gathered", "--input", "normal")
    assert (result.returncode, [record["case"] for record in result.records]) == (2, [CASE])
    assert "gathered has no operand 'gian'. Did you mean 'gain'?" in result.stderr
    assert cli("diff", "out/run.json", "out/run.json").returncode == 2
    assert cli("report", "out/run.json").returncode == 0
    assert "has no operand" in Path("reports/html/index.html").read_text()
    with pytest.warns(UserWarning, match="has no operand 'gian'"):
        lk.load_results("out/run.json")
    for flag in ("--input", "gian=wide"), ("--set", "gian.shape=3"):
        assert (
            "gathered has no operand 'gian'" in cli("cases", *flags, "--op=gathered", *flag).stderr
        )
    with pytest.raises(ValueError, match="f has no operand 'y'"):
        define_op("f", dtypes=["f16"], cases=[{"operands": {"y": {"shape": 3}}}])(lambda x: x)


def test_each_operand_takes_its_own_file(compare):
    x, gain = np.arange(6.0).reshape(2, 3) + 2**-20, np.float16([1, 2, 3])
    np.savez("Data.npz", x=x, Gain=gain, rows=np.int32([1, 1, 0, 1]))
    files = "--input=x=Data.npz:x", "--input=gain=Data.npz:Gain", "--input=rows=Data.npz:rows"
    (record,) = compare(*write(), "--op=gathered", "--dtype=f16", *files).records
    assert (record["status"], record["misrounded"]) == ("ok", 0)
    got = lk.case_input(record["case"])
    assert [one.dtype for one in got] == ["f2", "f4", "i8"]
    assert [one.tolist() for one in got[1:]] == [[1, 2, 3], [1, 1, 0, 1]]
    assert got[0].tolist() == [[2**-20, 1, 2], [3, 4, 5]]


def test_a_definition_may_name_a_file_with_or_without_its_shape():
    np.save("w.npy", np.float32([1, 2, 3, 4]))
    for own, shape in (({}, (4,)), ({"shape": (2, 2)}, (2, 2))):
        operands = {name: {"input": Path("w.npy"), **own} for name in "ab"}
        define_op("f", dtypes=["f16"], cases=[{"operands": operands}])(lambda a, b: a * b)
        (case,) = select_cases(Choice(ops=["f"]))
        assert [(x.shape, x.sum()) for x in lk.case_input(case.id)] == [(shape, 10)] * 2


@pytest.mark.parametrize(
    ("operand", "bad", "message"),
    [
        ("gain", np.ones(71, "f4"), r"reference of gathered failed.*gain of shape \(71,\) from"),
        ("rows", np.ones(12), "operand rows of gathered: .* is float64, and cannot be converted"),
        ("rows", np.array([33]), r"operand rows of gathered: .* outside the range \(0, 33\)"),
        ("gain", np.ones(70, complex), "operand gain of gathered: .*complex128"),
    ],
)
def test_a_file_that_does_not_fit_is_named_and_the_others_run(compare, operand, bad, message):
    np.savez("w.npz", bad=bad, good=np.ones(70, "f4") if operand == "gain" else np.arange(5))
    result = compare(*write(), "--op=gathered", "--input=normal", f"--input={operand}=w.npz:*")
    assert (result.returncode, [record["status"] for record in result.records]) == (2, ["ok"])
    assert re.search(message, " ".join(result.stderr.split()))


def test_patterns_are_paired_where_they_match_alike(capsys):
    lk.load_backend(write()[1])
    np.savez("acts.npz", **{f"l{n}.in": np.ones((40, n), "f2") for n in (3, 5, 6)})
    np.savez("model.npz", **{f"m.l{n}.w": np.ones(n) for n in (5, 3, 4)}, head=np.ones(9))

    def shapes(*inputs):
        cases = select_cases(Choice(ops=["gathered"], inputs=inputs))
        return [[x.shape for x in lk.case_input(case.id)[:2]] for case in cases]

    assert shapes("acts.npz:*.in", "gain=model.npz:m.*.w") == [[(40, 3), (3,)], [(40, 5), (5,)]]
    assert re.findall(r"(\S+) is left out", capsys.readouterr().err) == [
        "acts.npz:l6.in",
        "model.npz:m.l4.w",
    ]
    assert shapes("acts.npz:l?.in") == [[(40, n), (70,)] for n in (3, 5, 6)]
    with pytest.raises(ValueError, match=r"none of its arrays \(l3.in, .* matches 'x\*'"):
        shapes("acts.npz:x*")
    with pytest.raises(ValueError, match="matches the same text"):
        shapes("acts.npz:*", "gain=model.npz:*")


def test_a_definition_may_name_a_pattern():
    np.savez("w.npz", a=np.ones(3), b=np.ones(4))
    define_op("f", dtypes=["f16"], cases=[{"operands": {"x": {"input": "w.npz:*"}}}])(lambda x: x)
    assert [case.shape for case in select_cases(Choice(ops=["f"]))] == [(3,), (4,)]


def test_a_mask_is_an_operand(compare):
    Path("mine.py").write_text(
        "from lowp_kernels.plugin import Backend, define_op\n"
        "@define_op('f', dtypes=['f16'], results={'y': None, 'off': 'bool'},\n"
        "           cases=[{'shape': 999, 'operands': {'mask': {'dtype': 'bool'}}}])\n"
        "def f(x, mask): return x[mask], ~mask\n"
        "backend = Backend('mine', arrays='torch')\n"
        "backend.kernel('f', dtypes=['f16'], exact=True)(f)\n"
    )
    np.save("mask.npy", np.arange(999) < 5)
    drawn, read = compare(
        "--backend=mine.py", "--input=mask=normal", "--input=mask=mask.npy"
    ).records
    assert (drawn["promise_kept"], read["promise_kept"]) == (True, True)
    assert 400 < lk.case_input(drawn["case"])[1].sum() < 600
    assert lk.case_input(read["case"])[1].sum() == 5


@pytest.mark.parametrize(
    ("case", "choice", "message"),
    [
        ({"second_shape": 4}, {}, "do not broadcast"),
        ({"mode": "Tanh"}, {}, "lower-case word"),
        ({"input": "nromal"}, {}, "Did you mean 'normal'"),
        (
            {"second_shape": 3},
            {"layouts": ["y=transposed"], "shapes": []},
            "operand y of f: layout",
        ),
    ],
)
def test_a_case_is_never_replaced_by_another(case, choice, message):
    cases = [{"shape": (5, 3), **case}, *[{"shape": 9}] * (not choice)]
    define_op("f", dtypes=["f16"], cases=cases, elementwise=True)(lambda x, y, mode="a": x + y)
    with pytest.raises((TypeError, ValueError), match=message):
        select_cases(Choice(ops=["f"], **choice))


def test_bits_that_vary_in_one_result_do_not_excuse_another(compare):
    body = "calls.append(0); total.view('u2')[0] ^= len(calls) % 3 == 0"
    (record,) = compare(*write(body, head=f"{HEAD}calls = []\n"), "--case", CASE).records
    assert [own["least"] is None for own in record["results"].values()] == [True, False]


def test_a_sweep_takes_every_combination_of_three_operands(sweep):
    Path("mine.py").write_text(
        "from lowp_kernels.plugin import Backend, define_op\n"
        "own = {'n': {'range': (-1, 2)}}\n"
        "@define_op('f', dtypes=['e5m2'], elementwise=True, results=('a', 'b'),\n"
        "           cases=[{'shape': 9, 'operands': own}])\n"
        "def f(x, y, n): return x + 0 * n * (y == y), 1.0 * n * (x == x) * (y == y)\n"
        "backend = Backend('mine')\n"
        "@backend.kernel('f', dtypes=['e5m2'])\n"
        "def kernel(x, y, n):\n"
        "    a, b = (one.astype(x.dtype) for one in f(x.astype('f8'), y.astype('f8'), n))\n"
        "    b[(x == 2) & (y == 3) & (n == -1)] = -2\n"
        "    return a, b\n"
    )
    (record,) = sweep("f", "--dtype=e5m2", "--backend=mine.py").records
    assert (record["sweep"]["inputs"], record["sweep"]["worst"]["inputs"]) == (
        3 * 256**2,
        ["2.0", "3.0", "-1"],
    )
    assert [own["misrounded"] for own in record["results"].values()] == [0, 1]


def test_the_fixture_records_each_result(pytester):
    write()
    pytester.makepyfile(
        mine=Path("mine.py").read_text(),
        test_it=f"""
        import lowp_kernels as lk, mine

        def test_case(lowp):
            lowp.case({CASE!r}, "mine.py")

        def test_call(lowp):
            operands = lk.case_input({CASE!r})
            lowp(mine.kernel, *operands, exact=lk.reference("gathered", *operands), max_ulp=0.5)
        """,
    )
    command = "-m", "pytest", "--benchmark-json=run.json", "--benchmark-max-time=0.01"
    run(sys.executable, *command, cwd=pytester.path)
    saved = json.loads((pytester.path / "run.json").read_text())["benchmarks"]
    assert [list(one["extra_info"]["results"]) for one in saved] == [["y", "total"]] * 2


def gate(cli, *flags, settings=""):
    Path("pyproject.toml").write_text(f"[tool.lowp]\nslowdown_percent = 1000\n{settings}")
    return cli("continuous", "HEAD~1", "HEAD", *flags, "--junit", "gate.xml")


@pytest.mark.in_turn(seconds=15)
def test_one_result_cannot_hide_behind_another_in_the_gate_or_the_history(cli, tmp_path):
    run("git", "init", cwd=tmp_path)
    for steps in (1, 3):
        flags = *write(f"y.view('u2')[0, 0] += {steps}; total.view('u2')[5] += 99"), "--case", CASE
        commit(tmp_path, f"Off by {steps}")
    result = gate(cli, *flags)
    assert (result.returncode, verdicts()[CASE][0]) == (1, "regressed")
    assert re.search(r"max ULP [\d.]+ → [\d.]+ in y\n", result.stdout)
    assert "in total" not in result.stdout

    suggested = re.search(r'(?s)\[\[.*reason = "', result.stdout)[0] + 'Why"\n'
    assert gate(cli, *flags, settings=suggested).returncode == 0
    assert gate(cli, *flags, settings=suggested.replace('"y"', '"total"')).returncode == 1

    assert cli("run", "..HEAD", *flags).returncode == 0
    assert lk.load_results()["max_ulp"].nunique() == 1
    assert cli("report").returncode == 0
    assert re.search(
        r"(?s)Off by 3.*?max ULP \S+ → \S+ in y", Path("reports/html/index.html").read_text()
    )


@pytest.mark.parametrize("name", ["layer_norm", "matmul", "add_rms_norm"])
@pytest.mark.sampled(3)
def test_an_example_goes_through_compare_the_gate_and_the_report(name, compare, cli, tmp_path):
    example = Path(shutil.copy(ROOT / f"examples/{name}.py", "mine.py"))
    flags = "--backend=mine.py", f"--op={name}", "--input=normal", "--threads=1"
    if name != "add_rms_norm":  # Our ops come with many cases.
        flags += "--dtype=bf16", "--shape=64x512"
    source = example.read_text()
    assert len(source.splitlines()) < 30
    result = compare(*flags, "--html", "site")
    assert result.returncode == 0
    for record in result.records:
        assert (record["op"], record["status"]) == (name, "ok")
        assert record["misrounded"] < 50
        assert record["case"] in Path("site/index.html").read_text()
    if name != "add_rms_norm":
        assert {x["status"] for x in compare(*flags, "--backend=numpy").records} == {"ok"}

    run("git", "init", cwd=tmp_path)
    commit(tmp_path, "Start")
    example.write_text(source.replace(".astype(np.float32)", ".astype(np.float16) * 1.01", 1))
    commit(tmp_path, "Narrow it")
    assert gate(cli, *flags).returncode == 1
    assert {verdicts()[record["case"]][0] for record in result.records} == {"regressed"}
