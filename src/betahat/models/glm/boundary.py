"""A likelihood whose peak is where some means reach the end of their range has no usual errors."""

import math

from betahat.design.sample import Rows, Sample
from betahat.errors import FitError, counted
from betahat.linalg.arrays import Floats
from betahat.models.equation import linear_predictor
from betahat.models.families.family import Family
from betahat.models.glm.separation import MOST_NAMED, places_named


def require_interior(sample: Sample, family: Family, coef: Floats) -> None:
    """Refuse a fit in which some rows' predictors reach the link's boundary."""
    design, link = sample.design, family.link
    if math.isinf(link.largest_predictor):
        return

    def work(rows: Rows) -> tuple[int, list[int]]:
        outside = linear_predictor(design, rows, coef) >= link.largest_predictor
        return int(outside.sum()), rows.frame.index[outside][:MOST_NAMED].tolist()

    count, first = sample.reduce(work)
    if count:
        raise FitError(
            f"The {link.name} link fits best on its boundary, with a probability of 1 in "
            f"{counted(count, 'row')} ({places_named(sample, first, count)}), where its standard "
            "errors do not hold. For risk ratios, fit poisson() to the outcome as 0 and 1: its "
            "robust errors are valid. Or use the logit link, and compare risks with effects()."
        )
