"""Standardised coefficients: those of the same model fitted to standardised variables.

Each number in a product or power is standardised before it is multiplied. Writing it as
mean + sd * u and expanding gives the coefficients on u, with no refit.
"""

import math
from collections.abc import Iterator
from itertools import product

import numpy as np
import polars as pl

from betahat.design.matrix.design import Design
from betahat.design.matrix.layout import Codings, Monomial, Piece
from betahat.design.sample import Rows
from betahat.design.variables.queries import Spread
from betahat.errors import OptionError
from betahat.inference.margins.delta import delta_columns
from betahat.inference.margins.quantities import Quantities, absolute, on_block
from betahat.inference.result import Result
from betahat.inference.tables import term_table
from betahat.linalg.arrays import Floats


def _moments(result: Result) -> tuple[Floats, Floats, Floats]:
    """The mean and sd of each atom and of the response; and the sd of each column's contrast."""
    design = result.design
    raw = design.unshifted()

    def work(rows: Rows) -> tuple[tuple[Spread, ...], Floats]:
        ones = np.ones(rows.frame.size)
        weights = ones if rows.weights is None else rows.weights
        atoms = [np.asarray(each, dtype=np.float64) for each in design.atoms(rows.frame)]
        sums = np.zeros((2, len(design.names) + 1))
        if design.factors:
            # A contrast is 0, 1 or -1, so its absolute value is its square.
            contrasts = raw.assemble([ones] * len(atoms), design.codes(rows.frame), None)
            sums = np.array([contrasts.cross(weights), absolute(contrasts).cross(weights)])
        return tuple(Spread.of(each, rows.weights) for each in atoms), sums

    sample = result.rows("Standardising")
    spreads, sums = sample.reduce(work, extra_width=2 * design.dense_width)
    nobs, weight = sample.counted.nobs, spreads[0].count
    correction, (means, squares) = nobs / max(nobs - 1, 1), sums / weight
    return (
        np.array([each.mean for each in spreads]),
        np.sqrt([correction * each.squares / weight for each in spreads]),
        np.sqrt(correction * np.maximum(squares - means * means, 0)),
    )


def _lowered(monomial: Monomial, losses: dict[int, int]) -> Monomial:
    powers = ((atom, power - losses.get(atom, 0)) for atom, power in monomial)
    return tuple((atom, power) for atom, power in powers if power)


class _Pieces:
    """Finds the columns that carry a product of numbers times some contrasts."""

    def __init__(self, design: Design) -> None:
        self._design = design
        self._known = {(each.monomial, each.codings): each for each in design.layout.pieces}

    def spans(self, monomial: Monomial, codings: Codings) -> bool:
        """Whether the model has such columns. A constant, which is not reported, always counts."""
        if (monomial, codings) in self._known or not (monomial or codings):
            return True
        splits = list(self._splits(codings))
        return any(self.spans(monomial, a) and self.spans(monomial, b) for _, a, b in splits)

    @staticmethod
    def _splits(codings: Codings) -> Iterator[tuple[int, Codings, Codings]]:
        """A column for every level of a factor spans its contrasts, and the term without it."""
        for place, (factor, is_full) in enumerate(codings):
            before, after = codings[:place], codings[place + 1 :]
            if is_full:
                yield place, (*before, (factor, False), *after), (*before, *after)

    def add(self, total: Floats, monomial: Monomial, codings: Codings, coef: Floats) -> None:
        """Add coefficients on such columns, in rows, to those of the model's own columns."""
        if (piece := self._known.get((monomial, codings))) is not None:
            total[list(piece.columns)] += coef
            return
        factors = self._design.factors
        for place, contrasts, without in self._splits(codings):
            if self.spans(monomial, contrasts) and self.spans(monomial, without):
                sizes = [len(factors[at].levels) - (not is_full) for at, is_full in codings]
                factor, axis = factors[codings[place][0]], len(codings) - 1 - place
                by_level = coef.reshape(*sizes[::-1], -1)
                base = by_level.take([factor.reference], axis)
                if factor.sum_coded:
                    base = by_level.mean(axis, keepdims=True)
                rest = np.delete(by_level - base, factor.reference, axis)
                self.add(total, monomial, contrasts, rest.reshape(-1, coef.shape[1]))
                self.add(total, monomial, without, base.reshape(-1, coef.shape[1]))
                return

    def fixed_atoms(self, pieces: tuple[Piece, ...]) -> list[int]:
        """The atoms whose zero matters to the model, as in `x:z` without `z`."""
        return [
            atom
            for piece in pieces
            for atom, _ in piece.monomial
            if not self.spans(_lowered(piece.monomial, {atom: 1}), piece.codings)
        ]


def standardized(result: Result, level: float = 0.95) -> pl.DataFrame:
    """Coefficients for variables, and the response of a linear model, of standard deviation 1."""
    equation, design = result.equation, result.design
    means, spreads, contrast_spreads = _moments(result)
    if result.family.is_linear and not spreads[-1]:
        raise OptionError(f"{design.response.label} is constant, so it cannot be standardised.")
    pieces = _Pieces(design)
    means[pieces.fixed_atoms(design.layout.pieces)] = 0
    directions = np.eye(equation.rank) if result.covariance else np.empty((0, equation.rank))
    coef = on_block(equation, np.vstack([equation.coef, directions])).T
    centred, scales = np.zeros(coef.shape), np.ones(len(coef))
    for piece, powers in zip(design.layout.pieces, design.shifting.factorisations, strict=False):
        columns = list(piece.columns)
        scales[columns] = math.prod(spreads[atom] ** power for atom, power in piece.monomial)
        if piece.codings:
            scales[columns] *= contrast_spreads[columns]
        for losses in product(*(range(power + 1) for _, power, _ in powers)):
            multiple = math.prod(
                math.comb(power, loss) * (means[atom] - shifted * design.centres[atom]) ** loss
                for (atom, power, shifted), loss in zip(powers, losses, strict=True)
            )
            lost = {atom: loss for (atom, _, _), loss in zip(powers, losses, strict=True)}
            lower = _lowered(piece.monomial, lost)
            if multiple:
                pieces.add(centred, lower, piece.codings, multiple * coef[columns])
    scales /= spreads[-1] if result.family.is_linear else 1.0
    first = int(design.intercept)
    rows = (centred * scales[:, None])[equation.kept[first:]]
    table = delta_columns(result, Quantities.of(rows[:, 0], rows[:, 1:]), level)
    return term_table(equation.names[first:], table)
