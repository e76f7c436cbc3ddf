"""Outliers that mask each other: together they pull the fit so close that none stands out alone.

A robust fit to a sample of the rows suggests a group. It is reported only if it is too far out for
normal errors, even after every group of its size was open to choice; stands apart from the tail of
the other rows, as a curve, a fan or heavy tails do not; and moves the fit for those other rows.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from betahat.design.sample import Rows
from betahat.diagnostics.extremes import MOST_NAMED, Leaders, bonferroni, largest_rows
from betahat.diagnostics.findings import Finding
from betahat.diagnostics.outliers import ASSUMPTION
from betahat.diagnostics.reference import Values
from betahat.diagnostics.review import Review
from betahat.diagnostics.row_labels import row_names
from betahat.diagnostics.sharing import Checking
from betahat.inference.distributions import chi_squared_upper_tail, f_upper_tail
from betahat.inference.result import Result
from betahat.linalg.arrays import Floats, Mask
from betahat.linalg.block import times
from betahat.linalg.held import HeldRows, typical_size, uniforms
from betahat.models.protocol import HasSumsOfSquares
from betahat.models.resistant.mm import equalised
from betahat.models.resistant.pilot import Thinning
from betahat.models.resistant.starts import quick_s_start, ridged

SET_OFF = ("linearity", "constant variance")
"""The assumptions whose checks such a group can set off."""
_SAMPLED_ROWS, _MOST_COLUMNS, _FEWEST_SPARE_ROWS = 800, 60, 10
# With fewer degrees of freedom than this, some majority lies close to a plane by chance.
_FEWEST_IN_MAJORITY = 8
LEVEL, _TAIL_LEVEL, _SPREAD_LEVEL = 0.02, 0.15, 0.05
# In standard deviations of the majority: where its tail begins, and the nearest that a group lies.
_TAIL_FROM, GROUP_FROM = 2.5, 4.0
# The tail is given the benefit of falling as slowly as this power, over this many times its start.
_TAIL_POWER, _TAIL_SPAN = 1.0, 8.0
# The shift in the majority's fitted values that matters, in its standard deviations.
_SHIFT_MATTERS = 0.3
_FEWEST_VALUES, _REMOTE = 6, 8.0
_EXACT = 1e-9
# Where a curve or a fan may be the cause, a group must lie this many times as far out as any other.
_CLEAR_GAP = 2.0
# And this many, if the other rows show the curve or the fan too.
_VAST_GAP = 5.0


def may_mask(result: Result) -> bool:
    """Whether the fit is plain least squares, and narrow enough to search quickly."""
    estimate = result.estimate
    return (
        isinstance(estimate, HasSumsOfSquares)
        and estimate.equation.absorbed is None
        and estimate.equation.rank <= _MOST_COLUMNS
        and estimate.tally.used - estimate.equation.rank >= _FEWEST_SPARE_ROWS
    )


@dataclass(frozen=True, eq=False)
class Majority:
    """Least squares on some of the rows. Its response is the residual of the fit to all."""

    coef: Floats
    inverse: Floats
    squares: float
    df: int
    least_sigma: float

    @staticmethod
    def of(rows: HeldRows, kept: Mask) -> "Majority":
        weights = kept.astype(np.float64)
        inverse = np.asarray(np.linalg.inv(ridged(rows.x.gram(weights))), np.float64)
        coef = inverse @ rows.x.cross(weights * rows.y)
        squares = float(weights @ np.square(rows.y - rows.x.times(coef)))
        return Majority(
            coef, inverse, squares, int(kept.sum()) - len(coef), _EXACT * typical_size(rows.y)
        )

    @property
    def sigma(self) -> float:
        return max(math.sqrt(self.squares / max(self.df, 1)), self.least_sigma)

    def sizes(self, rows: HeldRows) -> Floats:
        """Each row's distance from this fit, in its standard deviations."""
        return np.asarray(np.abs(rows.y - rows.x.times(self.coef)) / self.sigma)

    def leverages(self, rows: HeldRows) -> Floats:
        return np.abs(rows.x.quadratic(self.inverse))


def _cut(sizes: Floats) -> float | None:
    """The size from which two or more rows are far more than the tail below them would give."""
    ordered = np.sort(sizes)[::-1]
    counts = np.arange(2, min(int((ordered >= GROUP_FROM).sum()), len(sizes) // 2) + 1)
    if not len(counts):
        return None
    cuts = ordered[counts - 1]
    starts = np.maximum(cuts / _TAIL_SPAN, _TAIL_FROM)
    in_tail = np.maximum(len(sizes) - ordered[::-1].searchsorted(starts), counts)
    chances = special.bdtrc(counts - 1, in_tail, (starts / cuts) ** _TAIL_POWER)
    best = len(counts) - 1 - int(chances[::-1].argmin())
    return float(cuts[best]) if chances[best] < _TAIL_LEVEL else None


def _f_test(rows: HeldRows, majority: Majority, count: int) -> float:
    """The p-value of a dummy for each of the `count` rows outside the majority."""
    whole = Majority.of(rows, np.ones(len(rows), dtype=bool))
    statistic = max(whole.squares - majority.squares, 0.0) / count / majority.sigma**2
    return float(f_upper_tail(statistic, count, majority.df))


def among_groups(chance: float, nobs: int, count: int, others: int) -> float:
    """A p-value, times the sizes that a group could have and the choices of `count` rows."""
    log_groups = -special.betaln(count + 1, others + 1) - math.log(count + others + 1)
    return math.exp(min(math.log(chance * nobs) + log_groups, 0.0)) if chance > 0 else 0.0


def _among_like_groups(chance: float, rows: HeldRows, majority: Majority, in_group: Mask) -> float:
    """A group's p-value, times the number of groups like it.

    Those are made of rows whose predictors are as unusual, so a far cluster has few rivals.
    """
    count, leverages = int(in_group.sum()), majority.leverages(rows)
    least = leverages[in_group].min()
    others = int((leverages[~in_group] >= least / (1 + least)).sum())
    return among_groups(chance, len(rows), count, others)


@dataclass(frozen=True, eq=False)
class _Group:
    """The rows that lie beyond `cut` standard deviations from the majority's fit."""

    majority: Majority
    cut: float
    p_value: float
    gap: float
    """How many times as far out as any other row the nearest of them lies."""
    is_remote: bool
    """Whether their predictors are so far from the others' that any curve could reach them."""


def _robust_majority(rows: HeldRows) -> Majority:
    share, floor = (1 - rows.x.width / len(rows)) / 2, _EXACT * typical_size(rows.y)
    coef, scale = quick_s_start(rows, share, floor)
    kept = np.abs(rows.y - rows.x.times(coef)) <= _TAIL_FROM * scale
    majority = Majority.of(rows, kept)
    as_new = majority.sizes(rows) / np.sqrt(1 + majority.leverages(rows))
    return Majority.of(rows, kept | (as_new < _TAIL_FROM))


def _group(rows: HeldRows, majority: Majority) -> _Group | None:
    if (cut := _cut(sizes := majority.sizes(rows))) is None:
        return None
    majority, in_group = Majority.of(rows, sizes < cut), sizes >= cut
    shift = np.square(rows.x.times(majority.coef)[~in_group] / majority.sigma).mean()
    if majority.df < _FEWEST_IN_MAJORITY or shift - rows.x.width / len(rows) < _SHIFT_MATTERS**2:
        return None
    chance, sizes = _f_test(rows, majority, int(in_group.sum())), majority.sizes(rows)
    p_value = _among_like_groups(chance, rows, majority, in_group)
    nearest, farthest_other = sizes[in_group].min(), max(sizes[~in_group].max(), _TAIL_FROM)
    if p_value >= LEVEL or nearest <= farthest_other:
        return None
    leverages = majority.leverages(rows)
    is_remote = bool(leverages[in_group].min() > _REMOTE * leverages[~in_group].mean())
    cut, gap = math.sqrt(nearest * farthest_other), nearest / farthest_other
    return _Group(majority, cut, p_value, gap, is_remote)


def _is_sound_without(group: _Group, rows: HeldRows, coef: Floats) -> bool:
    """Whether the other rows show no curve and no fan in their fitted values."""
    majority = group.majority
    rows = rows.take(np.flatnonzero(majority.sizes(rows) < group.cut))
    fitted, residuals = rows.x.times(coef + majority.coef), rows.y - rows.x.times(majority.coef)
    if majority.df < 5 or not fitted.std():
        return False
    standard = (fitted - fitted.mean()) / fitted.std()
    powers = np.array([standard**2, standard**3])
    powers -= rows.x.times(rows.x.cross(powers) @ majority.inverse)
    left = float(np.square(residuals - np.linalg.lstsq(powers.T, residuals)[0] @ powers).sum())
    curve = (majority.squares - left) / 2 / max(left / (majority.df - 2), majority.least_sigma**2)
    sizes = np.abs(residuals) - np.abs(residuals).mean()
    fan = (sizes @ standard) ** 2 / max(sizes @ sizes, len(rows) * majority.least_sigma**2)
    return bool(
        min(f_upper_tail(curve, 2, majority.df - 2), chi_squared_upper_tail(fan, 1)) > LEVEL
    )


def _may_be_spread(review: Review, group: _Group, rows: HeldRows) -> bool:
    """Whether a small group may be no more than the rows with the widest spread."""
    in_group = group.majority.sizes(rows) >= group.cut
    if group.gap >= _VAST_GAP or in_group.sum() > MOST_NAMED:
        return False
    if (unknown := review.unknown_spread) is None:
        return False
    dummies = unknown.dummies(rows.index[in_group].tolist())
    chance = unknown.p_value(unknown.columns_of(review.reference), dummies)
    return _among_like_groups(chance, rows, group.majority, in_group) > _SPREAD_LEVEL


def _curve_p_value(review: Review) -> float:
    """The evidence for a missed term, as a rival account of a group."""
    failing = (each.trial for each in review.tested if each.fails)
    return min((trial.p_value * trial.rivals for trial in failing), default=1.0)


def is_all_one_group(findings: Sequence[Finding]) -> bool:
    """Whether masked outliers are the whole cause of some alarms."""
    return any(each.details.get("is_whole_cause") for each in findings)


def unmasked(findings: list[Finding]) -> list[Finding]:
    """Withdraw the alarms that a masked group alone sets off."""
    return [
        each.explained_by([ASSUMPTION]) if each.is_concern and each.assumption in SET_OFF else each
        for each in findings
    ]


def _has_few_values(y: Floats) -> bool:
    """The commonest value of such a response would pass for the majority."""
    counts = np.unique(y, return_counts=True)[1]
    return len(counts) < _FEWEST_VALUES or counts.max() > 0.4 * len(y)


def residual_rows(coef: Floats, rows: Rows) -> HeldRows:
    """Rows of equal precision, whose response is the residual of the fit to all."""
    own = equalised(rows)
    return replace(own, y=own.y - own.x.times(coef))


def group_finding(review: Review, sizes_of: Values, p_value: float) -> tuple[Finding, bool]:
    """The finding for the rows whose size is not NaN, and whether any passes as a single row."""
    fit = review.reference

    def members(rows: Rows) -> tuple[Leaders, float, float]:
        sizes = sizes_of(rows)
        inside = ~np.isnan(sizes)
        farthest = largest_rows(sizes, rows.frame.index, MOST_NAMED)
        alone = np.abs(fit.standardised(rows)[inside])
        hidden = sum(bonferroni(fit, each) > 0.05 for each in np.sort(alone)[:1])
        counts = rows.frame.counts
        return farthest, float(inside.sum() if counts is None else counts @ inside), hidden

    leaders, count, hidden = review.sample.reduce(members)
    pairs = leaders.pairs
    names = row_names(review.sample.source, [index for _, index in pairs])
    finding = Finding(ASSUMPTION, "masked_outliers", "warning", count, None, p_value)
    return finding.with_details(rows=[(names[index], size) for size, index in pairs]), hidden > 0


def masked_outliers(review: Review) -> Checking:
    """A finding only if there is such a group, and some of it passes the test of single rows."""
    fit, estimate = review.reference, review.result.estimate.require(HasSumsOfSquares, "This")
    coef, used = estimate.equation.coef, estimate.tally.used
    size = _SAMPLED_ROWS + 10 * len(coef)
    thinning = Thinning(math.inf if used < 1.5 * size else size, used, estimate.bread)

    def draw(rows: Rows) -> tuple[list[HeldRows], list[Floats]]:
        chances = thinning.chances(times(fit.hat(rows), rows.frame.counts))
        factors = (uniforms(rows.frame.index, thinning.seed + 2) < chances) / chances
        own = equalised(rows).reweighted(factors)
        return [replace(own, y=own.y - own.x.times(coef))], [rows.y[factors > 0]]

    parts, responses = yield draw, 0
    if _has_few_values(np.concatenate(responses)):
        return []
    drawn = HeldRows.joined(parts)
    review.sums["majority"] = drawn, (first := _robust_majority(drawn))
    if not (found := _group(drawn, first)):
        return []
    is_sound = _is_sound_without(found, drawn, coef)
    if found.gap < (_CLEAR_GAP if is_sound else _VAST_GAP) and (
        review.is_curved or review.is_uneven
    ):
        return []
    if not found.is_remote and _curve_p_value(review) < found.p_value:
        return []
    if _may_be_spread(review, found, drawn):
        return []

    def sizes_of(rows: Rows) -> Floats:
        sizes = found.majority.sizes(residual_rows(coef, rows))
        return np.where(sizes < found.cut, np.nan, sizes)

    finding, is_hidden = group_finding(review, sizes_of, found.p_value)
    is_whole_cause = found.gap >= _CLEAR_GAP and is_sound
    return [finding.with_details(is_whole_cause=is_whole_cause)] if is_hidden else []
