"""Turns off torch's *shortcuts*: TF32, and reductions in 16 bits. This imports torch.

With them, the error of the eager reference would excuse a kernel's. torch has an older and a newer
set of switches for TF32, and refuses to read the older once the two disagree, so both are set. The
newer form a tree, in which a switch that is "none" follows the one above it.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch

_BACKENDS: Any = torch.backends
_NARROW_REDUCTIONS = (
    "allow_fp16_reduced_precision_reduction",
    "allow_bf16_reduced_precision_reduction",
    "allow_fp16_accumulation",
)


def _switch(stack: ExitStack, owner: object, name: str, value: object) -> None:
    with suppress(AttributeError, RuntimeError):  # This torch lacks it, or refuses to read it.
        if (before := getattr(owner, name)) != value:
            setattr(owner, name, value)
            stack.callback(setattr, owner, name, before)


def _newer_switches() -> list[Any]:
    """List the owners of the newer switches, one for each library and kind of op."""
    libraries, kinds = (
        (_BACKENDS.cuda, _BACKENDS.cudnn, _BACKENDS.mkldnn),
        ("matmul", "conv", "rnn"),
    )
    owners = (getattr(library, kind, None) for library in libraries for kind in kinds)
    return [owner for owner in owners if hasattr(owner, "fp32_precision")]


def _own_settings(owners: list[Any]) -> list[str]:
    """Read what each switch is set to, apart from those above it."""
    with ExitStack() as stack:
        for above in (_BACKENDS, _BACKENDS.cudnn):
            _switch(stack, above, "fp32_precision", "none")
        return [owner.fp32_precision for owner in owners]


@contextmanager
def _newer_put_back() -> Iterator[None]:
    """Put back the newer switches, which setting an older one also changes.

    cuDNN's start in a state that torch has no way to set again. They come back as
    `cudnn.allow_tf32 = True` leaves them, as after torch's own `cudnn.flags`.
    """
    owners = _newer_switches()
    in_force, own = [owner.fp32_precision for owner in owners], _own_settings(owners)
    try:
        yield
    finally:
        rows = zip(owners, in_force, own, _own_settings(owners), strict=True)
        for owner, was_in_force, before, now in rows:
            if now != before:
                owner.fp32_precision = before
            if owner.fp32_precision != was_in_force:
                owner.fp32_precision = was_in_force


@contextmanager
def full_precision() -> Iterator[None]:
    """Turn the shortcuts off for a `with` block."""
    with _newer_put_back(), ExitStack() as stack:
        for name in _NARROW_REDUCTIONS:
            _switch(stack, _BACKENDS.cuda.matmul, name, False)
        _switch(stack, _BACKENDS.cudnn, "allow_tf32", False)
        with suppress(RuntimeError):
            if (precision := torch.get_float32_matmul_precision()) != "highest":
                torch.set_float32_matmul_precision("highest")
                stack.callback(torch.set_float32_matmul_precision, precision)
        for owner in _newer_switches():
            if owner.fp32_precision not in ("none", "ieee"):
                owner.fp32_precision = "ieee"
        yield
