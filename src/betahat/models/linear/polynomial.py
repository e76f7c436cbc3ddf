"""Polynomial regression: its formula, and the choice of degree by cross-validation."""

from collections.abc import Callable

import numpy as np

from betahat.design.frame import RequiredColumns
from betahat.design.preparation import prepare
from betahat.design.sample import Sample
from betahat.design.variables.polynomials import TooFewValuesError
from betahat.design.variables.specification import Specification
from betahat.errors import DataError, FormulaError, OptionError
from betahat.formula.functions import MAX_DEGREE, TERM_FUNCTIONS
from betahat.formula.syntax import Call, Expr, Name
from betahat.linalg.elimination import eliminate
from betahat.models.families.gaussian import Gaussian
from betahat.models.linear.least_squares import LinearEstimate, fit_linear
from betahat.models.options import (
    BY,
    DEFAULT_FOLDS,
    ERRORS,
    SAMPLING_WEIGHTS,
    TUNING,
    WEIGHTS,
    Option,
    Options,
    roles_of,
)
from betahat.models.registration import Estimator, Fitted, Model
from betahat.models.tuning.folds import CrossValidation, Dependence, Folds
from betahat.models.tuning.moments import FoldMoments
from betahat.sources.source import Source

HIGHEST_TRIED = 10


def first_predictor(specification: Specification) -> Expr:
    """The variable that is raised to powers."""
    terms = specification.terms.terms
    first = terms[0][0] if terms and len(terms[0]) == 1 else None
    special = isinstance(first, Call) and first.function in TERM_FUNCTIONS
    if first is None or special or first in specification.factors:
        raise FormulaError('polynomial() needs a numeric predictor first, as in "y ~ x + g".')
    return first


def _with_terms(specification: Specification, inserted: list[str]) -> str:
    terms = specification.terms
    assert terms.response is not None
    first, *rest = (":".join(variable.text for variable in term) for term in terms.terms)
    offsets = [f"offset({expr.text})" for expr in terms.offsets]
    right = [*([] if terms.intercept else ["0"]), first, *inserted, *rest, *offsets]
    return f"{terms.response.text} ~ {' + '.join(dict.fromkeys(right))}"


def raw_formula(specification: Specification, degree: object) -> str:
    """The formula with raw powers of its first predictor."""
    if not isinstance(degree, int | np.integer) or not 1 <= degree <= MAX_DEGREE:
        raise OptionError(f"degree={degree!r} must be a whole number from 1 to {MAX_DEGREE}.")
    base = first_predictor(specification)
    assert isinstance(base, Name | Call)
    return _with_terms(specification, [f"I({base.text}^{k})" for k in range(2, int(degree) + 1)])


def choose_degree(
    specification: Specification,
    sample_for: Callable[[str], Sample],
    folds: int | str,
    seed: int,
    rule: str,
    dependence: Dependence,
) -> CrossValidation:
    """Cross-validate every degree from one pass, on orthogonal polynomials."""
    if not specification.terms.intercept:
        raise OptionError("Choosing the degree needs an intercept. Keep it, or give degree=.")
    base, highest = first_predictor(specification), HIGHEST_TRIED
    try:
        sample = sample_for(_with_terms(specification, [f"poly({base.text}, {highest})"]))
    except TooFewValuesError as error:
        highest = error.args[2] - 1
        if not highest:
            raise DataError(f"{base.label} is constant, so no curve can be fitted.") from None
        sample = sample_for(_with_terms(specification, [f"poly({base.text}, {highest})"]))
    moments = FoldMoments.of(sample, Folds.of(sample, folds, seed, dependence))
    sample, totals, size = moments.sample, moments.totals, len(moments.gram)
    most, others = highest, size - 1 - highest
    smallest_training = sample.counted.used * (1 - totals.max() / totals.sum())
    highest = int(np.clip(smallest_training - others - 1, 1, highest))

    losses = np.zeros((len(totals), highest))
    for fold, (_, whole, gram) in enumerate(moments.splits()):
        # The first orthogonal polynomial repeats the predictor itself, which is column 1.
        order = np.r_[:2, most + 2 : len(gram) - 1, 3 : most + 2, len(gram) - 1]
        whole, held_out = whole[order[:, None], order], gram[order[:, None], order]
        others = len(order) - most
        # The subtraction leaves rounding errors in proportion to the whole.
        training, floors = whole - held_out, 1e-11 * whole.diagonal()
        weights, pivots = eliminate(training, floors)
        slopes = (training[-1] @ weights) / np.where(pivots > floors, pivots, np.inf)
        residuals = -np.cumsum(weights * slopes, axis=1)[:, others - 1 : others - 1 + highest]
        residuals[-1] = 1
        losses[fold] = np.maximum((held_out @ residuals * residuals).sum(axis=0), 0)
    degrees = np.arange(1.0, highest + 1)
    return CrossValidation.of("degree", degrees, losses, totals, rule, moments.folds.scheme)


def _prepare(formula: str, source: Source, options: Options) -> Estimator:
    roles = roles_of(options)
    specification = prepare(formula, source, roles).design.specification
    folds, seed = options.get("folds", DEFAULT_FOLDS), options.get("seed", 0)

    def fit(subset: RequiredColumns | None) -> Fitted:
        def sample_for(text: str) -> Sample:
            return prepare(text, source, roles).restricted(subset)

        degree, curve = options.get("degree"), None
        if degree is None:
            curve = choose_degree(
                specification,
                sample_for,
                folds,
                seed,
                options.get("rule", "1se"),
                Dependence.of(options),
            )
            degree = curve.chosen + 1
        estimate, used = fit_linear(sample_for(raw_formula(specification, degree)))
        return Fitted(estimate, used, validation=curve, settings={"degree": degree})

    return fit


_DEGREE = Option("degree", int, "polynomial: the degree. By default, cross-validated.")
POLYNOMIAL = Model(
    "polynomial",
    (_DEGREE, *TUNING, WEIGHTS, SAMPLING_WEIGHTS, *ERRORS, BY),
    _prepare,
    lambda options, family: ("Polynomial regression", "Polynomial"),
    (LinearEstimate,),
    (Gaussian,),
    refit_as="ols",
)
