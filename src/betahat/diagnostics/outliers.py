"""Rows far from the fit (Bonferroni's test), and rows that steer it (Cook's distance).

A row is named only if it is still extreme once a missed curve, unequal variance and
overdispersion are allowed for.
"""

import math
from dataclasses import replace

from betahat.diagnostics.extremes import (
    BEYOND_EXCUSE,
    INFLUENCE_LEVEL,
    MOST_NAMED,
    Pairs,
    apart,
    beyond_chance,
    bonferroni,
    dominant_from,
    influential_from,
    leaders_kernel,
    outlying,
    outlying_level,
)
from betahat.diagnostics.findings import Finding, Verdict, skipped
from betahat.diagnostics.review import Review
from betahat.diagnostics.row_labels import row_names
from betahat.diagnostics.sharing import Checking
from betahat.inference.covariance.sandwich import FULL_LEVERAGE

ASSUMPTION = "outliers and influence"


def _survivors(review: Review) -> tuple[list[str], set[int], set[int]]:
    """The other problems; and the rows that are outlying, and influential, in spite of them."""
    fit, overdispersed = review.mended, review.is_overdispersed(review.trimmed)
    present = {
        "linearity": review.is_curved,
        "constant variance": review.is_uneven,
        "dispersion": overdispersed,
    }
    causes = [name for name, found in present.items() if found]
    if not causes or review.is_exact_curve:
        return causes, set(), set()
    residuals, distances, _ = (each.pairs for each in review.leaders)
    limit = influential_from(fit.df_residual)
    if review.is_uneven or overdispersed:
        residuals, distances, _ = (each.pairs for each in review.scaled_leaders)
    # A row that the added curve merely passes through gains leverage, and says nothing new.
    far = {index for size, index in residuals if size > 3}
    steering = {index for size, index in distances if size > limit and index in far}
    outliers = (apart if overdispersed else outlying)(fit, residuals)
    return causes, {index for _, index in outliers}, steering


def _is_clearly_uneven(review: Review) -> bool:
    if not review.is_uneven or review.is_exact_curve:
        return False
    return review.has_uneven_spread(review.trimmed, 0.025)


def _within_spread(review: Review, levels: dict[int, float]) -> set[int]:
    """The rows that are not significant, each at its own level, under an unknown spread."""
    if not levels or review.is_exact_curve or (unknown := review.unknown_spread) is None:
        return set()
    p_values = unknown.p_values_of_rows(review.mended, [*levels], review.isolated_rows)
    return {index for index, p in zip(levels, p_values, strict=True) if p >= levels[index]}


def outliers_and_influence(review: Review) -> Checking:
    """Bonferroni's test of the largest studentised residual, and the largest Cook's distance."""
    fit = review.reference
    leaders = yield leaders_kernel(fit, None), review.result.design.dense_width + 12, "leaders"
    residuals, distances, leverages = (found.pairs for found in leaders)
    exact = sorted((pair for pair in leverages if pair[0] >= FULL_LEVERAGE), key=lambda p: p[1])
    if not residuals or not distances or fit.df_residual < 2:
        return [skipped(ASSUMPTION, None)]
    limit = influential_from(fit.df_residual)
    far, steering = outlying(fit, residuals), [pair for pair in distances if pair[0] > limit]
    causes, still_far, still_steering = list[str](), set[int](), set[int]()
    if far or steering:
        causes, still_far, still_steering = _survivors(review)
    dominant = dominant_from(fit)
    # Nothing excuses such a row but a curve or a spread that the other rows show too.
    surprising = beyond_chance(fit, steering, leverages)
    if surprising and not review.shows_curve:
        decisive = {index for distance, index in surprising if distance > dominant}
        if decisive and _is_clearly_uneven(review):
            decisive &= {index for size, index in review.scaled_leaders[0].pairs if size > 2}
        still_steering |= decisive
    if not causes:
        still_far, still_steering = ({index for _, index in each} for each in (far, surprising))
    # Any row can be outlying, so that level is shared among them. Only a few can steer the fit.
    levels = {i: outlying_level(fit) / fit.nobs for _, i in far[:MOST_NAMED] if i in still_far}
    levels |= {i: INFLUENCE_LEVEL for _, i in surprising[:MOST_NAMED] if i in still_steering}
    beyond_excuse = {i for distance, i in surprising if distance > BEYOND_EXCUSE * dominant}
    levels = {i: level for i, level in levels.items() if i not in beyond_excuse}
    if noisy := _within_spread(review, levels):
        causes = [*dict.fromkeys([*causes, "constant variance"])]
        still_steering -= noisy
        still_far = levels.keys() - noisy
    still_far |= still_steering
    names = row_names(review.sample.source, [index for _, index in (*far, *steering, *exact)])

    def finding(test: str, top: float, p_value: float, pairs: Pairs, still: set[int]) -> Finding:
        kept = [pair for pair in pairs if not causes or pair[1] in still]
        details = {"rows": [(names[index], value) for value, index in kept or pairs][:MOST_NAMED]}
        verdict: Verdict = "warning" if pairs else "pass"
        found = Finding(ASSUMPTION, test, verdict, top, None, p_value, details=details)
        return found.explained_by(causes) if pairs and not kept else found

    top = residuals[0][0]
    outliers = finding("outliers", top, bonferroni(fit, top), far, still_far)
    if fit.leverages is None:
        return [outliers]
    largest = distances[0][0]
    cooks = finding("cooks_distance", largest, math.nan, surprising or steering, still_steering)
    if steering and not surprising and (cooks.is_concern or "linearity" not in causes):
        cooks = cooks.explained_by(["leverage"])
    exact_names = [names[index] for _, index in exact[:MOST_NAMED]]
    cooks = cooks.with_details(largest=distances[0][1], exact=exact_names)
    return [outliers, replace(cooks, verdict="warning") if exact else cooks]
