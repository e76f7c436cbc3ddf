"""The rows on which repairs are priced: all of them, or a seeded part of large data.

A departure that matters stands out in twenty thousand rows. So one pass gathers that many, and
the search never reads the data again, wherever it is kept.
"""

from dataclasses import dataclass

import numpy as np

from betahat.design.matrix.design import Design
from betahat.design.sample import Rows
from betahat.design.variables.expressions import evaluate
from betahat.inference.result import Result
from betahat.linalg.arrays import Floats, Indices
from betahat.linalg.block import times
from betahat.linalg.grouped import scramble

MOST_ROWS = 20_000
_MOST_ENTRIES = 4_000_000


@dataclass(frozen=True, eq=False)
class Points:
    """Values of a design's atoms, and codes of its factors, with a column for each point."""

    atoms: Floats
    codes: Indices


@dataclass(frozen=True, eq=False)
class Subsample:
    """Rows held in memory, with the ranges of all the data."""

    design: Design
    points: Points
    response: Floats
    """The formula's left side, or 0 and 1 for an event."""
    offset: Floats
    linear: Floats
    """The fit's linear predictor."""
    weights: Floats
    """Each row's weight in the fit."""
    counts: Floats
    """How many observations each row is."""
    lows: Floats
    """The least value of each atom, then of the response."""
    highs: Floats
    share: float
    """The part of the data that these rows are."""


def _chances(result: Result, wanted: int) -> tuple[float, float]:
    """A row's chance of being kept: one part for every row, and one for each unit of deviance.

    A rare event has a large deviance and most of the information, so it is nearly always kept.
    """
    used = result.estimate.tally.used
    if used <= wanted:
        return 1.0, 0.0
    if result.family.is_linear or not result.estimate.deviance > 0:
        return wanted / used, 0.0
    return wanted / used / 2, wanted / result.estimate.deviance / 2


def gather(result: Result) -> Subsample:
    """Take the subsample in one pass."""
    design, equation, family = result.design, result.equation, result.family
    wanted = min(MOST_ROWS, _MOST_ENTRIES // design.dense_width)
    even, by_deviance = _chances(result, wanted)

    def work(rows: Rows) -> list[tuple[Floats, Indices, Floats, Floats]]:
        frame = rows.frame
        if not frame.size:
            return []
        ones, offset = np.ones(frame.size), design.offset(frame)
        if family.is_linear:
            response = evaluate(design.response, frame, design.constants)
            linear = response - equation.residuals(rows)
        else:
            response, linear = rows.y, equation.linear(rows)
        weights, chances = times(ones, rows.weights), even * ones
        if by_deviance:
            deviances = weights * family.assess(response, linear)[0]
            chances = np.minimum(chances + by_deviance * deviances, 1.0)
            weights = weights / chances
        kept = np.arange(frame.size)
        if even < 1:
            kept = np.flatnonzero(scramble(frame.index) < chances * 2.0**64)
        values = [*design.atoms(frame, with_response=False)[:-1], response]
        offset = np.zeros(frame.size) if offset is None else offset
        others = [offset, linear, weights, times(ones, frame.average_weights)]
        codes = np.array([each[kept] for each in design.codes(frame)], dtype=np.intp)
        return [
            (
                np.array([each[kept] for each in (*values, *others)], dtype=np.float64),
                codes.reshape(len(design.factors), len(kept)),
                np.array([each.min() for each in values], dtype=np.float64),
                np.array([each.max() for each in values], dtype=np.float64),
            )
        ]

    numbers, codes, lows, highs = zip(*result.rows("Repairing").reduce(work), strict=True)
    table = np.hstack(numbers)
    response, offset, linear, weights, counts = table[-5:]
    return Subsample(
        design,
        Points(table[:-5], np.hstack(codes)),
        response,
        offset,
        linear,
        weights,
        counts,
        np.min(lows, axis=0),
        np.max(highs, axis=0),
        len(response) / result.estimate.tally.used,
    )
