"""Complete and quasi-complete separation, found by checking a direction against every row.

The estimate fails to exist exactly when some direction moves some rows' predictors towards the
infinity at which they are fitted perfectly, and moves no other row. Newton's steps converge to
such a direction if there is one.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from betahat.design.frame import Frame
from betahat.design.matrix.design import Design
from betahat.design.sample import Rows, Sample
from betahat.errors import FitError, counted, listing
from betahat.formula.syntax import quote
from betahat.formula.terms import term_label
from betahat.linalg.arrays import Floats, Mask
from betahat.linalg.elimination import eliminate
from betahat.models.equation import Equation
from betahat.models.families.family import Family
from betahat.models.glm.newton import Point, Watch

# Ordinary fits have converged by now, and so never pay for the check.
PATIENCE = 7
_SLACK = 1e-10
MOST_NAMED = 10


class SeparationError(FitError):
    """The likelihood has no maximum."""


class SeparatedRowsError(SeparationError):
    """Some rows are separated, and the `others` can be fitted without them."""

    def __init__(self, message: str, others: Callable[[Frame], Mask]) -> None:
        super().__init__(message)
        self.others = others

    def remaining(self, sample: Sample) -> Sample:
        """The sample without those rows, and with this as a warning."""
        fewer = sample.setting_aside("separated", self.others, lambda rows: 0)[1]
        return replace(fewer, warnings=(*fewer.warnings, str(self)))


def _least(first: Floats, second: Floats) -> Floats:
    return np.minimum(first, second)


def _margins(sample: Sample, family: Family, directions: Floats) -> tuple[Floats, Floats]:
    """For each direction, the least and greatest move of a row towards its perfect fit."""

    def work(rows: Rows) -> Floats:
        moves, sides = rows.x.times(directions), family.limit_sides(rows.y)
        moves = np.where(sides == 0, -np.abs(moves), moves * sides)
        return np.array([moves.min(axis=1, initial=np.inf), -moves.max(axis=1, initial=-np.inf)])

    least, negated = sample.reduce(work, _least)
    return least, -negated


def _moved(sample: Sample, direction: Floats, least: float) -> tuple[int, list[int]]:
    """How many rows a direction moves, and the first, if it truly leaves the others in place.

    Their columns must then be dependent. If they are not, it only seemed so beside an outlier.
    """

    def work(rows: Rows) -> tuple[int, list[int], Floats]:
        still = np.abs(rows.x.times(direction)) <= least
        moved = rows.frame.index[~still]
        return len(moved), moved[:MOST_NAMED].tolist(), rows.x.gram(still.astype(np.float64))

    count, first, gram = sample.reduce(work)
    floors = 1e-10 * gram.diagonal()
    is_dependent = (eliminate(gram, floors)[1] <= floors).any()
    return (count, first[:MOST_NAMED]) if is_dependent else (0, [])


def places_named(sample: Sample, first: list[int], count: int) -> str:
    """The first of some rows, as their user would look for them."""
    places = [*map(sample.source.locate, first[:MOST_NAMED])]
    return ", ".join(places if count == len(places) else [*places, "..."])


def _unmoved(equation: Equation, direction: Floats, least: float, frame: Frame) -> Mask:
    return np.abs(equation.x(frame).times(direction)) <= least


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


def _remedy(design: Design, family: Family, names: list[str], rows: int) -> str | None:
    """A term that `impute` or `rare` made is not the user's to remove or merge."""
    if design.filling is None or family.separation_remedy is None:
        return family.separation_remedy
    made = [
        f"{factor.variable.label}[{label}]"
        for factor in design.factors
        if factor.pooling is not None
        for label in factor.labels[len(factor.pooling.kept.levels) :]
    ]
    levels = [level for level in made if any(level in name for name in names)]
    gaps = [f"is.na({quote(name)})" for name in design.specification.indicated]
    gaps = [gap for gap in gaps if gap in names]
    remedies = []
    if levels:
        enough = max(10, 2 * design.filling.rare, 2 * rows)
        remedies.append(f"rare={enough} to merge {listing(levels)}")
    if gaps:
        condition = " & ".join(f"!{gap}" for gap in gaps)
        remedies.append(f"where={condition!r} to leave out the rows with those gaps")
    if not remedies:
        return family.separation_remedy
    return (
        f"Filling or pooling made {listing([*levels, *gaps])}. Pass "
        f"{', and '.join(remedies)}. Or keep every term with a logit's firth=True."
    )


def watch_for_separation(sample: Sample, equation: Equation, errors: Floats) -> Watch:
    """A watcher for `maximise`. `errors` give each term a scale that is free of units."""
    family, response = equation.family, sample.design.response.label

    def finding(names: list[str]) -> str:
        return (
            f"{response} is predicted perfectly by {listing(names)}, so the estimates would grow "
            "without limit."
        )

    def watch(number: int, point: Point, step: Floats) -> None:
        if number < PATIENCE:
            return
        (at_point, along_step), (_, longest) = _margins(
            sample, family, np.array([point.coef, step])
        )
        if at_point > 0:
            names = _lone_separators(sample) or _culprits(equation, point.coef, errors)
            remedy = _remedy(sample.design, family, names, 0)
            raise SeparationError(f"Complete separation: {finding(names)} {remedy}")
        if along_step < -_SLACK * longest:
            return
        count, first = _moved(sample, step, 1e-6 * longest)
        if not count:
            return
        found = finding(names := _culprits(equation, step, errors))
        if (remedy := _remedy(sample.design, family, names, count)) is not None:
            raise SeparationError(
                f"Quasi-complete separation: in {counted(count, 'row')}, {found} {remedy}"
            )
        places = places_named(sample, first, count)
        raise SeparatedRowsError(
            f"Separation: in {counted(count, 'row')} ({places}), {found} Those rows say nothing "
            "about the other terms, and are left out.",
            partial(_unmoved, equation, step, 1e-6 * longest),
        )

    return watch
