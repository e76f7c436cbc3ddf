"""Every model, by the name of its function."""

from collections.abc import Mapping

from betahat.models.bayes.conjugate import BAYES
from betahat.models.glm.general import general_model
from betahat.models.glm.logistic import LOGIT_MODEL, PROBIT_MODEL
from betahat.models.glm.poisson import POISSON_MODEL
from betahat.models.linear.autoregressive import GLS
from betahat.models.linear.feasible import FWLS
from betahat.models.linear.ols import OLS
from betahat.models.linear.polynomial import POLYNOMIAL
from betahat.models.linear.selection import SELECT
from betahat.models.penalised.elastic_net import ELASTIC_NET, LASSO, RIDGE
from betahat.models.registration import Model
from betahat.models.resistant.mm import ROBUST
from betahat.models.resistant.quantile import QUANTILE

_GENERALISED = (LOGIT_MODEL, PROBIT_MODEL, POISSON_MODEL)
MODELS: Mapping[str, Model] = {
    model.name: model
    for model in (
        *(OLS, FWLS, GLS, POLYNOMIAL, SELECT),
        *(*_GENERALISED, general_model(_GENERALISED)),
        *(RIDGE, LASSO, ELASTIC_NET),
        *(QUANTILE, ROBUST),
        BAYES,
    )
}
