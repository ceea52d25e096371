"""`exact`, which sends a model's own calls to our kernels."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from lowp_kernels.plugin._discovery import load
from lowp_kernels.plugin._dispatch import BackendChoice

__all__ = ["exact"]


@dataclass(frozen=True)
class Calls:
    """How often each of torch's functions was called."""

    replaced: Counter[str] = field(default_factory=Counter)
    left_alone: Counter[str] = field(default_factory=Counter)
    """Where we have the function but could not take the call, the reason follows its name."""

    def __str__(self) -> str:
        lines = []
        for title, calls in (("replaced", self.replaced), ("left alone", self.left_alone)):
            lines += [f"{title}:", *(f"{count:7}  {name}" for name, count in sorted(calls.items()))]
        return "\n".join(lines)


@contextmanager
def exact(backend: BackendChoice = None) -> Iterator[Calls]:
    """Run torch's layers, sums and math functions on our kernels, within the block on this thread.

    It warns once for each function that we have but must leave to torch, as for a tensor subclass.

    Args:
        backend: The backend to run on. None tries the default ones.

    Returns:
        A context manager, which gives the counts of the calls `replaced` and `left_alone`.

    Example:
        >>> import torch
        >>> with lk.exact() as calls:
        ...     torch.tensor([2.0**30, 1, -2.0**30]).sum()
        tensor(1.)
        >>> calls.replaced
        Counter({'torch.Tensor.sum': 1})
    """
    from lowp_kernels.api.in_torch.recomputation import watching
    from lowp_kernels.api.in_torch.redirect import Redirect

    if backend is not None:
        load(backend)  # A wrong name must not read as a reason to leave every call alone.
    calls = Calls()
    with watching(), Redirect(backend, calls.replaced, calls.left_alone):
        yield calls
