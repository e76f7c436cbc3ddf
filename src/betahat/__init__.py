"""Regression that is exact, fast and clear: fit, check and explain with one interface."""

from betahat.api.check import Check
from betahat.api.datasets import dataset
from betahat.api.fit import Fit
from betahat.api.grouped import GroupedFit
from betahat.api.loading import load
from betahat.api.models import bayes, elastic_net, fwls, lasso, logit, ols, polynomial, ridge
from betahat.api.reading import read
from betahat.api.several import Comparison, ModelTable, anova, bayes_factor, compare, table
from betahat.api.simulation import Simulation, simulate
from betahat.errors import (
    BetahatError,
    BetahatWarning,
    DataError,
    FitError,
    FormulaError,
    OptionError,
)
from betahat.present.document import Document

__version__ = "0.1.0"
__all__ = [
    "BetahatError",
    "BetahatWarning",
    "Check",
    "Comparison",
    "DataError",
    "Document",
    "Fit",
    "FitError",
    "FormulaError",
    "GroupedFit",
    "ModelTable",
    "OptionError",
    "Simulation",
    "anova",
    "bayes",
    "bayes_factor",
    "compare",
    "dataset",
    "elastic_net",
    "fwls",
    "lasso",
    "load",
    "logit",
    "ols",
    "polynomial",
    "read",
    "ridge",
    "simulate",
    "table",
]
