"""The real operands of a model's modules, saved for `lowp compare --input`."""

import os
from collections.abc import Mapping
from fnmatch import fnmatchcase
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np

from lowp_kernels.checking.program import Inputs
from lowp_kernels.numbers.arrays import as_numpy, is_tensor
from lowp_kernels.support.files import require_writable, write_atomically
from lowp_kernels.support.names import suggestion


class OperandFiles:
    """`wanted` maps a module's name, or a pattern, to an .npz file."""

    def __init__(self, model: Any, wanted: Mapping[str, str | os.PathLike[str]]) -> None:
        if not isinstance(wanted, Mapping):
            raise TypeError(f"save must be a dict, as {{'*.norm': 'norms.npz'}}, not {wanted!r}")
        names = dict(model.named_modules())
        self._paths: dict[str, list[Path]] = {}
        self._arrays: dict[Path, dict[str, Any]] = {}
        for pattern, file in wanted.items():
            if not (found := [x for x in names if x == pattern or fnmatchcase(x, pattern)]):
                hint = suggestion(pattern, [name for name in names if name])
                raise ValueError(f"save: the model has no module {pattern!r}. {hint}")
            if (path := Path(file)).suffix != ".npz":
                raise ValueError(f"save: {path} must end in .npz")
            require_writable(path)
            self._arrays[path] = {}
            for name in found:
                self._paths.setdefault(name, []).append(path)

    def watch(self, name: str, module: Any, inputs: Inputs) -> None:
        """Keeps the operands of the module's first call."""
        for path in self._paths.pop(name, ()):
            given = {f"input{number or ''}": x for number, x in enumerate(inputs[0])}
            for key, x in {**given, **inputs[1], **module.state_dict()}.items():
                if is_tensor(x):
                    self._arrays[path][f"{name}.{key}".lstrip(".")] = as_numpy(x, key).copy()

    def write(self) -> list[str]:
        """Returns a note on each file that is not written."""
        for path, arrays in self._arrays.items():
            if arrays:
                np.savez(data := BytesIO(), **arrays)
                write_atomically(path, data.getvalue())
        empty = (path for path, arrays in self._arrays.items() if not arrays)
        return [f"{path} is not written, as none of its modules was called" for path in empty]
