"""Regression that is exact, fast and clear: fit, check and explain with one interface."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from betahat.errors import (
    BetahatError,
    BetahatWarning,
    DataError,
    FitError,
    FormulaError,
    OptionError,
)

if TYPE_CHECKING:
    from betahat.api.check import Check
    from betahat.api.datasets import dataset
    from betahat.api.description import Description, describe
    from betahat.api.event_study import EventStudy
    from betahat.api.fit import Fit
    from betahat.api.grouped import GroupedFit
    from betahat.api.loading import load
    from betahat.api.models import (
        bayes,
        elastic_net,
        fwls,
        glm,
        gls,
        lasso,
        logit,
        ols,
        poisson,
        polynomial,
        probit,
        quantile,
        ridge,
        robust,
        select,
    )
    from betahat.api.quantiles import QuantileFits
    from betahat.api.reading import read
    from betahat.api.responses import ResponseFits
    from betahat.api.sensitivity import Sensitivity
    from betahat.api.several import Comparison, ModelTable, anova, bayes_factor, compare, table
    from betahat.api.simulation import Simulation, simulate
    from betahat.present.document.document import Document

__version__ = "0.2.0"
__all__ = [
    "BetahatError",
    "BetahatWarning",
    "Check",
    "Comparison",
    "DataError",
    "Description",
    "Document",
    "EventStudy",
    "Fit",
    "FitError",
    "FormulaError",
    "GroupedFit",
    "ModelTable",
    "OptionError",
    "QuantileFits",
    "ResponseFits",
    "Sensitivity",
    "Simulation",
    "anova",
    "bayes",
    "bayes_factor",
    "compare",
    "dataset",
    "describe",
    "elastic_net",
    "fwls",
    "glm",
    "gls",
    "lasso",
    "load",
    "logit",
    "ols",
    "poisson",
    "polynomial",
    "probit",
    "quantile",
    "read",
    "ridge",
    "robust",
    "select",
    "simulate",
    "table",
]

# A name's module is imported when the name is first used, so that commands start quickly.
_HOMES = {
    "api.check": "Check",
    "api.event_study": "EventStudy",
    "api.sensitivity": "Sensitivity",
    "api.datasets": "dataset",
    "api.description": "Description describe",
    "api.fit": "Fit",
    "api.grouped": "GroupedFit",
    "api.loading": "load",
    "api.models": (
        "bayes elastic_net fwls glm gls lasso logit ols poisson polynomial probit "
        "quantile ridge robust select"
    ),
    "api.quantiles": "QuantileFits",
    "api.reading": "read",
    "api.responses": "ResponseFits",
    "api.several": "Comparison ModelTable anova bayes_factor compare table",
    "api.simulation": "Simulation simulate",
    "present.document.document": "Document",
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names.split():
            return globals().setdefault(name, getattr(import_module(f"betahat.{module}"), name))
    raise AttributeError(f"module 'betahat' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
