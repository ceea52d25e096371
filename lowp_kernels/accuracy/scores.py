"""A summary of one output's *scores*, which are its errors in units of rounding noise."""

import math

import numpy as np

from lowp_kernels.accuracy.figures import ErrorFigures
from lowp_kernels.numbers.formats import Array

LARGEST_SCORE = 12.0
"""A few roundings can line up to this many units, somewhere among millions of elements."""
_FEWEST_SLICES = 8
"""The scatter of fewer rows or columns says too little of the standard error."""


class ScoreSummary:
    """The figures that a check limits: largest score, RMS, bias, and worst RMS of a row or column.

    All but the largest are taken after scores are clipped to ±clip, so no outlier hides a bias.
    """

    def __init__(self, scores: Array, clip: float) -> None:
        ends = scores.argmax(), scores.argmin()
        self.worst_place = int(max(ends, key=lambda place: abs(scores.flat[place])))
        largest = abs(float(scores.flat[self.worst_place]))
        table = scores.reshape(-1, scores.shape[-1] if scores.ndim else 1)
        if largest > clip:
            table = np.clip(table, -clip, clip)
        height, width = table.shape
        column_means, row_means = table.mean(0), table.mean(1)
        column_squares = np.einsum("ij,ij->j", table, table) / height
        row_squares = np.einsum("ij,ij->i", table, table) / width
        self.figures = ErrorFigures(
            largest=largest,
            rms=math.sqrt(row_squares.mean(dtype=np.float64)),
            bias=float(row_means.mean(dtype=np.float64)),
        )
        # In a layer such as a norm, a row shares its mean and a column its weight. Errors are then
        # not independent, so the standard error comes from the scatter of row or column means.
        means = [x for x in (column_means, row_means) if x.size >= _FEWEST_SLICES]
        self.bias_standard_error = max((float(x.std()) / x.size**0.5 for x in means), default=0)
        # The RMS of each column and row, less what one large but acceptable score would give it.
        self.column_rms = np.sqrt(column_squares) - LARGEST_SCORE / math.sqrt(height)
        self.row_rms = np.sqrt(row_squares) - LARGEST_SCORE / math.sqrt(width)
        self.worst_slice = float(max(self.column_rms.max(), self.row_rms.max()))
