"""Keeps a reference's `torch.finfo(x.dtype)` the same when `lk.check` runs it again in float64.

Code makes masks and epsilons from those constants, so with float64's it would be another function.
"""

import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from unittest.mock import patch


class FormatConstants:
    """What `torch.finfo` answered in one function's first run, which is in its narrow formats."""

    def __init__(self) -> None:
        self._first: dict[tuple[str, int, int], object] = {}
        """By the file and line that asked, and by how often that line had asked in the run."""

    @contextmanager
    def as_in_the_first_run(self) -> Iterator[None]:
        """Patch `torch.finfo` for one run, so that it repeats the answers of the first."""
        if not (torch := sys.modules.get("torch")):
            yield
            return
        # The run may import torch._dynamo, whose tables must hold the real finfo and not the patch.
        import_module("torch._dynamo")
        finfo = torch.finfo
        counts: Counter[tuple[str, int]] = Counter()

        def remembered(*arguments: object, **options: object) -> object:
            answer = finfo(*arguments, **options)
            if torch.finfo is not remembered:  # Some module kept the patch beyond the run.
                return answer
            caller = sys._getframe(1)
            line = caller.f_code.co_filename, caller.f_lineno
            counts[line] += 1
            return self._first.setdefault((*line, counts[line]), answer)

        with patch.object(torch, "finfo", remembered):
            yield
