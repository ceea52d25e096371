"""Every kernel that a launch plan may ask for, and the source that each is compiled from."""

from typing import NamedTuple

from lowp_cuda.declarations import FUNCTIONS

THREADS, LOOK_UP_THREADS = 256, 1024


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
    **{(f.name,): Variant("elementwise.cuh", f"Function<math::{f.struct}>") for f in FUNCTIONS},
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
