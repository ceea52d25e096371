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

    `backend` is the one to use, and None stands for the default backends. The block gives the
    counts of the calls that were `replaced`, and of those `left_alone`. It warns once for each
    function that we have but had to leave to torch, as for a tensor subclass or float64.

        with lk.exact() as calls:
            logits = model(tokens)
        print(calls)
    """
    from lowp_kernels.api.in_torch.recomputation import watching
    from lowp_kernels.api.in_torch.redirect import Redirect

    if backend is not None:
        load(backend)  # A wrong name must not read as a reason to leave every call alone.
    calls = Calls()
    with watching(), Redirect(backend, calls.replaced, calls.left_alone):
        yield calls
