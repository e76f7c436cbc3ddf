"""Differences in differences: event studies, negative weights and the wild cluster bootstrap."""

import pickle

import numpy as np
import polars as pl
import pytest

import betahat as bh
from betahat.inference.resampling.wild import cluster_weights
from tests.cli.test_commands import run_here
from tests.panels.cases import P
from tests.support import close

pytestmark = pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")


def panel(starts, periods=8, seed=0, drift=0.0):
    """A unit for each start, which is 99 if it is never treated. The effect grows by 1 a period."""
    rng, start = np.random.default_rng(seed), np.repeat(starts, periods)
    unit, t = np.divmod(np.arange(len(start)), periods)
    d, treated = 1 * (t >= start), 1 * (start < 99)
    y = unit / 3 + np.sin(t) + d * (t - start + 1) + drift * treated * t + rng.normal(size=len(t))
    columns = {"id": unit, "t": t, "d": d, "treated": treated, "y": y, "x": rng.normal(size=len(t))}
    return pl.DataFrame(columns | {"rel": np.where(treated, t - start, -1)})


ONE_START = panel([4] * 15 + [99] * 15)


def test_event_study_of_one_start_is_differences_of_means(supply):
    means = ONE_START.group_by("treated", "t").agg(pl.col("y").mean()).sort("treated", "t")
    gaps = np.diff(means["y"].to_numpy().reshape(2, 8), axis=0)[0]
    table = bh.ols("y ~ factor(rel, ref=-1) | id + t", supply(ONE_START)).event_study().tidy()
    assert table["period"].to_list() == list(range(-4, 4))
    np.testing.assert_allclose(table["estimate"], gaps - gaps[3], atol=1e-12)
    assert table["std_error"].is_null().arg_true().to_list() == [3]


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ treated:factor(t, ref=3) | id + t",
        "y ~ treated * factor(t, ref=3) | id",
        "y ~ factor(treated):factor(t, ref=3) | id",
        "y ~ factor(rel, ref=-1) + factor(id) + factor(t)",
    ],
)
def test_event_study_is_the_same_however_it_is_written(formula):
    expected = bh.ols("y ~ factor(rel, ref=-1) | id + t", ONE_START).event_study()
    found = pickle.loads(pickle.dumps(bh.ols(formula, ONE_START))).event_study()
    np.testing.assert_allclose(found.tidy()[:, 1:], expected.tidy()[:, 1:], atol=1e-10)
    close(found.leads()["p_value"], expected.leads()["p_value"])


def test_leads_are_tested_as_a_nested_model():
    fit = bh.ols("y ~ factor(rel, ref=-1) | id + t", ONE_START)
    without = bh.ols("y ~ factor(pmax(rel, -1)) | id + t", ONE_START)
    full, less = (np.square(each.residuals).sum() for each in (fit, without))
    statistic = (less - full) / 3 / (full / (240 - 37 - 7))
    close(fit.event_study().leads().select("statistic", "df").row(0), [statistic, 3])
    assert "no clear difference in trends" in str(fit.event_study())
    drifting = fit.update(data=panel([4] * 15 + [99] * 15, drift=1.0), cluster="id")
    assert "already moving apart" in str(drifting.event_study())


def test_event_study_without_controls_is_refused():
    fit = bh.ols("y ~ factor(rel, ref=-1) | id + t", panel([2, 4, 6] * 5))
    with pytest.raises(bh.FitError, match="every unit is treated"):
        fit.event_study()
    with pytest.raises(bh.OptionError, match="factor of time"):
        bh.ols("y ~ x | id", P).event_study()


def test_event_study_plot_marks_the_reference():
    fit = bh.ols("y ~ factor(rel, ref=-1) + x | id + t", ONE_START, cluster="id")
    (ax,) = fit.plot("event_study").axes
    estimates, reference = (line.get_xydata() for line in ax.lines[1:3])
    assert reference.tolist() == [[-1, 0]]
    close(estimates[:, 1], list(fit.coef.values())[:7])


def weights_found(fit):
    return fit.check().tidy().filter(pl.col("test") == "negative_weights")


def test_staggered_starts_can_reverse_the_sign(supply):
    data = {"id": [1, 1, 1, 2, 2, 2], "t": [1, 2, 3] * 2, "d": [0, 1, 1, 0, 0, 1]}
    data = pl.DataFrame(data | {"y": [2, 4, 8, 3, 4, 6]})
    fit = bh.ols("y ~ d | id + t", supply(data))
    close(fit.coef["d"], -0.5)
    assert weights_found(fit)["verdict"].to_list() == ["warning"]
    close(weights_found(fit)["statistic"], [-0.5])
    assert "1 of the weights are negative" in " ".join(str(fit.check()).split())


@pytest.mark.parametrize("formula", ["y ~ d | id + t", "y ~ I(d > 0) + factor(t) | id"])
def test_negative_weights_are_those_of_single_rows(formula):
    data = panel([2, 4, 6] * 2).with_columns(w=1 + pl.col("id") % 4)
    # A row's weight is the estimate when it alone has an effect, of 1.
    dummies = [data[name].to_dummies().to_numpy() for name in ("id", "t")]
    root = np.sqrt(data["w"].to_numpy())
    weights = np.linalg.pinv(np.column_stack([data["d"], *dummies]) * root[:, None])[0] * root
    expected = np.minimum(weights, 0) @ data["d"].to_numpy()
    close(weights_found(bh.ols(formula, data, weights="w"))["statistic"], [expected])


def test_sound_designs_raise_no_alarm_about_weights():
    assert weights_found(bh.ols("y ~ d + x | id + t", ONE_START)).is_empty()
    assert weights_found(bh.ols("y ~ I(x > 0) | id + t", ONE_START)).is_empty()
    many_controls = panel([3, 5] + [99] * 20)
    assert weights_found(bh.ols("y ~ d | id + t", many_controls))["verdict"].to_list() == ["pass"]


def refitted_p_value(x, y, w, clusters, value, weights):
    """The restricted wild bootstrap of the first column, by a refit for each draw."""
    x, y = x * np.sqrt(w)[:, None], (y - value * x[:, 0]) * np.sqrt(w)
    inverse, members = np.linalg.pinv(x), np.eye(clusters.max() + 1)[clusters]
    residuals = y - x[:, 1:] @ np.linalg.pinv(x[:, 1:]) @ y
    samples = np.vstack([residuals, weights[:, clusters] * residuals])
    scores = ((samples - samples @ (x @ inverse).T) * inverse[0]) @ members
    sizes = np.abs(samples @ inverse[0]) / np.linalg.norm(scores, axis=1)
    return np.mean(sizes >= sizes[0] * (1 - 1e-10))


@pytest.mark.parametrize("absorbed", [[], ["id"], ["id", "t"], ["t", "f"]])
@pytest.mark.parametrize("cluster", ["id", "z1"])
def test_wild_bootstrap_equals_refitting(absorbed, cluster):
    formula = "y ~ x + e" + (f" | {' + '.join(absorbed)}" if absorbed else "")
    fit = bh.ols(formula, P, cluster=cluster, weights="w", vcov="CR1")
    row = fit.bootstrap(499, 0.9, seed=3, kind="wild").filter(term="x").row(0, named=True)
    x = np.column_stack([P["x"], P["e"], np.ones(24), *(P[each].to_dummies() for each in absorbed)])
    clusters = np.unique(P[cluster], return_inverse=True)[1]
    weights = cluster_weights(499, clusters.max() + 1, 3)

    def p_value(value):
        return refitted_p_value(x, P["y"].to_numpy(), P["w"].to_numpy(), clusters, value, weights)

    close([row["p_value"], row["std_error"]], [p_value(0), fit.se["x"]])
    for end, outwards in ((row["conf_low"], -1e-6), (row["conf_high"], 1e-6)):
        assert p_value(end + outwards) <= 0.1 < p_value(end - outwards)


def test_wild_bootstrap_streams_and_counts_repeated_rows(supply):
    repeated = P[np.repeat(np.arange(24), P["w"])]
    expected = bh.ols("y ~ x | id + t", repeated, cluster="id").bootstrap(199)
    found = bh.ols("y ~ x | id + t", supply(P), cluster="id", counts="w").bootstrap(199)
    close(found[:, 1:].to_numpy(), expected[:, 1:].to_numpy())


def test_very_few_clusters_get_six_weights():
    few, more = cluster_weights(4000, 6, 0), cluster_weights(4000, 20, 0)
    assert (len(np.unique(few)), len(np.unique(more))) == (6, 2)
    np.testing.assert_allclose([few.mean(), few.var()], [0, 1], atol=0.02)


@pytest.mark.parametrize(
    ("fit", "options", "message"),
    [
        (lambda: bh.ols("y ~ x", P), {"kind": "wild"}, "one cluster="),
        (lambda: bh.poisson("n ~ x", P, cluster="id"), {"kind": "wild"}, "least-squares"),
        (lambda: bh.ols("y ~ x | e ~ z1", P, cluster="id"), {"kind": "wild"}, "least-squares"),
        (lambda: bh.ols("y ~ x", P, cluster="id"), {"draws": 10, "kind": "wild"}, "from 19 to"),
        (lambda: bh.ols("y ~ x", P), {"kind": "wlid"}, "wild"),
    ],
)
def test_wild_bootstrap_refusals(fit, options, message):
    with pytest.raises(bh.OptionError, match=message):
        fit().bootstrap(**options)


@pytest.mark.parametrize(
    ("command", "shown"),
    [
        ('event-study "y ~ factor(rel, ref=-1) | id + t"', "joint test of 3 leads"),
        ('bootstrap "y ~ d | id + t" --cluster id --kind wild --format csv', "p_value"),
        ('absorbed "y ~ d | id + t" --format csv', "factor,level,estimate"),
        ('first-stage "y ~ 1 | id | d ~ t" --format csv', "endogenous,term"),
        ('first-stage "y ~ 1 | id | d ~ t"', "d ~ 1 + t | id"),
    ],
)
def test_commands(command, shown, tmp_path):
    ONE_START.write_csv(tmp_path / "panel.csv")
    status, text, *_ = run_here(f"betahat {command} {tmp_path / 'panel.csv'}")
    assert status == 0
    assert shown in " ".join(text.split())
