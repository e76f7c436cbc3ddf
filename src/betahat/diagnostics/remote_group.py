"""A remote group of outliers that passes for a curve.

A polynomial can bend to reach such a group, and then excuses its rows. So a missed curve has a
rival: one shift for the rows that are far from a robust fit, and far out in the predictors too.
The group wins if it is a cluster and no mere tail, leaves no such curve, and fits clearly better.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from betahat.design.sample import Rows
from betahat.diagnostics.added_terms import Added
from betahat.diagnostics.auxiliary import Auxiliary, extended
from betahat.diagnostics.findings import Finding
from betahat.diagnostics.masking import (
    GROUP_FROM,
    LEVEL,
    Majority,
    among_groups,
    group_finding,
    residual_rows,
)
from betahat.diagnostics.outliers import ASSUMPTION
from betahat.diagnostics.reference import refitted
from betahat.diagnostics.review import Review
from betahat.diagnostics.search import Trial
from betahat.linalg.arrays import Floats
from betahat.linalg.block import Block, total
from betahat.linalg.held import HeldRows
from betahat.models.resistant.starts import ridged

# In the majority's standard deviations: how far out a member lies, in response and in predictors.
_FAR = 3.0
# A tail has more other rows than members within this many of the members' standard deviations.
_NEIGHBOURHOOD = 2.5
# In residual variances. A true curve loses by this much to a given rival at most 2.3% of the time.
_CLEARLY_BETTER = 4.0
# And this, if the other rows hint at a curve that a second look does not confirm.
_FAR_BETTER = 25.0
# Beside a real curve, the curves that the group mimics must have held this share of its gain.
_MIMICKED_SHARE = 0.25

_Places = Callable[[Rows], Floats]
"""How far each row lies towards the far rows: from the majority's fit, and in its predictors."""


def with_alarms_of_rest(findings: Sequence[Finding], of_rest: Sequence[Finding]) -> list[Finding]:
    """The findings, with the alarms of the other rows in place of those that some set off."""
    again = {(each.assumption, each.test): each for each in of_rest}

    def corrected(each: Finding) -> Finding:
        second = again.get((each.assumption, each.test))
        if second is not None and second.is_concern:
            return second
        is_set_off = second is not None and (
            each.is_concern or (each.verdict, second.verdict) == ("untestable", "pass")
        )
        if is_set_off or "linearity" in each.details.get("explained_by", ()):
            return each.explained_by([ASSUMPTION])
        return each

    return [*map(corrected, findings)]


@dataclass(frozen=True, eq=False)
class RemoteGroup:
    """The group's finding, and the review of the fit in which the group has its own shift."""

    finding: Finding
    rest: Review
    fits_better: bool
    """Than the curve does. If not, the other rows are too few to tell the two apart."""

    def in_place_of_curve(
        self, findings: Sequence[Finding], of_rest: Sequence[Finding]
    ) -> list[Finding]:
        """`with_alarms_of_rest`, and the group's own finding."""
        others = [each for each in findings if each.test != self.finding.test]
        return [*with_alarms_of_rest(others, of_rest), self.finding]

    def beside_curve(self, findings: Sequence[Finding]) -> list[Finding]:
        """The findings, in which a missed curve names the rows that it rests on."""
        rows = self.finding.details["rows"]
        return [
            each.with_details(rows=rows)
            if each.is_concern and each.assumption == "linearity"
            else each
            for each in findings
        ]


def _places(review: Review, drawn: HeldRows, majority: Majority) -> _Places | None:
    """In standard deviations. The direction in the predictors is Fisher's discriminant."""
    fit, coef = review.reference, review.result.equation.coef

    def residuals(own: HeldRows) -> Floats:
        return np.asarray((own.y - own.x.times(majority.coef)) / majority.sigma)

    def pull(rows: Rows) -> Floats:
        own = residual_rows(coef, rows)
        errors = residuals(own)
        # The leverages favour remote rows over the strays of a heavy tail.
        pulls = np.maximum([errors - _FAR, -errors - _FAR], 0) * fit.hat(rows) * own.weights
        return own.x.cross(pulls)

    above_and_below = review.sample.reduce(pull, extra_width=fit.width)
    if not above_and_below.any():
        return None
    weights = drawn.weights * (np.abs(residuals(drawn)) <= _FAR)
    directions = np.linalg.solve(ridged(drawn.x.gram(weights / weights.sum())), above_and_below.T).T
    squares = (directions * above_and_below).sum(axis=1)
    side = int(squares.argmax())
    sign, direction = (1, -1)[side], directions[side] / math.sqrt(squares[side])

    def places(rows: Rows) -> Floats:
        own = residual_rows(coef, rows)
        return np.array([sign * residuals(own), own.x.times(direction)])

    return places


def _members(places: Floats) -> Floats:
    return np.asarray(places.min(axis=0) > _FAR, dtype=np.float64)


def _cluster(review: Review, places: _Places) -> tuple[int, int, float] | None:
    """The numbers of members and of other rows as remote, and the variance of the members' shift.

    None if the members are no more than the end of a tail, as beyond a step or a sharp bend.
    """

    def moments(rows: Rows) -> Floats:
        own = places(rows)
        powers = np.vstack([np.ones(rows.frame.size), own, own * own])
        return np.asarray(total(powers * _members(own), rows.frame.counts))

    count, *sums = review.sample.reduce(moments, extra_width=12)
    if count < 2 or sums[0] < GROUP_FROM * count:
        return None
    means, squares = np.reshape(sums, (2, 2)) / count
    variances = np.maximum(squares - means * means, 0.0) * count / (count - 1)
    edge = means[1] - _NEIGHBOURHOOD * math.sqrt(variances[1])

    def neighbours(rows: Rows) -> float:
        own = places(rows)
        return float(total((own[1] > edge) * (1 - _members(own)), rows.frame.counts))

    others = review.sample.reduce(neighbours)
    return (round(count), round(others), float(variances[0])) if others < count else None


def _curves(review: Review) -> list[Trial]:
    """The terms that are taken for missed."""
    if not review.is_curved:
        return []
    own = review.reweighted or review
    return own.search.chosen or [each.trial for each in own.tested if each.fails][:1]


def _with_shift(review: Review, places: _Places) -> tuple[Review, Added]:
    """The review of the fit with a shift for the group, and what that adds."""
    fit, sample = review.reference, review.sample

    def columns(rows: Rows) -> Block:
        return extended(fit.columns(rows), _members(places(rows)))

    gram = sample.reduce(replace(fit, columns=columns).gram_with, extra_width=fit.width)
    added = Added.of(Auxiliary.of(gram).beyond(fit.width), np.array([fit.width]), fit.df_residual)
    shifted = refitted(fit, sample, columns, fit.width + 1, gram, extends=True)
    return Review(review.result, sample, shifted), added


def _fits_better(review: Review, rest: Review, variance: float) -> bool:
    """Chance gives each column one residual variance. A spread in the group counts as noise."""
    curved, shifted = review.mended, rest.mended
    gain = (curved.deviance - shifted.deviance) / (shifted.scale**2 * max(variance, 1.0))
    needed = _FAR_BETTER if rest.search.chosen and not rest.is_curved else _CLEARLY_BETTER
    return gain + shifted.df_residual - curved.df_residual > needed


def remote_group(review: Review) -> RemoteGroup | None:
    """The group on which a missed curve rests, if any. It needs the fit of `masked_outliers`."""
    found = review.sums.get("majority")
    if found is None or not (curves := _curves(review)) or review.is_exact_curve:
        return None
    if (places := _places(review, *found)) is None or not (cluster := _cluster(review, places)):
        return None
    count, others, variance = cluster
    rest, added = _with_shift(review, places)
    if not added.is_testable:
        return None
    p_value = among_groups(added.classical(False)[1], review.reference.nobs, count, others)
    if p_value >= LEVEL:
        return None
    fits_better = _fits_better(review, rest, variance)
    if real := {each.candidate.name for each in _curves(rest)}:
        mimicked = sum(each.added.gain for each in curves if each.candidate.name not in real)
        if not fits_better or mimicked < _MIMICKED_SHARE * added.gain:
            return None

    def sizes(rows: Rows) -> Floats:
        own = places(rows)
        return np.where(_members(own), own[0], np.nan)

    finding, _ = group_finding(review, sizes, p_value)
    finding = finding.with_details(is_whole_cause=True, mimics_curve=True)
    return RemoteGroup(finding, rest, fits_better)
