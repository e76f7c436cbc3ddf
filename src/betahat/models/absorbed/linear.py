"""Least squares with absorbed effects."""

from dataclasses import replace

from betahat.design.sample import Sample
from betahat.errors import FitError, listing
from betahat.models.absorbed.absorbing import Absorption, absorb
from betahat.models.linear.least_squares import LinearEstimate, least_squares_from, linear_fit


def require_variation(absorption: Absorption, names: list[str]) -> None:
    """Refuse a model in which the effects absorb all of these leading columns."""
    if absorption.erased[: len(names)].all():
        factors = listing(factor.label for factor in absorption.projection.factors)
        raise FitError(
            f"The effects of {factors} absorb {listing(names)}, so there is nothing left to "
            "estimate. A term must vary within the absorbed levels."
        )


def fit_absorbed(sample: Sample) -> tuple[LinearEstimate, Sample]:
    """The fit, and its sample with the effects taken out."""
    absorption = absorb(sample, sample.design.rounding)
    require_variation(absorption, list(sample.design.names))
    estimate, within = linear_fit(*least_squares_from(*absorption.measured(), absorption.noise))
    projection = absorption.projection
    effects = absorption.effects([own[-1] for own in projection.effects], projection)
    return replace(estimate, equation=replace(estimate.equation, absorbed=effects)), within
