"""Estimators for scikit-learn's pipelines and searches. They need the `sklearn` extra."""

try:
    from betahat.api.estimators import (
        BayesianLinearRegression,
        ElasticNet,
        GammaRegression,
        Lasso,
        LinearRegression,
        LogisticRegression,
        PenalizedLogisticRegression,
        PoissonRegression,
        PolynomialRegression,
        QuantileRegression,
        Ridge,
        RobustRegression,
    )
except ModuleNotFoundError as error:
    if (error.name or "").partition(".")[0] != "sklearn":
        raise
    raise ModuleNotFoundError(
        "betahat.sklearn needs scikit-learn. Install it with: pip install scikit-learn",
        name="sklearn",
    ) from None

__all__ = [
    "BayesianLinearRegression",
    "ElasticNet",
    "GammaRegression",
    "Lasso",
    "LinearRegression",
    "LogisticRegression",
    "PenalizedLogisticRegression",
    "PoissonRegression",
    "PolynomialRegression",
    "QuantileRegression",
    "Ridge",
    "RobustRegression",
]
