"""Where a fractional pool's windows start, for backends. The reference has its own code."""

import numpy as np

from lowp_kernels.numbers.formats import Array


def window_starts(inputs: int, outputs: int, window: int, samples: Array) -> Array:
    """Find where each window of a fractional pool starts along one axis.

    Args:
        inputs: The length of the input's axis.
        outputs: The length of the result's axis.
        window: The length of a window.
        samples: Numbers in [0, 1) that place the windows, usually one for each image's channel.

    Returns:
        Integers in the shape of `samples`, with a new last axis of length `outputs`.

    Example:
        >>> from lowp_kernels.plugin import window_starts
        >>> window_starts(7, 3, 2, np.array([0.0, 0.25])).tolist()
        [[0, 2, 5], [0, 3, 5]]
    """
    span, gaps = inputs - window, max(outputs - 1, 1)
    ratios = map(float.as_integer_ratio, samples.ravel().tolist())
    # For a sample u, torch starts window i at floor((i + u) * span / gaps), less that for i = 0,
    # and the last at `span`. This depends on u only through floor(u * span), so integers suffice.
    shift = np.array([top * span // bottom for top, bottom in ratios], np.int64)[:, None]
    steps = np.arange(outputs).astype(np.int64 if inputs * outputs < 2**62 else object)
    starts = ((steps * span + shift) // gaps - shift // gaps).astype(np.int64)
    starts[:, -1] = span
    return starts.reshape(*samples.shape, outputs)
