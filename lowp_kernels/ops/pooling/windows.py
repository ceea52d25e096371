"""Where the windows start, for backends. The reference derives its own."""

import numpy as np

from lowp_kernels.numbers.formats import Array


def window_starts(inputs: int, outputs: int, window: int, samples: Array) -> Array:
    """Where each window of a fractional pool starts, along a new last axis of `samples`."""
    span, gaps = inputs - window, max(outputs - 1, 1)
    ratios = map(float.as_integer_ratio, samples.ravel().tolist())
    # floor((i + u) * span / gaps) depends on u only through floor(u * span).
    shift = np.array([top * span // bottom for top, bottom in ratios], np.int64)[:, None]
    steps = np.arange(outputs).astype(np.int64 if inputs * outputs < 2**62 else object)
    starts = ((steps * span + shift) // gaps - shift // gaps).astype(np.int64)
    starts[:, -1] = span
    return starts.reshape(*samples.shape, outputs)
