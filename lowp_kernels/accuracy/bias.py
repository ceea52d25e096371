"""The test of bias: how large a mean error can be by chance alone.

The check's rule, the gate and the review of stochastic rounding all use it.
"""

import math


def chance_limit(standard_error: float, surprise: float = 8, largest_term: float = 0) -> float:
    """Give the value that a mean of unbiased errors exceeds with a probability under e^-surprise.

    This is Bernstein's inequality. `largest_term` is the most that one error adds to the mean, and
    widens the limit where a few rare errors make up all the variance. The defaults give four
    standard errors.
    """
    shift = surprise * largest_term / 3
    return shift + math.sqrt(shift**2 + 2 * surprise * standard_error**2)
