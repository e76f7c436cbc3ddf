"""The Gaussian family: the loss is the squared error."""

import numpy as np

from betahat.linalg.arrays import Floats
from betahat.models.families.family import Family, Wording
from betahat.models.families.links import IDENTITY


class Gaussian(Family):
    """A response of constant variance about the linear predictor."""

    name = "gaussian"
    links = (IDENTITY,)
    coding = "shifted"

    @property
    def wording(self) -> Wording:
        return Wording("Ordinary least squares", "OLS", "mean")

    def variance(self, means: Floats) -> Floats:
        return np.ones(means.shape)

    def deviances(self, y: Floats, means: Floats) -> Floats:
        return np.square(y - means)

    def scores(self, y: Floats, linear: Floats) -> tuple[Floats, None]:
        return y - linear, None

    def assess(self, y: Floats, linear: Floats) -> tuple[Floats, Floats, None]:
        residuals = y - linear
        return residuals * residuals, residuals, None


GAUSSIAN = Gaussian(IDENTITY)
