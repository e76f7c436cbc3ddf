"""Profile-likelihood intervals for coefficients."""

import math

import numpy as np

from betahat.design.sample import Sample
from betahat.errors import OptionError
from betahat.inference.distributions import t_critical
from betahat.inference.result import Result
from betahat.linalg.arrays import Floats
from betahat.models.protocol import (
    HasLikelihood,
)


def _distance(estimate: HasLikelihood, sample: Sample, row: Floats, target: float) -> float:
    """How far along `row` the best deviance has risen by `target` squared; both are signed."""
    centre, error = float(row @ estimate.equation.coef), math.sqrt(row @ estimate.bread @ row)
    near, far, distance = 0.0, math.inf, abs(target) * error
    sign, toward = math.copysign(1, target), estimate.bread @ row / error**2
    for _ in range(100):
        point = estimate.restricted(sample, row[None], np.array([centre + sign * distance]))
        root = math.sqrt(max(point.objective - estimate.objective, 1e-300))
        if abs(root - abs(target)) < 1e-8 * min(abs(target), 1):
            break
        near, far = (distance, far) if root < abs(target) else (near, distance)
        # At the restricted optimum, the score is the slope of the profile.
        slope = -sign * float(point.score @ toward) / root
        guess = distance + (abs(target) - root) / slope if slope > 0 else math.inf
        distance = (
            guess if near < guess < min(far, 4 * distance) else min((near + far) / 2, 4 * distance)
        )
    return sign * distance


def profile_limits(result: Result, level: float) -> tuple[Floats, Floats]:
    """For each kept term, the values that a likelihood-ratio test would just reject."""
    estimate = result.estimate.require(HasLikelihood, "A profile interval")
    if result.test_covariance.kind != "classical":
        raise OptionError(
            "Profile intervals trust the likelihood, so they cannot be robust. Fit with "
            "vcov='classical' if its variance holds."
        )
    sample, z = result.rows("A profile interval").cached(), float(t_critical(level, math.inf))
    z *= math.sqrt(estimate.dispersion)
    low, high = (
        estimate.equation.estimates
        + [_distance(estimate, sample, row, target) for row in estimate.equation.term_rows]
        for target in (-z, z)
    )
    return low, high
