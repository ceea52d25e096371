"""The asv and pytest-benchmark suites, run as their users run them."""

import json
import re
import sys

import pytest

from tests.project.conftest import NO_COMPILER, ROOT, commit, run

CASE = "cast/float32/257x65/dtype=bfloat16/subnormal/contiguous/threads=1"
FAULTS = {
    "Misround one result": "out.reshape(-1).view('u2')[7] ^= 1",
    "Lose one result": "out.reshape(-1)[7] = np.nan",
}


@pytest.mark.parametrize(
    "environment", [NO_COMPILER, pytest.param({}, marks=pytest.mark.slow)], ids=["numpy", "cpp"]
)
def test_asv_continuous_fails_on_one_wrong_result(repository, tmp_path, environment):
    machine_file = tmp_path / "machine.json"
    program = (
        "import asv.machine, asv.main;"
        f"asv.machine.MachineCollection.get_machine_file_path = lambda: {str(machine_file)!r};"
        "asv.main.main()"
    )

    def asv(*arguments, check=True):
        command = [sys.executable, "-P", "-c", program, *arguments]
        return run(*command, cwd=repository, check=check, **environment)

    (repository / "benchmarks/cases.txt").write_text(f"{CASE}\nfft/float32/8/normal/contiguous/1\n")
    commit(repository, "Keep one case, and add one that the package lacks")
    asv("machine", "--yes")
    asv("continuous", "HEAD~1", "HEAD", "--bench", "track_")

    kernel = repository / "plugins" / ("lowp_numpy" if environment else "lowp_cpp") / "cast.py"
    source = kernel.read_text()
    for distance, (message, fault) in enumerate(FAULTS.items(), 1):
        kernel.write_text(source.replace("    return out\n", f"    {fault}\n    return out\n"))
        commit(repository, message)
        result = asv("continuous", f"HEAD~{distance}", "HEAD", check=False)
        assert result.returncode == 1, result.stdout
        assert re.search(r"\| +0 +\| +1 +\|.*track_misrounded", result.stdout), result.stdout
        assert "time_call" in result.stdout
    asv("publish")
    assert (repository / "reports/history/index.html").exists()


def test_pytest_benchmark_shows_and_saves_the_error(tmp_path):
    def benchmark(*flags):
        test = f"benchmarks/test_kernels.py::test_kernel[{CASE}-numpy]"
        storage = f"--benchmark-storage={tmp_path}"
        return run(sys.executable, "-m", "pytest", test, storage, *flags, cwd=ROOT).stdout

    assert re.search(r"numpy +0\.5 ULP +0 misrounded +[\d,.]+", benchmark("--benchmark-save=old"))
    (path,) = tmp_path.rglob("*_old.json")
    saved = json.loads(path.read_text())
    figures = saved["benchmarks"][0]["extra_info"]
    assert (figures["case"], figures["misrounded"]) == (CASE, 0)

    figures["misrounded"] = 77
    path.write_text(json.dumps(saved))
    compared = benchmark("--benchmark-compare")
    assert "77 misrounded (0001_old)" in compared
    assert " 0 misrounded (NOW)" in compared
