"""From a public function's arguments to a kernel's result."""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache, partial
from os import PathLike
from typing import Any

import numpy as np

from lowp_kernels.numbers import arrays, devices
from lowp_kernels.numbers.quantized import parts_of
from lowp_kernels.numbers.trees import map_leaves
from lowp_kernels.ops.arguments import as_operands, has_quantized, unquantized
from lowp_kernels.ops.op import Call, Op
from lowp_kernels.plugin._backend import ACCURACIES, Backend, UnavailableError, UnsupportedError
from lowp_kernels.plugin._discovery import installed, load, locate
from lowp_kernels.plugin._kernel import BoundKernel
from lowp_kernels.support.names import choose, listing

Runner = Callable[..., Any]
BackendChoice = str | PathLike[str] | Backend | None

_FACTORY_DEFAULTS = ("cuda", "cpp", "numpy")
_defaults: tuple[str | Backend, ...] = _FACTORY_DEFAULTS


def get_default_backends() -> list[str | Backend]:
    """The backends that are tried, in order, when a call names none."""
    return list(_defaults)


def set_default_backends(backends: Iterable[str | Backend] | None) -> None:
    """Set the backends that are tried when a call names none. None restores the default."""
    global _defaults
    if isinstance(backends, str) or not isinstance(backends, Iterable | None):
        raise TypeError(f"backends must be a list of backends or None, not {backends!r}")
    chosen = tuple(
        backend if isinstance(backend, Backend) or backend in _FACTORY_DEFAULTS else locate(backend)
        for backend in (_FACTORY_DEFAULTS if backends is None else backends)
    )
    if not chosen:
        raise ValueError("backends must name at least one backend")
    _defaults = chosen
    _cached_plan.cache_clear()


def _first_default(op: Op, call: Call, accuracy: str, on_gpu: bool) -> BoundKernel:
    reasons = []
    for candidate in _defaults:
        if candidate in _FACTORY_DEFAULTS and (candidate == "cuda") != on_gpu:
            continue  # It is not even loaded: that would start CUDA in a process that may fork.
        if candidate in _FACTORY_DEFAULTS and candidate not in installed():
            reasons.append(f"backend {candidate!r} is not installed")
            continue
        try:
            backend = load(candidate)
            if backend._takes_gpu_arrays == on_gpu:
                return BoundKernel(backend, op, call, accuracy)
        except (UnavailableError, UnsupportedError) as error:
            reasons.append(str(error))
    why = "; ".join(reasons) or f"none runs on the {'GPU' if on_gpu else 'CPU'}"
    raise UnsupportedError(f"no default backend serves this call: {why}")


def _converting(kernel: BoundKernel, before: Runner | None, after: Sequence[Runner]) -> Runner:
    """`before` converts each operand, and the steps of `after` each result."""
    function, has_several = kernel.function, len(kernel.call.results) > 1

    if before and kernel.op.quantized:
        before = partial(map_leaves, before)

    def convert(result: Any) -> Any:
        for step in after:
            result = step(result)
        return result

    def run_steps(*operands: Any) -> Any:
        found = function(*map(before, operands)) if before else function(*operands)
        if has_several or type(found) is tuple:
            return tuple(map(convert, kernel.split(found)))
        return convert(found)

    return run_steps if before or after or has_several else function


def _through_gpu(kernel: BoundKernel, after: Sequence[Runner]) -> Runner:
    def run_there(*operands: Any) -> Any:
        held = [parts_of(x)[0] for x in operands]
        lead = next((x for x in held if devices.gpu_of(x) is not None), held[0])
        steps: list[Runner] = [partial(devices.like, x=lead), *after]
        with devices.on_device_of(lead, kernel.backend.arrays):
            return _converting(kernel, kernel.argument, steps)(*operands)

    return run_there


def _plan(
    op: Op, operands: Sequence[Any], gpu: int | None, backend: Any, accuracy: Any, *arguments: Any
) -> Runner:
    """`operands` has the format and the shape of each."""
    call = op.bind(operands, *arguments)
    if accuracy is not None:
        accuracy = choose("accuracy", accuracy, ACCURACIES)
    if backend is None:
        kernel = _first_default(op, call, accuracy or "exact", gpu is not None)
    else:
        kernel = BoundKernel(load(backend), op, call, accuracy)
    backend, is_tensor = kernel.backend, not isinstance(operands[0][0], np.dtype)
    if is_tensor and not arrays.torch_has(stored := call.format.dtype.name):
        raise UnsupportedError(
            f"torch has no type for one value of {stored}: pass a NumPy array, or use lk.quantize"
        )
    after: list[Runner] = []
    if call.reshapes:
        after.append(lambda result: result.reshape(call.shape))
    if call.gives_scalar and call.shape == () and not is_tensor and gpu is None:
        after.append(lambda result: result[()])
    if backend._takes_gpu_arrays:
        return _through_gpu(kernel, after)
    if gpu is not None:
        raise UnsupportedError(
            f"the input is on cuda:{gpu}, and backend {backend.name!r} takes arrays on the CPU: "
            "copy it there, or name a backend for the GPU, such as 'cuda' or 'torch-cuda'"
        )
    if backend.arrays == "numpy" and is_tensor:
        steps: list[Runner] = [np.asarray, arrays.share_with_torch, *after]
        general = _converting(kernel, arrays.tensor_to_numpy, steps)
        if backend._on_tensors and len(call.results) == 1:
            return backend._on_tensors(_converting(kernel, None, after), general)
        return general
    if backend.arrays == "torch" and not is_tensor:
        return _converting(kernel, kernel.argument, [arrays.tensor_to_numpy, *after])
    return _converting(kernel, None, after)


# Checking arguments costs several times what a small kernel does, so it is done once per shape.
_cached_plan = lru_cache(maxsize=1024, typed=True)(_plan)


def _checked_tensor(op: Op, name: str, x: Any) -> Any:
    import torch

    if x.layout is not torch.strided or x.is_nested:
        raise TypeError(f"{name} must be a dense tensor")
    if not (x.is_cpu or x.is_cuda):
        raise UnsupportedError(f"{name} is on {x.device}, and kernels run on the CPU and on CUDA")
    if arrays.carries_derivative(x):
        raise ValueError(f"{name} needs a gradient, and {op.name} has none: pass {name}.detach()")
    if torch.jit.is_tracing():  # type: ignore[attr-defined, no-untyped-call]
        raise UnsupportedError(
            f"torch.jit.trace would record the result of {op.name} as a constant"
        )
    if x.requires_grad:
        x = x.detach()
    return x.resolve_neg() if x.is_neg() else x


def _left_on_gpu(x: Any, name: str) -> Any:
    return arrays.as_numpy(x, name) if devices.gpu_of(x) is None else x


def _common_gpu(op: Op, operands: Sequence[Any]) -> int | None:
    """A number on the host goes with an array anywhere."""
    numbers = list(map(devices.gpu_of, operands))
    used = {n for n, x in zip(numbers, operands, strict=True) if n is not None or x.ndim}
    if len(used) > 1:
        places = ("the CPU" if number is None else f"cuda:{number}" for number in numbers)
        each = listing(map("{} is on {}".format, op.operands, places))
        raise ValueError(f"{op.name} takes operands on one device, but {each}")
    return next(iter(used), None)


def _of_one_kind(op: Op, given: Sequence[Any]) -> tuple[Sequence[Any], int | None]:
    """The operands as arrays, or as tensors if any is one, and the number of their GPU."""
    checked, on_cpu = list(given), 0
    for index, x in enumerate(given):
        if arrays.is_tensor(x):
            checked[index] = _checked_tensor(op, op.operands[index], x)
            on_cpu += x.is_cpu
    if on_cpu == len(given) and op.quantized != "takes":
        return checked, None
    held = [parts_of(x)[0] for x in given]
    has_tensor = any(map(arrays.is_tensor, held))
    if has_tensor and any(map(arrays.is_cupy, held)):
        raise TypeError(f"{op.name} cannot mix a tensor and a CuPy array: their streams differ")
    operands = as_operands(op, checked, _left_on_gpu)
    if (gpu := _common_gpu(op, [parts_of(x)[0] for x in operands])) is None and has_tensor:
        for name, x in zip(op.operands, operands, strict=True):
            op.format_of(name, x.dtype)  # Or else torch would be the one to complain.
        operands = [map_leaves(_as_tensor, x) for x in operands]
    return operands, gpu


def _as_tensor(x: Any) -> Any:
    return x if arrays.is_tensor(x) else arrays.numpy_to_tensor(x)


def _run_unquantized(
    op: Op, given: Sequence[Any], backend: Any, accuracy: Any, options: Any
) -> Any:
    pairs = zip(op.operands, given, strict=True)
    checked = [_checked_tensor(op, name, x) if arrays.is_tensor(x) else x for name, x in pairs]
    operands, options = unquantized(op, checked, options)
    held = [parts_of(x)[0] for x in given]
    lead = max(held, key=lambda x: (devices.gpu_of(x) is not None, arrays.is_tensor(x)))
    with devices.on_device_of(lead, "torch" if arrays.is_tensor(lead) else "cupy"):
        operands = [devices.like(x, lead) for x in operands]
    return run(op, operands, backend, accuracy, *options)


def run(op: Op, operands: Sequence[Any], backend: Any, accuracy: Any, *arguments: Any) -> Any:
    """Call the op's kernel. `arguments` are the values of its options, in order."""
    if op.unquantize and has_quantized(op, operands):
        return _run_unquantized(op, operands, backend, accuracy, arguments)
    return run_checked(op, *_of_one_kind(op, operands), backend, accuracy, arguments)


def run_checked(
    op: Op, operands: Sequence[Any], gpu: int | None, backend: Any, accuracy: Any, arguments: Any
) -> Any:
    """The same for operands that are all plain arrays, or all plain tensors."""
    described: tuple[Any, ...] = ()
    for x in operands:
        described += ((x.dtype, x.shape),)
    try:
        plan = _cached_plan(op, described, gpu, backend, accuracy, *arguments)
    except TypeError:
        plan = None  # An argument cannot be hashed, or is wrong and raises again below.
    return (plan or _plan(op, described, gpu, backend, accuracy, *arguments))(*operands)
