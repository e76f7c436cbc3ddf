"""The rows with the largest residuals and Cook's distances, and how large is too large."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from betahat.design.sample import Rows
from betahat.diagnostics.influence import deletion_measures, largest
from betahat.diagnostics.reference import Reference, Values
from betahat.inference.covariance.sandwich import FULL_LEVERAGE
from betahat.inference.distributions import t_two_sided

# An outlier matters once it holds this share of the residual sum of squares, or is this far out.
_SHARE_MATTERS, _SIZE_MATTERS = 0.005, 8.0
MOST_NAMED, _TAIL = 10, 30
_WIDE_GAP = 8.0
DOMINANT = 6.0
"""A row with this many times the limit of Cook's distance decides the fit by itself."""

Pairs = list[tuple[float, int]]


@dataclass(frozen=True, eq=False)
class Leaders:
    """The few largest values so far, each with its row, largest first."""

    pairs: Pairs

    def __add__(self, other: "Leaders") -> "Leaders":
        pairs = sorted(self.pairs + other.pairs, key=lambda pair: (-pair[0], pair[1]))
        return Leaders(pairs[:_TAIL])


def leaders_kernel(fit: Reference, spread: Values | None) -> Callable[[Rows], tuple[Leaders, ...]]:
    """The largest studentised residuals and Cook's distances, and rows of leverage 1.

    `spread` gives each row its own standard deviation, as a multiple of the fit's.
    """
    family, df, rank = fit.equation.family, fit.df_residual, max(fit.nobs - fit.df_residual, 1)

    def work(rows: Rows) -> tuple[Leaders, ...]:
        hat, index = fit.hat(rows), rows.frame.index
        measures = deletion_measures(
            family, rows, fit.linear(rows), hat, fit.scale**2, df, fit.deviance
        )
        sizes, distances = np.abs(measures["student_residual"]), measures["cooks_d"] / rank
        if spread is not None:
            scales = spread(rows)
            sizes, distances = np.abs(measures["std_residual"]) / scales, distances / scales**2
        exact = np.flatnonzero(hat >= FULL_LEVERAGE)[:_TAIL]
        ranked = (
            Leaders([(float(values[at]), int(index[at])) for at in largest(values, _TAIL)])
            for values in (sizes, distances)
        )
        return *ranked, Leaders([(1.0, int(at)) for at in index[exact]])

    return work


def bonferroni(fit: Reference, size: float) -> float:
    """The chance that any studentised residual is this large, at most."""
    family = fit.equation.family
    df = fit.df_residual - 1 if family.is_linear or family.has_dispersion else math.inf
    return min(1.0, fit.nobs * float(t_two_sided(size, df)))


def outlying(fit: Reference, residuals: Pairs) -> Pairs:
    """The residuals that are significant, and large enough to matter."""
    # In a small sample Cook's distance has false alarms too, and takes half of the 5%.
    level = 0.05 if fit.df_residual > 60 else 0.025
    matters = min(math.sqrt(_SHARE_MATTERS * fit.nobs), _SIZE_MATTERS)
    return [pair for pair in residuals if pair[0] >= matters and bonferroni(fit, pair[0]) < level]


def influential_from(df_residual: int) -> float:
    """Cook's distance of 0.5; more in a sample so small that normal data often reaches that."""
    return 0.5 * math.pow(max(30 / max(df_residual, 1), 1.0), 1.4)


def apart(fit: Reference, residuals: Pairs) -> Pairs:
    """The residuals above a gap that the tail below it cannot account for.

    In an exponential tail the gaps between the largest values, times their ranks, have one mean.
    """
    sizes = np.minimum([size for size, _ in residuals[: max(fit.nobs // 4, 5)]], 1e100)
    gaps = -np.diff(sizes) * np.arange(1, len(sizes))
    for count in range(min(MOST_NAMED, len(gaps) // 3), 0, -1):
        if gaps[count - 1] > _WIDE_GAP * gaps[count:].mean():
            return outlying(fit, residuals[:count])
    return []
