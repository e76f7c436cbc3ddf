"""How far a fit's predicted means are from the responses, in the responses' own units."""

from dataclasses import dataclass

import numpy as np

from betahat.design.sample import Rows
from betahat.design.variables.expressions import evaluate
from betahat.diagnostics.repair.subsample import MOST_ROWS
from betahat.diagnostics.thinning import sampled
from betahat.inference.prediction.smearing import smearing_of
from betahat.inference.result import Result
from betahat.linalg.arrays import Floats
from betahat.linalg.block import times, total


@dataclass(frozen=True)
class Accuracy:
    """The root mean squared, mean absolute and median absolute error."""

    rmse: float
    mae: float
    median: float
    """For large data, that of a seeded sample."""


def accuracy_of(result: Result) -> Accuracy:
    """Measure it in one pass, after any that the smearing of a transformed response needs."""
    equation, design, used = result.equation, result.design, result.estimate.tally.used
    smearing = smearing_of(result) if result.family.is_linear else None

    def work(rows: Rows) -> tuple[Floats, list[Floats]]:
        frame, errors = rows.frame, equation.residuals(rows)
        if smearing is not None and smearing.transformation.steps:
            response = evaluate(design.response, frame, design.constants)
            precision = 1.0 if rows.inverse_variances is None else rows.inverse_variances
            means = smearing.mean(response - errors, precision)
            errors = smearing.transformation.undo(response) - means
        # Estimated weights would differ from one fit to the next, so only the data's own count.
        weights = times(np.ones(frame.size), times(frame.precision, frame.average_weights))
        sizes, some = np.abs(errors), sampled(frame, MOST_ROWS, used)
        sums = np.array([weights.sum(), total(sizes * sizes, weights), total(sizes, weights)])
        return sums, [np.array([sizes[some], weights[some]])]

    (weight, squares, sizes), parts = result.rows("Repairing").reduce(work)
    some, weights = np.hstack(parts)
    median = np.quantile(some, 0.5, weights=weights, method="inverted_cdf")
    return Accuracy(float(np.sqrt(squares / weight)), float(sizes / weight), float(median))
