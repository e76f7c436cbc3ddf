"""Overdispersion: does the response vary more than its family allows?

Cameron and Trivedi's (1990) test, as in AER's `dispersiontest`: under a Poisson variance,
((y - m)^2 - y) / m has mean zero, and its t statistic assumes nothing more of the distribution.
"""

import math
from dataclasses import replace

import numpy as np

from betahat.design.sample import Rows
from betahat.diagnostics.findings import Finding, judge, skipped
from betahat.diagnostics.misstated_errors import misstated_error
from betahat.diagnostics.reference import Reference, Values
from betahat.diagnostics.review import Review
from betahat.diagnostics.sharing import Checking
from betahat.inference.distributions import t_upper_tail
from betahat.linalg.arrays import Floats
from betahat.linalg.block import total

# The excess of variance from which classical standard errors are a tenth too small.
MATTERS_FROM = 0.2
# An excess that doubles the variance; and in standard deviations, under the family's own variance.
_GROSS, _BEYOND_CHANCE = 1.0, 5.0


def _kernel(fit: Reference) -> Values:
    family = fit.equation.family

    def work(rows: Rows) -> Floats:
        means = family.link.mean(fit.linear(rows))
        residuals = rows.y - means
        excess = (residuals * residuals - residuals) / family.variance(means) - 1
        return np.asarray(total(np.array([excess, excess * excess]), rows.frame.counts))

    return work


def _test(fit: Reference, sums: Floats) -> Finding:
    mean, square = sums / fit.nobs
    if fit.df_residual < 2 or square <= mean * mean:
        return skipped("dispersion", "overdispersion")
    statistic = float(mean / math.sqrt((square - mean * mean) / (fit.nobs - 1)))
    p_value = float(t_upper_tail(statistic, math.inf))
    verdict = judge(p_value, mean, MATTERS_FROM)
    return Finding("dispersion", "overdispersion", verdict, statistic, None, p_value, float(mean))


def _score(fit: Reference, finding: Finding) -> float:
    """The statistic with the standard error that the family implies, if the excess is gross."""
    score = finding.size / math.sqrt(2 / fit.nobs)
    return score if finding.size > _GROSS and score > _BEYOND_CHANCE else 0.0


def weighed(review: Review, finding: Finding) -> Finding:
    """The verdict for this fit: a clear but slight excess fails if it misstates some error."""
    is_slight = not finding.is_concern and finding.p_value < 0.05
    if is_slight and (found := misstated_error(review)):
        finding = replace(finding, verdict="fail")
        finding = finding.with_details(terms=found.variables, misstated=found)
    return finding.allowed(review.errors != "nothing")


def overdispersion(review: Review) -> Checking:
    """The one-sided test. Its size is the ratio of the variance to the family's, less 1."""
    finding = _test(review.reference, (yield _kernel(review.reference), 4))
    # A long tail of counts weakens the t test, however great their excess of variance.
    score = _score(review.reference, finding)
    if (finding.is_concern or score) and review.taken_out:
        fit = review.trimmed
        rest = _test(fit, review.sample.reduce(_kernel(fit)))
        if not (rest.is_concern or _score(fit, rest)):
            return [finding.explained_by(review.taken_out)]
    if score and not finding.is_concern:
        p_value = float(t_upper_tail(score, math.inf))
        finding = replace(finding, verdict="fail", statistic=score, p_value=p_value)
    return [weighed(review, finding)]
