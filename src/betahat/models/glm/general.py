"""`glm`: any family and link, chosen by name."""

from collections.abc import Sequence
from functools import partial

from betahat.errors import OptionError, require_choice
from betahat.models.families.family import Family
from betahat.models.families.gamma import Gamma
from betahat.models.families.negative_binomial import NegativeBinomial
from betahat.models.families.probability_links import LOGIT
from betahat.models.glm.fitting import glm_titles, prepare_glm
from betahat.models.glm.logistic import LOGIT_MODEL, PROBIT_MODEL
from betahat.models.glm.poisson import POISSON_MODEL
from betahat.models.linear.ols import OLS
from betahat.models.options import FAMILY, Option, Options
from betahat.models.registration import Estimator, Model, Titles
from betahat.sources.source import Source

_LINK = Option("link", str, "glm: for the binomial family, logit, probit, cloglog or log.")
_OTHER_FAMILIES = (NegativeBinomial, Gamma)
"""Those that have no function of their own."""


def _prepare(
    families: Sequence[type[Family]], formula: str, source: Source, options: Options
) -> Estimator:
    by_name = {family.name: family for family in families}
    if "family" not in options:
        raise OptionError(f"glm() needs a family: one of {', '.join(map(repr, by_name))}.")
    require_choice("family", options["family"], by_name)
    kind = by_name[options["family"]]
    links = {link.name: link for link in kind.links}
    link = options.get("link", kind.links[0].name)
    require_choice("link", link, links)
    family = kind(links[link])
    for name in ("event", "firth"):
        if name in options and family.coding != "event":
            raise OptionError(f"{name}= is about an event, and so needs family='binomial'.")
    if options.get("firth") and family.link != LOGIT:
        raise OptionError("firth=True needs the logit link. Leave out link=, or leave out firth=.")
    if family.is_linear:
        return OLS.prepare(formula, source, options)
    return prepare_glm(family, formula, source, options)


def _titles(options: Options, family: Family) -> Titles:
    return OLS.titles(options, family) if family.is_linear else glm_titles(options, family)


def _general_model(models: Sequence[Model]) -> Model:
    """The registration that offers the families and options of all of these models, and more."""
    families = tuple(dict.fromkeys(each for model in (OLS, *models) for each in model.families))
    families += _OTHER_FAMILIES
    options = dict.fromkeys(option for model in models for option in model.options)
    estimates = dict.fromkeys(each for model in (OLS, *models) for each in model.estimates)
    prepare = partial(_prepare, families)
    return Model("glm", (FAMILY, _LINK, *options), prepare, _titles, tuple(estimates), families)


GLM = _general_model((LOGIT_MODEL, PROBIT_MODEL, POISSON_MODEL))
