"""From checked options to a result, for each model."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from betahat.design.frame import RequiredColumns
from betahat.design.preparation import Roles, learn_sample, prepare, specification_for
from betahat.design.sample import Sample
from betahat.errors import FormulaError, OptionError, counted, require_choice
from betahat.formula.parser import parse
from betahat.inference.covariance.matrix import Covariance
from betahat.inference.covariance.options import CovarianceOptions, covariance_options
from betahat.inference.covariance.sandwich import classical, covariance_of
from betahat.inference.groupwise import GroupedResult, robust_meat
from betahat.inference.result import Result
from betahat.models.bayes.conjugate import fit_bayes
from betahat.models.estimate import Likelihood
from betahat.models.glm.logistic import fit_logistic
from betahat.models.linear import polynomial as powers
from betahat.models.linear.feasible import fit_feasible
from betahat.models.linear.grouped import fit_grouped
from betahat.models.linear.least_squares import LinearEstimate, fit_linear, linear_warnings
from betahat.models.penalised.elastic_net import MAX_WIDE_COLUMNS, fit_penalised
from betahat.models.penalised.penalties import Settings, read_penalties
from betahat.sources.source import Source

Options = Mapping[str, Any]
_DEFAULT_FOLDS = 10
_PLAIN = Roles(), covariance_options(None, None, None, None)


def _roles(options: Options) -> tuple[Roles, CovarianceOptions]:
    if not options:
        return _PLAIN
    get = options.get
    choice = covariance_options(get("vcov"), get("cluster"), get("order"), get("lags"))
    if "counts" in options and "order" in options:
        raise OptionError("order= needs one row for each time, so it cannot go with counts=.")
    folds = get("folds") if isinstance(get("folds"), str) else None
    return Roles(
        get("weights"), get("counts"), choice.order, choice.cluster, get("by"), folds
    ), choice


def _refittable(fit: Callable[[RequiredColumns | None], Result]) -> Result:
    """Fit all rows, and keep the means to fit only some."""
    result = fit(None)
    # Set once here, before the result is shared; a copy would cost a tenth of a small fit.
    object.__setattr__(result, "refit", fit)
    if result.sample is not None and result.sample.held:
        object.__setattr__(result, "sample", result.sample.but(held=None))
    return result


def _notes(sample: Sample) -> tuple[str, ...]:
    return (*sample.source.notes, *sample.notes)


def _inferred(
    model: str,
    options: Options,
    estimate: Likelihood,
    sample: Sample,
    choice: CovarianceOptions,
    **more: Any,
) -> Result:
    # A refit serves prediction alone, and its fold might lack a cluster.
    covariance, about_errors = (
        (classical(estimate), [])
        if sample.used_columns.keep
        else covariance_of(estimate, sample, choice)
    )
    warnings = [*sample.warnings, *estimate.equation.alias_warnings(), *about_errors]
    if isinstance(estimate, LinearEstimate):
        warnings += linear_warnings(estimate)
    notes = _notes(sample)
    return Result(
        model, options, estimate, covariance, notes, tuple(warnings), sample=sample, **more
    )


def ols(formula: str, source: Source, options: Options) -> Result:
    """Least squares."""
    roles, choice = _roles(options)
    sample = prepare(formula, source, roles)
    return _refittable(
        lambda subset: _inferred("ols", options, *fit_linear(sample.restricted(subset)), choice)
    )


def grouped(formula: str, source: Source, options: Options) -> GroupedResult:
    """Least squares in each group."""
    roles, choice = _roles(options)
    estimate, sample = fit_grouped(prepare(formula, source, roles), options["by"])
    meat, warnings = robust_meat(estimate, sample, choice), list(sample.warnings)
    if lacking := sum(reason is not None for reason in estimate.reasons):
        warnings.append(
            f"{lacking:,} of {counted(len(estimate.reasons), 'group')} lack some or all results. "
            "The reason column of tidy() and glance() says why."
        )
    kind = choice.kind or "classical"
    return GroupedResult(options, estimate, kind, meat, _notes(sample), tuple(warnings), sample)


def fwls(formula: str, source: Source, options: Options) -> Result:
    """Feasible weighted least squares."""
    roles, choice = _roles(options)
    main = specification_for(formula, source, roles.named(source), False)
    stated = options.get("variance")
    if stated is not None:
        if not isinstance(stated, str) or parse(stated if "~" in stated else "~" + stated).response:
            raise FormulaError('variance takes a one-sided formula, as in variance="~ x + z".')
        responses = main.terms.response.columns if main.terms.response else ()
        of_variance = specification_for(
            stated if "~" in stated else "~" + stated, source, responses, False
        )
    sample = prepare(
        formula, source, roles, also=None if stated is None else of_variance.used_columns
    )
    if stated is None:
        terms = sample.design.specification.terms.terms
        text = "~ " + (" + ".join(":".join(each.text for each in term) for term in terms) or "1")
        of_variance = specification_for(text, source, (), False)
    variance = learn_sample(source, of_variance, sample.used_columns)

    def fit(subset: RequiredColumns | None) -> Result:
        estimate, used, model = fit_feasible(sample.restricted(subset), variance.restricted(subset))
        return _inferred("fwls", options, estimate, used, choice, variance_model=model)

    return _refittable(fit)


def polynomial(formula: str, source: Source, options: Options) -> Result:
    """A polynomial of given or cross-validated degree."""
    roles, choice = _roles(options)
    specification = prepare(formula, source, roles).design.specification
    folds, seed = options.get("folds", _DEFAULT_FOLDS), options.get("seed", 0)

    def fit(subset: RequiredColumns | None) -> Result:
        def sample_for(text: str) -> Sample:
            return prepare(text, source, roles).restricted(subset)

        degree, curve = options.get("degree"), None
        if degree is None:
            rule = options.get("rule", "1se")
            curve = powers.choose_degree(specification, sample_for, folds, seed, rule)
            degree = curve.chosen + 1
        estimate, used = fit_linear(sample_for(powers.raw_formula(specification, degree)))
        return _inferred("polynomial", options, estimate, used, choice, validation=curve)

    return _refittable(fit)


def logit(formula: str, source: Source, options: Options) -> Result:
    """Logistic regression."""
    roles, choice = _roles(options)
    sample = prepare(formula, source, roles, binary=True, event=options.get("event"))
    firth = bool(options.get("firth"))
    return _refittable(
        lambda subset: _inferred(
            "logit", options, *fit_logistic(sample.restricted(subset), firth), choice
        )
    )


def penalised_settings(model: str, options: Options) -> Settings:
    """What the options of a penalised model ask for."""
    ratio = {"ridge": 0.0, "lasso": 1.0}.get(model, options.get("l1_ratio", 0.5))
    if not isinstance(ratio, int | float) or not 0 <= ratio <= 1:
        raise OptionError(f"l1_ratio={ratio!r} must lie between 0 (ridge) and 1 (lasso).")
    if options.get("l1_ratio", ratio) != ratio:
        raise OptionError(f"{model}() has l1_ratio={ratio:g}. For another mix, use elastic_net().")
    penalties, rule = read_penalties(options.get("penalty")), options.get("rule", "min")
    require_choice("rule", rule, ("min", "1se"))
    folds = options.get("folds", _DEFAULT_FOLDS) if len(penalties or ()) != 1 else None
    standardize = bool(options.get("standardize", True))
    return Settings(float(ratio), standardize, penalties, folds, rule, options.get("seed", 0))


def penalised(model: str, formula: str, source: Source, options: Options) -> Result:
    """Ridge, lasso or elastic net."""
    family, settings = options.get("family", "gaussian"), penalised_settings(model, options)
    require_choice("family", family, ("gaussian", "binomial"))
    if "event" in options and family != "binomial":
        raise OptionError("event= names an outcome, and so needs family='binomial'.")
    sample = prepare(
        formula,
        source,
        _roles(options)[0],
        binary=family == "binomial",
        event=options.get("event"),
        max_columns=MAX_WIDE_COLUMNS,
    )

    def fit(subset: RequiredColumns | None) -> Result:
        estimate, used, curve = fit_penalised(sample.restricted(subset), settings)
        notes = _notes(used)
        return Result(
            model, options, estimate, None, notes, used.warnings, None, curve, sample=used
        )

    return _refittable(fit)


def bayes(formula: str, source: Source, options: Options) -> Result:
    """The conjugate posterior."""
    sample = prepare(formula, source, _roles(options)[0])

    def fit(subset: RequiredColumns | None) -> Result:
        least_squares, used = fit_linear(sample.restricted(subset))
        with used.between_passes():
            estimate = fit_bayes(least_squares, options.get("prior"))
        covariance: Covariance = replace(
            classical(estimate), kind="posterior", description="posterior"
        )
        warnings = (*used.warnings, *estimate.equation.alias_warnings())
        return Result("bayes", options, estimate, covariance, _notes(used), warnings, sample=used)

    return _refittable(fit)
