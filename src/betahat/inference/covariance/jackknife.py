"""HCJ: the one-step jackknife, and the rule by which a default gives way to it.

One Newton step without row i moves the estimate by H^-1 x s / (1 - h), where s multiplies the row's
score, and the Hessian H and the leverage h use the loss's curvature at each row's own response. For
least squares and canonical links the sum of their squares is HC3. For other fits HC3 uses Fisher's
information, which overstates what noisy rows say whenever their few large values are missing.
"""

import math
from dataclasses import replace

import numpy as np

from betahat.design.sample import Rows, Sample
from betahat.inference.covariance.effective_rows import EffectiveRows
from betahat.inference.covariance.matrix import Covariance
from betahat.linalg.arrays import Floats
from betahat.linalg.block import Block, times
from betahat.models.protocol import HasBread, HasLeverage, HasRobustnessWeights

# A 95% interval whose standard error is short by this share still covers 92.5% of the time.
_TOLERATED = 0.1
# Chance alone makes the jackknife longer in some direction by about sqrt(p / n), and by this many
# times that in about one sample in twenty.
_CHANCE = 3


def with_effective_rows(
    covariance: Covariance, estimate: HasBread, by_leverage: Floats, plain: Floats
) -> Covariance:
    """Give each combination its own degrees of freedom, from the forms of `EffectiveRows`."""
    equation = estimate.equation
    rows = EffectiveRows(by_leverage, plain, estimate.tally.nobs, equation.rank)
    term_df = rows.t_df(Block(equation.term_rows.T))
    return replace(covariance, df=estimate.df_residual, clusters=rows, term_df=term_df)


def leverage_forms(estimate: HasLeverage, sample: Sample) -> tuple[Floats, Floats]:
    """Those forms, for the jackknife."""
    if isinstance(estimate, HasRobustnessWeights):
        return estimate.leverage_form, estimate.weighted_inverse

    def work(rows: Rows) -> Floats:
        weights = times(estimate.curvatures(rows), rows.frame.counts)
        return rows.x.gram(times(estimate.observed_leverages(rows), weights))

    bread = estimate.observed_bread
    return bread @ sample.reduce(work, extra_width=sample.design.dense_width) @ bread, bread


def is_contradicted(usual: Covariance, jackknife: Covariance, nobs: int) -> bool:
    """Whether the jackknife gives some combination a clearly larger standard error.

    Looking at every combination makes the answer the same under any coding or centring of terms.
    """
    allowed = 1 + max(_TOLERATED, _CHANCE * math.sqrt(len(usual.matrix) / nobs))
    assert jackknife.rounding is not None
    bound = allowed**2 * usual.matrix + np.diag(jackknife.rounding)
    scales = np.sqrt(bound.diagonal())
    if not (scales > 0).all():
        return False
    return bool(
        np.linalg.eigvalsh((bound - jackknife.matrix) / np.outer(scales, scales))[0] < -1e-9
    )
