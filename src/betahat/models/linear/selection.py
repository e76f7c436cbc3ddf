"""Subset selection: the least-squares fit of the terms that a search and a criterion choose.

The rows are fixed first, as those complete in every term. One pass gathers their moments, and the
search reads nothing else.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from betahat.design.frame import RequiredColumns
from betahat.design.matrix.design import Design
from betahat.design.preparation import prepare
from betahat.design.sample import Sample
from betahat.errors import FitError, FormulaError, OptionError, listing, require_choice
from betahat.formula.editing import right_side
from betahat.formula.terms import term_label
from betahat.linalg.arrays import Floats, Mask
from betahat.linalg.subsets import Candidates, backward_subsets, best_subsets, forward_subsets
from betahat.models.families.gaussian import Gaussian
from betahat.models.linear.least_squares import LinearEstimate, fit_linear
from betahat.models.linear.ols import OLS
from betahat.models.options import DEFAULT_FOLDS, TUNING, Option, Options, roles_of
from betahat.models.penalised.standardising import Standardised
from betahat.models.registration import Estimator, Fitted, Model
from betahat.models.tuning.folds import CrossValidation, Dependence, Folds
from betahat.models.tuning.moments import FoldMoments
from betahat.models.tuning.selection import Selection
from betahat.sources.source import Source
from betahat.sources.threads import serial_blas

# The time of an exact search can double with every two or three more terms.
MOST_FOR_BEST = 45
_MOST_FOR_BACKWARD = 500
Search = Callable[[Candidates], list[Mask]]


@dataclass(frozen=True, eq=False)
class _Scaled:
    """The candidates of some rows, and the means and spreads that made them correlations."""

    candidates: Candidates
    means: Floats
    norms: Floats

    @staticmethod
    def of(design: Design, gram: Floats) -> "_Scaled":
        """`gram` is of the intercept, the user's columns and the response."""
        means = gram[0, 1:] / gram[0, 0]
        centred = gram[1:, 1:] - np.outer(gram[0, 1:], means)
        varies = centred.diagonal() > 1e-13 * gram.diagonal()[1:]
        norms = np.sqrt(np.where(varies, centred.diagonal(), np.inf))
        terms = design.specification.terms.terms
        widths = [len(design.layout.term_columns[term]) for term in terms]
        requires = np.eye(len(terms), dtype=bool)
        for at, term in enumerate(terms):
            if len(term) > 1:
                requires[at] = [set(other) <= set(term) for other in terms]
        correlations = centred / norms / norms[:, None]
        return _Scaled(
            Candidates(correlations, np.arange(len(terms)).repeat(widths), requires), means, norms
        )

    def squared_errors(self, residual: Floats, gram: Floats) -> float:
        """Of a fit, given as its residual's weights, on the rows with this Gram matrix."""
        weights = residual * self.norms[-1] / self.norms
        weights = np.append(-weights @ self.means, weights)
        return max(float(weights @ gram @ weights), 0.0)


def _on_users_columns(design: Design, gram: Floats) -> Floats:
    """Shifted columns span the user's only all together, so subsets need the user's own."""
    plain, moved = Standardised.of(design), gram.copy()
    moved[:, :-1] = plain.unshifted(moved[:, :-1])
    moved[:-1] = plain.unshifted(moved[:-1].T).T
    return moved


def _path(candidates: Candidates, search: Search) -> dict[int, tuple[Mask, float, Floats]]:
    """By rank: the subset, the share that it leaves, and its residual's weights."""
    path: dict[int, tuple[Mask, float, Floats]] = {}
    for subset in search(candidates):
        left, rank, residual = candidates.fit(subset)
        if rank not in path or left < path[rank][1] - 1e-12:
            path[rank] = subset, left, residual
    return dict(sorted(path.items()))


def _search(method: str, criterion: str, sample: Sample, training_share: float) -> Search:
    terms, columns = len(sample.design.specification.terms.terms), len(sample.design.names) - 1
    nobs, rows = sample.counted.nobs, int(sample.counted.used * training_share)
    charge = (math.log(nobs) if criterion in ("bic", "size") else 2.0) / nobs
    if method == "forward":
        # Near a perfect fit, every criterion would reward more columns.
        most = columns if columns < rows - 1 else rows // 2
        return lambda candidates: forward_subsets(candidates, charge, most)
    if columns >= rows - 1:
        raise OptionError(
            f"method={method!r} starts from all {columns:,} columns, which {rows:,} rows cannot "
            'determine. Use method="forward", or lasso().'
        )
    if terms > (most := MOST_FOR_BEST if method == "best" else _MOST_FOR_BACKWARD):
        raise OptionError(
            f"method={method!r} takes at most {most} terms, and the formula has {terms:,}. Use "
            'method="forward", or lasso().'
        )
    return best_subsets if method == "best" else lambda each: backward_subsets(each, charge)


def _cross_validated(
    moments: FoldMoments, search: Search, sizes: list[int], rule: str
) -> CrossValidation:
    """Each fold searches afresh, and is judged at each size by its largest subset within that."""
    losses = []
    for design, whole, gram in moments.splits():
        held_out = _on_users_columns(design, gram)
        training = _Scaled.of(design, _on_users_columns(design, whole) - held_out)
        path = _path(training.candidates, search)
        errors = np.array([training.squared_errors(own[2], held_out) for own in path.values()])
        losses.append(errors[np.searchsorted([*path], sizes, side="right") - 1])
    candidates = np.array(sizes, dtype=np.float64)
    return CrossValidation.of(
        "size", candidates, np.array(losses), moments.totals, rule, moments.folds.scheme
    )


def _select(sample: Sample, options: Options) -> tuple[Selection, CrossValidation | None, Sample]:
    method, criterion = options.get("method", "best"), options.get("criterion", "bic")
    if "size" in options:
        criterion = "size"
    folds = Folds(1)
    if criterion == "cv":
        count, seed = options.get("folds", DEFAULT_FOLDS), options.get("seed", 0)
        folds = Folds.of(sample, count, seed, Dependence.of(options))
    moments = FoldMoments.of(sample, folds)
    sample, design = moments.sample, sample.design
    whole = _on_users_columns(design, moments.gram)
    scaled = _Scaled.of(design, whole)
    if math.isinf(scaled.norms[-1]):
        raise FitError(f"{design.response.label} is constant, so there is nothing to select for.")
    share = 1 - moments.totals.max() / moments.totals.sum() if criterion == "cv" else 1.0
    search, nobs, curve = _search(method, criterion, sample, share), sample.counted.nobs, None
    path = _path(scaled.candidates, search)
    sizes, left = np.array([*path]), np.array([own[1] for own in path.values()])
    if criterion == "cv":
        curve = _cross_validated(moments, search, [*path], options.get("rule", "min"))
        chosen = curve.chosen
    elif criterion == "size":
        if options["size"] not in path:
            raise OptionError(
                f"The search has no subset of size={options['size']!r}, which counts coefficients "
                f"besides the intercept. Its sizes are {listing(path)}."
            )
        chosen = [*path].index(options["size"])
    else:
        # Below the floor, fits are exact but for rounding, and the smallest of them wins.
        charge = math.log(nobs) if criterion == "bic" else 2.0
        chosen = int((nobs * np.log(np.maximum(left, 1e-13)) + charge * sizes).argmin())
    offered = tuple(map(term_label, design.specification.terms.terms))
    subsets = tuple(tuple(np.flatnonzero(own[0]).tolist()) for own in path.values())
    rss = left * scaled.norms[-1] ** 2
    return Selection(method, criterion, offered, subsets, sizes, rss, chosen), curve, sample


def _prepare(formula: str, source: Source, options: Options) -> Estimator:
    require_choice("method", options.get("method", "best"), ("best", "forward", "backward"))
    require_choice("criterion", options.get("criterion", "bic"), ("bic", "aic", "cv"))
    if options.get("criterion") != "cv" and (given := options.keys() & {"folds", "rule"}):
        raise OptionError(f"{min(given)}= is for cross-validation. Add criterion='cv'.")
    if options.keys() >= {"size", "criterion"}:
        raise OptionError("size= and criterion= each choose the size. Give only one.")
    roles = roles_of(options)
    offered = prepare(formula, source, roles)
    terms = offered.design.specification.terms
    if not terms.intercept or not terms.terms:
        raise FormulaError("select() needs an intercept, and some terms to choose among.")

    def fit(subset: RequiredColumns | None) -> Fitted:
        with serial_blas:
            selection, curve, searched = _select(offered.restricted(subset), options)
        kept = tuple(terms.terms[at] for at in selection.subsets[selection.chosen])
        text = f"{offered.design.response.text} ~ {right_side(replace(terms, terms=kept))}"
        sample = prepare(text, source, roles, also=offered.used_columns).restricted(subset)
        estimate, used = fit_linear(sample)
        used = replace(used, notes=searched.notes, warnings=searched.warnings)
        return Fitted(estimate, used, validation=curve, selection=selection)

    return fit


SELECT = Model(
    "select",
    (
        Option("method", str, "select: best, forward or backward."),
        Option("criterion", str, "select: bic, aic or cv."),
        Option("size", int, "select: this many coefficients, instead of a criterion."),
        *TUNING,
        *OLS.options,
    ),
    _prepare,
    lambda options, family: ("Least squares on selected terms", "Selected OLS"),
    (LinearEstimate,),
    (Gaussian,),
    refit_as="ols",
)
