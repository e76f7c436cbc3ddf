"""Poisson regression, for counts and rates."""

from betahat.models.families.poisson import POISSON
from betahat.models.glm.fitting import family_model

POISSON_MODEL = family_model("poisson", POISSON)
