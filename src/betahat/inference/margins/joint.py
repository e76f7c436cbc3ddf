"""The joint test that predictions do not depend on a variable, or on an interaction of two.

Comparisons at a few values can all be zero, as at the two ends of an arch. This tests every
coefficient through which the variables act, so it is the same under any coding.
"""

import math
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any

import numpy as np

from betahat.design.matrix.design import Design
from betahat.design.matrix.layout import Piece
from betahat.formula.syntax import Expr
from betahat.inference.hypotheses.anova import null_space
from betahat.inference.hypotheses.restrictions import joint_test
from betahat.inference.margins.settings import Variable, factor_variables
from betahat.inference.result import Result
from betahat.linalg.arrays import Floats
from betahat.models.protocol import HasScores

# CR2's degrees of freedom cost far more for each restriction than the test itself does.
_MOST_RESTRICTIONS, _MOST_WITH_OWN_DF = 1_000, 300


def _pieces(design: Design, variables: Sequence[Variable]) -> Iterator[tuple[Piece, set[Expr]]]:
    """The columns that move with all the variables, and each expression that alone holds one."""
    factors, layout = factor_variables(design), design.layout
    for term, columns in layout.term_columns.items():
        holders = [
            [expr for expr in term if each.name in expr.columns or factors.get(expr) == each]
            for each in variables
        ]
        if all(holders):
            alone = {own[0] for own in holders if len(own) == 1}
            yield from ((each, alone) for each in layout.pieces if each.columns[0] in columns)


def _restrictions(design: Design, piece: Piece, tested: set[Expr]) -> Floats:
    """The coefficients are zero; or equal, across a tested factor with a column for each level."""
    blocks: list[Any] = [np.ones((1, 1))]
    for index, full in reversed(piece.codings):
        factor = design.factors[index]
        levels = np.eye(len(factor.levels) - (not full))
        blocks.append(levels[1:] - levels[0] if full and factor.variable in tested else levels)
    own = reduce(np.kron, blocks)
    rows = np.zeros((len(own), len(design.names)))
    rows[:, piece.columns] = own
    return rows


def joint_p_value(result: Result, variables: Sequence[Variable]) -> float:
    """Wald's test, of as much of the hypothesis as aliasing allows. NaN if there is none."""
    design, equation = result.design, result.equation
    offsets = {name for each in design.specification.terms.offsets for name in each.columns}
    if not isinstance(result.estimate, HasScores) or any(v.name in offsets for v in variables):
        return math.nan
    pieces = list(_pieces(design, variables))
    most = _MOST_RESTRICTIONS if result.test_covariance.clusters is None else _MOST_WITH_OWN_DF
    if not 0 < sum(len(piece.columns) for piece, _ in pieces) <= most:
        return math.nan
    rows = np.vstack([_restrictions(design, *each) for each in pieces])
    if len(equation.aliases) and len(rows):
        free = equation.dependences(len(design.names))
        departures = free @ rows.T
        departures[np.abs(departures) <= 1e-7 * np.abs(free) @ np.abs(rows.T)] = 0
        rows = null_space(departures) @ rows
    if not len(rows):
        return math.nan
    return joint_test(result, rows[:, equation.kept], np.zeros(len(rows))).p_value
