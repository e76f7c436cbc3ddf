"""A fitted linear predictor, which every model has."""

from dataclasses import replace

import numpy as np

from betahat.design.frame import Frame
from betahat.design.matrix.design import Design
from betahat.design.sample import Rows
from betahat.linalg.arrays import Floats, Indices
from betahat.linalg.basis import Basis
from betahat.linalg.block import Block, times
from betahat.linalg.least_squares.solver import Solution
from betahat.models.absorbed.effects import AbsorbedEffects
from betahat.models.aliasing import alias_warnings
from betahat.models.families.family import Family
from betahat.models.families.gaussian import GAUSSIAN
from betahat.records import record


def linear_predictor(design: Design, rows: Rows, coef: Floats) -> Floats:
    """X b with any offset, on the scale of `rows.y`."""
    linear, offset = rows.x.times(coef), design.remaining_offset(rows.frame)
    return linear if offset is None else linear + offset


@record
class Equation:
    """Coefficients, both in a well-conditioned basis and on the user's terms.

    All computation uses the basis. The terms are for showing, and for stating hypotheses.
    """

    design: Design
    family: Family
    basis: Basis
    coef: Floats
    kept: Indices
    """The design's columns that are not aliased."""
    estimates: Floats
    """The coefficients of the kept columns."""
    to_terms: Floats | None
    """Maps changes in `coef` to changes in `estimates`. None where nothing is tested."""
    aliases: Floats
    """A row for each aliased column: the combination of kept columns that it equals."""
    absorbed: AbsorbedEffects | None = None

    @staticmethod
    def of(design: Design, solution: Solution, family: Family) -> "Equation":
        """The equation of a least-squares solution."""
        return Equation(
            design,
            family,
            solution.basis,
            solution.coef,
            solution.kept,
            solution.estimates,
            solution.to_terms,
            solution.aliases,
        )

    @property
    def rank(self) -> int:
        """The number of coefficients estimated."""
        return len(self.kept)

    @property
    def names(self) -> list[str]:
        """The name of each kept column."""
        return [self.design.names[at] for at in self.kept]

    @property
    def aliased(self) -> Indices:
        """The design's columns that have no coefficient."""
        return np.delete(np.arange(len(self.design.names)), self.kept)

    @property
    def term_rows(self) -> Floats:
        """Each kept term's coefficient as a combination of `coef`, up to a constant."""
        assert self.to_terms is not None
        return self.to_terms

    def padded(self, values: Floats) -> Floats:
        """Values for the kept columns, on the last axis, with NaN for the aliased ones."""
        if not len(self.aliases):
            return values
        result = np.full((*values.shape[:-1], len(self.design.names)), np.nan)
        result[..., self.kept] = values
        return result

    def positions(self, columns: range) -> Indices:
        """Where the kept ones of some of the design's columns are among all kept columns."""
        return np.arange(*self.kept.searchsorted([columns.start, columns.stop]))

    def in_basis(self, block: Block, frame: Frame) -> Block:
        """The predictors in a block of the design, less any absorbed effects and in the basis."""
        if self.absorbed is not None and self.absorbed.projection is not None:
            block = self.absorbed.projection.within(block, frame)
        return self.basis.apply(block).without_last()

    def x(self, frame: Frame) -> Block:
        """New rows in the basis."""
        return self.in_basis(self.design.block(frame, with_response=False), frame)

    def link(self, x: Block, frame: Frame) -> Floats:
        """The linear predictor, with any offset, on the scale of the formula's left side."""
        values = x.times(self.coef) + self.design.response_shift
        if self.absorbed is not None:
            values += self.absorbed.of_any_rows(frame)
        offset = self.design.offset(frame)
        return values if offset is None else values + offset

    def linear(self, rows: Rows) -> Floats:
        """The linear predictor on the scale of `rows.y`."""
        linear = linear_predictor(self.design, rows, self.coef)
        # A linear model's response has had its effects taken out, like its offset.
        if self.absorbed is not None and not self.family.is_linear:
            linear += self.absorbed.of_rows(rows.frame)
        return linear

    def fitted(self, rows: Rows) -> Floats:
        """The mean response, or probability, of each row."""
        return self.family.link.mean(self.link(rows.x, rows.frame))

    @property
    def residual_mix(self) -> Floats:
        """The combination of the columns and the response that is a linear model's residual."""
        return np.append(-self.coef, 1)

    def squared_errors(self, frame: Frame) -> Floats:
        """The squared residuals of a linear model, on rows that were read for another design."""
        block = self.basis.apply(self.design.block(frame))
        return np.square(block.times(self.residual_mix))

    def residuals(self, rows: Rows) -> Floats:
        """Response less mean."""
        if self.family.is_linear:
            return rows.xy.times(self.residual_mix)
        return rows.y - self.family.link.mean(self.linear(rows))

    def scores(self, rows: Rows) -> tuple[Floats, Floats | None]:
        """Each row's score multiplier and working weight: its residual and None, if linear."""
        if self.family is GAUSSIAN:
            return self.residuals(rows), None
        if not rows.frame.loops.is_compiled or self.family.arithmetic is None:
            return self.family.scores(rows.y, self.linear(rows))
        # A sandwich asks twice: for the scores, and for the weights in the leverages.
        if rows.assessed.get("by") is not self:
            found = self.family.assess_in(rows.frame.loops, rows.y, self.linear(rows))
            rows.assessed.update(by=self, scores=found[1:])
        return rows.assessed["scores"]  # type: ignore[no-any-return]

    def working_weights(self, rows: Rows) -> Floats | None:
        """The weight of one copy of each row in the information."""
        return times(None if self.family.is_linear else self.scores(rows)[1], rows.precision)

    def dependences(self, width: int) -> Floats:
        """For each aliased column, a combination of the user's columns that was zero in the fit."""
        dependences = np.zeros((len(self.aliases), width))
        dependences[:, self.kept] = self.aliases
        dependences[np.arange(len(dependences)), self.aliased] = -1
        return dependences

    def departures(self, raw: Block) -> tuple[Floats, Floats]:
        """How far unshifted rows break each dependence among aliased terms, and what is rounding.

        A row that breaks one has no unique prediction.
        """
        dependences = self.dependences(raw.width)
        sizes = np.abs(replace(raw, written=np.abs(raw.dense)).times(np.abs(dependences)))
        return raw.times(dependences), 1e-6 * sizes

    def alias_warnings(self) -> list[str]:
        """Name each aliased column and what it depends on."""
        return alias_warnings(self.design, self.kept, self.aliases) if len(self.aliases) else []
