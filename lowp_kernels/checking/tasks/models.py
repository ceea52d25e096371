"""Builds the two models of `lowp check`, and gives the solution the task's weights and modes.

The *task* is the reference model, and the *solution* the one to judge. A *weight* is any tensor
that a model holds. It is *registered* if `state_dict` has it, and otherwise *plain*.
"""

import random
from collections.abc import Callable, Mapping
from types import ModuleType

import numpy as np
import torch
from torch import Tensor, nn

from lowp_kernels.checking.eager import storage_of
from lowp_kernels.checking.holdings import Holdings
from lowp_kernels.checking.pairing import pair_weights
from lowp_kernels.checking.tasks.folding import WatchedBuild
from lowp_kernels.checking.tasks.setup import Loaded, Mode, Setup, Way
from lowp_kernels.numbers.arrays import numpy_to_tensor
from lowp_kernels.numbers.formats import Array
from lowp_kernels.support.names import some_of

_COMPILED = "_orig_mod"
"""torch.compile's wrapper adds this part to the names of all that is inside it."""


def seed_all(number: int) -> None:
    for seed in (random.seed, np.random.seed, torch.manual_seed):
        seed(number)


def construct(kind: Callable[..., nn.Module], task_file: ModuleType) -> nn.Module:
    """Make a model from the task's arguments, under the one seed that all models get."""
    seed_all(0)
    arguments = task_file.get_init_inputs()
    seed_all(0)
    return kind(*arguments)


def _plain_name(name: str) -> str:
    return ".".join(part for part in name.split(".") if part != _COMPILED)


def registered_weights(model: nn.Module) -> dict[str, Tensor]:
    weights = model.state_dict(keep_vars=True).items()
    return {_plain_name(name): x for name, x in weights if isinstance(x, Tensor)}


def plain_weights(model: nn.Module) -> dict[str, Tensor]:
    holdings, registered = Holdings(model), set(map(id, registered_weights(model).values()))
    return {
        name: x
        for name, x in holdings.arrays.items()
        if isinstance(x, Tensor) and id(x) not in registered
        if holdings.places[name].in_object and not holdings.places[name].in_tensor
    }


def _convert(x: Tensor, device: str, dtype: torch.dtype) -> None:
    """Move a plain weight in place. Any format but torch's default was chosen, and so stays."""
    x.data = x.data.to(device, dtype if x.dtype == torch.float32 else x.dtype)


def converted(model: nn.Module, device: str, dtype: torch.dtype) -> nn.Module:
    """Give a model the device and the format, also in the plain weights that `to` passes over."""
    for x in plain_weights(model.to(device, dtype)).values():
        _convert(x, device, dtype)
    return model


def modes_of(model: nn.Module) -> dict[str, Mode]:
    modules = model.named_modules()
    return {_plain_name(name): Mode(type(x).__name__, x.training) for name, x in modules}


def _set_modes(model: nn.Module, modes: Mapping[str, Mode]) -> None:
    """Give each submodule the mode of the task's of its name, or else of its class and order.

    Any other is in training mode only if it was built so, and its parent is in that mode too.
    """
    own = modes_of(model)
    spare = [mode for name, mode in modes.items() if name not in own]
    for full_name, module in model.named_modules():  # Parents come first, and set their children.
        name = _plain_name(full_name)
        mode = modes.get(name) or next((x for x in spare if x.kind == own[name].kind), None)
        if mode and name not in modes:
            spare.remove(mode)
        module.train(mode.is_training if mode else own[name].is_training and module.training)


def _has_values(x: Tensor, values: Tensor) -> bool:
    return x.shape == values.shape and torch.equal(x.detach().to(values), values)


def _paired(
    registered: Mapping[str, Tensor], plain: Mapping[str, Tensor], setup: Setup
) -> dict[str, str]:
    """Give the task's name for each of a model's weights that has one.

    Registered weights pair by name, or else by shape and order. A plain one may be a buffer for
    the model's own use, so it needs the name and the kind of number, or else the same values.
    """
    given = {name: numpy_to_tensor(x) for name, x in setup.weights.items()}
    pairs = {
        name: name
        for name, x in {**registered, **plain}.items()
        if name in given and x.shape == given[name].shape
        if name in registered or x.is_floating_point() == given[name].is_floating_point()
    }
    pairs |= pair_weights(
        {name: x for name, x in registered.items() if name not in pairs},
        {name: given[name] for name in setup.registered if name not in pairs},
    )
    spare = [name for name in given if name not in pairs.values()]
    for name, x in {**registered, **plain}.items():
        copies = (other for other in spare if _has_values(x, given[other]))
        if name not in pairs and (match := next(copies, None)):
            pairs[name] = match
            spare.remove(match)
    return pairs


def _described(pairs: Mapping[str, str], setup: Setup, *, has_others: bool) -> Loaded:
    notes, taken = [], set(pairs.values())
    if renamed := [f"{name} got the task's {x}" for name, x in pairs.items() if name != x]:
        notes.append(f"matched by shape and order, its {', '.join(renamed)}")
    lacking = [name for name in setup.weights if name not in taken]
    # Batch norm's `num_batches_tracked` is only a counter, so it is not listed.
    if listed := [x for x in lacking if x in setup.registered and "num_batches" not in x]:
        notes.append(f"it has no weight like the task's {some_of(listed)}")
    return Loaded(notes, lacking, has_others)


def _built_with_weights(
    build: Callable[[], nn.Module], setup: Setup, values: Mapping[str, Array]
) -> tuple[WatchedBuild, dict[str, str]] | None:
    """Build a model whose `__init__` sees these values, or give None if it keeps nothing of them.

    With it comes the task's name for each weight that got values.
    """
    first = WatchedBuild(build, {})
    if not (first.derived or plain_weights(first.model)):
        return None
    sources = first.sources()
    pairs = _paired(sources, {}, setup)
    numbered = {i: numpy_to_tensor(values[pairs[x]]) for i, x in enumerate(sources) if x in pairs}
    del first, sources
    return WatchedBuild(build, numbered), pairs


def build_like_the_task(
    build: Callable[[], nn.Module],
    setup: Setup,
    dtype: torch.dtype,
    way: Way,
    changed: Mapping[str, Array],
) -> tuple[nn.Module, dict[str, str], Loaded] | None:
    """Build a model with the task's weights, some of them `changed`, and with the task's modes.

    With it come its names for the task's weights. None says that this way adds nothing to the last.
    """
    values, early, derived = {**setup.weights, **changed}, dict[str, str](), set[str]()
    if way.is_early:
        if not (built := _built_with_weights(build, setup, values)):
            return None
        watched, early = built
        model = watched.model
        held = registered_weights(model) | plain_weights(model)
        derived = {name for name, x in held.items() if storage_of(x) in watched.derived}
    else:
        model = build()
    model.to(setup.device, dtype)
    registered, plain = registered_weights(model), plain_weights(model)
    held, pairs = registered | plain, _paired(registered, plain, setup)
    if way.is_early:
        pairs = {name: x for name, x in pairs.items() if name == x} | early
    pairs = {name: x for name, x in pairs.items() if name in held and name not in derived}
    others = [name for name, x in held.items() if name not in pairs and x.is_floating_point()]
    if way.casts_all and not any(held[name].dtype == torch.float32 != dtype for name in others):
        return None
    for name, x in plain.items():
        _convert(x, setup.device, dtype if way.casts_all or name in pairs else x.dtype)
    for name, paired in pairs.items():
        if not _has_values(x := held[name], given := numpy_to_tensor(values[paired])):
            x.data = x.data.contiguous() if 0 in x.stride() else x.data  # It may be expanded.
            x.data.copy_(given)
    _set_modes(model, setup.modes)
    names = {paired: name for name, paired in pairs.items()}
    return model, names, _described(pairs | early, setup, has_others=bool(others))
