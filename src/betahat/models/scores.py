"""The rows' scores, whose sum an estimate sets to zero."""

from functools import cached_property

from betahat.design.sample import Rows
from betahat.linalg.arrays import Floats, Indices
from betahat.linalg.block import Block, times
from betahat.models.equation import Equation


class Scores:
    """For one copy of each row, its score is its row of `block` times its multiplier."""

    def __init__(self, block: Block, multipliers: Floats) -> None:
        self.block, self.multipliers = block, multipliers

    def sums_within(self, groups: Indices, count: int, counts: Floats | None = None) -> Floats:
        """Over the rows of each group, each as often as its count: count x width."""
        return self.block.sums_within(groups, count, times(self.multipliers, counts))


class ResidualScores(Scores):
    """Those of least squares, whose sums within groups need no residuals to be written out."""

    def __init__(self, equation: Equation, rows: Rows) -> None:
        self.block, self._equation, self._rows = rows.x, equation, rows

    @cached_property
    def multipliers(self) -> Floats:  # type: ignore[override]
        """The weighted residuals."""
        return times(self._equation.residuals(self._rows), self._rows.precision)

    def sums_within(self, groups: Indices, count: int, counts: Floats | None = None) -> Floats:
        xy, weights = self._rows.xy, times(self._rows.precision, counts)
        if not xy.cells and xy.order is None:
            mix = self._equation.residual_mix
            sums = xy.columns.residual_sums_within(groups, range(count), weights, mix)
            if sums is not None:
                return sums.T
        return super().sums_within(groups, count, counts)
