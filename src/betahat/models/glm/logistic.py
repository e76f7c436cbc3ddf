"""Logistic regression, by maximum likelihood or with Firth's penalty, and probit regression."""

from betahat.models.families.binomial import BINOMIAL, Binomial
from betahat.models.families.probability_links import PROBIT
from betahat.models.glm.fitting import family_model
from betahat.models.options import EVENT, Option

_FIRTH = Option("firth", bool, "logit: use Firth's penalty.")
LOGIT_MODEL = family_model("logit", BINOMIAL, _FIRTH, EVENT)
PROBIT_MODEL = family_model("probit", Binomial(PROBIT), EVENT)
