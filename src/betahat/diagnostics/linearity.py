"""Is the mean right? RESET, a curve in each predictor, and interactions.

RESET adds the square and cube of the fitted values. For other families, the same regression with
the model's own weights is known as the link test.
"""

from collections.abc import Sequence
from dataclasses import replace

from betahat.diagnostics.extremes import DOMINANT, influential_from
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


def _has_dominant_row(review: Review) -> bool:
    """Whether one row so steers the fit that no test can tell a stray row from a curve."""
    distances = review.leaders[1].pairs
    limit = DOMINANT * influential_from(review.reference.df_residual)
    return bool(distances) and distances[0][0] > limit


def _finding(review: Review, tested: Tested, culprits: Sequence[Tested]) -> Finding:
    trial, robust = tested.trial, tested.robust
    statistic, p_value = trial.statistic, trial.p_value
    is_robust = review.errors != "nothing" or review.is_reweighted
    if is_robust and robust is not None and not tested.by_likelihood:
        statistic, p_value = robust.statistic, robust.p_value
    elif review.dispersion_known and not tested.by_likelihood:
        statistic, p_value = trial.added.classical(True)
    size = trial.added.share
    if not review.result.family.is_linear and robust is not None:
        size = max(size, robust.typical**2 / 2)
    added = trial.added
    finding = Finding("linearity", trial.candidate.test, "pass", statistic, added.df, p_value, size)
    if not tested.fails:
        is_misleading = p_value < trial.level and (tested.doubted or not trial.is_clear)
        is_fragile = robust is not None and robust.rests_on_one_row
        if not is_misleading:
            return finding
        is_robustly_clear = robust is not None and robust.p_value < trial.level
        cause = "constant variance" if tested.doubted and is_robustly_clear else "errors"
        finding = finding.explained_by(["outliers and influence" if is_fragile else cause])
        is_open = is_fragile and not review.is_curved and _has_dominant_row(review)
        return replace(finding, verdict="untestable") if is_open else finding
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


def _findings(review: Review) -> list[Finding]:
    general, culprits = review.candidates.all[0].test, _culprits(review)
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
        findings.append(replace(finding, p_value=min(1.0, finding.p_value * best.trial.rivals)))
    if findings and findings[0].test == general:
        return findings
    is_full = review.reference.df_residual < 3
    reason = "few_rows" if is_full else "flat" if findings else "saturated"
    return [skipped("linearity", general, reason), *findings]


def linearity(review: Review) -> Checking:
    """A finding for each kind of departure. The p-value of a search allows for its breadth."""
    candidates = review.candidates
    yield candidates.gram, 2 * len(candidates.products), "search"
    findings = _findings(review)
    if review.reweighted is None:
        return findings
    failed = {
        each.test: each.with_details(method=f"weighted {each.test}".replace("reset", "RESET"))
        for each in _findings(review.reweighted)
        if each.is_concern
    }
    return [failed.get(each.test, each) for each in findings]
