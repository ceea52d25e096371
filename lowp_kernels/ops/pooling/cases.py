"""The catalogue's fractional pools."""

from collections.abc import Iterator

from lowp_kernels.ops.op import (
    BOTH_LAYOUTS,
    IMAGE_FORMATS,
    ONE_AND_ALL,
    Entry,
    in_every_configuration,
)


def selection() -> Iterator[Entry]:
    """List the cases that run when no op is named."""
    yield in_every_configuration(
        "bfloat16", (1, 3, 540, 540), {"kernel_size": 2, "output_size": 300, "samples": 0.5}
    )


def catalogue() -> Iterator[Entry]:
    """List the cases that naming the op adds."""
    for dtype in (*IMAGE_FORMATS, "uint8"):
        options: dict[str, object] = {"kernel_size": 3, "output_size": 40, "samples": 0.3}
        yield Entry(dtype, (8, 32, 64, 64), options, layouts=BOTH_LAYOUTS, threads=ONE_AND_ALL)
        options = {"kernel_size": 2, "output_size": (5, 65), "samples": (0.9, 0.1)}
        yield Entry(dtype, (1, 2, 9, 300), options, inputs=None)
