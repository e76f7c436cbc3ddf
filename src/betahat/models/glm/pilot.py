"""A start for a large fit, from a fit to a few of its rows.

The pilot's estimate is off by its sampling error e. A Newton step on all rows then leaves an error
of order e^2, which comes from the third derivative. The pilot knows that derivative well enough to
take most of this out too (Chebyshev's method), so the pass after next finds the fit converged.
Only the start depends on the pilot, never the answer.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from betahat.design.matrix.design import Design
from betahat.design.sample import Rows
from betahat.linalg.arrays import Floats
from betahat.linalg.basis import Basis
from betahat.linalg.block import Block
from betahat.linalg.grouped import scramble
from betahat.models.glm.likelihood import Likelihood, likelihood_sums
from betahat.models.glm.newton import Point, maximise, newton_step, predictor_length
from betahat.sources.threads import serial_blas

# A prime, so that it seldom falls in step with a panel's periods.
_EVERY = 31
_MOST_PIECES, _SMALLEST_BATCH = 128, 4_000
_FEWEST_ROWS, _ROWS_FOR_EACH_COLUMN = 4_000, 100
# A pilot that takes longer probably has a rare level that is separated.
_MOST_STEPS = 8
_TOLERANCE = 1e-2


@dataclass(frozen=True, eq=False, slots=True)
class _Piece:
    """Rows of one batch. `rank` decides which pieces stay, when there are too many."""

    rank: int
    xy: Block
    weights: Floats | None
    offset: Floats | None


def _joined(parts: list[Any]) -> Floats | None:
    return None if parts[0] is None else np.concatenate(parts)


@dataclass(frozen=True, eq=False)
class Pilot:
    """Evenly spaced rows from batches all over the data, in bounded memory."""

    pieces: tuple[_Piece, ...] = ()

    @staticmethod
    def of(design: Design, rows: Rows) -> "Pilot":
        """One batch's share."""
        if rows.frame.size < _SMALLEST_BATCH:
            return Pilot()
        at = np.arange(0, rows.frame.size, _EVERY)
        weights, offset = (
            None if each is None else each[at]
            for each in (rows.weights, design.remaining_offset(rows.frame))
        )
        rank = int(scramble(np.array([rows.frame.batch.start]))[0])
        return Pilot((_Piece(rank, rows.xy.take(at), weights, offset),))

    def __add__(self, other: "Pilot") -> "Pilot":
        pieces = self.pieces + other.pieces
        if len(pieces) > _MOST_PIECES:
            pieces = tuple(sorted(pieces, key=lambda piece: piece.rank)[:_MOST_PIECES])
        return Pilot(pieces)

    def start(
        self, likelihood: Likelihood, basis: Basis, guess: Floats, weight: float, worst: float
    ) -> Point | None:
        """A point near the peak for all rows, which have this `weight`, if the pilot finds one.

        It gives up if its own estimate has a deviance above `worst` on all rows.
        """
        rows = sum(piece.xy.rows for piece in self.pieces)
        if rows < max(_FEWEST_ROWS, _ROWS_FOR_EACH_COLUMN * len(guess)):
            return None
        loops, joined = likelihood.sample.loops, Block.joined([each.xy for each in self.pieces])
        xy = basis.apply(replace(joined, written=loops.as_columns(joined.dense)))
        weights = _joined([each.weights for each in self.pieces])
        offset = _joined([each.offset for each in self.pieces])
        own_weight = rows if weights is None else weights.sum()

        def at(coef: Floats) -> Point:
            with serial_blas:
                deviance, score, information = likelihood_sums(
                    likelihood.family, coef, xy, offset, weights, loops
                )
            return Point(coef, deviance, deviance, score, information, information)

        length = predictor_length(likelihood.spread)
        found = maximise(at, at(guess), length, tolerance=_TOLERANCE, most_steps=_MOST_STEPS)
        if not found.converged:
            return None
        own, whole = found.point, likelihood.at(found.point.coef)
        if not whole.deviance <= worst:
            return None
        step = whole.step()
        remainder = at(own.coef + step).score - own.score + own.curvature @ step
        correction = newton_step(remainder * (weight / own_weight), whole.curvature)
        if not length(correction) < length(step) < 1:
            return whole
        better = likelihood.at(own.coef + step + correction)
        return better if better.deviance <= whole.deviance else whole
