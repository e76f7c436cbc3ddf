"""One fit of each kind. `python -m tests.api.saved_models` adds any missing fixture files.

A fixture records what a version wrote and answered, and is never rewritten once released.
"""

import json
from pathlib import Path

import polars as pl

import betahat as bh
from betahat.storage.model_files import VERSION
from tests.support import SURVEY

NEW = SURVEY[[4, 9]]
FITS = {
    "ols": lambda: bh.ols("log(y) ~ x * g + poly(z, 2) + ns(t, 2) + scale(w) + factor(m)", SURVEY),
    "aliased": lambda: bh.ols("y ~ x + I(2 * x) + I(z > 1) + offset(z)", SURVEY, vcov="HC3"),
    "wls": lambda: bh.ols("y ~ x + C(g, sum)", SURVEY, weights="w", cluster="k"),
    "dot": lambda: bh.ols("y ~ .", SURVEY.select("y", "x", "h", "t"), vcov="HAC", order="t"),
    "grouped": lambda: bh.ols("y ~ x", SURVEY, by="g", vcov="HC1"),
    "fwls": lambda: bh.fwls("y ~ x + g", SURVEY, variance="~ log(z)"),
    "polynomial": lambda: bh.polynomial("y ~ x", SURVEY),
    "logit": lambda: bh.logit("h ~ x + g", SURVEY, event="u", cluster=["firm", "k"]),
    "firth": lambda: bh.logit("b ~ x", SURVEY, firth=True),
    "poisson": lambda: bh.poisson("c ~ x + g + offset(log(w))", SURVEY),
    "probit": lambda: bh.probit("cbind(c, m) ~ x + g", SURVEY),
    "gamma": lambda: bh.glm("y ~ x + g", SURVEY, "gamma"),
    "negative_binomial": lambda: bh.glm("I(c^3) ~ x + g", SURVEY, "negative_binomial"),
    "quantile": lambda: bh.quantile("y ~ x + g", SURVEY, 0.8, cluster="firm"),
    # It discounts no row, whose name a saved model would leave out.
    "robust": lambda: bh.robust("t ~ x + g", SURVEY, counts="c"),
    "select": lambda: bh.select("y ~ x + g + m", SURVEY, criterion="cv"),
    "absorbed": lambda: bh.ols("y ~ x | k + g:h", SURVEY, cluster="firm"),
    "absorbed_poisson": lambda: bh.poisson("c ~ x | k", SURVEY),
    "instruments": lambda: bh.ols("y ~ g | x ~ z + m", SURVEY, vcov="HC1"),
    "gls": lambda: bh.gls("y ~ x + g", SURVEY, order="t"),
    "repaired": lambda: bh.ols("I(y^3) ~ x + g", SURVEY).repair(),
    "grouped_poisson": lambda: bh.poisson("c ~ x", SURVEY, by="g"),
    "poisson_few_clusters": lambda: bh.poisson("c ~ x", SURVEY, cluster="k"),
    "ridge": lambda: bh.ridge("y ~ x + g", SURVEY, penalty=0.1),
    "lasso": lambda: bh.lasso("b ~ x + g", SURVEY, family="binomial", penalty=[0.1, 0.01]),
    "elastic_net": lambda: bh.elastic_net("y ~ x + g", SURVEY, penalty=[0.5, 0.05], folds="fold"),
    "filled": lambda: bh.ols(
        "y ~ x + g",
        SURVEY.with_columns(pl.when(pl.col("t") % 5 > 0).then(pl.col("x"))),
        impute=True,
        rare=2,
    ),
    "responses": lambda: bh.ols("cbind(y, z) ~ x + g", SURVEY),
    "combined_groups": lambda: bh.ols("y ~ x", SURVEY, by=["g", "h"]),
    "bayes": lambda: bh.bayes("y ~ x + g", SURVEY, prior={"x": (0, 1)}),
}


def outputs(fit):
    """The numbers that a model gives without its data."""
    calls = {
        "tidy": fit.tidy,
        "glance": fit.glance,
        "predict": lambda: fit.predict(NEW),
        "confidence": lambda: fit.predict(NEW, "confidence"),
        "prediction": lambda: fit.predict(NEW, "prediction"),
        "original": lambda: fit.predict(NEW, scale="original"),
        "test": lambda: fit.test("x = 0.1", "(Intercept) = 1"),
        "anova": lambda: fit.anova(),
    }
    found = {}
    for name, call in calls.items():
        try:
            found[name] = call().select(pl.selectors.numeric()).rows()
        except bh.BetahatError as error:
            if "holds none" not in str(error) and not isinstance(error, bh.OptionError):
                raise
    return {
        name: rows for name, rows in found.items() if name != "anova" or "r_squared" in fit.glance()
    }


if __name__ == "__main__":
    folder = Path(__file__).parent / "saved" / f"v{VERSION}"
    folder.mkdir(parents=True, exist_ok=True)
    for kind, make in FITS.items():
        if not any(folder.parent.glob(f"v*/{kind}.model.json")):
            fit = make()
            fit.save(folder / f"{kind}.model.json")
            (folder / f"{kind}.outputs.json").write_text(json.dumps(outputs(fit)) + "\n")
