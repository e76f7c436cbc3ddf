"""How far a response varies, as a multiple of what its family expects."""

import math

from betahat.design.sample import Rows, Sample
from betahat.errors import DataError
from betahat.inference.result import Result
from betahat.linalg.block import total
from betahat.models.families.family import pearson_squares


def pearson_dispersion(result: Result) -> float:
    """Pearson's chi-squared over the residual degrees of freedom; NaN once the data has gone."""
    equation, df = result.equation, result.estimate.df_residual

    def work(rows: Rows) -> float:
        return float(total(pearson_squares(*equation.scores(rows)), rows.weights))

    def measure(sample: Sample) -> float:
        return sample.reduce(work) / df if df > 0 else math.nan

    try:
        return result.remember("dispersion", measure)
    except DataError:
        return math.nan
