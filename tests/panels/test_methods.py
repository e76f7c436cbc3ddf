"""Every method of a fit allows for its absorbed effects and instruments."""

import numpy as np
import polars as pl
import pytest

import betahat as bh
from betahat.diagnostics.simulation import ENDOGENEITY, simulate
from betahat.inference.hypotheses.anderson_rubin import anderson_rubin_set
from tests.panels.cases import P
from tests.support import close

pytestmark = pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")
INSTRUMENTED = ["y ~ x | e ~ z1 + z2", "y ~ x | id | e ~ z1 + z2"]


def flat(document):
    return " ".join(str(document).split())


@pytest.mark.parametrize(
    ("model", "large"),
    [
        (bh.poisson, "n ~ x + w | id + t"),
        (bh.ols, "y ~ x + w | e ~ z1 + z2"),
        (bh.ols, "y ~ x + w | id | e ~ z1 + z2"),
    ],
)
def test_nested_fits_get_the_wald_test(model, large):
    fit = model(large, P)
    close(bh.anova(fit.update(". ~ . - w"), fit)["p_value"], fit.test("w = 0")["p_value"])
    with pytest.raises(bh.OptionError, match="not a smaller case"):
        bh.anova(model(large.replace("x + w", "f"), P), fit)


def test_absorbed_effects_are_tested_as_their_dummies_are():
    absorbed = [bh.ols(each, P) for each in ("y ~ x", "y ~ x | id", "y ~ x + e | id + t")]
    dummies = ["y ~ x", "y ~ x + factor(id)", "y ~ x + e + factor(id) + factor(t)"]
    found = bh.anova(*absorbed)
    close(
        found[:, 1:].to_numpy(), bh.anova(*(bh.ols(each, P) for each in dummies))[:, 1:].to_numpy()
    )
    assert found["term"].to_list() == ["id", "e + t"]
    with pytest.raises(bh.OptionError, match="absorb different effects"):
        bh.anova(*(each.update(vcov="HC1") for each in absorbed))
    with pytest.raises(bh.OptionError, match="not a smaller case"):
        bh.anova(bh.ols("y ~ x | t", P), absorbed[1])


def test_instruments_have_no_sequential_anova():
    with pytest.raises(bh.OptionError, match="type=2"):
        bh.ols(INSTRUMENTED[0], P).anova(1)


@pytest.mark.parametrize("treated", [pl.col("id") % 2, pl.col("id") > 3])
def test_a_reference_period_has_no_column(treated):
    data = P.with_columns(treated=treated)
    fit = bh.ols("y ~ treated:factor(t, ref=2) | id + t", data)
    dummies = bh.ols("y ~ treated * factor(t, ref=2) + factor(id)", data)
    assert len(fit.coef) == 3
    close(list(fit.coef.values()), [dummies.coef[name] for name in fit.coef])


def test_leverage_plot_counts_absorbed_effects():
    fit = bh.ols("y ~ x | id + t", P)
    drawn = fit.plot("leverage").axes[0].collections[0].get_offsets()
    close(np.array(drawn), fit.augment().select("leverage", "std_residual").to_numpy())


@pytest.mark.parametrize("formula", INSTRUMENTED)
def test_plots_use_the_first_stage(formula):
    fit = bh.ols(formula, P)

    def drawn(kind, **options):
        return np.array(fit.plot(kind, **options).axes[0].collections[0].get_offsets()).T

    close(drawn("predictors", variable="e")[0], fit.first_stage()["e"].fitted)
    close(np.corrcoef(drawn("residuals"))[0, 1], 0, atol=1e-10)
    close(np.polyfit(*drawn("added_variable", variable="e"), 1)[0], fit.coef["e"])


def test_collinearity_is_that_of_the_terms_themselves():
    found = bh.ols(INSTRUMENTED[0], P).check().tidy().filter(test="vif")
    close(found["statistic"], [1 / (1 - np.corrcoef(P["x"], P["e"])[0, 1] ** 2)])


def test_unknown_leverage_is_not_plotted():
    rng = np.random.default_rng(0)
    (a, b), (x, y) = rng.integers(0, 1600, (2, 16_000)), rng.normal(size=(2, 16_000))
    with pytest.raises(bh.OptionError, match="no 'leverage' plot"):
        bh.ols("y ~ x | a + b", {"a": a, "b": b, "x": x, "y": y}).plot("leverage")


@pytest.mark.parametrize("formula", ["y ~ x | id + t", INSTRUMENTED[1]])
def test_reports_refit_on_fewer_rows(formula, tmp_path):
    bh.ols(formula, P).report(tmp_path / "report.html")
    assert "Absorbed: id" in (tmp_path / "report.html").read_text()


def test_tables_show_effects_and_instruments():
    table = bh.table([bh.ols(each, P) for each in ("y ~ x", "y ~ x | id + t", INSTRUMENTED[1])])
    text = flat(table)
    assert "id effects No Yes Yes t effects No Yes No Instrumented e Instruments z1 and z2" in text
    assert "Within R² 0.442" in text
    assert "First-stage F" in text
    assert table.tidy().filter(term="t effects").row(0)[1::4] == (0, 1, 0)


def test_explanations_say_what_is_compared():
    assert "rows of the same id, net of what all rows of each t share" in flat(
        bh.ols("y ~ x | id + t", P).explain()
    )
    fit = bh.ols(INSTRUMENTED[0], P)
    text = flat(fit.explain())
    assert "more of e leads, if the instruments are valid, to" in flat(fit.explain(term="e"))
    assert "more of x goes with" in text
    assert "Anderson-Rubin set for e" in text
    assert "These are associations" not in text
    assert "says nothing of which estimates" in flat(
        bh.compare([fit, bh.ols("y ~ x + e", P)], folds=3)
    )


def test_anderson_rubin_covers_where_wald_does_not():
    ols, wald, robust = bh.simulate("weak_instrument", draws=3000).tidy()["coverage"]
    assert ols < 0.01
    assert wald < 0.88
    close(robust, 0.95, atol=0.012)


def test_the_simulation_gives_what_a_fit_does():
    _, wald, robust = simulate("weak_instrument", 30, 40, 0)
    z, (errors, other) = np.linspace(-1, 1, 30), np.random.default_rng(0).normal(size=(2, 40, 30))
    x = z / np.linalg.norm(z) + ENDOGENEITY * errors + (1 - ENDOGENEITY**2) ** 0.5 * other
    for at in range(40):
        fit = bh.ols("y ~ 1 | x ~ z", {"x": x[at], "z": z, "y": 1 + 2 * x[at] + errors[at]})
        close([wald.slopes[at], wald.errors[at]], [fit.coef["x"], fit.se["x"]])
        assert robust.covers[at] == any(
            low <= 2 <= high for low, high in anderson_rubin_set(fit._result, 0.95)
        )
