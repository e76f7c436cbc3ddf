"""The rows on which repairs are priced: all of them, or a seeded part of large data.

A departure that matters stands out in twenty thousand rows. So one pass gathers that many, and
the search never reads the data again, wherever it is kept.
"""

from dataclasses import dataclass, replace

import numpy as np

from betahat.design.frame import Frame
from betahat.design.matrix.design import Design
from betahat.design.sample import Rows
from betahat.design.variables.expressions import evaluate
from betahat.inference.result import Result
from betahat.linalg.arrays import Floats, Indices, Mask
from betahat.linalg.block import times
from betahat.linalg.grouped import scramble
from betahat.models.equation import Equation

MOST_ROWS = 20_000
_MOST_ENTRIES, _ROWS_FOR_EACH_LEVEL = 4_000_000, 20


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
    """With the part of any endogenous terms, whose coefficients least squares must not choose."""
    levels: Indices
    """For each absorbed factor, the rows' levels, numbered without gaps."""
    linear: Floats
    """The fit's linear predictor."""
    weights: Floats
    """Each row's weight in the fit."""
    counts: Floats
    """How many observations each row is."""
    is_marked: Mask
    lows: Floats
    """The least value of each atom, then of the response."""
    highs: Floats
    share: float
    """The part of the data that these rows are."""

    def without_marked(self) -> "Subsample":
        """The same points, of which the marked one has no say."""
        # Not zero, because residuals are divided by the root of their weight.
        shares = np.where(self.is_marked, 1e-16, 1.0)
        return replace(self, weights=self.weights * shares, counts=self.counts * shares)

    @property
    def effects(self) -> int:
        """About how many absorbed effects there are among these rows."""
        return int(self.levels.max(axis=1, initial=0).sum()) + min(len(self.levels), 1)

    @property
    def parameters(self) -> int:
        """Those, and the design's columns."""
        return len(self.design.names) + self.effects


def _chances(result: Result, wanted: int) -> tuple[float, float]:
    """A row's chance of being kept: one part for every row, and one for each unit of deviance.

    A rare event has a large deviance and most of the information, so it is nearly always kept.
    """
    used = result.estimate.tally.used
    if used <= wanted:
        return 1.0, 0.0
    if result.family.is_linear or result.equation.absorbed or not result.estimate.deviance > 0:
        return wanted / used, 0.0
    return wanted / used / 2, wanted / result.estimate.deviance / 2


def _unit_factor(result: Result, wanted: int) -> int | None:
    """An absorbed factor to sample by whole levels, since a row alone in its level says nothing."""
    absorbed = result.equation.absorbed
    if absorbed is None or max(absorbed.level_counts) < wanted / _ROWS_FOR_EACH_LEVEL:
        return None
    return int(np.argmax(absorbed.level_counts))


def _offset(equation: Equation, frame: Frame) -> Floats:
    design = equation.design
    stated = design.offset(frame)
    offset = np.zeros(frame.size) if stated is None else stated
    if not (endogenous := design.specification.terms.endogenous):
        return offset
    own = [at for term in endogenous for at in design.layout.term_columns[term]]
    slopes = np.zeros(len(design.names) + 1)
    slopes[own] = np.nan_to_num(equation.padded(equation.estimates))[own]
    return offset + design.unshifted().block(frame, with_response=False).times(slopes)


def gather(result: Result, marked: int | None = None) -> Subsample:
    """Take the subsample in one pass. `marked` is the number of a row of the data."""
    design, equation, family = result.design, result.equation, result.family
    wanted = min(MOST_ROWS, _MOST_ENTRIES // design.dense_width)
    (even, by_deviance), unit = _chances(result, wanted), _unit_factor(result, wanted)

    def work(rows: Rows) -> list[tuple[Floats, Indices, Floats, Floats]]:
        frame = rows.frame
        if not frame.size:
            return []
        if family.is_linear:
            response = evaluate(design.response, frame, design.constants)
            linear = response - equation.residuals(rows)
        else:
            response, linear = rows.y, equation.linear(rows)
        ones = np.ones(frame.size)
        weights, chances = times(ones, rows.weights), even * ones
        if by_deviance:
            deviances = weights * family.assess(response, linear)[0]
            chances = np.minimum(chances + by_deviance * deviances, 1.0)
            weights = weights / chances
        levels = [] if equation.absorbed is None else equation.absorbed.codes(frame)
        kept = np.arange(frame.size)
        if even < 1:
            keys = frame.index if unit is None else levels[unit].astype(np.int64)
            kept = np.flatnonzero(scramble(keys) < chances * 2.0**64)
        values = [*design.atoms(frame, with_response=False)[:-1], response]
        others = [_offset(equation, frame), linear, weights, times(ones, frame.average_weights)]
        others.append(0 * ones if marked is None else frame.index == marked)
        codes = [each[kept] for each in (*design.codes(frame), *levels)]
        return [
            (
                np.array([each[kept] for each in (*values, *others)], dtype=np.float64),
                np.array(codes, dtype=np.intp).reshape(len(codes), len(kept)),
                np.array([each.min() for each in values], dtype=np.float64),
                np.array([each.max() for each in values], dtype=np.float64),
            )
        ]

    numbers, codes, lows, highs = zip(*result.rows("Repairing").reduce(work), strict=True)
    table = np.hstack(numbers)
    response, offset, linear, weights, counts, marks = table[-6:]
    factors, levels = np.split(np.hstack(codes), [len(design.factors)])
    for own in levels:
        own[:] = np.unique(own, return_inverse=True)[1]
    return Subsample(
        design=design,
        points=Points(table[:-6], factors),
        response=response,
        offset=offset,
        levels=levels,
        linear=linear,
        weights=weights,
        counts=counts,
        is_marked=marks > 0,
        lows=np.min(lows, axis=0),
        highs=np.max(highs, axis=0),
        share=len(response) / result.estimate.tally.used,
    )
