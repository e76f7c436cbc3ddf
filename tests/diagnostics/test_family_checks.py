import numpy as np
import polars as pl
import pytest
from scipy import stats

import betahat as bh
from betahat.diagnostics.checks import run_checks
from tests.support import close

pytestmark = pytest.mark.filterwarnings("ignore:The data shows no overdispersion")


def simulated(seed, rows=400):
    """Responses that follow each family, and others that break it in one way."""
    rng = np.random.default_rng(seed)
    x, trials = rng.uniform(-1.5, 1.5, rows), rng.integers(1, 20, rows)
    means, chances = np.exp(1.5 + 0.7 * x), stats.norm.cdf(0.5 * x - 0.3)
    spread = rng.negative_binomial(2, 2 / (2 + means))
    return pl.DataFrame(
        {
            "x": x,
            "trials": trials,
            "count": rng.poisson(means),
            "spread": spread,
            "inflated": rng.negative_binomial(8, 8 / (8 + 2 * means)) * (rng.random(rows) > 0.2),
            "size": rng.gamma(3, means / 3),
            "steadier": rng.gamma(means, 1),
            "hits": rng.binomial(trials, chances),
            "clumped": rng.binomial(trials, rng.beta(6 * chances, 6 * (1 - chances))),
        }
    )


FITS = {
    "count": lambda data, y: bh.poisson(f"{y} ~ x", data, vcov="classical"),
    "spread": lambda data, y: bh.glm(f"{y} ~ x", data, "negative_binomial"),
    "size": lambda data, y: bh.glm(f"{y} ~ x", data, "gamma", vcov="classical"),
    "hits": lambda data, y: bh.probit(f"cbind({y}, trials - {y}) ~ x", data),
}


def verdicts(fit):
    return dict(fit.check().tidy().select("test", "verdict").rows())


@pytest.mark.parametrize("name", FITS)
def test_quantile_residuals_are_standard_normal_however_the_rows_arrive(name, supply):
    data = simulated(0, 1500)
    residuals = FITS[name](supply(data), name).augment()["quantile_residual"]
    assert stats.kstest(residuals, "norm").pvalue > 0.05
    close(residuals, FITS[name](data, name).augment()["quantile_residual"], 1e-6, 1e-8)


def test_quantile_residuals_lie_within_each_jump_even_far_out():
    data = simulated(1)
    data[0, "count"] = 90
    rows = FITS["count"](data, "count").augment()
    y, means = data["count"].to_numpy(), rows["fitted"].to_numpy()
    low, high = (stats.norm.isf(stats.poisson.sf(each, means)) for each in (y - 1, y))
    residuals = rows["quantile_residual"].to_numpy()
    assert ((low <= residuals) & (residuals <= high)).all()
    assert rows["quantile_residual"][0] > 10


def test_a_response_that_is_not_whole_has_no_quantile_residual_or_test_of_zeros():
    fit = bh.poisson("I(count + 0.5) ~ x", simulated(2))
    assert fit.augment()["quantile_residual"].null_count() == 400
    assert verdicts(fit)["excess_zeros"] == "skipped"
    assert fit.plot("qq").axes[0].get_ylabel() == "Standardised residual"


@pytest.mark.parametrize(
    ("model", "response", "failing", "passing"),
    [
        ("count", "spread", "overdispersion", "excess_zeros"),
        ("count", "inflated", "excess_zeros", "link_test"),
        ("spread", "inflated", "excess_zeros", "link_test"),
        ("size", "steadier", "variance_function", "link_test"),
        ("hits", "clumped", "overdispersion", "link_test"),
    ],
)
def test_each_departure_is_found_by_its_own_check(model, response, failing, passing):
    found = verdicts(FITS[model](simulated(3), response))
    assert (found[failing], found[passing]) == ("fail", "pass")


def test_overdispersed_counts_are_offered_the_negative_binomial():
    assert 'family="negative_binomial"' in str(bh.poisson("spread ~ x", simulated(4)).check())


@pytest.mark.parametrize("name", FITS)
def test_sound_fits_seldom_raise_an_alarm(name):
    fits = (FITS[name](simulated(seed, 100), name) for seed in range(40))
    findings = (run_checks(fit._result, ["dispersion", "zeros"]) for fit in fits)
    assert sum(any(each.is_concern for each in own) for own in findings) <= 5


@pytest.mark.parametrize("seed", [22, 32, 43, 44])
def test_a_long_tail_of_counts_does_not_hide_their_overdispersion(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=400)
    y = rng.poisson(np.exp(1 + x - 0.5 * x * x) * rng.lognormal(-1, 1.5, 400))
    table = bh.poisson("y ~ x", {"x": x, "y": y}, vcov="classical").check().tidy()
    assert table.filter(test="overdispersion")["verdict"][0] == "fail"


def test_one_mistyped_predictor_among_counts_is_named_and_not_taken_for_a_curve():
    right = 0
    for seed in range(20):
        rng = np.random.default_rng(seed)
        x = rng.normal(65, 12, 200)
        y = rng.poisson(np.exp(x / 30))
        x[0] *= 2
        table = bh.poisson("y ~ x", {"x": x, "y": y}).check().tidy()
        alarms = table.filter(table["verdict"].is_in(["fail", "warning"]))["assumption"].to_list()
        right += "outliers and influence" in alarms and "linearity" not in alarms
    assert right >= 17
