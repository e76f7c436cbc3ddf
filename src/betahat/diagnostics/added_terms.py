"""Score tests of columns that the model lacks, in their classical and their robust form.

The working residuals are regressed on the model's columns and the added ones. For least squares
that is the usual F test. The robust form takes the departure that was found as one column, and
refers its squared t ratio, over the number of columns searched, to F (Scheffé). It needs no more
clusters than columns, and never exceeds the Wald statistic.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from betahat.design.sample import Rows, Sample
from betahat.diagnostics.auxiliary import Auxiliary, extended
from betahat.diagnostics.dependence import Dependence
from betahat.diagnostics.reference import Reference
from betahat.inference.distributions import chi_squared_upper_tail, f_upper_tail
from betahat.linalg.arrays import Floats, Indices
from betahat.linalg.block import times, total

# The squared t ratio that a departure must keep without any one row; and the larger one, if
# that row alone gave it most of its gain.
STILL_CLEAR, _CLEAR_IN_ITS_OWN_RIGHT = 5.0, 12.0
# A row with this many times the mean leverage may be the cause of a curve, however it fits.
_REMOTE = 2.5
# At this many degrees of freedom, HC3's variance and the classical one count equally.
_HALF_MODERATED = 14


@dataclass(frozen=True, eq=False)
class Added:
    """Some columns, and what they add to an auxiliary regression."""

    before: Auxiliary
    columns: Indices
    gain: float
    df: int
    df_residual: int

    @staticmethod
    def of(before: Auxiliary, columns: Indices, df_residual: int) -> "Added":
        """`df_residual` is that of the regression before."""
        gain, df = before.gain(columns)
        return Added(before, columns, gain, df, df_residual - df)

    @property
    def is_testable(self) -> bool:
        """Whether the columns add anything, and leave anything."""
        return self.df > 0 and self.df_residual > 0 and self.before.left > 0

    @property
    def share(self) -> float:
        """The share of the residual sum of squares explained."""
        return self.gain / self.before.left

    @property
    def f_ratio(self) -> float:
        """The classical F statistic."""
        left = self.before.left - self.gain
        return self.gain / self.df / (left / self.df_residual) if left > 0 else math.inf

    def classical(self, dispersion_known: bool) -> tuple[float, float]:
        """The statistic and the p-value of `classical_tests`."""
        return classical_tests([self], dispersion_known)[0]


def classical_tests(tests: Sequence[Added], dispersion_known: bool) -> list[tuple[float, float]]:
    """For each: Rao's chi-squared, or else F, with its p-value."""
    statistics = np.array([each.gain if dispersion_known else each.f_ratio for each in tests])
    df = np.array([each.df for each in tests])
    if dispersion_known:
        p_values = chi_squared_upper_tail(statistics, df)
    else:
        p_values = f_upper_tail(statistics, df, np.array([each.df_residual for each in tests]))
    return [*zip(statistics.tolist(), p_values.tolist(), strict=True)]


@dataclass(frozen=True)
class Robust:
    """The robust F test, and how large the departure is on the scale of the linear predictor."""

    statistic: float
    p_value: float
    typical: float
    """Its root mean square over all rows."""
    local: float
    """The same among the rows affected: each is weighted by its squared departure."""
    rests_on_one_row: bool
    """Whether leaving out a single row makes it insignificant."""
    share_kept: float
    """The least share of its gain that is left without a single row."""


def _moderated(
    robust: Floats, df: Floats, classical: Floats, tests: Sequence[Added]
) -> tuple[Floats, Floats]:
    """Variances and their degrees of freedom, drawn towards the classical ones in a small sample.

    There HC3 is far too large and rests on two or three rows, so that it would confirm nothing.
    """
    most = np.array([test.df_residual for test in tests], dtype=np.float64)
    share = 1 / (1 + (most / _HALF_MODERATED) ** 4)
    return robust ** (1 - share) * classical**share, df ** (1 - share) * most**share


def _squares(columns: Floats) -> Floats:
    """Each row's sum of squares."""
    return np.asarray(np.einsum("ij,ij->j", columns, columns))


def robust_tests(
    reference: Reference,
    sample: Sample,
    added: Callable[[Indices, Rows], Floats],
    tests: Sequence[Added],
    settled: Auxiliary,
    dependence: Dependence | None,
) -> list[Robust]:
    """Test each with HC3 errors, and with clustered or HAC errors under `dependence`.

    `added` gives any of the added columns. Variances come from the residuals of `settled` with the
    tested columns too, so that one departure cannot hide another, or itself.
    """
    width, count = reference.width, len(tests)
    afters = [settled.taking(test.columns) for test in tests]
    directions = [test.before.explained(test.columns) / math.sqrt(test.gain or 1) for test in tests]
    bases = [after.basis[len(settled.basis) :] for after in afters]
    shared = settled.basis
    residuals = [fit.combinations[-1] for fit in (*(test.before for test in tests), *afters)]
    # Many tests start from the same residuals, or end at them.
    numbers = dict[bytes, int]()
    numbered = [numbers.setdefault(each.tobytes(), len(numbers)) for each in residuals]
    distinct = dict(zip(numbered, residuals, strict=True))
    mixes = np.vstack([*directions, *distinct.values(), shared, *bases])
    used = width + np.flatnonzero(mixes[:, width:-1].any(axis=0))
    needed = np.r_[:width, used, -1]
    ends = np.cumsum([count, len(distinct), len(shared), *map(len, bases)])
    remote = _REMOTE * (1 - reference.df_residual / reference.nobs)

    def parts(rows: Rows) -> tuple[Floats, Floats, Floats, Floats]:
        """Weights, departures, the distinct residuals, and each test's without its own row."""
        working, slopes = reference.working(rows)
        weights = times(np.ones(rows.frame.size), times(slopes, rows.precision))
        x = extended(reference.columns(rows), added(used, rows), working / reference.scale)
        departures, residuals, common, *own = np.split(x.times(mixes[:, needed]), ends[:-1])
        spare = np.maximum(1 - reference.hat(rows), 1e-8) - weights * _squares(common)
        left_out = residuals[numbered[count:]]
        for values, basis in zip(left_out, own, strict=True):
            values /= np.maximum(spare - weights * _squares(basis) if len(basis) else spare, 1e-8)
        return weights, departures, residuals, left_out

    def scores(rows: Rows) -> Floats:
        weights, departures, _, left_out = parts(rows)
        weighted = departures * weights
        return np.vstack([weighted * left_out, weighted * departures])

    def by_row(rows: Rows) -> tuple[Floats, float, list[Floats]]:
        weights, departures, residuals, left_out = parts(rows)
        hat, counts = reference.hat(rows), rows.frame.counts
        inflated, is_remote = weights / np.maximum(1 - hat, 1e-8), hat > remote
        counted, averaged = times(weights, counts), rows.frame.average_weights
        sums, least = np.empty((4, count)), np.empty((2, count))
        # One test at a time, so that its columns stay in the processor's cache.
        for at, (test, departure) in enumerate(zip(tests, departures, strict=True)):
            squares, before = departure * departure, residuals[numbered[at]]
            shares = squares * weights
            sums[:, at] = (
                np.dot(shares * counted, np.square(left_out[at])),
                total(shares * shares, counts),
                total(shares * squares, counts),
                total(shares, averaged),
            )
            pulls = before * inflated
            gains = np.square(math.sqrt(test.gain) - departure * pulls)
            gains /= np.maximum(1 - squares * inflated, 1e-8)
            least[:, at] = gains.min(initial=np.inf)
            # A row is a suspect if its own dummy gains more. Several columns can bend to any row.
            if test.df == 1:
                least[1, at] = gains[is_remote | (before * pulls > test.gain)].min(initial=np.inf)
        return sums, counted.sum(), [least]

    sums, weight, least = sample.reduce(by_row, extra_width=2 * len(mixes))
    variances, concentration, fourth, design_effects = sums
    df = np.array([test.df_residual for test in tests], dtype=np.float64)
    if dependence is not None:
        both, most = dependence.variances(scores, 2 * count)
        # The share of the departure that a typical cluster or period holds acts as its leverage.
        pooled = np.clip(both[count:], concentration, 1.0)
        spare = np.maximum(1 - (pooled - concentration), 1e-3)
        variances = np.fmax(variances, both[:count] / spare**2)
        concentration, df = pooled, np.minimum(df, most)
    # A departure that rests on few rows has as few degrees of freedom (Bell and McCaffrey).
    df = np.minimum(df, 2 + 1 / np.maximum(concentration, 1e-300))
    dispersions = np.array(
        [after.left / test.df_residual for after, test in zip(afters, tests, strict=True)]
    )
    if dependence is None:
        classical = dispersions * design_effects
        variances, df = _moderated(variances, df, classical, tests)
    kept, kept_without_suspect = np.min(least, axis=0)
    found = []
    for at, test in enumerate(tests):
        statistic = float(test.gain / test.df / max(variances[at], 1e-200))
        p_value = float(f_upper_tail(statistic, test.df, df[at]))
        sizes = math.sqrt(test.gain / weight), math.sqrt(test.gain * fourth[at])
        left = kept_without_suspect[at]
        enough = STILL_CLEAR if left > test.gain / 4 else _CLEAR_IN_ITS_OWN_RIGHT
        is_fragile = bool(left < enough * dispersions[at])
        found.append(Robust(statistic, p_value, *sizes, is_fragile, kept[at] / (test.gain or 1)))
    return found
