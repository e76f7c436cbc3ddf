"""Where most rows lie in each column, and a basis that is well conditioned for them.

Least squares picks a basis that suits all rows. If some predictors are wild, as with a code such as
99999999, the others are all but collinear in it, and they are the ones that a robust fit keeps.
"""

from dataclasses import dataclass, replace

import numpy as np

from betahat.design.sample import Rows, Sample
from betahat.linalg.arrays import Floats
from betahat.linalg.basis import Basis
from betahat.linalg.block import Block
from betahat.linalg.held import HeldRows, typical_size
from betahat.linalg.least_squares.solver import Solution
from betahat.models.linear.least_squares import least_squares
from betahat.models.resistant.pilot import Holder, Thinning, held

# Rows this many typical distances out cost the others half of the digits of a Gram matrix.
_WILD = 1e4
_ENOUGH_ROWS = 500


@dataclass(frozen=True, eq=False)
class Bulk:
    """The median of each written-out column, and the typical distance from it."""

    centres: Floats
    spreads: Floats

    @staticmethod
    def of(x: Block) -> "Bulk":
        """From some of the rows."""
        some = x.dense[:, :: x.rows // _ENOUGH_ROWS | 1]
        centres = np.median(some, axis=1, keepdims=True)
        return Bulk(centres, np.reshape([*map(typical_size, some - centres)], centres.shape))

    def remoteness(self, x: Block) -> Floats:
        """How many typical distances out each row's farthest column lies, and at least 1."""
        return np.asarray((np.abs(x.dense - self.centres) / self.spreads).max(axis=0, initial=1.0))


def in_basis(basis: Basis, rows: Rows) -> Rows:
    """Rows of the design's own columns, in a basis."""
    return replace(rows, xy=basis.apply(rows.xy))


def pilot_in_bulk_basis(
    solution: Solution, sample: Sample, thinning: Thinning, hold: Holder
) -> tuple[HeldRows, Solution, Sample]:
    """The rows drawn. If some are wild, they and the sample are in a new solution's basis."""
    pilot, first = thinning.draw(sample, hold), solution.basis
    if Bulk.of(pilot.x).remoteness(pilot.x).max() < _WILD:
        return pilot, solution, sample
    raw = replace(sample, basis=None, cache=None)

    def draw(holder: Holder) -> HeldRows:
        return HeldRows.joined(
            raw.reduce(
                lambda rows: [holder(rows).reweighted(thinning.factors(in_basis(first, rows)))]
            )
        )

    bulk = Bulk.of(draw(held).x)
    damped = raw.transformed(lambda rows: rows.reweighted(bulk.remoteness(rows.x) ** -2))
    solution = least_squares(damped)[0]
    basis = solution.basis
    return draw(lambda rows: hold(in_basis(basis, rows))), solution, raw.with_basis(basis)
