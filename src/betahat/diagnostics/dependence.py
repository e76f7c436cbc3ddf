"""How far a sum over rows varies by chance, when rows come in clusters or follow each other."""

from dataclasses import dataclass

import numpy as np

from betahat.design.sample import Rows, Sample
from betahat.diagnostics.reference import Reference, Values
from betahat.inference.covariance.options import CovarianceOptions
from betahat.inference.covariance.sandwich import dependent_meat
from betahat.inference.covariance.scores import RowScores
from betahat.inference.covariance.serial import in_time_order
from betahat.linalg.arrays import Floats
from betahat.linalg.block import Block, total
from betahat.models.scores import Scores


@dataclass(frozen=True, eq=False)
class Dependence:
    """The clusters or the time order that a test must allow for."""

    sample: Sample
    options: CovarianceOptions

    def variances(self, values: Values, width: int) -> tuple[Floats, float]:
        """The variance of the sum of each of `width` values, and its degrees of freedom."""

        def scores(rows: Rows) -> Scores:
            return Scores(Block(values(rows)), np.ones(rows.frame.size))

        df = self.sample.counted.nobs - 1
        meat = dependent_meat(RowScores(scores, width, df, df), self.sample, self.options)
        return meat.matrix.diagonal(), meat.df

    def design_effects(
        self, values: Values, width: int, *, centred: bool = False
    ) -> tuple[Floats, float]:
        """`variances` as multiples, at least 1, of what independent rows would give.

        If `centred`, they are those of the values less their means.
        """

        def work(rows: Rows) -> tuple[Floats, Floats]:
            own = values(rows)
            return total(own, rows.frame.counts), total(own * own, rows.frame.counts)

        sums, squares = self.sample.reduce(work, extra_width=width)
        means = sums / self.sample.counted.nobs if centred else np.zeros(width)
        variances, df = self.variances(lambda rows: values(rows) - means[:, None], width)
        return np.fmax(variances / np.maximum(squares - means * sums, 1e-300), 1.0), df


def _neighbours(residuals: Floats) -> Floats:
    (series,) = residuals
    products = series[1:] * series[:-1]
    return np.array([products.sum(), np.dot(products, products), np.dot(series[1:], series[1:])])


def autocorrelation(reference: Reference, sample: Sample, order: str) -> tuple[float, float]:
    """The residuals' first autocorrelation, and how much unequal variance inflates its variance."""
    run = in_time_order(
        sample, order, lambda rows: reference.pearson(rows)[None], 1, 1, _neighbours
    )
    products, squared_products, squares = run.padded(True, False)
    if not squares:
        return 0.0, 1.0
    return float(products / squares), float(reference.nobs * squared_products / squares**2)
