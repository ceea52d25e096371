"""Every kernel that a launch plan may ask for, and the source that each is compiled from."""

from functools import cache
from importlib import resources
from importlib.resources.abc import Traversable
from typing import NamedTuple

THREADS, LOOK_UP_THREADS = 256, 1024

TYPES = {
    name: index
    for index, name in enumerate(
        (
            *("float64", "float32", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"),
            *("uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64"),
        )
    )
}
"""As in lowp/format.h."""

FUNCTIONS = ("exp", "log", "sin", "cos", "tan", "atan", "tanh", "erf", "sigmoid")


class Variant(NamedTuple):
    file: str
    struct: str
    threads: int = THREADS

    @property
    def source(self) -> str:
        return (
            f'#include "{self.file}"\n'
            "using namespace lowp;\nusing namespace lowp::cuda;\n"
            f"using Kernel = {self.struct};\n"
            f'extern "C" __global__ void __launch_bounds__({self.threads})\n'
            "entry(const __grid_constant__ Kernel kernel) { kernel.run(); }\n"
        )


VARIANTS: dict[tuple[object, ...], Variant] = {
    **{
        ("cast", truncates, saturates): Variant("cast.cuh", f"Cast<{truncates:d}, {saturates:d}>")
        for truncates in (False, True)
        for saturates in (False, True)
    },
    **{(n,): Variant("elementwise.cuh", f"Function<math::{n.title()}>") for n in FUNCTIONS},
    ("atan2",): Variant("elementwise.cuh", "Function<math::Atan2, true>"),
    ("arithmetic",): Variant("elementwise.cuh", "Arithmetic"),
    ("divide",): Variant("elementwise.cuh", "Divide"),
    ("sqrt",): Variant("elementwise.cuh", "SquareRoot"),
    **{
        ("look up", size): Variant("elementwise.cuh", f"LookUp<uint{8 * size}_t>", LOOK_UP_THREADS)
        for size in (1, 2)
    },
    ("rows",): Variant("reduce.cuh", "ReduceRows"),
    ("columns",): Variant("reduce.cuh", "ReduceColumns"),
    ("join",): Variant("reduce.cuh", "JoinSplits"),
    ("reduce exactly",): Variant("reduce_exactly.cuh", "ReduceExactly"),
    **{("gather", n): Variant("images.cuh", f"Gather<uint{8 * n}_t>") for n in (1, 2, 4, 8)},
    ("max pool",): Variant("images.cuh", "MaxPool"),
    **{
        ("resample", name, kind): Variant("resample.cuh", f"Resample<k{name.title()}, {kind}>")
        for name in ("float32", "float16", "bfloat16", "uint8")
        for kind in ("Enclosed", "Bounded")
    },
    ("resample exactly",): Variant("resample_exactly.cuh", "ResampleExactly"),
}


def _read(folder: Traversable, prefix: str = "") -> dict[str, str]:
    found: dict[str, str] = {}
    for entry in sorted(folder.iterdir(), key=lambda entry: entry.name):
        if entry.is_dir():
            found |= _read(entry, f"{prefix}{entry.name}/")
        elif entry.name.endswith((".h", ".cuh")):
            found[prefix + entry.name] = entry.read_text()
    return found


@cache
def headers() -> dict[str, str]:
    """By the name that includes each."""
    package = resources.files("lowp_cuda")
    return _read(package / "kernels") | _read(package / "include")
