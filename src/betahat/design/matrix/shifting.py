"""Which atoms of each column may be shifted, and how to undo that exactly.

(x - c)^2 may stand in for x^2 only if the intercept and x come earlier, because then the model
is unchanged. The response is the last atom and the last column.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property, lru_cache
from itertools import product

import numpy as np

from betahat.design.matrix.layout import Codings, Layout, Monomial, Piece
from betahat.linalg.arrays import EPSILON, Floats, Indices
from betahat.linalg.basis import Shifts
from betahat.linalg.extended import Extended

# Data that went through a few operations, or a file with 15 digits, is this many roundings off.
_ROUNDINGS = 32
FLOAT32_EPSILON = 2.0**-23

Factorisation = tuple[tuple[int, int, bool], ...]
"""Triples of an atom's number, its power and whether it is shifted."""


@dataclass(frozen=True, slots=True)
class _Expansion:
    """`columns` contain `lower` times `multiple` times the product of (-shift)^power."""

    lower: tuple[int, ...]
    columns: tuple[int, ...]
    multiple: int
    powers: Monomial


@dataclass(frozen=True, eq=False)
class Shifting:
    """The plan for shifting a layout's atoms."""

    pieces: tuple[Piece, ...]
    factorisations: tuple[Factorisation, ...]
    rows: Indices
    """The columns that shifts put weight on."""
    first_order: tuple[Indices, Indices, Indices, Floats]
    """Columns, lower columns, atoms and powers: the derivatives of columns by atoms."""
    higher_order: tuple[_Expansion, ...]
    density: Floats
    """The share of rows in which each column is not zero, if levels are equally common."""

    @cached_property
    def degree(self) -> int:
        """The most atoms that any column multiplies."""
        return max(sum([power for _, power in piece.monomial]) for piece in self.pieces)

    def shifts(self, values: Floats) -> Shifts:
        """The exact change of basis for these shifts of the atoms."""
        entries = Extended.of(np.zeros((len(self.rows), self.pieces[-1].columns[0] + 1)))
        columns, lower, atoms, _ = self.first_order
        entries.high[self.rows.searchsorted(lower), columns] = -values[atoms]
        for term in self.higher_order:
            exact = Fraction(term.multiple)
            for atom, power in term.powers:
                exact *= Fraction(-values[atom]) ** power
            at = self.rows.searchsorted(term.lower), term.columns
            entries.high[at] = float(exact)
            entries.low[at] = float(exact - Fraction(float(exact)))
        return Shifts(self.rows, entries)

    def noise(self, values: Floats, coarse: frozenset[int], norms: Floats) -> Floats:
        """The norm of the error that each column inherits from the rounding of its atoms.

        `coarse` are the atoms stored as float32.
        """
        columns, lower, atoms, powers = self.first_order
        inherited = powers * np.abs(values[atoms]) * norms[lower]
        magnitudes = norms + np.bincount(columns, inherited, len(norms))
        one_rounding, several = EPSILON * magnitudes, _ROUNDINGS * EPSILON * magnitudes
        for piece in self.pieces if coarse else ():
            if any(atom in coarse for atom, _ in piece.monomial):
                at = list(piece.columns)
                one_rounding[at] = several[at] = FLOAT32_EPSILON * magnitudes[at]
        # Variation of more than one rounding is real, however large the offset.
        return np.maximum(np.minimum(several, 1e-3 * norms), one_rounding)


def _lowerings(monomial: Monomial, shifted: set[int]) -> Iterator[tuple[Monomial, Monomial]]:
    """Each lower monomial in the expansion, with the powers that its atoms lost."""
    choices = [range(power + 1) if atom in shifted else (0,) for atom, power in monomial]
    for losses in product(*choices):
        if any(losses):
            pairs = list(zip(monomial, losses, strict=True))
            yield (
                tuple((atom, power - loss) for (atom, power), loss in pairs if loss < power),
                tuple((atom, loss) for (atom, _), loss in pairs if loss),
            )


def _shiftable(piece: Piece, earlier: Mapping[tuple[Monomial, Codings], Piece]) -> set[int]:
    shifted: set[int] = set()
    for atom, _ in piece.monomial:
        lowerings = _lowerings(piece.monomial, shifted | {atom})
        if all((lower, piece.codings) in earlier for lower, _ in lowerings):
            shifted.add(atom)
    return shifted


def _before_first_column(layout: Layout) -> dict[tuple[Monomial, Codings], Piece]:
    """Absorbed effects hold a constant that has no column."""
    return {((), ()): Piece((), (), ())} if layout.absorbs_constant else {}


def pieces_of(layout: Layout) -> tuple[Piece, ...]:
    """The layout's pieces, then the response."""
    return (*layout.pieces, Piece(((len(layout.atoms), 1),), (), (len(layout.names),)))


@lru_cache(maxsize=16)
def plan_shifts(layout: Layout, shift_response: bool) -> Shifting:
    """Shift every atom whose lower-order columns all come earlier."""
    earlier = _before_first_column(layout)
    chosen = []
    for piece in pieces_of(layout):
        chosen.append(_shiftable(piece, earlier))
        earlier.setdefault((piece.monomial, piece.codings), piece)
    if not shift_response:
        chosen[-1] = set()
    return shifting_of(layout, chosen)


def shifting_of(layout: Layout, chosen: Sequence[set[int]]) -> Shifting:
    """What follows from shifting these atoms in each piece, by the binomial theorem."""
    pieces = pieces_of(layout)
    earlier = _before_first_column(layout)
    factorisations, first_order, higher_order = list[Factorisation](), list[tuple[int, ...]](), []
    rows: set[int] = set()
    density = np.ones(len(layout.names) + 1)
    for piece, shifted in zip(pieces, chosen, strict=True):
        factorisations.append(tuple((atom, k, atom in shifted) for atom, k in piece.monomial))
        if len(piece.columns) > 1:
            density[list(piece.columns)] = 1 / len(piece.columns)
        powers = dict(piece.monomial)
        for monomial, losses in _lowerings(piece.monomial, shifted):
            lower = earlier[monomial, piece.codings].columns
            if not lower:
                continue
            rows.update(lower)
            multiple = math.prod(math.comb(powers[atom], loss) for atom, loss in losses)
            linear = sum(loss for _, loss in losses) == 1
            if linear:
                pairs = zip(piece.columns, lower, strict=True)
                first_order += [(*pair, losses[0][0], multiple) for pair in pairs]
            if multiple > 1 or not linear:
                higher_order.append(_Expansion(lower, piece.columns, multiple, losses))
        earlier.setdefault((piece.monomial, piece.codings), piece)
    columns, lowers, atoms, multiples = np.array(first_order, np.intp).reshape(-1, 4).T.copy()
    return Shifting(
        pieces,
        tuple(factorisations),
        np.array(sorted(rows), dtype=np.intp),
        (columns, lowers, atoms, multiples.astype(np.float64)),
        tuple(higher_order),
        density,
    )
