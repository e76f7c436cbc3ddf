"""The rows with the largest residuals and Cook's distances, and how large is too large."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import takewhile

import numpy as np

from betahat.design.sample import Rows, Sample
from betahat.diagnostics.influence import deletion_measures, largest
from betahat.diagnostics.reference import Reference, Values
from betahat.inference.covariance.sandwich import FULL_LEVERAGE
from betahat.inference.distributions import t_two_sided
from betahat.linalg.arrays import Floats, Indices

# An outlier matters once it holds this share of the residual sum of squares, or is this far out.
_SHARE_MATTERS, _SIZE_MATTERS = 0.005, 8.0
MOST_NAMED, _TAIL = 10, 30
# As multiples of the mean gap below: for a group, whose size is open to choice, and for one row.
_WIDE_GAP, _WIDE_FIRST_GAP = 8.0, 5.0
INFLUENCE_LEVEL = 0.03
DOMINANT = 6.0
"""A row with this many times the limit of Cook's distance decides the fit by itself."""
BEYOND_EXCUSE = 3.0
"""No unproven spread excuses a row with this many times the distance that dominates a fit."""

Pairs = list[tuple[float, int]]


@dataclass(frozen=True, eq=False)
class Leaders:
    """The few largest values so far, each with its row, largest first."""

    pairs: Pairs
    most: int = _TAIL

    def __add__(self, other: "Leaders") -> "Leaders":
        pairs = sorted(self.pairs + other.pairs, key=lambda pair: (-pair[0], pair[1]))
        return Leaders(pairs[: self.most], self.most)


def largest_rows(values: Floats, index: Indices, most: int = _TAIL) -> Leaders:
    """Of a batch, whose rows have this index."""
    return Leaders([(float(values[at]), int(index[at])) for at in largest(values, most)], most)


def leaders_kernel(fit: Reference, spread: Values | None) -> Callable[[Rows], tuple[Leaders, ...]]:
    """The largest studentised residuals and Cook's distances and leverages.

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
        return tuple(largest_rows(values, index) for values in (sizes, distances, hat))

    return work


def leaders_of(fit: Reference, sample: Sample, spread: Values | None = None) -> tuple[Leaders, ...]:
    """`leaders_kernel`, in a pass of its own."""
    return sample.reduce(leaders_kernel(fit, spread), extra_width=fit.width + 12)


def _estimates_scale(fit: Reference) -> bool:
    return fit.equation.family.is_linear or fit.equation.family.has_dispersion


def bonferroni(fit: Reference, size: float) -> float:
    """The chance that any studentised residual is this large, at most."""
    df = fit.df_residual - 1 if _estimates_scale(fit) else math.inf
    return min(1.0, fit.nobs * float(t_two_sided(size, df)))


def outlying_level(fit: Reference) -> float:
    """In a small sample Cook's distance has false alarms too, and takes half of the 5%."""
    return 0.05 if fit.df_residual > 60 else 0.025


def outlying(fit: Reference, residuals: Pairs) -> Pairs:
    """Of the residuals, largest first, those that are significant and large enough to matter."""
    level = outlying_level(fit)
    matters = min(math.sqrt(_SHARE_MATTERS * fit.nobs), _SIZE_MATTERS)
    return [*takewhile(lambda p: p[0] >= matters and bonferroni(fit, p[0]) < level, residuals)]


def influential_from(df_residual: int) -> float:
    """Cook's distance of 0.5; more in a sample so small that normal data often reaches that."""
    return 0.5 * math.pow(max(30 / max(df_residual, 1), 1.0), 1.4)


def dominant_from(fit: Reference) -> float:
    """Counts have no estimated scale, so any misfit inflates every row's distance."""
    misfit = fit.deviance / fit.df_residual if fit.equation.family.may_be_overdispersed else 1.0
    return DOMINANT * influential_from(fit.df_residual) * max(misfit, 1.0)


def beyond_chance(fit: Reference, distances: Pairs, leverages: Pairs) -> Pairs:
    """The Cook's distances that their rows' leverage does not account for.

    A remote row reaches the limit with an ordinary residual. So each residual's p-value is summed
    over the rows, but no row adds more than its own chance of reaching the limit (Tarone).
    """
    df, rank = fit.df_residual, max(fit.nobs - fit.df_residual, 1)
    hats = {index: hat for hat, index in leverages if 0 < hat < FULL_LEVERAGE}

    def chance(distance: float, hat: Floats) -> Floats:
        squares = distance * rank * (1 - hat) / hat
        if not _estimates_scale(fit):
            return np.asarray(t_two_sided(np.sqrt(squares), math.inf))
        studentised = np.sqrt(squares * (df - 1) / np.maximum(df - squares, 1e-12))
        return np.asarray(t_two_sided(studentised, df - 1))

    def p_value(distance: float, index: int) -> float:
        own = chance(distance, np.array(hats[index])) if index in hats else 0.0
        reaching = chance(influential_from(df), np.array([*hats.values()]))
        return float(np.minimum(reaching, own).sum())

    return [pair for pair in distances if p_value(*pair) < INFLUENCE_LEVEL]


def apart(fit: Reference, residuals: Pairs) -> Pairs:
    """The residuals above a gap that the tail below it cannot account for.

    In an exponential tail the gaps between the largest values, times their ranks, have one mean.
    """
    sizes = np.minimum([size for size, _ in residuals[: max(fit.nobs // 4, 5)]], 1e100)
    gaps = -np.diff(sizes) * np.arange(1, len(sizes))
    for count in range(min(MOST_NAMED, len(gaps) // 3), 0, -1):
        if gaps[count - 1] > (_WIDE_GAP if count > 1 else _WIDE_FIRST_GAP) * gaps[count:].mean():
            return outlying(fit, residuals[:count])
    return []


def isolated(fit: Reference, leaders: Sequence[Leaders]) -> Pairs:
    """The outliers that stand apart; or else one that steers, and so drags the others after it."""
    residuals, distances, leverages = (each.pairs for each in leaders)
    steering = [pair for pair in distances[:1] if pair[0] > influential_from(fit.df_residual)]
    return apart(fit, residuals) or beyond_chance(fit, steering, leverages)
