"""Does a departure that is slight over all rows misstate the standard error of some coefficient?

A coefficient is a sum of a y over the rows. Its true variance, over the classical one, is the mean
of the rows' relative variances weighted by a^2, and a small group may hold nearly all that weight.
No row's share of it exceeds its leverage, so the mean rests on at least 1 / (mean leverage) rows.
"""

import math
from dataclasses import dataclass

import numpy as np

from betahat.design.sample import Rows
from betahat.diagnostics.reference import exogenous_columns
from betahat.diagnostics.review import Review
from betahat.inference.distributions import chi_squared_upper_tail, t_upper_tail
from betahat.inference.margins.settings import names_by_term
from betahat.linalg.arrays import Floats
from betahat.linalg.block import times, total
from betahat.models.protocol import HasBread

# The ratio of variances that changes a standard error by a tenth.
_MATERIAL = 1.2
# It must be clearly beyond this ratio, which a slight departure could give; or beyond the second,
# which what a polynomial leaves of a missed curve could.
_SLIGHT, _SLIGHT_BESIDE_CURVE = 1.1, 1.25
_LEVEL = 0.01


@dataclass(frozen=True)
class Misstated:
    """A coefficient, its variables, and its true standard error over the classical one."""

    name: str
    variables: list[str]
    ratio: float


def _ratios(review: Review, estimate: HasBread) -> tuple[Floats, Floats]:
    """Each coefficient's ratio of variances, and its degrees of freedom (Satterthwaite)."""
    reference, fit, bread = review.reference, review.trimmed, estimate.bread

    def work(rows: Rows) -> tuple[Floats, Floats]:
        x, counts = exogenous_columns(estimate, rows), rows.frame.counts
        standardised = fit.standardised(rows)
        known = np.isfinite(standardised)
        squares, spare = np.where(known, standardised, 0.0) ** 2, known * (1 - fit.hat(rows))
        weights = times(reference.working(rows)[1], rows.precision)
        leverages = times(np.abs(x.quadratic(bread)), weights) * known
        values = np.array([spare, spare * squares, spare * squares**2, leverages])
        grams = [x.gram(times(each, times(weights, counts))) for each in values]
        return np.array(grams), total(values, counts)

    grams, pooled = review.sample.reduce(work, extra_width=reference.width + 8)
    pulls = estimate.equation.term_rows @ bread
    spare, squares, fourth, leverages = (pulls @ grams * pulls).sum(axis=-1)
    # Heavy tails, in all rows or in a coefficient's own, make the squares less certain.
    kurtosis = np.fmax(fourth * spare / squares**2, max(pooled[2] * pooled[0] / pooled[1] ** 2, 3))
    expected = pooled[1] / pooled[0] if review.result.family.is_linear else 1.0
    return squares / spare / expected, spare / leverages * 2 / (kurtosis - 1)


def misstated_error(review: Review) -> Misstated | None:
    """The clearest such coefficient, if it stands out among them all. It takes a pass."""
    estimate, equation = review.result.estimate, review.result.equation
    if not isinstance(estimate, HasBread) or review.is_exact_curve or not equation.rank:
        return None
    slight = _SLIGHT_BESIDE_CURVE if review.is_curved else _SLIGHT
    with np.errstate(all="ignore"):
        ratios, df = _ratios(review, estimate)
        # On the log scale, one far row cannot make a ratio clearly large.
        too_large = t_upper_tail(np.log(ratios / slight) * np.sqrt(df / 2), math.inf)
        too_small = 1 - chi_squared_upper_tail(ratios * slight * df, df)
    chances = np.where(ratios >= _MATERIAL, too_large, 1.0)
    if equation.family.is_linear:
        chances = np.where(ratios <= 1 / _MATERIAL, too_small, chances)
    clear = np.flatnonzero(chances < _LEVEL / len(ratios))
    if not len(clear):
        return None
    # The intercept has no variable to name.
    is_intercept = equation.kept[clear] < equation.design.intercept
    at = clear[np.lexsort((-np.abs(ratios[clear] - 1), chances[clear], is_intercept))[0]]
    columns, by_term = equation.design.layout.term_columns, names_by_term(equation.design)
    variables = [n for term in by_term if equation.kept[at] in columns[term] for n in by_term[term]]
    return Misstated(equation.names[at], variables, math.sqrt(ratios[at]))
