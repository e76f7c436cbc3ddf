"""Several quantiles, or several responses, are checked, explained and reported together."""

import numpy as np
import pytest
from polars.testing import assert_frame_equal

import betahat as bh

_RANDOM = np.random.default_rng(0)
_X = _RANDOM.uniform(0, 4, 150)
CURVED = {"x": _X, "y": _X**2 + _RANDOM.normal(size=150), "v": _X + _RANDOM.normal(size=150)}


@pytest.fixture(scope="module")
def quantiles():
    return bh.quantile("y ~ x", CURVED, [0.25, 0.75])


def test_each_quantile_is_checked_and_explained(quantiles):
    checks = quantiles.check()
    assert_frame_equal(checks.tidy().filter(tau=0.75).drop("tau"), quantiles[1].check().tidy())
    assert "fit = fits[0.25]" in " ".join(str(checks).split())
    for text in map(str, (checks, quantiles.explain())):
        assert text.index("(tau 0.25)") < text.index("(tau 0.75)")
    assert "75th percentile" in " ".join(str(quantiles.explain()).split())


def test_a_remedy_mends_every_quantile(quantiles):
    assert "fail" in quantiles.check().tidy()["verdict"]
    mended = quantiles.update(". ~ . + x^2")
    assert list(mended) == [0.25, 0.75]
    assert "fail" not in mended.check().tidy()["verdict"]
    assert quantiles.update(model="ols").coef == bh.ols("y ~ x", CURVED).coef


def test_tables_are_stacked(quantiles):
    assert_frame_equal(quantiles.anova().filter(tau=0.25).drop("tau"), quantiles[0].anova())


def test_one_report_holds_every_quantile(quantiles, tmp_path):
    quantiles.report(tmp_path / "fits.html")
    page = (tmp_path / "fits.html").read_text()
    for words in ("across the quantiles", "Linearity (tau 0.25)", "Linearity (tau 0.75)"):
        assert words in page


def test_each_response_gets_its_own_verdict():
    table = bh.ols("cbind(y, v) ~ x", CURVED).check().tidy()
    assert table.filter(assumption="linearity", verdict="fail")["response"].unique().item() == "y"


def test_an_overdispersed_poisson_lasso_is_offered_a_remedy_that_works():
    random = np.random.default_rng(0)
    x, noise, exposure = *random.normal(size=(2, 300)), random.uniform(1, 9, 300)
    y = random.poisson(exposure * np.exp(0.5 * x) * random.gamma(1, 1, 300))
    data = {"y": y, "x": x, "noise": noise, "t": exposure}
    fit = bh.lasso("y ~ x + noise + offset(log(t))", data, family="poisson", penalty=1.0)
    remedy = eval(fit.check().tidy().filter(test="overdispersion")["remedy"].item(), {"fit": fit})
    assert remedy.coef == bh.glm("y ~ x + offset(log(t))", data, "negative_binomial").coef
