"""The catalogue's fractional max pools, whose windows are shifted by `samples`, in [0, 1).

Naming an op adds its extra cases to the default ones. `inputs=None` means all usual kinds of input.
The *configurations* are one thread and all threads, each contiguous and channels-last.
"""

from collections.abc import Iterator

from lowp_kernels.ops.op import IMAGE_FORMATS, Entry


def default_cases() -> Iterator[Entry]:
    options = {"kernel_size": 2, "output_size": 300, "samples": 0.5}
    yield Entry("bfloat16", (1, 3, 540, 540), options).in_every_configuration()


def extra_cases() -> Iterator[Entry]:
    for dtype in (*IMAGE_FORMATS, "uint8"):
        options: dict[str, object] = {"kernel_size": 3, "output_size": 40, "samples": 0.3}
        yield Entry(dtype, (8, 32, 64, 64), options).in_every_configuration()
        options = {"kernel_size": 2, "output_size": (5, 65), "samples": (0.9, 0.1)}
        yield Entry(dtype, (1, 2, 9, 300), options, inputs=None)
