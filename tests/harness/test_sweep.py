import hashlib
import math
import signal
import subprocess

import numpy as np
import pytest

from lowp_kernels.measure.sweep.space import choose_spaces
from lowp_kernels.plugin import define_op
from tests.harness.conftest import COUNTED, LOWP, SAMPLED, heed_interrupts, saved_tasks, wait_for
from tests.math_oracle import on_every_value, rounded, true_value
from tests.oracle import every_value, spacing, wide


def test_planted_faults_are_counted_and_placed(sweep, backend):
    body = "y.view('u2')[x == 3] += 7; y.view('u2')[(x <= -1) & (x > -2)] += 1"
    result = sweep("exp", "--dtype", "half", *backend(body, promise="max_ulp=2"))
    (record,) = result.records
    x, truth = every_value("float16"), true_value("exp", 3.0)
    got = (on_every_value("exp", "float16")[x == 3].view("u2") + 7).view("f2").item()
    assert record["max_ulp"] == pytest.approx((got - truth) / spacing(truth, "float16"), abs=1e-6)
    assert (record["misrounded"], record["promise_kept"], result.returncode) == (1025, False, 1)
    facts = record["sweep"]
    assert (facts["inputs"], facts["sampled"], facts["worst"]["inputs"]) == (65536, False, ["3.0"])
    assert float(facts["worst"]["exact"]) == pytest.approx(math.exp(3), rel=1e-8)
    assert [(b[0], b[1], b[3]) for b in facts["bins"] if b[3]] == [(-1, 1024, 1024), (2, 1024, 1)]
    assert sum(b[1] for b in facts["bins"]) == 65536
    assert "on all 65,536 inputs" in result.stdout
    assert "x from 2^1 to 2^2" in result.stdout


def test_all_pairs_are_binned_by_angle(sweep, backend):
    body = "y.view('u1')[(x == -more[0]) & (x > 0) & (x < np.inf)] += 1"
    (record,) = sweep("atan2", "--dtype", "e5m2", *backend(body, "atan2")).records
    assert (record["sweep"]["axis"], record["sweep"]["inputs"]) == ("angle", 65536)
    assert [(b[0], b[3]) for b in record["sweep"]["bins"] if b[3]] == [(135, 123)]


def test_a_cast_is_swept_to_each_target(sweep):
    both = "--backend", "numpy", "--backend", "numpy-native"
    result = sweep("cast", "--dtype", "int16", *both)
    assert [r["options"]["dtype"] for r in result.records[::2]] == ["bfloat16", "float32"]
    result = sweep("cast", "--dtype", "f16", "--set", "dtype=e4m3", "--set", "saturate=1", *both)
    found = [(r["status"], r["misrounded"]) for r in result.records]
    assert (found, result.returncode) == ([("ok", 0), ("unsupported", None)], 0)


def test_a_sample_finds_what_rounding_twice_gets_wrong(sweep, backend, tmp_path):
    twice = backend("y = np.atan2(x, *more, dtype='f8').astype('f4')", "atan2")
    result = sweep("atan2", "--dtype", "f32", "--samples", 1 << 20, *twice, "--backend", "numpy")
    theirs, ours = result.records
    assert (ours["misrounded"], ours["input"], ours["sweep"]["sampled"]) == (0, "sampled", True)
    assert theirs["misrounded"] > 0
    assert "a sample of 1,048,576 inputs" in result.stdout
    worst = theirs["sweep"]["worst"]
    y, x = (np.float32([float(text)]) for text in worst["inputs"])
    assert float(worst["rounded"]) == rounded("atan2", y, x)[0] != float(worst["got"])
    assert not list(tmp_path.glob("*.checkpoint"))


def test_a_float64_sample_has_every_binade_and_the_worst_angle():
    (space,) = choose_spaces(["cos"], ["f64"], [], None)
    x = np.concatenate([x for task in range(2) for _, (x,) in space.blocks(task)])
    assert np.unique(x.view(np.uint64) >> 52).size == 4096
    assert 6381956970095103 * 2.0**797 in np.abs(x)  # Kahan and McDonald's.


@pytest.mark.parametrize("op", ["exp", "sin", "add", "divide", "atan2", "cast"])
@pytest.mark.parametrize("dtype", ["e4m3", "f16", "f64"])
@pytest.mark.parametrize("count", [1, 200])
def test_a_sample_of_any_size(op, dtype, count):
    space = choose_spaces([op], [dtype], [], count)[0]
    ((_, operands),) = space.blocks(0)
    assert [wide(x).shape for x in operands] == [(count,)] * len(space.case.definition.operands)


def test_the_numbers_of_a_space_are_its_bit_patterns():
    (space,) = choose_spaces(["add"], ["f16"], [], None)
    *_, (start, (x, y)) = space.blocks(space.tasks - 1)
    assert (start + x.size, space.is_sampled) == (2**32, False)
    assert np.array_equal(x.view("u2").astype(int) << 16 | y.view("u2"), range(start, 2**32))


def test_a_failing_kernel_spoils_only_its_own_row(sweep, backend):
    bodies = {
        "crash": "os.abort()",
        "timeout": "time.sleep(99)",
        "error": "1 / 0",
        "invalid": "x[0] = 1",
        "ok": "pass",
    }
    flags = [flag for name, body in bodies.items() for flag in backend(body, name=name)]
    result = sweep("exp", "--dtype", "f16", *flags, "--timeout", 3)
    assert {r["backend"]: r["status"] for r in result.records} == {name: name for name in bodies}
    assert (result.returncode, result.records[-1]["misrounded"]) == (1, 0)


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.sampled(2)
@pytest.mark.in_turn(seconds=10)
def test_a_stopped_sweep_goes_on_to_the_same_result(sweep, backend, tmp_path, ending):
    arguments = *SAMPLED, *backend(COUNTED), "--processes", 1
    (tmp_path / "hold").touch()
    with subprocess.Popen(
        [*LOWP, "sweep", *map(str, arguments)], cwd=tmp_path, preexec_fn=heed_interrupts
    ) as process:
        wait_for((tmp_path / "held").exists, process)
        wait_for(lambda: saved_tasks(tmp_path) == 3, process)
        process.send_signal(ending)
    assert process.returncode == (130 if ending == signal.SIGINT else -ending)
    for name in ("hold", "calls"):
        (tmp_path / name).unlink()
    resumed = sweep(*arguments)
    assert ((tmp_path / "calls").stat().st_size, "resuming" in resumed.stderr) == (12, True)
    assert resumed.records == sweep(*arguments[:-1], 2).records
    assert resumed.records[0]["misrounded"] > 0


def test_a_failure_is_not_replayed_from_a_checkpoint(sweep, backend, tmp_path):
    flags = *backend("assert not (here / 'full').exists()"), "--backend", "numpy"
    (tmp_path / "full").touch()
    first = sweep("exp", "--dtype", "f16", *flags, "--checkpoint", "saved").records
    (tmp_path / "full").unlink()
    second = sweep("exp", "--dtype", "f16", *flags, "--checkpoint", "saved").records
    assert ([r["status"] for r in first], second[0]["misrounded"]) == (["error", "ok"], 0)
    assert second[1] == first[1]


def test_a_foreign_checkpoint_is_refused_and_kept(sweep, backend, tmp_path):
    rest, path = ("--dtype", "f16", "--checkpoint", "saved"), tmp_path / "saved"
    assert sweep("exp", *rest, *backend("pass")).returncode == 0
    kept = path.read_bytes()
    for arguments, message in [
        (lambda: ("log", "--backend", "numpy"), "is of exp/float16"),
        (lambda: ("exp", "--backend", "numpy"), "mine.py unspecified, not numpy exact"),
        (lambda: ("exp", *backend("y = y")), "is from another build"),
    ]:
        result = sweep(*arguments(), *rest)
        assert (result.returncode, message in result.stderr, path.read_bytes()) == (2, True, kept)
    path.write_bytes(kept[:99])
    assert "is damaged" in sweep("exp", *rest, "--backend", "numpy").stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("sum --dtype f16", "sum is not elementwise"),
        ("epx --dtype f16", "Did you mean 'exp'?"),
        ("exp --dtype int8", "must be one of"),
        ("exp", "--dtype"),
        ("exp --dtype f16 --samples 0", "--samples"),
        ("exp --dtype f16 --processes 0", "--processes"),
        ("exp --dtype f16 --set axis=0", "unknown option 'axis'"),
        ("add --dtype f16 --set second_shape=2", "one shape"),
        ("exp --dtype f16 --checkpoint out.json", "two files"),
    ],
)
def test_a_mistake_is_named(sweep, arguments, message):
    result = sweep(*arguments.split())
    assert (result.returncode, message in result.stderr) == (2, True)


def test_a_stored_sweep_can_be_compared(sweep, backend, cli, tmp_path):
    sweep("exp", "--dtype", "f16", *backend("pass"))
    (tmp_path / "out.json").rename(tmp_path / "old.json")
    sweep("exp", "--dtype", "f16", *backend("y.view('u2')[x == 3] += 1"))
    result = cli("diff", "old.json", "out.json")
    assert (result.returncode, "misrounded 0 → 1" in result.stdout) == (1, True)


def test_samples_have_the_same_bits_everywhere():
    """Stored fingerprints rest on these bits. The digest was recorded, not derived."""
    digest = hashlib.sha256()
    ops = ["exp", "sin", "add", "divide", "atan2", "cast"]
    for space in choose_spaces(ops, ["f32", "f64"], [], 3000):
        for x in next(space.blocks(0))[1]:
            digest.update(x.tobytes())
    assert digest.hexdigest()[:16] == "bb7ca34c2c6a3a86"


def test_a_whole_space_of_more_than_32_bits_is_numbered_to_its_end():
    cases = [{"shape": (4,), "operands": {"n": {"range": (0, 4)}}}]
    define_op("shifted", dtypes=["f32"], cases=cases, elementwise=True)(lambda x, n: x * 2.0**n)
    (space,) = choose_spaces(["shifted"], ["f32"], [], 2**34)
    *_, (_, (x, n)) = space.blocks(space.tasks - 1)
    assert (space.is_sampled, x.view("u4")[-1], n[-1]) == (False, 2**32 - 1, 3)
