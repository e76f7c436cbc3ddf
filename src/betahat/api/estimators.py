"""Thin scikit-learn estimators. Each keeps the whole betahat fit as `fit_`."""

import warnings
from collections.abc import Container
from functools import cache
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import d2_pinball_score, d2_tweedie_score
from sklearn.model_selection import check_cv
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from betahat.api import models
from betahat.api.fit import Fit
from betahat.errors import BetahatError, BetahatWarning
from betahat.formula.syntax import quote
from betahat.linalg.arrays import Floats
from betahat.models.families.binomial import BINOMIAL
from betahat.models.families.links import LOG
from betahat.models.glm.separation import SeparationError
from betahat.models.options import require_truth
from betahat.models.resistant.quantile import require_tau
from betahat.sources.source import ROW_NAMES, UNNAMED_INDEX

_ACCEPTED: dict[str, Any] = {"dtype": [np.float64, np.float32], "accept_sparse": "csr"}
_MOST_DENSE_CELLS = 250_000_000
# A feature of one of these names would be taken for the intercept or for row labels.
_RESERVED = ("(Intercept)", ROW_NAMES, *UNNAMED_INDEX)


class _InputError(BetahatError, ValueError):
    """Bad input, as the type that scikit-learn expects."""


def _dense(x: Any) -> Floats:
    """Sparse input, such as a one-hot encoder's, written out."""
    if isinstance(x, np.ndarray):
        return x
    if x.shape[0] * x.shape[1] > _MOST_DENSE_CELLS:
        raise _InputError(
            f"Sparse input is made dense, and may have {_MOST_DENSE_CELLS:,} cells at most. "
            "Fit the categories themselves with a formula, which keeps them as codes."
        )
    return np.asarray(x.toarray(order="F"))


def _unused(name: str, taken: Container[str]) -> str:
    while name in taken:
        name += "_"
    return name


def _weights(sample_weight: Any, rows: int) -> Floats | None:
    if sample_weight is None:
        return None
    values = np.asarray(sample_weight, dtype=np.float64)
    values = values if values.ndim else np.full(rows, values)
    if values.shape != (rows,) or not np.isfinite(values).all():
        raise _InputError("sample_weight must hold one finite number for each row.")
    if not values.any():
        raise _InputError("sample_weight must contain at least one non-zero weight.")
    return values


def _fold_column(cv: Any, x: Floats, y: Any) -> Floats:
    """Each row's fold under a scikit-learn splitter."""
    folds, uses = np.zeros(len(y)), np.zeros(len(y))
    for fold, (training, held_out) in enumerate(check_cv(cv).split(x, y)):
        folds[held_out] = fold
        uses[held_out] += 1 if len(training) + len(held_out) == len(y) else 2
    if (uses != 1).any():
        raise _InputError("cv must hold out each row once, and train on all the other rows.")
    return folds


class _Linear(BaseEstimator):  # type: ignore[misc]
    fit_intercept: bool

    def _estimate(self, formula: str, data: dict[str, Any], **options: Any) -> Fit:
        raise NotImplementedError

    @classmethod
    @cache
    def _get_param_names(cls) -> Any:
        """scikit-learn would read the signature again at every fit."""
        return super()._get_param_names()

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _columns(self, x: Floats, y: Any) -> dict[str, Any]:
        """The response, then the features. A first column named `Unnamed: 0` would label rows."""
        given = getattr(self, "feature_names_in_", [f"x{at}" for at in range(x.shape[1])])
        taken = {*given, *_RESERVED}
        names = [_unused(name, taken) if name in _RESERVED else name for name in given]
        return {_unused("y", taken): y, **dict(zip(names, x.T, strict=True))}

    def _fit_columns(self, x: Floats, y: Any, weights: Floats | None) -> None:
        data, options = self._columns(x, y), self.get_params(deep=False)
        try:
            has_intercept = require_truth("fit_intercept", options.pop("fit_intercept", True))
        except BetahatError as error:
            raise _InputError(str(error)) from None
        terms = "." if has_intercept else "0 + ."
        formula = f"{quote(next(iter(data)))} ~ {terms}"

        def added(name: str, values: Any) -> str:
            name = _unused(name, data)
            data[name] = values
            return name

        if weights is not None:
            options["weights"] = added("weight", weights)
        if "cv" in options:
            cv = options.pop("cv")
            if isinstance(cv, int | np.integer):
                options["folds"] = int(cv)
            else:
                options["folds"] = added("fold", _fold_column(cv, x, y))
        try:
            self.fit_ = self._estimate(formula, data, **options)
        except BetahatError as error:
            raise _InputError(f"{error} (n_samples={len(y)})") from error
        coefficients = np.array([*self.fit_.coef.values()])
        coefficients[np.isnan(coefficients)] = 0
        self.intercept_ = float(coefficients[0]) if self.fit_intercept else 0.0
        self.coef_ = coefficients[int(self.fit_intercept) :]

    def _checked(self, x: Any) -> Floats:
        check_is_fitted(self)
        checked: Floats = validate_data(self, x, reset=False, **_ACCEPTED)
        return _dense(checked)

    def _linear_predictor(self, x: Any) -> Floats:
        values: Floats = self._checked(x) @ self.coef_.ravel() + np.ravel(self.intercept_)[0]
        return values


class _Regressor(RegressorMixin, _Linear):  # type: ignore[misc]
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:  # noqa: N803
        """Fit to the rows of X."""
        x, y = validate_data(self, X, y, y_numeric=True, **_ACCEPTED)
        self._fit_columns(_dense(x), y, _weights(sample_weight, len(y)))
        return self

    def predict(self, X: Any) -> Floats:  # noqa: N803
        """The mean response of each row."""
        return self._linear_predictor(X)


class LinearRegression(_Regressor):
    """Least squares, as `betahat.ols`. An aliased column gets a coefficient of zero."""

    def __init__(self, *, fit_intercept: bool = True, vcov: str | None = None) -> None:
        self.fit_intercept, self.vcov = fit_intercept, vcov

    def _estimate(self, formula: str, data: dict[str, Any], **options: Any) -> Fit:
        fit: Fit = models.ols(formula, data, **options)
        return fit


class _LogLinear(_Regressor):
    _family: str

    def __init__(self, *, fit_intercept: bool = True, vcov: str | None = None) -> None:
        self.fit_intercept, self.vcov = fit_intercept, vcov

    def _estimate(self, formula: str, data: dict[str, Any], **options: Any) -> Fit:
        return models.glm(formula, data, self._family, by=None, **options)

    def predict(self, X: Any) -> Floats:  # noqa: N803
        """The mean response of each row."""
        return LOG.mean(self._linear_predictor(X))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:  # noqa: N803
        """The share of the deviance explained, as for scikit-learn's own such models."""
        power = {"poisson": 1, "gamma": 2}[self._family]
        return float(d2_tweedie_score(y, self.predict(X), sample_weight=sample_weight, power=power))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = True
        return tags


class PoissonRegression(_LogLinear):
    """Unpenalised `betahat.poisson`."""

    _family = "poisson"


class GammaRegression(_LogLinear):
    """Unpenalised `betahat.glm` with the gamma family and the log link."""

    _family = "gamma"


class _Tuned(_Linear):
    def __init__(
        self,
        penalty: float | None = None,
        *,
        fit_intercept: bool = True,
        standardize: bool = True,
        cv: Any = 10,
        rule: str = "min",
        seed: int = 0,
    ) -> None:
        self.penalty, self.fit_intercept, self.standardize = penalty, fit_intercept, standardize
        self.cv, self.rule, self.seed = cv, rule, seed

    @property
    def penalty_(self) -> float:
        """The penalty used, whether given or cross-validated."""
        return float(self.fit_.glance()["penalty"][0])


class _TunedWithL1Ratio(_Tuned):
    def __init__(
        self,
        penalty: float | None = None,
        *,
        l1_ratio: float = 0.5,
        fit_intercept: bool = True,
        standardize: bool = True,
        cv: Any = 10,
        rule: str = "min",
        seed: int = 0,
    ) -> None:
        super().__init__(
            penalty,
            fit_intercept=fit_intercept,
            standardize=standardize,
            cv=cv,
            rule=rule,
            seed=seed,
        )
        self.l1_ratio = l1_ratio


class Ridge(_Regressor, _Tuned):
    """`betahat.ridge`. Without `penalty`, it is cross-validated."""

    def _estimate(self, formula: str, data: dict[str, Any], **options: Any) -> Fit:
        return models.ridge(formula, data, by=None, **options)


class Lasso(_Regressor, _Tuned):
    """`betahat.lasso`. Without `penalty`, it is cross-validated."""

    def _estimate(self, formula: str, data: dict[str, Any], **options: Any) -> Fit:
        return models.lasso(formula, data, by=None, **options)


class ElasticNet(_Regressor, _TunedWithL1Ratio):
    """`betahat.elastic_net`. Without `penalty`, it is cross-validated."""

    def _estimate(self, formula: str, data: dict[str, Any], **options: Any) -> Fit:
        return models.elastic_net(formula, data, by=None, **options)


class BayesianLinearRegression(_Regressor):
    """`betahat.bayes`, which predicts with the posterior mean."""

    def __init__(self, *, prior: Any = None, fit_intercept: bool = True) -> None:
        self.prior, self.fit_intercept = prior, fit_intercept

    def _estimate(self, formula: str, data: dict[str, Any], **options: Any) -> Fit:
        # In scikit-learn, a whole-number weight stands for that many copies of the row.
        if "weights" in options and not (data[options["weights"]] % 1).any():
            options["counts"] = options.pop("weights")
        return models.bayes(formula, data, by=None, **options)


class QuantileRegression(_Regressor):
    """`betahat.quantile`, which predicts the quantile `tau` and has no penalty."""

    def __init__(self, tau: float = 0.5, *, fit_intercept: bool = True) -> None:
        self.tau, self.fit_intercept = tau, fit_intercept

    def _estimate(self, formula: str, data: dict[str, Any], **options: Any) -> Fit:
        fit: Fit = models.quantile(formula, data, require_tau(options.pop("tau")), **options)
        return fit

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:  # noqa: N803
        """The share of the check loss explained. R-squared would favour fits near the mean."""
        predicted = self.predict(X)
        return float(d2_pinball_score(y, predicted, sample_weight=sample_weight, alpha=self.tau))


class RobustRegression(_Regressor):
    """`betahat.robust`. A row's `sample_weight` says how many rows it stands for."""

    def __init__(self, *, fit_intercept: bool = True, seed: int = 0) -> None:
        self.fit_intercept, self.seed = fit_intercept, seed

    def _estimate(self, formula: str, data: dict[str, Any], **options: Any) -> Fit:
        if (name := options.pop("weights", None)) is not None:
            options["sampling_weights" if (data[name] % 1).any() else "counts"] = name
        return models.robust(formula, data, by=None, **options)


class PolynomialRegression(_Regressor):
    """`betahat.polynomial` in the first column. `coef_` has its powers first."""

    fit_intercept = True

    def __init__(
        self, degree: int | None = None, *, cv: Any = 10, rule: str = "1se", seed: int = 0
    ) -> None:
        self.degree, self.cv, self.rule, self.seed = degree, cv, rule, seed

    def _estimate(self, formula: str, data: dict[str, Any], **options: Any) -> Fit:
        return models.polynomial(formula, data, by=None, **options)

    def predict(self, X: Any) -> Floats:  # noqa: N803
        """The mean response of each row."""
        columns = self._columns(self._checked(X), np.nan)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Extrapolation", BetahatWarning)
            return self.fit_.predict(columns)["prediction"].to_numpy(writable=True)


class _Classifier(ClassifierMixin, _Linear):  # type: ignore[misc]
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:  # noqa: N803
        """Fit to the rows of X. The second of `classes_` is the event."""
        x, y = validate_data(self, X, y, **_ACCEPTED)
        if y.dtype.kind not in "biu":
            check_classification_targets(y)
        self.classes_ = np.unique(y)
        if len(self.classes_) > 2:
            raise _InputError("Only binary classification is supported: y has over two classes.")
        weights = _weights(sample_weight, len(y))
        if len(self.classes_ if weights is None else np.unique(y[weights != 0])) == 1:
            raise _InputError("y has only one class, and two are needed.")
        self._fit_columns(_dense(x), (y == self.classes_[-1]).astype(np.int64), weights)
        self.coef_, self.intercept_ = self.coef_[None], np.array([self.intercept_])  # type: ignore[assignment]
        return self

    def decision_function(self, X: Any) -> Floats:  # noqa: N803
        """The log-odds of the second class."""
        return self._linear_predictor(X)

    def predict_proba(self, X: Any) -> Floats:  # noqa: N803
        """The probability of each class."""
        return BINOMIAL.link.mean(self._linear_predictor(X)[:, None] * [-1, 1])

    def predict(self, X: Any) -> Any:  # noqa: N803
        """The more probable class."""
        second = self._linear_predictor(X) > 0
        return self.classes_[second.astype(np.intp)]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags


def _logit(formula: str, data: dict[str, Any], options: dict[str, Any]) -> Fit:
    """scikit-learn requires whole weights to act as copies of a row.

    Sampling weights do, except against Firth's penalty. There, whole multiples of the smallest
    weight are taken as copies, which still leaves the weights' scale without effect.
    """
    if options["firth"] and (name := options.get("weights")) and data[name].min() >= 0:
        copies = data[name] / data[name][data[name] > 0].min()
        if np.allclose(copies, copies.round(), rtol=0, atol=1e-9):
            data = data | {name: copies.round()}
            options = options | {"weights": None, "counts": name}
    return models.logit(formula, data, by=None, **options)


class LogisticRegression(_Classifier):
    """Unpenalised `betahat.logit`.

    A search cannot stop for one separated fold, so with `firth="auto"` separation gives a warning
    and Firth's fit. Pass True or False to decide.
    """

    def __init__(
        self, *, fit_intercept: bool = True, firth: bool | str = "auto", vcov: str | None = None
    ) -> None:
        self.fit_intercept, self.firth, self.vcov = fit_intercept, firth, vcov

    def _estimate(self, formula: str, data: dict[str, Any], **options: Any) -> Fit:
        options["firth"] = False if self.firth == "auto" else self.firth
        try:
            return _logit(formula, data, options)
        except SeparationError:
            if self.firth != "auto":
                raise
        message = "The classes are separated, so Firth's penalty was used."
        warnings.warn(message, BetahatWarning, stacklevel=4)
        return _logit(formula, data, options | {"firth": True})


class PenalizedLogisticRegression(_Classifier, _TunedWithL1Ratio):
    """Binomial `betahat.elastic_net`: `l1_ratio` 0 is ridge, and 1 is the lasso."""

    def _estimate(self, formula: str, data: dict[str, Any], **options: Any) -> Fit:
        return models.elastic_net(formula, data, by=None, family="binomial", **options)
