"""Breusch-Pagan and White: do the regressors explain the squared residuals?

Both statistics are n R-squared of that regression (Koenker's form, which does not assume
normality). White's adds squares and products. After weighting, the residuals are sqrt(w) e.
An alarm stands only if it survives taking out any missed curve, tempering outliers, and allowing
for dependence between rows. A slight departure matters too if it misstates some standard error.
"""

import math
from dataclasses import replace
from functools import cache, partial

import numpy as np

from betahat.design.sample import Rows
from betahat.diagnostics.added_terms import Added
from betahat.diagnostics.findings import Finding, judge, skipped
from betahat.diagnostics.misstated_errors import misstated_error
from betahat.diagnostics.reference import Reference
from betahat.diagnostics.review import Review
from betahat.diagnostics.scedasticity import VarianceColumns, tempered_sizes
from betahat.diagnostics.sharing import Checking
from betahat.inference.distributions import chi_squared_upper_tail, f_upper_tail
from betahat.linalg.arrays import Floats

# How much the variance must vary across rows, relative to its mean, to matter.
MATTERS_FROM = 0.1
_CONFIRMED_AT = 0.04


def _koenker(test: str, added: Added, nobs: int) -> Finding:
    if not added.is_testable or added.before.left <= 1e-20 * nobs:
        return skipped("constant variance", test)
    statistic = nobs * added.share
    p_value = float(chi_squared_upper_tail(statistic, added.df))
    # Chance alone explains about df of the statistic.
    size = math.sqrt(max(statistic - added.df, 0) * added.before.left) / nobs
    verdict = judge(p_value, size, MATTERS_FROM, tests=2)
    return Finding("constant variance", test, verdict, statistic, added.df, p_value, size)


def _design_effects(review: Review) -> dict[str, tuple[float, float]]:
    """How much dependence inflates each statistic (Rao and Scott), and its degrees of freedom."""
    columns, fit = VarianceColumns(review.reference), review.trimmed
    tests = review.size_regressions(fit)
    if review.dependence is None:
        return {name: (1.0, added.df_residual) for name, added in tests.items()}
    explained = [added.before.explained(added.columns) for added in tests.values()]
    mixes = np.array([*explained, tests["white"].before.combinations[-1]])

    def scores(rows: Rows) -> Floats:
        sizes, known = tempered_sizes(fit, rows)
        values = columns.combined(rows, sizes, mixes)
        patterns, about_mean = values[:-1], values[-1]
        return np.asarray(patterns * (about_mean - patterns) * known)

    effects, df = review.dependence.design_effects(scores, len(tests))
    return {
        name: (float(effect), min(df, added.df_residual))
        for (name, added), effect in zip(tests.items(), effects, strict=True)
    }


def _modelled(review: Review) -> set[str]:
    """The tests that find nothing beyond the terms of the fit's own model of the variance.

    Its slopes are estimated roughly, and shrunk, so the weights leave a trend along those terms.
    """
    if (model := review.result.variance_model) is None:
        return set()
    columns = VarianceColumns(review.reference, model)
    gram = columns.measured(review.sample, partial(tempered_sizes, review.trimmed))
    return {
        test
        for test, added in columns.regressions(gram).items()
        if not added.is_testable or added.classical(False)[1] >= _CONFIRMED_AT
    }


def _squares(fit: Reference, rows: Rows) -> Floats:
    """The squared residuals, scaled to average about 1."""
    return np.square(fit.pearson(rows)) / (fit.df_residual / fit.nobs or 1.0)


def _needing_curve(review: Review) -> set[str]:
    """The tests that find nothing in the mended fit's squares.

    Tempering magnifies the error of the fit wherever many errors are exactly zero.
    """
    columns, fit = VarianceColumns(review.reference), review.trimmed
    gram = columns.measured(
        review.sample,
        lambda rows: (_squares(fit, rows), np.ones(rows.frame.size)),
        review.sums["variance"],
    )
    tests = columns.regressions(gram).items()
    return {test for test, added in tests if not _koenker(test, added, fit.nobs).is_concern}


def _confirmed(review: Review, findings: list[Finding]) -> list[Finding]:
    """Each further pass serves both tests, and is taken only if one of them gets that far."""
    needing_curve = cache(partial(_needing_curve, review))
    modelled = cache(partial(_modelled, review))
    design_effects = cache(partial(_design_effects, review))
    misstated = cache(partial(misstated_error, review))

    def confirmed(finding: Finding) -> Finding:
        is_clear = finding.p_value < 0.05 / len(findings)
        if not (finding.is_concern or (is_clear and misstated())):
            return finding
        is_local, test = not finding.is_concern, finding.test
        finding = replace(finding, verdict="fail")
        assert test is not None
        added = review.size_regressions(review.trimmed)[test]
        causes = review.taken_out or ["outliers and influence"]
        if not added.is_testable or review.is_exact_curve:
            return finding.explained_by(causes)
        statistic, alone = added.classical(False)
        # A cube root varies a third as much as the variance does, about a mean of 0.8.
        size = 3 * math.sqrt(added.gain / review.reference.nobs) / 0.8
        is_slight = review.is_curved and size < 3 * MATTERS_FROM
        if is_slight and (size < MATTERS_FROM or test in needing_curve()):
            if not misstated():
                return finding.explained_by(["linearity"])
            is_local = True
        if alone >= _CONFIRMED_AT:
            return finding.explained_by(causes)
        if test in modelled():
            return finding.explained_by(["weights"])
        effect, df = design_effects()[test]
        p_value = float(f_upper_tail(statistic / effect, added.df, df))
        if review.errors in ("time", "clusters"):
            finding = replace(finding, statistic=statistic / effect, p_value=p_value)
        if p_value >= _CONFIRMED_AT:
            return finding.explained_by(["independence"])
        found = misstated() if is_local else None
        terms = found.variables if found and found.variables else review.spread.terms
        return finding.with_details(terms=terms, misstated=found).allowed(
            review.errors != "nothing"
        )

    return [*map(confirmed, findings)]


def breusch_pagan_and_white(review: Review) -> Checking:
    """Both tests. With many regressors, White's uses the fitted values instead."""
    reference, columns = review.reference, VarianceColumns(review.reference)

    def work(rows: Rows) -> Floats:
        return columns.gram(rows, _squares(reference, rows) - 1, rows.frame.counts)

    gram = yield work, columns.extra_width, "variance"
    pagan, white = (_koenker(*pair, reference.nobs) for pair in columns.regressions(gram).items())
    return _confirmed(review, [pagan, white.with_details(on_fitted=not columns.in_full)])
