"""A summary of one output's *scores*, which are its errors in units of rounding noise."""

import math

import numpy as np

from lowp_kernels.accuracy.figures import ErrorFigures
from lowp_kernels.numbers.formats import Array

LARGEST_SCORE = 12.0
"""A few roundings can line up to this many units, somewhere among millions of elements."""
_FEWEST_SLICES = 8
"""The scatter of fewer rows or columns says too little of the standard error."""


def standard_error_of(*slices: tuple[Array, int]) -> float:
    """Give the standard error of a bias, from means of rows or columns and how many those are.

    In a layer such as a norm, a row shares its mean and a column its weight. Errors are then not
    independent, so the scatter of single scores would give too small a standard error.
    """
    errors = (float(x.std()) / count**0.5 for x, count in slices if count >= _FEWEST_SLICES)
    return max(errors, default=0)


class ScoreSummary:
    """The figures that a check limits: largest score, RMS, bias, and worst RMS of a row or column.

    All but the largest are taken after scores are clipped to ±clip, so no outlier hides a bias.
    `share` is the part of the elements that count. The others have a score of 0.
    """

    def __init__(self, scores: Array, clip: float, share: float = 1) -> None:
        ends = scores.argmax(), scores.argmin()
        self.worst_place = int(max(ends, key=lambda place: abs(scores.flat[place])))
        largest = abs(float(scores.flat[self.worst_place]))
        self.clip, self.share = clip, share
        table = scores.reshape(-1, scores.shape[-1] if scores.ndim else 1)
        if largest > clip:
            table = np.clip(table, -clip, clip)
        self.height, self.width = height, width = table.shape
        column_means, row_means = table.mean(0), table.mean(1)
        column_squares = np.einsum("ij,ij->j", table, table) / height
        row_squares = np.einsum("ij,ij->i", table, table) / width
        self.figures = ErrorFigures(
            largest=largest,
            rms=math.sqrt(row_squares.mean(dtype=np.float64) / share),
            bias=float(row_means.mean(dtype=np.float64)) / share,
        )
        slices = (column_means, width), (row_means, height)
        self.bias_standard_error = standard_error_of(*slices) / share
        # The RMS of each column and row, less what one large but acceptable score would give it.
        self.column_rms = np.sqrt(column_squares) - LARGEST_SCORE / math.sqrt(height)
        self.row_rms = np.sqrt(row_squares) - LARGEST_SCORE / math.sqrt(width)
        self.worst_slice = float(max(self.column_rms.max(), self.row_rms.max()))
