"""What only the response decides, in sums that merge."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from betahat.design.sample import Rows, Sample
from betahat.errors import DataError
from betahat.linalg.arrays import Floats
from betahat.linalg.block import total
from betahat.linalg.columns import ones
from betahat.models.families.family import Family

_FEWEST_TO_TABULATE = 10_000


def _tabulated(y: Floats, weights: Floats | None) -> tuple[Floats, Floats | None]:
    """Where the values are small counts: each that occurs, with its total weight."""
    if len(y) < _FEWEST_TO_TABULATE or y.max() > len(y) // 10:
        return y, weights
    whole = y.astype(np.intp)
    if (whole != y).any():
        return y, weights
    totals = np.bincount(whole, weights)
    values = totals.nonzero()[0]
    return values.astype(np.float64), totals[values].astype(np.float64)


@dataclass(frozen=True, eq=False)
class ResponseSums:
    """The weight, mean and saturated log-likelihood of some rows, and their deviance about it."""

    family: Family
    weight: float = 0.0
    mean: float = 0.0
    saturated_log_lik: float = 0.0
    deviance: float = 0.0

    @staticmethod
    def of(family: Family, label: str, rows: Rows) -> "ResponseSums":
        """For one batch, once its values are checked. `label` names the response."""
        y, weights = rows.y, rows.weights
        if not (possible := family.is_possible(y)).all():
            raise rows.frame.refuse(
                ~possible,
                f"{label} is {y[possible.argmin()]:g}",
                f", but the {family.name} family needs {family.support}. Correct the value, or "
                f"fit {family.alternative}.",
            )
        if not len(y):
            return ResponseSums(family)
        if family.is_discrete and rows.precision is None:
            y, weights = _tabulated(y, weights)
        # Both sums are taken alike, so that a response of ones has a mean of exactly 1.
        weight = float(total(ones(len(y)), weights))
        mean = float(total(y, weights)) / weight
        saturated = total(family.saturated_log_lik(y, rows.inverse_variances), weights)
        deviance = 0.0
        if mean not in family.link.mean_range:
            deviance = family.deviance_about(mean, y, weights, rows.frame.loops)
        return ResponseSums(family, weight, mean, float(saturated), deviance)

    def __add__(self, other: "ResponseSums") -> "ResponseSums":
        """As with sums of squares, a deviance is that within the parts plus that between them."""
        if not self.weight or not other.weight:
            return self if self.weight else other
        family, weight = self.family, self.weight + other.weight
        mean = (self.mean * self.weight + other.mean * other.weight) / weight
        deviance = self.deviance + other.deviance
        if mean not in family.link.mean_range:
            between = family.deviances(np.array([self.mean, other.mean]), np.full(2, mean))
            deviance += float(between @ [self.weight, other.weight])
        saturated = self.saturated_log_lik + other.saturated_log_lik
        return ResponseSums(family, weight, mean, saturated, deviance)

    def varied(self, label: str) -> "ResponseSums":
        """These sums, unless the response never leaves an end of its range."""
        if self.mean in self.family.link.mean_range:
            raise DataError(
                f"{label} is {self.mean:g} in every row used, so there is nothing to model."
            )
        return self


def response_sums(sample: Sample, family: Family) -> ResponseSums:
    """Those of a whole sample, in a pass of their own."""
    label = sample.design.response.label
    return sample.reduce(partial(ResponseSums.of, family, label)).varied(label)
