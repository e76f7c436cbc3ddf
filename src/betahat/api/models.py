"""The functions that fit models.

`data` is a Polars, pandas or Arrow table, a mapping of columns, a LazyFrame, a Dask DataFrame, a
path or glob, or the result of `read`. Options that name a column take its name. `threads` limits
the threads used, and `scheduler` is the address of a Dask cluster that can reach the files.
`by` fits each group of a column separately, and gives a `GroupedFit`.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

from betahat.api.fit import Fit
from betahat.api.grouped import GroupedFit
from betahat.api.options import warn
from betahat.api.quantiles import QuantileFits
from betahat.api.responses import ResponseFits
from betahat.api.signatures import ModelFunction, model_function, quantile_function
from betahat.design.preparation import COLUMN_OPTIONS
from betahat.design.variables.by_row import as_formula
from betahat.design.variables.specification import columns_named
from betahat.errors import FormulaError, OptionError
from betahat.formula.syntax import quote
from betahat.inference.fitting import fit_model
from betahat.inference.responses import fit_responses, responses_of
from betahat.models.options import Options
from betahat.models.registration import Model
from betahat.models.registry import MODELS
from betahat.sources.letter_case import matching_case
from betahat.sources.matrices import OtherKindError, with_matrix, with_parts
from betahat.sources.opening import open_source
from betahat.sources.source import Source

T = TypeVar("T")
Columns = str | Sequence[str]
_MOST_QUANTILES = 999
Penalty = float | Sequence[float]


def _columns_wanted(formula: Any, options: Options) -> list[object]:
    wanted: list[object] = [*columns_named(formula)] if isinstance(formula, str) else []
    for option, value in options.items():
        if option == "variance" and isinstance(value, str):
            wanted += columns_named(value if "~" in value else f"~{value}")
        elif option == "where":
            wanted += columns_named(as_formula(value))
        elif option in (*COLUMN_OPTIONS, "cluster"):
            wanted += value if isinstance(value, list | tuple) else [value]
    return wanted


def _opened_call(name: str, arguments: Mapping[str, Any]) -> tuple[Model, str, Source, Options]:
    """The model, formula, data and options in the arguments of a model's function."""
    model, given = MODELS[name], dict(arguments)
    formula, *where = (given.pop(key) for key in ("formula", "data", "threads", "scheduler"))
    options, source = model.checked(given), open_source(*where)
    wanted = _columns_wanted(formula, options)
    return model, formula, with_parts(matching_case(source, wanted), wanted), options


def _with_matrices(source: Source, fit: Callable[[Source], T]) -> T:
    """`fit`, on the source with the columns of each matrix that it turns out to use.

    Looking for matrices beforehand would convert columns that the formula leaves alone.
    """
    try:
        return fit(source)
    except OtherKindError as error:
        wider = with_matrix(source, error.name)
        if wider is source:
            raise FormulaError(
                f"{error.name!r} is a matrix, which can only be a term, or the response of ols(). "
                f"Elsewhere use its columns, as in {quote(error.name + '[1]')}."
            ) from None
        if wider is None:
            raise
    return _with_matrices(wider, fit)


def _fit_source(model: Model, formula: str, options: Options, source: Source) -> Any:
    if model.name == "ols" and (responses := responses_of(formula, source)):
        from betahat.present.tables.fit_lists import remarks_by_response

        fits = ResponseFits._of(fit_responses(formula, responses, source, options))
        warn(remarks_by_response(fits._results))
        return fits
    if "by" in options:
        from betahat.inference.groupwise.fitting import fit_groups

        groups = fit_groups(model, formula, source, options, _columns_wanted(formula, options))
        warn(groups.warnings)
        return GroupedFit(groups)
    result = fit_model(model, formula, source, options)
    warn(result.warnings)
    return Fit(result)


def _fit(name: str, arguments: Mapping[str, Any]) -> Fit | GroupedFit:
    """Fit a registered model with the arguments of its function."""
    model, formula, source, options = _opened_call(name, arguments)
    fit: Fit | GroupedFit = _with_matrices(source, partial(_fit_source, model, formula, options))
    return fit


@model_function
def ols(
    formula: str,
    data: Any,
    *,
    weights: str | None = None,
    sampling_weights: str | None = None,
    counts: str | None = None,
    vcov: str | None = None,
    cluster: Columns | None = None,
    lags: int | None = None,
    where: str | None = None,
    impute: bool | None = None,
    rare: int | None = None,
    order: str | None = None,
    panel: str | None = None,
    by: Columns | None = None,
    threads: int | None = None,
    scheduler: Any = None,
) -> Fit | GroupedFit:
    """Fit a linear model by least squares: `ols("mpg ~ wt", dataset("mtcars"))`.

    `cbind(y1, y2) ~ x` gives a fit for each response, as `ResponseFits`.

    - weights: precision weights, proportional to 1 / variance. Rows of weight zero are dropped.
    - sampling_weights: survey or inverse-probability weights. Errors are then HC3 by default,
      averages are weighted, and the weights' scale changes nothing.
    - counts: how many identical observations each row stands for.
    - vcov: 'classical' (default), 'HC0' to 'HC3', 'HAC' (for time series), 'CR1', 'CR2', or 'DK'
      (Driscoll-Kraay, for shocks that the units of a panel share).
    - cluster: one column of clusters, or a list of two. Alone, it means CR2 for fewer than 50
      clusters and CR1 otherwise.
    - lags: makes HAC or DK errors Newey-West's, with this many lags.
    - where: keep only the rows that meet a condition, such as "foreign == 1 & price < 9000".
    - impute: keep rows that lack a predictor. A number gets its median and an indicator, and a
      factor a level `(missing)`.
    - rare: pool a factor's levels with fewer rows than this as `(other)`, which takes new ones too.
    - order: the time of each row, for `lag`, HAC errors and the checks of independence.
    - panel: the unit of each row, where the data holds a series for each unit.
    - by: fit each group of this column, or of several, separately, giving a `GroupedFit`.
    """
    return _fit("ols", locals())


@model_function
def fwls(
    formula: str,
    data: Any,
    *,
    variance: str | None = None,
    sampling_weights: str | None = None,
    vcov: str | None = None,
    cluster: Columns | None = None,
    lags: int | None = None,
    where: str | None = None,
    impute: bool | None = None,
    rare: int | None = None,
    order: str | None = None,
    panel: str | None = None,
    by: Columns | None = None,
    threads: int | None = None,
    scheduler: Any = None,
) -> Fit | GroupedFit:
    """Fit by feasible weighted least squares, the one-call remedy for unequal variance.

    The log of the error variance is modelled by `variance`, such as "~ x + z", which defaults to
    the regressors. Checks and prediction intervals use that model. Other options are as in `ols`.
    """
    return _fit("fwls", locals())


@model_function
def gls(
    formula: str,
    data: Any,
    *,
    weights: str | None = None,
    vcov: str | None = None,
    cluster: Columns | None = None,
    lags: int | None = None,
    where: str | None = None,
    impute: bool | None = None,
    rare: int | None = None,
    order: str | None = None,
    panel: str | None = None,
    by: Columns | None = None,
    threads: int | None = None,
    scheduler: Any = None,
) -> Fit | GroupedFit:
    """Fit by generalised least squares with AR(1) errors, a remedy for correlation in time.

    `order` is required. Errors g periods apart, in the same unit of `panel`, have correlation
    rho^g. `rho` is estimated by REML, and is in `glance`. Other options are as in `ols`.
    """
    return _fit("gls", locals())


@model_function
def polynomial(
    formula: str,
    data: Any,
    *,
    degree: int | None = None,
    folds: int | str | None = None,
    rule: str | None = None,
    seed: int | None = None,
    weights: str | None = None,
    sampling_weights: str | None = None,
    vcov: str | None = None,
    cluster: Columns | None = None,
    lags: int | None = None,
    where: str | None = None,
    impute: bool | None = None,
    rare: int | None = None,
    order: str | None = None,
    panel: str | None = None,
    by: Columns | None = None,
    threads: int | None = None,
    scheduler: Any = None,
) -> Fit | GroupedFit:
    """Fit a polynomial in the formula's first predictor, shown as raw powers.

    Without `degree`, degrees 1 to 10 are cross-validated on `folds` (10, or a column). The `rule`
    '1se' (default) takes the lowest within one standard error of the best, and 'min' the best.
    Other options are as in `ols`.
    """
    return _fit("polynomial", locals())


@model_function
def select(
    formula: str,
    data: Any,
    method: str | None = None,
    criterion: str | None = None,
    *,
    size: int | None = None,
    folds: int | str | None = None,
    rule: str | None = None,
    seed: int | None = None,
    weights: str | None = None,
    sampling_weights: str | None = None,
    counts: str | None = None,
    vcov: str | None = None,
    cluster: Columns | None = None,
    lags: int | None = None,
    where: str | None = None,
    impute: bool | None = None,
    rare: int | None = None,
    order: str | None = None,
    panel: str | None = None,
    by: Columns | None = None,
    threads: int | None = None,
    scheduler: Any = None,
) -> Fit | GroupedFit:
    """Fit by least squares the terms that a search chooses. `path()` lists the best of each size.

    - method: 'best' (default) for the exact best subsets, 'forward' or 'backward'.
    - criterion: 'bic' (default), 'aic', or 'cv' with `folds`, `rule` and `seed` as in `lasso`.
    - size: instead of a criterion, the number of coefficients besides the intercept.

    Other options are as in `ols`. The p-values ignore the search.
    """
    return _fit("select", locals())


@model_function
def logit(
    formula: str,
    data: Any,
    *,
    weights: str | None = None,
    sampling_weights: str | None = None,
    counts: str | None = None,
    vcov: str | None = None,
    cluster: Columns | None = None,
    lags: int | None = None,
    firth: bool | None = None,
    event: str | float | bool | None = None,
    where: str | None = None,
    impute: bool | None = None,
    rare: int | None = None,
    order: str | None = None,
    panel: str | None = None,
    by: Columns | None = None,
    threads: int | None = None,
    scheduler: Any = None,
) -> Fit | GroupedFit:
    """Fit a logistic regression by maximum likelihood, without a penalty.

    The response has two values, or is `cbind(successes, failures)`, or is a proportion.

    - weights: for a proportion, its trials; otherwise the same as `sampling_weights`. For
      repeated rows, use `counts`.
    - event: the outcome whose probability is modelled; by default True, 1 or the second level.
    - firth: use Firth's bias-reducing penalty, which gives finite estimates under separation.

    Other options are as in `ols`.
    """
    return _fit("logit", locals())


@model_function
def probit(
    formula: str,
    data: Any,
    *,
    weights: str | None = None,
    sampling_weights: str | None = None,
    counts: str | None = None,
    vcov: str | None = None,
    cluster: Columns | None = None,
    lags: int | None = None,
    event: str | float | bool | None = None,
    where: str | None = None,
    impute: bool | None = None,
    rare: int | None = None,
    order: str | None = None,
    panel: str | None = None,
    by: Columns | None = None,
    threads: int | None = None,
    scheduler: Any = None,
) -> Fit | GroupedFit:
    """Fit a probit regression, in which the probability is the normal distribution's.

    Its coefficients give no odds ratios: `effects` gives changes in probability. Options are as
    in `logit`.
    """
    return _fit("probit", locals())


@model_function
def poisson(
    formula: str,
    data: Any,
    *,
    weights: str | None = None,
    sampling_weights: str | None = None,
    counts: str | None = None,
    vcov: str | None = None,
    cluster: Columns | None = None,
    lags: int | None = None,
    where: str | None = None,
    impute: bool | None = None,
    rare: int | None = None,
    order: str | None = None,
    panel: str | None = None,
    by: Columns | None = None,
    threads: int | None = None,
    scheduler: Any = None,
) -> Fit | GroupedFit:
    """Fit a Poisson regression, for a count or, with `offset(log(exposure))`, a rate.

    Standard errors are robust by default; `vcov="classical"` trusts the variance to equal the mean.
    Other options are as in `ols`.
    """
    return _fit("poisson", locals())


@model_function
def glm(
    formula: str,
    data: Any,
    family: str | None = None,
    *,
    link: str | None = None,
    weights: str | None = None,
    sampling_weights: str | None = None,
    counts: str | None = None,
    vcov: str | None = None,
    cluster: Columns | None = None,
    lags: int | None = None,
    firth: bool | None = None,
    event: str | float | bool | None = None,
    where: str | None = None,
    impute: bool | None = None,
    rare: int | None = None,
    order: str | None = None,
    panel: str | None = None,
    by: Columns | None = None,
    threads: int | None = None,
    scheduler: Any = None,
) -> Fit | GroupedFit:
    """Fit a generalised linear model by maximum likelihood.

    - family: 'binomial', 'poisson', 'negative_binomial' (theta is estimated), 'gamma' (for a
      positive, skewed response) or 'gaussian'.
    - link: the function of the mean that is linear in the terms. For 'binomial' it is 'logit'
      (default), 'probit', 'cloglog' or 'log'; for counts and 'gamma' it is 'log'.

    Other options are as in `ols` and `logit`.
    """
    return _fit("glm", locals())


def _fit_quantiles(arguments: Mapping[str, Any]) -> QuantileFits:
    from betahat.models.resistant.quantile import require_tau
    from betahat.present.tables.fit_lists import remarks_by_quantile

    taus = list(dict.fromkeys(map(require_tau, arguments["tau"])))
    if not 0 < len(taus) <= _MOST_QUANTILES:
        raise OptionError(f"tau lists {len(taus):,} quantiles. Give from 1 to {_MOST_QUANTILES}.")
    if arguments["by"] is not None:
        raise OptionError("by= goes with one tau. Call quantile() once for each.")
    model, formula, source, options = _opened_call("quantile", {**arguments, "tau": None})
    results = _with_matrices(
        source,
        lambda own: {tau: fit_model(model, formula, own, {"tau": tau, **options}) for tau in taus},
    )
    warn(remarks_by_quantile(results))
    return QuantileFits({tau: Fit(result) for tau, result in results.items()})


@quantile_function
def quantile(
    formula: str,
    data: Any,
    tau: float | Sequence[float] | None = None,
    *,
    weights: str | None = None,
    sampling_weights: str | None = None,
    counts: str | None = None,
    vcov: str | None = None,
    cluster: Columns | None = None,
    lags: int | None = None,
    where: str | None = None,
    impute: bool | None = None,
    rare: int | None = None,
    order: str | None = None,
    panel: str | None = None,
    by: Columns | None = None,
    threads: int | None = None,
    scheduler: Any = None,
) -> Fit | GroupedFit | QuantileFits:
    """Fit a quantile of the response, by default the median: the exact minimiser of the check loss.

    - tau: the share of the response below the fit. A list gives a fit for each, as `QuantileFits`.
    - weights: multiply each row's loss.
    - vcov: by default a kernel sandwich, which allows for unequal spread. Also 'HC0', 'HC1', 'HAC'
      and 'CR1', which `cluster` implies.

    Other options are as in `ols`.
    """
    if isinstance(tau, Iterable) and not isinstance(tau, str) and getattr(tau, "ndim", 1) != 0:
        return _fit_quantiles(locals())
    return _fit("quantile", locals())


@model_function
def robust(
    formula: str,
    data: Any,
    *,
    weights: str | None = None,
    sampling_weights: str | None = None,
    counts: str | None = None,
    vcov: str | None = None,
    cluster: Columns | None = None,
    lags: int | None = None,
    where: str | None = None,
    impute: bool | None = None,
    rare: int | None = None,
    order: str | None = None,
    panel: str | None = None,
    seed: int | None = None,
    by: Columns | None = None,
    threads: int | None = None,
    scheduler: Any = None,
) -> Fit | GroupedFit:
    """Fit the majority of the rows by MM regression, however wrong the others are.

    `augment()` gives each row's robustness weight, and the summary names those with next to none.

    - seed: sets the search for the majority (default 0).

    Other options are as in `ols`.
    """
    return _fit("robust", locals())


def _penalised(name: str, summary: str) -> ModelFunction[...]:
    def fit(
        formula: str,
        data: Any,
        *,
        penalty: Penalty | None = None,
        l1_ratio: float | None = None,
        family: str | None = None,
        standardize: bool | None = None,
        weights: str | None = None,
        sampling_weights: str | None = None,
        folds: int | str | None = None,
        rule: str | None = None,
        seed: int | None = None,
        cluster: Columns | None = None,
        event: str | float | bool | None = None,
        where: str | None = None,
        impute: bool | None = None,
        rare: int | None = None,
        order: str | None = None,
        panel: str | None = None,
        by: Columns | None = None,
        threads: int | None = None,
        scheduler: Any = None,
    ) -> Fit | GroupedFit:
        """It minimises RSS/2n + penalty (l1_ratio |b|_1 + (1 - l1_ratio) |b|^2 / 2).

        - penalty: a number; or a list to cross-validate; by default a path of 100 is.
        - family: 'gaussian' (default); or 'binomial' or 'poisson', for deviance in place of RSS.
        - standardize: penalise columns as if each had standard deviation 1 (default True).
          Coefficients come back in the original units either way.
        - folds: how many (default 10), or a column that gives each row's fold.
        - rule: 'min' (default) for the least held-out error, or '1se' for the largest penalty
          within one standard error of it.
        - seed: sets the folds (default 0).
        - cluster, order: make the folds whole clusters, or blocks in time.
        """
        arguments = {key: value for key, value in locals().items() if key != "name"}
        return _fit(name, arguments)

    fit.__name__ = fit.__qualname__ = name
    fit.__doc__ = f"{summary}\n\n        {fit.__doc__}"
    return model_function(fit)


ridge = _penalised("ridge", "Fit a ridge regression (l1_ratio 0), which shrinks every coefficient.")
lasso = _penalised("lasso", "Fit a lasso (l1_ratio 1), which sets some coefficients to zero.")
elastic_net = _penalised("elastic_net", "Fit an elastic net, with l1_ratio 0.5 by default.")


@model_function
def bayes(
    formula: str,
    data: Any,
    *,
    prior: str | Mapping[str, Any] | None = None,
    weights: str | None = None,
    counts: str | None = None,
    where: str | None = None,
    impute: bool | None = None,
    rare: int | None = None,
    order: str | None = None,
    panel: str | None = None,
    by: Columns | None = None,
    threads: int | None = None,
    scheduler: Any = None,
) -> Fit | GroupedFit:
    """Fit a Bayesian linear regression, whose conjugate posterior is exact.

    The default prior is weak and free of units. `prior="flat"` gives the least-squares intervals.
    A mapping states (mean, sd) by term, as in {"wt": (-4, 1)}; its key "sigma" takes a guess at
    the error's standard deviation and the number of observations that the guess is worth.
    """
    return _fit("bayes", locals())
