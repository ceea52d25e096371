"""Save the operands that a model's modules get in `lk.audit`, for `lowp compare --input`."""

import os
from collections.abc import Mapping
from fnmatch import fnmatchcase
from io import BytesIO
from pathlib import Path

import numpy as np
from torch.nn import Module

from lowp_kernels.checking.audits.errors import dense
from lowp_kernels.checking.holdings import Inputs
from lowp_kernels.numbers.arrays import as_numpy, is_tensor
from lowp_kernels.numbers.formats import Array
from lowp_kernels.support.files import require_writable, write_atomically
from lowp_kernels.support.names import suggestion


class OperandFiles:
    """The .npz files to write. `wanted` maps a module's name, or a pattern, to its file."""

    def __init__(self, model: Module, wanted: Mapping[str, str | os.PathLike[str]]) -> None:
        if not isinstance(wanted, Mapping):
            raise TypeError(f"save must be a dict, as {{'*.norm': 'norms.npz'}}, not {wanted!r}")
        names = [name for name, _ in model.named_modules()]
        self._paths: dict[str, list[Path]] = {}
        self._arrays: dict[Path, dict[str, Array]] = {}
        for pattern, file in wanted.items():
            matching = [name for name in names if name == pattern or fnmatchcase(name, pattern)]
            if not matching:
                hint = suggestion(pattern, filter(None, names))
                raise ValueError(f"save: the model has no module {pattern!r}. {hint}")
            if (path := Path(file)).suffix != ".npz":
                raise ValueError(f"save: {path} must end in .npz")
            require_writable(path)
            self._arrays[path] = {}
            for name in matching:
                self._paths.setdefault(name, []).append(path)

    def watch(self, name: str, module: Module, inputs: Inputs) -> None:
        """Keep the tensors of a wanted module's first call, as `NAME.input`, `NAME.weight` etc."""
        args, kwargs = inputs
        for path in self._paths.pop(name, ()):
            positional = {f"input{number or ''}": x for number, x in enumerate(args)}
            for key, x in {**positional, **kwargs, **module.state_dict()}.items():
                if is_tensor(x):
                    self._arrays[path][f"{name}.{key}".lstrip(".")] = as_numpy(dense(x), key).copy()

    def write(self) -> list[str]:
        """Write the files, and return a note on each that has nothing to hold."""
        for path, arrays in self._arrays.items():
            if arrays:
                np.savez(data := BytesIO(), **arrays)  # type: ignore[arg-type]
                write_atomically(path, data.getvalue())
        empty = (path for path, arrays in self._arrays.items() if not arrays)
        return [f"{path} is not written, as none of its modules was called" for path in empty]
