"""Are there more zeros than the fitted counts would give?

The gap between zeros seen and expected is compared with its variance, less the part that fitting
the coefficients and theta takes out, as in van den Broek's (1995) score test. Overdispersion
alone brings more zeros than Poisson's, so that alarm must hold for the negative binomial too.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from betahat.design.sample import Rows
from betahat.diagnostics.findings import Finding, judge, skipped
from betahat.diagnostics.reference import Reference
from betahat.diagnostics.review import Review
from betahat.diagnostics.sharing import Checking
from betahat.errors import FitError
from betahat.inference.distributions import t_upper_tail
from betahat.linalg.arrays import Floats
from betahat.linalg.block import times, total
from betahat.models.equation import Equation
from betahat.models.glm.likelihood import Likelihood
from betahat.models.glm.theta import estimate_theta

# The excess that matters, as a share of all rows.
MATTERS_FROM = 0.02
_ASSUMPTION, _TEST = "zeros", "excess_zeros"
_Sums = tuple[Floats, Floats, Floats]


def _kernel(equation: Equation, fit: Reference | None = None) -> Callable[[Rows], _Sums]:
    """For an equation's own means, or those of a fit with further columns."""
    family = equation.family
    theta = family.measures().get("theta", math.inf)

    def work(rows: Rows) -> _Sums:
        linear, counts = (fit or equation).linear(rows), rows.frame.counts
        x = rows.x if fit is None else fit.columns(rows)
        # Zero is fitted perfectly by a mean of zero, so its deviance is -2 log P(0).
        deviances, scores, weights = family.assess(np.zeros(len(linear)), linear)
        chances, by_theta = np.exp(-deviances / 2), (-deviances / 2 - scores) / theta
        terms = [rows.y == 0, chances, chances * (1 - chances), chances * by_theta, rows.y % 1]
        return (
            total(np.array(terms), counts),
            x.cross(times(chances * scores, counts)),
            x.gram(times(weights, counts)),
        )

    return work


def _test(equation: Equation, nobs: int, sums: _Sums) -> Finding:
    (seen, expected, variance, by_theta, fractions), slopes, information = sums
    if fractions:
        return skipped(_ASSUMPTION, _TEST, "fractional")
    scales = np.sqrt(information.diagonal())
    solved = np.linalg.lstsq(information / np.outer(scales, scales), slopes / scales)[0]
    explained = solved @ (slopes / scales)
    if by_theta:
        explained += (by_theta * equation.family.measures()["theta_std_error"]) ** 2
    # Theta's error is itself estimated, and can overstate what it explains.
    variance = max(variance - explained, 0.05 * variance, 1e-300)
    # Half a row corrects for continuity, which matters where hardly any zero is expected.
    statistic = float((seen - expected - 0.5) / math.sqrt(variance))
    p_value, size = float(t_upper_tail(statistic, math.inf)), float(seen - expected) / nobs
    details = {"seen": round(seen), "expected": float(expected)}
    verdict = judge(p_value, size, MATTERS_FROM)
    return Finding(_ASSUMPTION, _TEST, verdict, statistic, None, p_value, size, details)


def _overdispersion_explains(review: Review) -> bool:
    equation, sample = review.result.equation, review.sample
    spread = sample.reduce(lambda rows: rows.x.gram(rows.weights)) / review.reference.nobs
    try:
        family, coef, _ = estimate_theta(
            Likelihood(sample.cached(), equation.family, spread), equation.coef
        )
    except FitError:
        return False
    wider = replace(equation, family=family, coef=coef)
    sums = sample.reduce(_kernel(wider), extra_width=equation.design.dense_width)
    return not _test(wider, review.reference.nobs, sums).is_concern


def excess_zeros(review: Review) -> Checking:
    """The one-sided test. Its size is the excess as a share of the rows."""
    equation = review.result.equation
    sums = yield _kernel(equation), equation.design.dense_width + 8
    finding = _test(equation, review.reference.nobs, sums)
    if finding.is_concern and review.is_curved:
        fit = review.mended
        sums = review.sample.reduce(_kernel(equation, fit), extra_width=fit.width + 8)
        if not _test(equation, fit.nobs, sums).is_concern:
            return [finding.explained_by(["linearity"])]
    is_poisson = equation.family.may_be_overdispersed
    if finding.is_concern and is_poisson and _overdispersion_explains(review):
        return [finding.explained_by(["dispersion"])]
    return [finding.allowed(review.errors != "nothing")]
