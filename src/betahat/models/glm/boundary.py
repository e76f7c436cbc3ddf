"""A likelihood whose peak is where some means reach the end of their range has no usual errors."""

import math

from betahat.design.sample import Rows, Sample
from betahat.errors import FitError, counted
from betahat.linalg.arrays import Floats
from betahat.models.equation import linear_predictor
from betahat.models.families.family import Family
from betahat.models.glm.separation import MOST_NAMED, places_named


def rows_on_boundary(sample: Sample, family: Family, coef: Floats) -> tuple[int, list[int]]:
    """How many rows have predictors that reach the link's boundary, and the first of them."""
    design, largest = sample.design, family.link.largest_predictor
    if math.isinf(largest):
        return 0, []

    def work(rows: Rows) -> tuple[int, list[int]]:
        outside = linear_predictor(design, rows, coef) >= largest
        return int(outside.sum()), rows.frame.index[outside][:MOST_NAMED].tolist()

    return sample.reduce(work)


def require_interior(sample: Sample, family: Family, coef: Floats) -> None:
    """Refuse a fit that has such rows."""
    link, (count, first) = family.link, rows_on_boundary(sample, family, coef)
    if count:
        raise FitError(
            f"The {link.name} link fits best on its boundary, with a probability of 1 in "
            f"{counted(count, 'row')} ({places_named(sample, first, count)}), where its standard "
            "errors do not hold. For risk ratios, fit poisson() to the outcome as 0 and 1: its "
            "robust errors are valid. Or use the logit link, and compare risks with effects()."
        )
