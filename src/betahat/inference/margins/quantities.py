"""Functions of the coefficients, each with its gradient, and whether the data determine it.

Aliased terms let the coefficients move in some directions without changing the fit. A linear
function is determined only if its gradient is orthogonal to all of those directions.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np

from betahat.linalg.arrays import Floats
from betahat.linalg.block import Block
from betahat.models.equation import Equation

# How far, relative to its terms, a sum may miss zero: by the solver's error, and by a shift's.
_ALIAS_ERROR, _SHIFT_ERROR = 1e-7, 1e-12


@dataclass(frozen=True, eq=False, slots=True)
class Quantities:
    """One row of each array for each quantity. They add, subtract and scale."""

    values: Floats
    gradients: Floats
    """In the equation's basis."""
    departures: Floats
    """The change along each direction that aliasing leaves free."""
    rounding: Floats
    """How large each departure could be through rounding alone."""

    @staticmethod
    def of(values: Floats, gradients: Floats) -> "Quantities":
        """Quantities that are NaN already where they are not determined."""
        none = np.empty((len(values), 0))
        return Quantities(values, gradients, none, none)

    @staticmethod
    def joined(parts: Sequence["Quantities"]) -> "Quantities":
        """The rows of all the parts, in order."""
        return Quantities(*map(np.concatenate, zip(*(each._arrays for each in parts), strict=True)))

    @property
    def _arrays(self) -> tuple[Floats, ...]:
        return self.values, self.gradients, self.departures, self.rounding

    @property
    def estimates(self) -> Floats:
        """The values, with NaN for those that are not determined."""
        return np.where((np.abs(self.departures) > self.rounding).any(axis=1), np.nan, self.values)

    def settled(self) -> "Quantities":
        """For quantities that will not be combined any more."""
        return Quantities.of(self.estimates, self.gradients)

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: Any) -> "Quantities":
        return Quantities(*(each[rows] for each in self._arrays))

    def __add__(self, other: "Quantities") -> "Quantities":
        return Quantities(*map(np.add, self._arrays, other._arrays))

    def __sub__(self, other: "Quantities") -> "Quantities":
        return self + other * -1.0

    def __mul__(self, factor: float) -> "Quantities":
        values, gradients, departures, rounding = (each * factor for each in self._arrays)
        return Quantities(values, gradients, departures, np.abs(rounding))


def on_block(equation: Equation, coef: Floats) -> Floats:
    """Coefficients in the basis, on the last axis, as those of a block's columns and response."""
    basis, width = equation.basis, len(equation.design.names) + 1
    spread = np.zeros((*coef.shape[:-1], width + len(basis.mix)))
    spread[..., basis.columns[:-1]] = coef
    plain = spread[..., :width]
    return plain + spread[..., width:] @ basis.mix if len(basis.mix) else plain


def in_basis(equation: Equation, sums: Floats) -> Floats:
    """Sums of a block's rows, one in each row, as sums of the same rows in the basis."""
    return equation.basis.apply(Block(sums.T)).without_last().dense.T


def absolute(block: Block) -> Block:
    """The size of each entry."""

    def size(values: Floats | None) -> Floats | None:
        return None if values is None else np.abs(values)

    cells = (
        replace(part, values=size(part.values), contrast=size(part.contrast))
        for part in block.cells
    )
    return Block(np.abs(block.dense), tuple(cells), block.order)


@lru_cache(maxsize=2)
def _free_directions(equation: Equation) -> tuple[Floats, Floats]:
    """In columns: the directions on a block's columns, and the error in each entry."""
    raw = equation.dependences(len(equation.design.names) + 1).T
    to_block = equation.design.shifts.inverse()
    directions = to_block.undo(raw)
    errors = _ALIAS_ERROR * np.abs(directions)
    errors[to_block.rows] += _SHIFT_ERROR * np.abs(to_block.entries.high) @ np.abs(raw)
    return directions, errors


def departures_of(equation: Equation, sums: Floats, sizes: Floats) -> tuple[Floats, Floats]:
    """The departures and rounding of sums of a block's rows, given the sums of absolute values."""
    directions, errors = _free_directions(equation)
    return sums @ directions, sizes @ errors
