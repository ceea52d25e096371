"""From a public function's arguments to a kernel's result."""

import sys
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache, partial
from os import PathLike
from typing import Any

import numpy as np

from lowp_kernels import arrays, devices
from lowp_kernels.formats import dtype_name
from lowp_kernels.ops.definition import Call, Op, Shape
from lowp_kernels.ops.operands import operand_of, pair_of
from lowp_kernels.plugin._backend import (
    ACCURACIES,
    Backend,
    UnavailableError,
    UnsupportedError,
    choose_kernel,
)
from lowp_kernels.plugin._discovery import installed, load, locate
from lowp_kernels.support.names import choose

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


def bind_kernel(backend: Backend, op: Op, dtype: str, call: Call, accuracy: str | None) -> Runner:
    """The kernel with its options filled in. It takes and returns the backend's kind of array."""
    kernel = choose_kernel(backend.name, backend._kernels, op.name, dtype, call, accuracy)
    options = {name: call.options[name] for name in kernel.options}
    for name, value in options.items():
        if backend.arrays == "torch" and isinstance(value, np.dtype):
            options[name] = arrays.torch_dtype(value.name)
        elif backend.arrays == "torch" and isinstance(value, np.ndarray):
            on_gpu = backend._takes_gpu_arrays
            options[name] = (
                devices.to_gpu(value, "torch") if on_gpu else arrays.numpy_to_tensor(value)
            )
    return partial(backend._functions[op.name, dtype, kernel.accuracy], **options)


def _first_default(
    op: Op, dtype: str, call: Call, accuracy: str, on_gpu: bool
) -> tuple[Backend, Runner]:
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
                return backend, bind_kernel(backend, op, dtype, call, accuracy)
        except (UnavailableError, UnsupportedError) as error:
            reasons.append(str(error))
    why = "; ".join(reasons) or f"none runs on the {'GPU' if on_gpu else 'CPU'}"
    raise UnsupportedError(f"no default backend serves this call: {why}")


def _chain(before: Runner | None, kernel: Runner, after: Sequence[Runner]) -> Runner:
    def run_steps(*operands: Any) -> Any:
        result = kernel(*map(before, operands)) if before else kernel(*operands)
        for step in after:
            result = step(result)
        return result

    return run_steps if before or after else kernel


def _through_gpu(kernel: Runner, kind: str, each: Callable[[Runner], Runner]) -> Runner:
    def run_there(*operands: Any) -> Any:
        lead = next((x for x in operands if devices.gpu_of(x) is not None), operands[0])
        with devices.on_device_of(lead, kind):
            result = kernel(*(devices.to_gpu(x, kind) for x in operands))
            return each(partial(devices.like, x=lead))(result)

    return run_there


def _plan(
    op: Op, dtype: Any, shape: Shape, gpu: int | None, backend: Any, accuracy: Any, *arguments: Any
) -> Runner:
    call = op.bind(dtype, tuple(shape), *arguments)
    name = dtype_name(dtype)
    if accuracy is not None:
        accuracy = choose("accuracy", accuracy, ACCURACIES)
    if backend is None:
        backend, kernel = _first_default(op, name, call, accuracy or "exact", gpu is not None)
    else:
        backend = load(backend)
        kernel = bind_kernel(backend, op, name, call, accuracy)
    if gpu is not None and not backend._takes_gpu_arrays:
        raise UnsupportedError(
            f"the input is on cuda:{gpu}, and backend {backend.name!r} takes arrays on the CPU: "
            "copy it there, or name a backend for the GPU, such as 'cuda' or 'torch-cuda'"
        )

    def each(convert: Runner) -> Runner:
        several = call.options.get("return_indices")
        return (lambda results: tuple(map(convert, results))) if several else convert

    is_tensor, after = not isinstance(dtype, np.dtype), []
    before: Runner | None = None
    if backend._takes_gpu_arrays:
        kernel = _through_gpu(kernel, backend.arrays, each)
    elif backend.arrays == "numpy" and is_tensor:
        before, after = arrays.tensor_to_numpy, [each(np.asarray), each(arrays.share_with_torch)]
    elif backend.arrays == "torch" and not is_tensor:
        before, after = arrays.numpy_to_tensor, [each(arrays.tensor_to_numpy)]
    if call.shape != call.kernel_shape:
        after.append(lambda result: result.reshape(call.shape))
    if not is_tensor and gpu is None and call.shape == () and call.gives_scalar:
        after.append(lambda result: result[()])
    return _chain(before, kernel, after)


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


def _find_plan(*arguments: Any) -> Runner:
    try:
        return _cached_plan(*arguments)
    except TypeError:
        pass  # An argument cannot be hashed, or is wrong and raises again below.
    return _plan(*arguments)


def run(op: Op, x: Any, backend: Any, accuracy: Any, *arguments: Any) -> Any:
    gpu = None
    if type(x) is not np.ndarray or not x.dtype.isnative:
        if not arrays.is_tensor(x):
            gpu = devices.gpu_of(x)
            x = operand_of(op, x) if gpu is None else x
        elif (compiler := sys.modules["torch"].compiler).is_dynamo_compiling():
            # torch.compile would rewrite a kernel's NumPy calls as its own, inexact ones.
            return compiler.disable(run)(op, x, backend, accuracy, *arguments)
        else:
            x = _checked_tensor(op, op.operands[0], x)
            gpu = x.device.index if x.is_cuda else None
    return _find_plan(op, x.dtype, x.shape, gpu, backend, accuracy, *arguments)(x)


def _left_on_gpu(x: Any, name: str) -> Any:
    return arrays.as_numpy(x, name) if devices.gpu_of(x) is None else x


def _common_gpu(op: Op, a: Any, b: Any) -> int | None:
    """A number on the host goes with an array anywhere."""
    numbers = [devices.gpu_of(x) for x in (a, b)]
    if len({n for n, x in zip(numbers, (a, b), strict=True) if n is not None or x.ndim}) > 1:
        places = ("the CPU" if number is None else f"cuda:{number}" for number in numbers)
        both = " and ".join(map("{} is on {}".format, op.operands, places))
        raise ValueError(f"{op.name} takes operands on one device, but {both}")
    return numbers[0] if numbers[0] is not None else numbers[1]


def run_on_pair(op: Op, a: Any, b: Any, backend: Any, accuracy: Any, *arguments: Any) -> Any:
    """The result is a tensor if either operand is one."""
    gpu = None
    if not (type(a) is type(b) is np.ndarray and a.dtype == b.dtype and a.dtype.isnative):
        has_tensor = arrays.is_tensor(a) or arrays.is_tensor(b)
        if has_tensor and (arrays.is_cupy(a) or arrays.is_cupy(b)):
            raise TypeError(f"{op.name} cannot mix a tensor and a CuPy array: their streams differ")
        if has_tensor:
            if (compiler := sys.modules["torch"].compiler).is_dynamo_compiling():
                return compiler.disable(run_on_pair)(op, a, b, backend, accuracy, *arguments)
            named = zip(op.operands, (a, b), strict=True)
            a, b = (_checked_tensor(op, n, x) if arrays.is_tensor(x) else x for n, x in named)
        if not (arrays.is_tensor(a) and arrays.is_tensor(b) and a.dtype == b.dtype):
            a, b = pair_of(op, a, b, _left_on_gpu)
        gpu = _common_gpu(op, a, b)
        if has_tensor and gpu is None and not arrays.is_tensor(a):
            a, b = map(arrays.numpy_to_tensor, (a, b))
    return _find_plan(op, a.dtype, a.shape, gpu, backend, accuracy, tuple(b.shape), *arguments)(
        a, b
    )
