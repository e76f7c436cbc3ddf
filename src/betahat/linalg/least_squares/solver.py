"""Least squares from a Gram matrix, with further passes only where digits would be lost.

Each stage factors the Gram matrix and estimates its own error. If that is too large, the
troublesome columns and the response are replaced by their residuals on earlier columns and
measured again from the data: first in float64, then in double-double arithmetic.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from betahat.errors import FitError
from betahat.linalg.arrays import EPSILON, Floats, Indices, Mask
from betahat.linalg.basis import Basis, Shifts
from betahat.linalg.least_squares.stages import Factored, Stage
from betahat.records import record

# The bound allowed on the relative error of every coefficient and standard error. Small problems
# are held to more digits because another pass over them costs under a millisecond.
_TOLERANCE = 8e-10
_SMALL_TOLERANCE = 5e-14
_SMALL_ENTRIES = 4_000
# A coefficient far below its standard error is judged against this share of that error.
_NEGLIGIBLE_T = 1e-5
_EXTENDED_EPSILON = 1e-29
_PERFECT_FIT = 1e-21
_MAX_STAGES = 16
# Rows that repeat have the same rounding error, which does not cancel among them.
_SURELY_DISTINCT_ROWS = 1_000

Remeasure = Callable[[Floats, Floats, bool], Floats]
"""Sums `mixed_moments(block, weights, mix, sizes)` over the data, in double-double if asked."""


@record
class Problem:
    """Regress the last column on the others, given their Gram matrix over `rows` rows."""

    gram: Floats
    rows: int
    shifts: Shifts
    noise: Floats
    """The norm of the rounding error already in each column's data. A column whose residual on
    earlier columns is within that error is aliased."""
    density: Floats
    """Roughly the share of rows in which each column is not zero."""
    starts_with_ones: bool = False


@record
class Solution:
    """A least-squares solution, in a well-conditioned basis and in the user's columns."""

    basis: Basis
    kept: Indices
    """The user's columns that are not aliased; one for each column of the basis."""
    aliases: Floats
    """A row for each aliased column: the combination of kept columns that it equals."""
    inverse: Floats
    coef: Floats
    effects: Floats
    """The response's coordinates on the orthonormalised basis; squares are sequential SS."""
    rss: float
    to_terms: Floats
    """Maps changes in `coef` to changes in `estimates`."""
    estimates: Floats
    variances: Floats
    """The diagonal of the inverse Gram matrix of the user's columns."""


@record
class _Verdict:
    accurate: bool
    estimates: Floats
    rss: float


def _judge(
    fit: Factored, problem: Problem, sizes: Floats, unit: float, tolerance: float
) -> _Verdict:
    """Propagate first-order rounding errors to the coefficients and the RSS."""
    stage, norm, rows = fit.stage, fit.norms[-1], problem.rows
    residual = np.abs(fit.weights[:, -1])
    rss, spread = max(float(fit.pivots[-1]), 0.0), float(fit.spread[-1])
    rss_error = unit * spread
    exposed = math.sqrt(residual[:-1] @ residual[:-1]) if stage.precise else math.sqrt(spread)
    # A sum errs in proportion to its size, and also to the partial sums that cancelled in it.
    equation_errors = unit * (fit.magnitudes @ residual)
    density = problem.density.copy()
    density[stage.replaced] = 1.0
    if problem.starts_with_ones and len(stage.mix):
        # The residuals were summed exactly. Any error there would fall on a factor's reference
        # level alone, and so on every level's contrast with it.
        density[0] = 0.0
    equation_errors += EPSILON / 2 * exposed * np.sqrt(density)
    formed_from = stage.carried(sizes) / fit.norms
    formed_well, uncancelled = True, 0.0
    if len(stage.mix):
        # Errors in forming a column differ from row to row, so most of their effect cancels.
        errors = np.zeros(len(sizes))
        errors[stage.replaced] = formed_from[stage.replaced]
        errors *= _EXTENDED_EPSILON if stage.precise else EPSILON / 2
        in_residual, cancelling = float(errors @ residual), min(1.0, 4 / math.sqrt(rows))
        uncancelled = in_residual / math.sqrt(_SURELY_DISTINCT_ROWS)
        equation_errors += cancelling * (in_residual + errors * math.sqrt(rss))
        rss_error += in_residual * (in_residual + cancelling * math.sqrt(rss))
        formed_well = stage.precise or (
            errors[fit.usable].max(initial=0.0) <= tolerance
            and in_residual * norm <= tolerance * sizes[-1]
        )

    perfect = rss + 16 * rss_error <= (_PERFECT_FIT * formed_from[-1]) ** 2
    estimates = -norm * fit.on_terms[:, -1]
    estimate_errors = norm * np.sqrt(
        fit.sensitivity @ np.square(equation_errors) + fit.variances * uncancelled**2
    )
    negligible = norm * (_NEGLIGIBLE_T * math.sqrt(rss / rows) + 1e-12 * formed_from[-1])
    allowed = tolerance * (np.abs(estimates) + negligible * np.sqrt(fit.variances))
    imprecise = np.count_nonzero(estimate_errors > allowed)
    accurate = formed_well and not imprecise and (perfect or rss_error <= tolerance * rss)
    if stage.precise:
        estimates[np.abs(estimates) <= 8 * estimate_errors] = 0.0
    return _Verdict(bool(accurate), estimates + 0.0, 0.0 if perfect else float(rss * norm**2))


def _next_stage(
    first: Stage, fit: Factored, troublesome: Mask, precise: bool, remeasure: Remeasure
) -> Stage:
    """Measure again with each troublesome column replaced by its residual."""
    stage, size = fit.stage, len(troublesome)
    sizes = np.sqrt(first.gram.diagonal())
    replaced = np.union1d(stage.replaced, np.flatnonzero(troublesome))
    weights = fit.weights[:, replaced] * (fit.norms[replaced] / fit.norms[:, None])
    weights[:, ~troublesome[replaced]] = 0
    weights[replaced, np.arange(len(replaced))] = 1
    mix = np.ascontiguousarray(stage.on_columns(weights).T)

    moments = remeasure(mix, sizes, precise)
    among = np.tril(moments[:, size:])
    gram = first.gram.copy()
    gram[replaced] = moments[:, :size]
    gram[:, replaced] = moments[:, :size].T
    gram[replaced[:, None], replaced] = among + np.tril(among, -1).T
    response_cross = first.response_cross.copy()
    response_cross[replaced] = moments[:, size - 1]
    term_mix = first.shifts.undo_extended(mix.T, sizes)
    return Stage(gram, response_cross, first.shifts, replaced, mix, term_mix, precise)


def _without_aliased(
    fit: Factored, sizes: Floats, aliased: Mask, to_terms: Floats, estimates: Floats
) -> tuple[Floats, Floats]:
    """What each aliased column equals, and the variances of the others.

    Undoing the shifts can put weight on an aliased column. It is passed, in place, to the columns
    that it depends on.
    """
    shifts, orthonormal = fit.stage.shifts, fit.on_terms / fit.roots
    nulls: dict[int, Floats] = {}
    for column in aliased.nonzero()[0].tolist():
        null = fit.on_terms[:, column] / fit.on_terms[column, column]
        for earlier in reversed(nulls):
            if null[earlier]:
                null -= nulls[earlier] * null[earlier]
        nulls[column] = null
    for column, null in nulls.items():
        if to_terms[column, fit.usable].any() or estimates[column]:
            for weights in (to_terms, orthonormal, estimates):
                weights -= np.multiply.outer(null, weights[column])

    aliases = -np.array(list(nulls.values()))
    term_sizes = sizes + np.abs(shifts.entries.high).T @ sizes[shifts.rows]
    shares = np.abs(aliases) * term_sizes * fit.usable
    aliases[shares <= 1e-9 * shares.max(axis=1, keepdims=True)] = 0
    return aliases[:, fit.usable], np.square(orthonormal).sum(axis=1)


def _solution(fit: Factored, verdict: _Verdict, sizes: Floats, aliased: Mask) -> Solution:
    stage, norms, size = fit.stage, fit.norms, len(sizes)
    kept, to_terms = fit.usable.nonzero()[0], np.eye(size)
    if stage.replaces_terms:
        stage.on_terms(to_terms)
    else:
        stage.shifts.undo(to_terms, overwrite=True)
    estimates, variances, aliases = verdict.estimates, fit.variances, np.empty((0, len(kept)))
    inside: Any = (slice(-1), slice(-1))
    if len(kept) < size - 1:
        aliases, variances = _without_aliased(fit, sizes, aliased, to_terms, estimates)
        inside = (kept[:, None], kept)

    columns, mix = np.concatenate([kept, [size - 1]]), stage.mix
    if len(mix):
        in_use = fit.usable[stage.replaced]
        mix = mix[in_use]
        columns[np.searchsorted(kept, stage.replaced[in_use])] = size + np.arange(len(mix))
    effects = (stage.response_cross / norms) @ fit.weights / fit.roots
    return Solution(
        basis=Basis(columns, mix),
        kept=kept,
        aliases=aliases,
        inverse=fit.inverse[inside],
        coef=(fit.weights @ (effects / fit.roots) / norms)[kept],
        effects=effects[kept],
        rss=verdict.rss,
        to_terms=to_terms[inside],
        estimates=estimates[kept],
        variances=variances[kept],
    )


def solve(problem: Problem, remeasure: Remeasure) -> Solution:
    """Solve to the tolerance, in as few stages as will do."""
    gram, rows, shifts, noise = problem.gram, problem.rows, problem.shifts, problem.noise
    size = len(gram)
    small = rows * size <= _SMALL_ENTRIES
    tolerance = _SMALL_TOLERANCE if small else _TOLERANCE
    # The relative error of an entry of the Gram matrix, summed in batches.
    unit = EPSILON * (1 + math.sqrt(min(rows, 2**14)) / 8)
    sizes = np.sqrt(gram.diagonal())
    nothing = np.empty((0, size))
    first = stage = Stage(gram, gram[-1], shifts, np.empty(0, np.intp), nothing, nothing.T)
    aliased = np.zeros(size, dtype=bool)

    known, inverse_holds = None, False
    for attempt in range(_MAX_STAGES):
        if not inverse_holds:
            fit = Factored(stage, noise, aliased, unit, known)
        undecided = ~(fit.usable | aliased)
        undecided[-1] = False
        if is_undecided := bool(np.count_nonzero(undecided)):
            aliased |= undecided & (fit.pivots + 16 * unit * fit.spread <= 1.01 * fit.noise)
            undecided &= ~aliased
            is_undecided = bool(undecided.any())
        if not is_undecided:
            if not inverse_holds:
                fit.invert()
                errors = unit * np.add.reduce(fit.sensitivity, axis=1)
                inverse_holds = not np.count_nonzero(errors > tolerance * fit.variances)
            verdict = _judge(fit, problem, sizes, unit, tolerance)
            if inverse_holds and verdict.accurate:
                return _solution(fit, verdict, sizes, aliased)

        troublesome = fit.usable & (100 * unit * fit.spread > tolerance * fit.pivots) | undecided
        if stage.precise and not troublesome.any() and attempt > 3:
            return _solution(fit, verdict, sizes, aliased)
        precise = small or stage.precise or attempt > 1 or (attempt == 1 and not is_undecided)
        # While the inverse is accurate, refining the response alone saves factoring again.
        inverse_holds &= not small and not stage.precise and not stage.replaces_terms
        troublesome &= not inverse_holds
        troublesome[-1] = True
        stage = _next_stage(first, fit, troublesome, precise, remeasure)
        if inverse_holds:
            fit.with_response_of(stage)
        else:
            known = fit.weights, fit.pivots, fit.floors
            del fit
    raise FitError(
        "The terms are so close to collinear that even 30-digit arithmetic cannot separate them. "
        "Remove some, or use an orthogonal basis such as poly() or ns()."
    )
