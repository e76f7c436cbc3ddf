"""Is the mean right? RESET, a curve in each predictor, and interactions.

RESET adds the square and cube of the fitted values. For other families, the same regression with
the model's own weights is known as the link test.
"""

from collections.abc import Sequence
from dataclasses import replace

from betahat.diagnostics.findings import Finding, skipped
from betahat.diagnostics.review import Review, Tested
from betahat.diagnostics.sharing import Checking

# A further term is named if it explains this much of what the first did. Less is likely to be
# what a polynomial leaves of the first curve.
_WORTH_NAMING = 0.1


def _culprits(review: Review) -> list[Tested]:
    """The first chosen trial of each predictor or interaction that is at fault."""
    chosen, found = review.search.chosen, dict[str, Tested]()
    at_fault = {each.trial.candidate.name for each in review.tested if each.fails}
    for each in review.tested:
        trial = each.trial
        is_large = trial in chosen and trial.added.gain >= _WORTH_NAMING * chosen[0].added.gain
        if is_large and trial.candidate.name in at_fault:
            found.setdefault(trial.candidate.name, replace(each, fails=True))
    return [*found.values()]


def _finding(review: Review, tested: Tested, culprits: Sequence[Tested]) -> Finding:
    trial, robust = tested.trial, tested.robust
    statistic, p_value = trial.statistic, trial.p_value
    if review.errors != "nothing" and robust is not None:
        statistic, p_value = robust.statistic, robust.p_value
    elif review.dispersion_known:
        statistic, p_value = trial.added.classical(True)
    size = trial.added.share
    if not review.result.family.is_linear and robust is not None:
        size = max(size, robust.typical**2 / 2)
    added = trial.added
    finding = Finding("linearity", trial.candidate.test, "pass", statistic, added.df, p_value, size)
    if not tested.fails:
        is_misleading = p_value < trial.level and (tested.doubted or not trial.is_clear)
        is_fragile = robust is not None and robust.rests_on_one_row
        return (
            finding.explained_by(["outliers and influence" if is_fragile else "errors"])
            if is_misleading
            else finding
        )
    finding = replace(finding, verdict="fail")
    if not culprits:
        return finding
    names = [each.trial.candidate.name for each in culprits]
    products = [
        n
        for n, each in zip(names, culprits, strict=True)
        if each.trial.candidate.test == "interaction"
    ]
    term = culprits[0].trial.candidate.term
    return finding.with_details(terms=names, interactions=products, term=term)


def linearity(review: Review) -> Checking:
    """A finding for each kind of departure. The p-value of a search allows for its breadth."""
    candidates = review.candidates
    review.sums["search"] = yield candidates.gram, 2 * len(candidates.products)
    general, culprits = candidates.all[0].test, _culprits(review)
    findings = []
    for test in (general, "curvature", "interaction"):
        own = [each for each in review.tested if each.trial.candidate.test == test]
        blamed = [each for each in culprits if each.trial.candidate.test == test]
        if not own:
            continue
        if test == general:
            findings.append(_finding(review, own[0], culprits))
            continue
        best = blamed[0] if blamed else min(own, key=lambda each: each.trial.p_value)
        if best.fails and not blamed:
            blamed = [] if culprits else [best]
        finding = _finding(review, best, blamed)
        if best.fails and not blamed:
            finding = finding.explained_by(["linearity"])
        tried = review.search.tried[test]
        findings.append(replace(finding, p_value=min(1.0, finding.p_value * tried)))
    if findings and findings[0].test == general:
        return findings
    is_full = review.reference.df_residual < 3
    reason = "few_rows" if is_full else "flat" if findings else "saturated"
    return [skipped("linearity", general, reason), *findings]
