"""The current GPU: its memory and its launches. All work goes to the current stream."""

import struct
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any, NamedTuple

import cupy
import numpy as np
from numpy.typing import NDArray

from lowp_backends.cuda import compiler
from lowp_backends.cuda.variants import THREADS, VARIANTS

Array = Any
Shape = tuple[int, ...]
Key = tuple[object, ...]


class Gpu(NamedTuple):
    id: int
    architecture: int
    multiprocessors: int
    shared_bytes: int
    """The most that one block may have."""
    threads: int
    registers: int
    """The most of each on one multiprocessor."""


@cache
def _gpu(number: int) -> Gpu:
    device = cupy.cuda.Device(number)
    architecture, facts = int(device.compute_capability), device.attributes
    if reason := compiler.refusal(architecture):
        raise RuntimeError(f"backend 'cuda' cannot run on cuda:{number}: {reason}")
    return Gpu(
        id=number,
        architecture=architecture,
        multiprocessors=facts["MultiProcessorCount"],
        shared_bytes=facts["MaxSharedMemoryPerBlockOptin"],
        threads=facts["MaxThreadsPerMultiProcessor"],
        registers=facts["MaxRegistersPerMultiprocessor"],
    )


def current() -> Gpu:
    return _gpu(cupy.cuda.runtime.getDevice())


def words(*numbers: int) -> bytes:
    return struct.pack(f"{len(numbers)}q", *numbers)


def reals(*numbers: float) -> bytes:
    return struct.pack(f"{len(numbers)}d", *numbers)


def pointers(*arrays: Array | None) -> bytes:
    return words(*(0 if array is None else array.data.ptr for array in arrays))


@cache
def _kernel(key: Key, gpu: Gpu, shared_bytes: int) -> Any:
    kernel = compiler.load(VARIANTS[key], gpu.architecture)
    if shared_bytes:
        kernel.max_dynamic_shared_size_bytes = shared_bytes
    return kernel


@cache
def resident_blocks(key: Key, gpu: Gpu) -> int:
    """How many blocks of this kernel run at once. Registers are handed out in eights."""
    registers = -(-_kernel(key, gpu, 0).num_regs // 8) * 8
    threads = min(gpu.threads, gpu.registers // registers)
    return gpu.multiprocessors * max(threads // VARIANTS[key].threads, 1)


def launch(key: Key, gpu: Gpu, blocks: int, arguments: bytes, shared_bytes: int = 0) -> None:
    """Kernels loop over what their grid does not cover, so it may be of any size."""
    if blocks:
        # CuPy passes an array of one element by value.
        packed = np.frombuffer(arguments, f"V{len(arguments)}")
        grid, block = (min(blocks, 512 * gpu.multiprocessors),), (VARIANTS[key].threads,)
        _kernel(key, gpu, shared_bytes)(grid, block, (packed,), shared_mem=shared_bytes)


def blocks_for(threads: int, size: int = 256) -> int:
    return -(-threads // size)


def team_size(work: int) -> int:
    """The largest power of two that has work for each thread, up to a block."""
    return 1 << min(max(work, 1), THREADS).bit_length() - 1


def empty(shape: Shape, dtype: Any, order: Sequence[int] | None = None) -> Array:
    """With its axes in this order in memory. CuPy makes no float8 array, but it views one."""
    order = range(len(shape)) if order is None else order
    try:
        raw = cupy.empty([shape[axis] for axis in order], f"u{np.dtype(dtype).itemsize}")
    except MemoryError as error:
        raise MemoryError(f"cuda:{current().id} has too little free memory: {error}") from None
    return raw.transpose(sorted(range(len(shape)), key=order.__getitem__)).view(dtype)


def zeros(size: int) -> Array:
    """That many bytes."""
    array = empty((size,), np.uint8)
    array.data.memset_async(0, size)
    return array


def download(x: Array) -> NDArray[Any]:
    """A contiguous array, once the work on the current stream is done."""
    return x.view(f"u{x.itemsize}").get().view(x.dtype)


def overwrite(x: Array, host: NDArray[Any]) -> None:
    x.view(f"u{x.itemsize}").set(host.view(f"u{x.itemsize}"))


def upload(tables: Iterable[NDArray[Any]]) -> tuple[Array, list[int]]:
    """In one copy: the memory, which the caller keeps alive, and each table's address."""
    parts = [table.tobytes().ljust(-(-table.nbytes // 16) * 16, b"\0") for table in tables]
    host = np.frombuffer(b"".join(parts), np.uint8)
    memory = empty(host.shape, np.uint8)
    memory.set(host)
    return memory, (memory.data.ptr + np.cumsum([0, *map(len, parts[:-1])])).tolist()


def share_between_streams() -> None:
    """Call it once a table for a cache is made. Then any stream may read that table, and none is
    still reading the one that it displaces."""
    cupy.cuda.runtime.deviceSynchronize()
