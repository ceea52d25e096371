"""The measurement of peak memory. Expected values are the sizes of what each call allocates."""

import ctypes
import threading

import memray
import numpy as np
import pytest
import torch

import lowp_kernels as lk
from lowp_kernels.measure import peak_memory
from lowp_kernels.measure.peak_memory import measure_peak
from tests.harness.conftest import SMALL
from tests.project.conftest import run

MIB = 1 << 20
ARRAY, TENSOR = np.ones(MIB // 2, np.float16), torch.ones(MIB // 2, dtype=torch.float16)
LIBRARY = """
#include <stdlib.h>
#include <sys/mman.h>
void* volatile blocks[3];
void hold(size_t size) {
  blocks[0] = malloc(size);
  blocks[1] = aligned_alloc(64, size);
  blocks[2] = mmap(0, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  free(blocks[0]), free(blocks[1]), munmap(blocks[2], size);
}
"""


def about(mebibytes):
    return pytest.approx(mebibytes * MIB, abs=48 << 10)


@pytest.mark.parametrize(
    ("call", "mebibytes"),
    [
        pytest.param(lambda: ARRAY[::2], 0, id="a view"),
        pytest.param(lambda: ARRAY + ARRAY, 1, id="a result"),
        pytest.param(lambda: ARRAY.astype("f4").astype("f2"), 3, id="a float32 temporary"),
        pytest.param(lambda: TENSOR.float().half(), 3, id="the same in torch"),
        pytest.param(lambda: [ARRAY.copy().size for _ in range(9)], 1, id="one after another"),
    ],
)
def test_the_peak_is_what_a_call_holds_at_once(call, mebibytes):
    call()
    assert measure_peak(call, call).most == about(mebibytes)


def test_a_c_librarys_allocations_count_even_if_never_touched(tmp_path):
    (tmp_path / "hold.c").write_text(LIBRARY)
    run("cc", "-shared", "-fPIC", "hold.c", "-o", "hold.so", cwd=tmp_path)
    hold = ctypes.CDLL(tmp_path / "hold.so").hold
    assert measure_peak(lambda: hold(ctypes.c_size_t(MIB))).most == about(3)


def test_what_another_thread_holds_counts_but_not_towards_the_least():
    def call():
        own = np.empty(2 * MIB, np.uint8)
        (helper := threading.Thread(target=ARRAY.copy)).start()
        helper.join()
        return own

    assert measure_peak(call) == (about(3), about(2))


def test_a_table_that_grows_once_does_not_count_but_a_leak_does():
    table, leaked = [], []
    assert measure_peak(lambda: table or table.append(ARRAY.copy())).most == about(0)
    assert measure_peak(lambda: leaked.append(ARRAY.copy())).most == about(1)


def test_one_calls_garbage_is_not_the_next_ones():
    def call():
        cycle = [ARRAY.copy()]
        cycle.append(cycle)

    assert measure_peak(call, call).most == about(1)


def test_a_calls_own_error_is_not_swallowed():
    def call():
        raise RuntimeError("the kernel's")

    with pytest.raises(RuntimeError, match="the kernel's"):
        measure_peak(call)


def test_there_is_no_figure_where_allocations_cannot_be_seen(tmp_path, monkeypatch):
    with memray.Tracker(tmp_path / "another"):
        assert measure_peak(ARRAY.copy) is None
    monkeypatch.setattr(torch, "empty", lambda *_, **__: TENSOR)  # As if from a pool of its own.
    monkeypatch.setattr(
        peak_memory, "_are_tensors_hidden", peak_memory._are_tensors_hidden.__wrapped__
    )
    assert measure_peak(TENSOR.clone) is None


def test_compare_records_and_shows_the_peak(compare, plugin):
    body = "np.empty(3 << 20, 'u1'); return x.sum(axis)"
    result = compare(*SMALL, *plugin(body))
    assert result.records[0]["peak_bytes"] == about(3)
    assert " 3.00 MiB " in result.stdout
    assert lk.load_results("out/run.json")["peak_bytes"].tolist() == [about(3)]
