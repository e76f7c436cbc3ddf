"""Regression that is exact, fast and clear: fit, check and explain with one interface."""

from betahat.api.datasets import dataset
from betahat.api.fit import Fit
from betahat.api.models import ols
from betahat.errors import (
    BetahatError,
    BetahatWarning,
    DataError,
    FitError,
    FormulaError,
    OptionError,
)

__version__ = "0.1.0"
__all__ = [
    "BetahatError",
    "BetahatWarning",
    "DataError",
    "Fit",
    "FitError",
    "FormulaError",
    "OptionError",
    "dataset",
    "ols",
]
