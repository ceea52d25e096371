"""Gives a test the same random numbers in every commit and process, whatever ran before it."""

import copy
import random
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

import numpy as np

_SEED = 0


def seed_everything() -> None:
    """Seed the global generators, and those that NumPy will make with no seed."""
    random.seed(_SEED)
    np.random.seed(_SEED)
    # This is where `default_rng()` gets its entropy from.
    np.random.bit_generator.randbits = random.Random(_SEED).getrandbits  # type: ignore[attr-defined]
    if torch := sys.modules.get("torch"):
        torch.manual_seed(_SEED)


class SeedsTorchOnImport:
    """A finder for `sys.meta_path`. A test's file may import torch and draw from it at once."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != "torch" or not (spec := PathFinder.find_spec(name)):
            return None
        loader: Any = spec.loader
        run_module = loader.exec_module

        def run_and_seed(torch: Any) -> None:
            run_module(torch)
            torch.manual_seed(_SEED)

        loader.exec_module = run_and_seed
        return spec


def _rewind(x: Any) -> Callable[[], object] | None:
    """Give a function that puts x back to its present state, if x is a random generator."""
    kind = type(x)  # `isinstance` would ask a proxy or a lazy module for its class.
    if issubclass(kind, np.random.Generator):
        return partial(setattr, x.bit_generator, "state", copy.deepcopy(x.bit_generator.state))
    if kind is random.Random:
        return partial(x.setstate, x.getstate())
    if kind in (np.random.RandomState, getattr(sys.modules.get("torch"), "Generator", None)):
        return partial(x.set_state, x.get_state())
    return None


def rewinds_of(holders: Iterable[object]) -> Iterator[Callable[[], object]]:
    """Yield a function for each generator that these modules and classes hold, to put it back."""
    for holder in holders:
        yield from filter(None, map(_rewind, list(vars(holder).values())))
