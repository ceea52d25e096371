"""Keeps `torch.finfo(x.dtype)` in a reference's float64 run what it was in its own formats."""

import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any
from unittest.mock import patch


class FormatConstants:
    """Masks and epsilons are made from them, so with float64's it would be another function."""

    def __init__(self) -> None:
        self._first: dict[tuple[Any, ...], Any] = {}
        """By the line that asked, and by how often it had asked before."""

    @contextmanager
    def as_in_the_first_run(self) -> Iterator[None]:
        if not (torch := sys.modules.get("torch")):
            yield
            return
        # A dispatch mode imports it anyway. Its tables must get the real finfo.
        import_module("torch._dynamo")
        finfo, counts = torch.finfo, Counter[Any]()

        def remembered(*arguments: Any, **options: Any) -> Any:
            found, caller = finfo(*arguments, **options), sys._getframe(1)
            if torch.finfo is not remembered:  # Some module has kept it.
                return found
            line = caller.f_code.co_filename, caller.f_lineno
            counts[line] += 1
            return self._first.setdefault((*line, counts[line]), found)

        with patch.object(torch, "finfo", remembered):
            yield
