"""A family's likelihood over a sample: its value, score and information in one pass."""

import math
from dataclasses import dataclass

import numpy as np

from betahat.design.sample import Rows, Sample
from betahat.errors import FitError
from betahat.linalg.arrays import Floats
from betahat.linalg.block import Block, times, total
from betahat.linalg.kernels.loops import NUMPY_LOOPS, Loops
from betahat.models.equation import linear_predictor
from betahat.models.families.family import Family, pearson_squares
from betahat.models.families.probability_links import LOGIT
from betahat.models.glm.newton import Maximum, Point, Watch, maximise, predictor_length

# The information errs by about the square of the last step's shrinkage. That is more than its
# length suggests if a remote row takes the whole step.
_SETTLED = 3e-4


def likelihood_sums(
    family: Family,
    coef: Floats,
    xy: Block,
    offset: Floats | None,
    weights: Floats | None,
    loops: Loops = NUMPY_LOOPS,
) -> tuple[float, Floats, Floats]:
    """The deviance, score and observed information of some rows."""
    if family.arithmetic is not None and not xy.cells and xy.order is None:
        sums = xy.columns.sums_at(family.arithmetic, coef, offset, weights)
        if sums is not None:
            return sums
    x = xy.without_last()
    # A step that overflows gives an infinite deviance, and is then halved.
    with np.errstate(over="ignore", invalid="ignore"):
        linear = x.times(coef) if offset is None else x.times(coef) + offset
        deviances, scores, curvatures = family.assess_in(loops, xy.last, linear)
        return (
            float(total(deviances, weights)),
            x.cross(times(scores, weights)),
            x.gram(times(curvatures, weights)),
        )


@dataclass(frozen=True, eq=False)
class Likelihood:
    """`spread` is the mean of xx' over rows. `firth` adds Jeffreys' penalty to a logistic fit."""

    sample: Sample
    family: Family
    spread: Floats
    firth: bool = False

    def at(self, coef: Floats) -> Point:
        """One pass over the rows, or two with Firth's penalty. The information is the observed."""
        design, family = self.sample.design, self.family

        def work(rows: Rows) -> tuple[float, Floats, Floats]:
            offset = design.remaining_offset(rows.frame)
            return likelihood_sums(family, coef, rows.xy, offset, rows.weights, rows.frame.loops)

        deviance, score, information = self.sample.reduce(work, extra_width=design.dense_width)
        point = Point(coef, deviance, deviance, score, information, information)
        return self._with_firth_penalty(point) if self.firth else point

    def expected_at(self, coef: Floats) -> tuple[Point, float]:
        """The point with Fisher's information, and Pearson's chi-squared there."""
        design, family = self.sample.design, self.family

        def work(rows: Rows) -> tuple[Floats, Floats]:
            deviances, scores, weights = family.assess(rows.y, linear_predictor(design, rows, coef))
            sums = total(np.array([deviances, pearson_squares(scores, weights)]), rows.weights)
            return sums, rows.x.gram(times(weights, rows.weights))

        (deviance, pearson), information = self.sample.reduce(work, extra_width=design.dense_width)
        point = Point(coef, float(deviance), float(deviance), 0 * coef, information, information)
        return point, float(pearson)

    def _with_firth_penalty(self, point: Point) -> Point:
        design, coef, information = self.sample.design, point.coef, point.information
        sign, log_determinant = np.linalg.slogdet(information)
        if sign <= 0:
            return Point(coef, point.deviance, math.inf, point.score, information, information)
        inverse = np.linalg.inv(information).astype(np.float64)

        def penalty(rows: Rows) -> tuple[Floats, Floats]:
            means, slopes = LOGIT.mean_and_slope(linear_predictor(design, rows, coef))
            leverages = rows.x.quadratic(inverse) * times(slopes, rows.weights)
            return rows.x.cross(leverages * (0.5 - means)), rows.x.gram(leverages * slopes)

        score, curvature = self.sample.reduce(penalty, extra_width=2 * design.dense_width)
        objective = float(point.deviance - log_determinant)
        return Point(
            coef,
            point.deviance,
            objective,
            point.score + score,
            information,
            information + curvature,
        )

    def maximum(
        self, start: Point, free: Floats | None = None, watch: Watch | None = None
    ) -> Maximum:
        """The peak that Newton's method reaches from `start`."""
        length = predictor_length(self.spread)
        found = require_convergence(maximise(self.at, start, length, free, watch))
        if found.shrinkage < _SETTLED:
            return found
        closer = maximise(
            self.at, self.at(found.point.coef + found.step), length, free, most_steps=0
        )
        return closer if closer.converged else found


def require_convergence(found: Maximum) -> Maximum:
    """Refuse a search that did not reach its peak."""
    if not found.converged:
        raise FitError(
            "The fit did not converge. Extreme values of a predictor are "
            "the usual cause: correct them, or take its log."
        )
    return found
