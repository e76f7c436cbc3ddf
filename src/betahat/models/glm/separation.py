"""Complete and quasi-complete separation, found by checking a direction against every row.

The estimate fails to exist exactly when some direction moves no row's log-odds away from its
outcome and moves some towards it. Newton's steps converge to such a direction if there is one.
"""

import numpy as np

from betahat.design.sample import Rows, Sample
from betahat.errors import FitError, counted, listing
from betahat.formula.terms import term_label
from betahat.linalg.arrays import Floats
from betahat.linalg.elimination import eliminate
from betahat.models.equation import Equation
from betahat.models.glm.newton import Point, Watch

# Ordinary fits have converged by now, and so never pay for the check.
_PATIENCE = 7
_SLACK = 1e-10


class SeparationError(FitError):
    """The likelihood has no maximum."""


def _least(first: Floats, second: Floats) -> Floats:
    return np.minimum(first, second)


def _margins(sample: Sample, directions: Floats) -> tuple[Floats, Floats]:
    """For each direction, the least and greatest move of a row towards its outcome."""

    def work(rows: Rows) -> Floats:
        moves = rows.x.times(directions) * (2 * rows.y - 1)
        return np.array([moves.min(axis=1, initial=np.inf), -moves.max(axis=1, initial=-np.inf)])

    least, negated = sample.reduce(work, _least)
    return least, -negated


def _moved(sample: Sample, direction: Floats, least: float) -> int:
    """How many rows a direction moves, if it truly leaves the others where they are.

    Their columns must then be dependent. If they are not, it only seemed so beside an outlier.
    """

    def work(rows: Rows) -> tuple[int, Floats]:
        still = np.abs(rows.x.times(direction)) <= least
        return len(still) - int(still.sum()), rows.x.gram(still.astype(np.float64))

    count, gram = sample.reduce(work)
    floors = 1e-10 * gram.diagonal()
    return count if (eliminate(gram, floors)[1] <= floors).any() else 0


def _lone_separators(sample: Sample) -> list[str]:
    """The numeric columns in which the two outcomes do not overlap."""
    design = sample.design

    def work(rows: Rows) -> Floats:
        atoms = np.array(design.atoms(rows.frame)[:-1], dtype=np.float64).reshape(-1, len(rows.y))
        sides = [sign * atoms[:, rows.y == outcome] for outcome in (0, 1) for sign in (1, -1)]
        return np.array([side.min(axis=1, initial=np.inf) for side in sides])

    if not design.layout.atoms:
        return []
    low_0, minus_high_0, low_1, minus_high_1 = sample.reduce(work, _least)
    apart = (-minus_high_0 < low_1) | (-minus_high_1 < low_0)
    return [
        expr.label for (expr, _), alone in zip(design.layout.atoms, apart, strict=True) if alone
    ]


def _culprits(equation: Equation, direction: Floats, errors: Floats) -> list[str]:
    sizes = np.abs(equation.term_rows @ direction) / errors
    sizes[: int(equation.design.intercept)] = 0
    involved = set(equation.kept[sizes > 1e-6 * sizes.max()].tolist())
    names = []
    for term, columns in equation.design.layout.term_columns.items():
        own = [equation.design.names[at] for at in columns if at in involved]
        names += [term_label(term)] if len(own) == len(columns) > 1 else own
    return names


def watch_for_separation(sample: Sample, equation: Equation, errors: Floats) -> Watch:
    """A watcher for `maximise`. `errors` give each term a scale that is free of units."""
    response = sample.design.response.label
    remedy = (
        "so the estimates would grow without limit. Pass firth=True for finite, bias-reduced "
        "estimates, or remove the term or merge its rare levels."
    )

    def watch(number: int, point: Point, step: Floats) -> None:
        if number < _PATIENCE:
            return
        (at_point, along_step), (_, longest) = _margins(sample, np.array([point.coef, step]))
        if at_point > 0:
            names = _lone_separators(sample) or _culprits(equation, point.coef, errors)
            raise SeparationError(
                f"Complete separation: {response} is predicted perfectly by {listing(names)}, "
                f"{remedy}"
            )
        if along_step >= -_SLACK * longest and (count := _moved(sample, step, 1e-6 * longest)):
            raise SeparationError(
                f"Quasi-complete separation: in {counted(count, 'row')}, {response} is predicted "
                f"perfectly by {listing(_culprits(equation, step, errors))}, {remedy}"
            )

    return watch
