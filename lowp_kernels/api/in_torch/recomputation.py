"""Makes the backward pass repeat a computation under the `lk.exact()` blocks that it first ran in.

Such a block is a torch function mode that sends torch's calls to our ops.

Activation checkpointing runs a function again during the backward pass. By then the block may have
ended, and even inside it torch suspends a function mode while `backward()` runs. torch restores
autocast and the random state for that second run, and has no hook for other state. So while a block
is open, two of torch's classes are patched to note the open blocks on each new instance:

- the node of a `torch.autograd.Function`, which is what reentrant checkpointing is, whether it is
  torch's own or another library's
- the frame of a checkpoint with `use_reentrant=False`
"""

import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch.autograd.function import BackwardCFunction
from torch.overrides import TorchFunctionMode
from torch.utils.checkpoint import _CheckpointFrame

_NEVER_RECOMPUTING = ("lowp_kernels.", "torch._")
"""The modules of our own autograd functions, and of those that torch's transforms generate."""

_lock = threading.Lock()
_watchers = 0


class RememberedMode(TorchFunctionMode):
    """A function mode that comes back for a recomputation, if it was entered while `watching`."""


_mode_stack: Callable[[], list[object]] = torch.overrides._get_current_function_mode_stack
"""Lists this thread's function modes, from the outermost."""


def _set_mode_stack(modes: Sequence[object]) -> None:
    for _ in range(torch._C._len_torch_function_stack()):
        torch._C._pop_torch_function_stack()
    for mode in modes:
        torch._C._push_on_torch_function_stack(mode)


def _remembered_modes() -> list[RememberedMode]:
    return [mode for mode in _mode_stack() if isinstance(mode, RememberedMode)]


def _run_under(
    modes: Sequence[RememberedMode], function: Callable[..., object], *args: object
) -> object:
    """Call the function with `modes` in place of the remembered modes that are active now."""
    stack = _mode_stack()
    _set_mode_stack([*(mode for mode in stack if not isinstance(mode, RememberedMode)), *modes])
    try:
        with watching():  # A recomputed function may hold further checkpoints.
            return function(*args)
    finally:
        _set_mode_stack(stack)


def _init_node(node: Any) -> None:
    """Make a new autograd node run its backward under the modes of its forward."""
    modes = _remembered_modes()
    if not modes or node._forward_cls.__module__.startswith(_NEVER_RECOMPUTING):
        return
    weak_node = weakref.ref(node)  # A cycle would keep the saved tensors alive.

    def run_backward(method: Callable[..., object], *grads: object) -> object:
        return _run_under(modes, method, weak_node(), *grads)

    for name in ("apply", "apply_boxed"):  # torch runs a node's backward through one of these.
        if method := getattr(type(node), name, None):
            setattr(node, name, partial(run_backward, method))


def _set_recompute_fn(frame: object, function: Callable[..., None]) -> None:
    """Store the function with its modes, where torch also finds it after `watching` has ended."""
    modes = _remembered_modes()
    vars(frame)["recompute_fn"] = partial(_run_under, modes, function) if modes else function


def _get_recompute_fn(frame: object) -> Callable[..., object]:
    """Hide the modes that are active now, which a checkpoint from outside the block never had."""
    return partial(_run_under, [], vars(frame)["recompute_fn"])


_ADDED_ATTRIBUTES = (
    (BackwardCFunction, "__init__", _init_node),
    (_CheckpointFrame, "recompute_fn", property(_get_recompute_fn, _set_recompute_fn)),
)
"""What `watching` sets on torch's classes. Neither class has such an attribute itself."""


@contextmanager
def watching() -> Iterator[None]:
    """Let new checkpoints note their modes. The last watcher to end leaves torch as it was."""
    global _watchers
    with _lock:
        if not _watchers:
            for owner, name, value in _ADDED_ATTRIBUTES:
                setattr(owner, name, value)
        _watchers += 1
    try:
        yield
    finally:
        with _lock:
            _watchers -= 1
            if not _watchers:
                for owner, name, _ in _ADDED_ATTRIBUTES:
                    delattr(owner, name)
