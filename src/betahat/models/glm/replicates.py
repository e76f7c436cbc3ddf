"""A family's fit to many resamples, all of which share each pass over the rows."""

import numpy as np

from betahat.design.sample import Rows, Sample
from betahat.linalg.arrays import Floats
from betahat.linalg.block import times
from betahat.linalg.elimination import upper_root
from betahat.models.glm.newton import Point, maximise, predictor_length
from betahat.models.protocol import HasBread, Multiplicities

_ENTRIES_AT_ONCE = 400_000
_MOST_STEPS = 30
# In standard errors. The noise of resampling is far larger.
_TOLERANCE = 1e-4
# A resample has lost a direction if it keeps less than this share of its information.
_SINGULAR = 1e-8


def family_replicates(
    estimate: HasBread, sample: Sample, multiplicities: Multiplicities, draws: int
) -> Floats:
    """The change in the coefficients, in each resample that is of full rank and converges."""
    equation, family, rank = estimate.equation, estimate.equation.family, estimate.equation.rank
    # In these coordinates, the information of the whole sample is the identity.
    root = upper_root(estimate.bread)
    upper, lower = np.triu_indices(rank)
    usable = np.ones(draws, dtype=bool)
    sample = sample if family.is_linear else sample.cached()

    def evaluate(changes: Floats) -> Point:
        has_moved = bool(changes.any())

        def work(rows: Rows) -> tuple[Floats, Floats, Floats]:
            deviance, score = np.zeros(draws), np.zeros((rank, draws))
            products = np.zeros((len(upper), draws))
            taken_in, linear = multiplicities(rows.frame), equation.linear(rows)
            step = max(64, _ENTRIES_AT_ONCE // max(draws, len(upper)))
            for part in (slice(start, start + step) for start in range(0, len(linear), step)):
                taken, columns = taken_in(part), rows.x.take(part).times(root.T)
                if rows.weights is not None:
                    taken *= rows.weights[part, None]
                pairs = columns[upper] * columns[lower]
                if has_moved:
                    moved = linear[part, None] + np.dot(columns.T, changes.T)
                    deviances, scores, weights = family.assess_observed(rows.y[part, None], moved)
                    deviance += np.einsum("ij,ij->j", deviances, taken)
                    score += np.dot(columns, scores * taken)
                    products += np.dot(pairs, times(taken, weights))
                else:
                    # At the start, all resamples have the same fit, which is assessed once.
                    deviances, scores, weights = family.assess_observed(rows.y[part], linear[part])
                    sums = np.dot(
                        np.vstack([deviances, columns * scores, times(pairs, weights)]), taken
                    )
                    deviance += sums[0]
                    score += sums[1 : rank + 1]
                    products += sums[rank + 1 :]
            return deviance, score, products

        deviance, score, products = sample.reduce(work, extra_width=rank)
        information = np.empty((draws, rank, rank))
        information[:, upper, lower] = information[:, lower, upper] = products.T
        usable[np.linalg.eigvalsh(information)[:, 0] <= _SINGULAR] = False
        information[~usable] = np.eye(rank)
        return Point(
            changes, deviance, deviance, score.T * usable[:, None], information, information
        )

    start = evaluate(np.zeros((draws, rank)))
    if family.is_linear:
        return start.step()[usable] @ root.T
    found = maximise(
        evaluate,
        start,
        predictor_length(np.eye(rank) / rank),
        # The residuals set the size of a standard error, whatever the family expects.
        tolerance=_TOLERANCE * ((estimate.deviance / estimate.tally.nobs) ** 0.5 or 1.0),
        most_steps=_MOST_STEPS,
    )
    changes: Floats = (found.point.coef + found.step)[usable & found.converged] @ root.T
    return changes
