"""Reference levels in groups that share one design.

Alone, a group that lacks a factor's reference level would take its first level instead. Its
columns would be the shared ones, less those that contrast that level with the reference.
"""

import numpy as np

from betahat.design.matrix.design import Design
from betahat.linalg.arrays import Floats, Indices, Mask


def main_effects(design: Design) -> dict[int, Indices]:
    """The dummy columns of each factor whose reference is simply its first level."""
    found = {}
    for piece in design.layout.pieces if design.intercept else ():
        if piece.monomial or len(piece.codings) != 1:
            continue
        ((number, is_full),) = piece.codings
        factor = design.factors[number]
        options = getattr(factor.variable, "options", {})
        is_named = options.get("ref") is not None or options.get("first") is not None
        if not (is_full or is_named or factor.sum_coded or len(factor.levels) < 2):
            found[number] = np.array(piece.columns)
    return found


def reference_columns(design: Design, squares: Floats) -> Mask:
    """The columns of each group's own reference levels, from the columns' sums of squares."""
    found = np.zeros((len(design.names), squares.shape[1]), dtype=bool)
    for number, dummies in main_effects(design).items():
        lacks_first = squares[0] - squares[dummies].sum(axis=0) <= 1e-13 * squares[0]
        first_present = np.where(lacks_first, (squares[dummies] > 0).argmax(axis=0), -1)
        for piece in design.layout.pieces:
            if (number, False) not in piece.codings:
                continue
            widths = [
                max(len(design.factors[each].levels) - (not is_full), 1)
                for each, is_full in piece.codings
            ]
            cells = np.unravel_index(np.arange(len(piece.columns)), widths, order="F")
            levels = cells[piece.codings.index((number, False))]
            found[list(piece.columns)] |= levels[:, None] == first_present
    return found
