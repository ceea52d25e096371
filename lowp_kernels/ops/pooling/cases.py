"""The catalogue's fractional pools."""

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
