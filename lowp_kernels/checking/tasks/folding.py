"""Gives a model its weights while its `__init__` runs, so that what it computes from them is right.

A *source* is a parameter or buffer with values of its own, even in a layer that `__init__` drops.
A tensor is *derived* if it was computed from a source, as a transposed or folded weight is. One
build finds the sources, and a second fills each of them just before it is first read.
"""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch._ops import OpOverload
from torch.nn.modules import module as hooks
from torch.utils._python_dispatch import TorchDispatchMode

from lowp_kernels.accuracy.torch_ops import name_of, tensors_in
from lowp_kernels.checking.eager import storage_of


class WatchedBuild(TorchDispatchMode):
    """One call of `build`. The `values` are for the sources, by their order of registration."""

    def __init__(self, build: Callable[[], nn.Module], values: Mapping[int, Tensor]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._values = dict(values)
        self._sources: list[tuple[nn.Module, str, Tensor]] = []
        self._numbers: dict[int, int] = {}
        """By storage, each source's place in the list."""
        self.derived: dict[int, Tensor] = {}
        """By storage. The tensors are kept, so that no other gets the number of one."""
        with (
            hooks.register_module_parameter_registration_hook(self._register),
            hooks.register_module_buffer_registration_hook(self._register),
            self,
        ):
            self.model = build()
        for number in list(self._values):  # A view of a source needs its values too.
            self._fill(number)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Skipping it would import it, which takes seconds.

    def _register(self, module: nn.Module, name: str, x: Tensor | None) -> None:
        if x is not None and storage_of(x) not in self._numbers | self.derived:
            self._numbers[storage_of(x)] = len(self._sources)
            self._sources.append((module, name, x.data))

    def _fill(self, number: int | None) -> None:
        if number in self._values:
            self._sources[number][2].copy_(self._values.pop(number))

    def sources(self) -> dict[str, Tensor]:
        """Give the sources in order, under their names in the model where they still have one."""
        prefixes = {id(x): name for name, x in self.model.named_modules()}
        named = {}
        for number, (module, key, x) in enumerate(self._sources):
            name = f"{prefixes.get(id(module), '')}.{key}".lstrip(".").replace("_orig_mod.", "")
            is_kept = id(module) in prefixes and name not in named
            named[name if is_kept else f"{key} #{number}"] = x
        return named

    def __torch_dispatch__(
        self, func: OpOverload, types: object, args: Any = (), kwargs: Any = None
    ) -> object:
        given, name = tensors_in((args, kwargs)), name_of(func)
        # An op in place on one weight alone, such as `mul_(0.02)`, is a step of its initialization.
        others = set(map(storage_of, given[1:] if func._schema.is_mutable else given))
        takes_only_shapes = func.is_view or name.endswith("_like") or name.startswith("new_")
        if takes_only_shapes or not any(x in self._numbers or x in self.derived for x in others):
            return func(*args, **kwargs or {})
        with torch.no_grad():
            for x in given:
                self._fill(self._numbers.get(storage_of(x)))
        result = func(*args, **kwargs or {})
        self.derived |= {storage_of(x): x for x in tensors_in(result)}
        return result
