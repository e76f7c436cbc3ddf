import pickle
from itertools import combinations

import numpy as np
import polars as pl
import pytest
from scipy import stats

import betahat as bh
from betahat.diagnostics.sensitivity.confounding import robustness_value
from tests.support import close

quietly = pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")


def study(size=300, slope=0.25, seed=0):
    rng = np.random.default_rng(seed)
    z, g = rng.normal(size=size), rng.choice(["a", "b", "c"], size)
    x = 0.4 * z + (g == "b") / 2 + rng.standard_t(5, size)
    return pl.DataFrame(
        {
            "x": x,
            "z": z,
            "g": g,
            "y": slope * x + z / 2 + rng.standard_t(4, size),
            "b": (rng.logistic(size=size) < 2 * slope * x).astype(int),
            "n": rng.poisson(np.exp((slope * x).clip(-3, 3))),
            "w": rng.uniform(0.5, 2, size),
            "c": rng.integers(1, 4, size),
            "firm": np.arange(size) % 20,
            "t": rng.permutation(size),
        }
    )


DATA = study()


def residuals(values, *columns):
    design = np.column_stack([np.ones(len(values)), *columns])
    return values - design @ np.linalg.lstsq(design, values)[0]


def test_robustness_values_of_the_darfur_study():
    # Cinelli and Hazlett (2020): t = 4.18445 on 783 degrees of freedom gives 13.9% and 7.6%.
    f, critical = 4.18445 / 783**0.5, stats.t.ppf(0.975, 782) / 782**0.5
    assert round(robustness_value(f), 3) == 0.139
    assert round(robustness_value(f, critical), 3) == 0.076


@pytest.mark.parametrize(("f", "critical"), [(0.3, 0.1), (3.0, 0.6), (0.9, 0.8)])
def test_no_weaker_variable_reaches_the_critical_value(f, critical):
    def least_f(bound):
        with_term, with_response = np.meshgrid(*[np.linspace(0, bound, 400)] * 2)
        bias = np.sqrt(with_response * with_term / (1 - with_term))
        return ((f - bias) / np.sqrt((1 - with_response) / (1 - with_term))).min()

    value = robustness_value(f, critical)
    assert least_f(0.999 * value) > critical > least_f(1.001 * value)


@pytest.mark.parametrize("name", ["robustness_value", "robustness_value_alpha"])
def test_a_variable_of_just_that_strength_does_just_that(name):
    strength = bh.ols("y ~ x + z", DATA).sensitivity("x", share=0.01).tidy()[name][0]
    x, y, z, noise = DATA.select("x", "y", "z", "w").to_numpy().T
    parts = residuals(x, z), residuals(y, x, z), residuals(noise, x, y, z)
    of_x, of_y, rest = (each / np.linalg.norm(each) for each in parts)
    near, far = strength**0.5, (1 - strength) ** 0.5
    omitted = near * of_x + far * (near * of_y + far * rest)
    row = bh.ols("y ~ x + z + u", DATA.with_columns(u=omitted)).tidy().row(1, named=True)
    close(row["p_value"], 1 if name == "robustness_value" else 0.05, 1e-7)


def test_strengths_are_partial_r_squareds():
    def partial(response, others, added):
        without, within = (
            np.sum(DATA["w"].to_numpy() * bh.ols(f, DATA, weights="w").residuals ** 2)
            for f in (f"{response} ~ {others}", f"{response} ~ {others} + {added}")
        )
        return 1 - within / without

    fit = bh.ols("y ~ x + z + g", DATA, weights="w")
    found = fit.sensitivity("x", share=0.01)
    close(found.tidy()["partial_r_squared"], [partial("y", "z + g", "x")])
    of_x, of_y = partial("x", "z", "g"), partial("y", "x + z", "g")
    # Cinelli and Hazlett's bounds, as sensemakr writes them, for kd = ky = 1.
    shared = of_x**2 / (1 - of_x) ** 2
    bound_x, bound_y = of_x / (1 - of_x), (1 + shared**0.5) ** 2 / (1 - shared) * of_y / (1 - of_y)
    bias = fit.se["x"] * (295 * bound_y * bound_x / (1 - bound_x)) ** 0.5
    close(found.controls().filter(control="g").row(0)[1:], [of_x, of_y, fit.coef["x"] - bias])


def test_significance_follows_the_covariance():
    data = pl.concat([study(40, 0.1).with_row_index()] * 100)
    plain, clustered = (
        bh.ols("y ~ x + z", data, cluster=cluster).sensitivity("x", share=0.01).tidy()
        for cluster in (None, "index")
    )
    close(clustered["robustness_value"], plain["robustness_value"])
    assert plain["robustness_value_alpha"][0] > 0 == clustered["robustness_value_alpha"][0]
    assert clustered["rows_to_lose_significance"][0] == 0


def without(data, found, goal, counts=None):
    rows, taken = found.rows().filter(goal=goal), np.zeros(data.height, dtype=int)
    taken[rows["index"]] = rows["count"]
    assert taken.sum() == found.tidy()[f"rows_to_{goal}"][0] > 0
    return data.with_columns(pl.col(counts) - taken) if counts else data.filter(taken == 0)


@quietly
@pytest.mark.parametrize(
    ("name", "response", "options"),
    [
        ("ols", "y", {}),
        ("ols", "y", {"weights": "w", "vcov": "HC3"}),
        ("ols", "y", {"counts": "c", "cluster": "firm"}),
        ("ols", "y", {"sampling_weights": "w"}),
        ("ols", "y", {"vcov": "HAC", "order": "t", "lags": 2}),
        ("fwls", "y", {}),
        ("logit", "b", {}),
        ("poisson", "n", {"cluster": "firm"}),
    ],
)
def test_the_rows_found_overturn_a_fresh_fit(name, response, options):
    data = DATA.with_columns(pl.when(pl.col("t") > 4).then("z"))

    def fit(rows):
        return getattr(bh, name)(f"{response} ~ x + z + g", rows, **options)

    found, counts = fit(data).sensitivity("x"), options.get("counts")
    assert fit(without(data, found, "flip", counts)).coef["x"] < 0 < fit(data).coef["x"]
    p_value = fit(without(data, found, "lose_significance", counts)).tidy()["p_value"][1]
    assert p_value > 0.05
    assert f"(p = {p_value:#.3g})" in " ".join(str(found).split())


def fewest_by_brute_force(x, y, most):
    found = {}
    for size in range(most + 1):
        kept = np.array([*combinations(range(len(y)), len(y) - size)])
        inverse = np.linalg.inv(x[kept].mT @ x[kept])
        coef = inverse @ x[kept].mT @ y[kept, None]
        df = len(y) - size - x.shape[1]
        rss = np.square(y[kept, None] - x[kept] @ coef).sum(axis=(1, 2))
        t = coef[:, 1, 0] / np.sqrt(rss / df * inverse[:, 1, 1])
        if size == 0:
            sign = np.sign(t)
        for goal, bound in enumerate((0, stats.t.ppf(0.975, df))):
            if (sign * t < bound).any():
                found.setdefault(goal, size)
    return found.get(0), found.get(1)


@pytest.mark.parametrize("seed", range(8))
def test_small_data_gives_what_brute_force_does(seed):
    data = study(15, 0.9, seed)
    x = np.column_stack([np.ones(15), data["x"], data["z"]])
    found = bh.ols("y ~ x + z", data).sensitivity("x", share=0.4).tidy().row(0)[3:]
    assert found == fewest_by_brute_force(x, data["y"].to_numpy(), 6)


def test_counts_equal_repeated_rows():
    data = DATA.head(60)
    repeated = data[np.arange(60).repeat(data["c"])]
    ours = bh.ols("y ~ x + z", data, counts="c").sensitivity("x").tidy()
    close(ours.row(0), bh.ols("y ~ x + z", repeated).sensitivity("x").tidy().row(0))


def test_every_source_gives_the_same(supply):
    data = study(24, 0.2).with_columns(pl.col("firm") % 8)
    ours, expected = (
        bh.ols("y ~ x + z", each, vcov="CR1", cluster="firm").sensitivity("x", share=0.1)
        for each in (supply(data), data)
    )
    close(ours.tidy().row(0), expected.tidy().row(0))
    assert ours.rows().equals(expected.rows())
    assert ours.rows().height


def test_long_data_takes_few_refits_and_is_verified():
    data = study(20_000, 0.05)
    found = bh.ols("y ~ x + z", data, vcov="HC1").sensitivity("x")
    assert -1e-3 < bh.ols("y ~ x + z", without(data, found, "flip")).coef["x"] < 0


def test_a_level_is_never_emptied_to_change_its_meaning():
    data = {"g": ["a"] + ["b"] * 5 + ["c"] * 5, "y": [0, 5, 6, 5, 6, 5, 9, 8, 9, 8, 9.5]}
    assert bh.ols("y ~ g", data).sensitivity("g[b]").tidy()["rows_to_flip"][0] is None


def test_what_does_not_apply_is_null_and_said():
    firm = bh.ols("y ~ x", study(100, 30)).sensitivity("x", share=0.1)
    assert firm.tidy().row(0)[3:] == (None, None)
    assert "No set was found, of up to 10 of the 100 rows" in str(firm)
    assert bh.logit("b ~ x", DATA).sensitivity("x").tidy().row(0)[:3] == (None,) * 3
    fit = bh.ols("y ~ x + z", DATA)
    saved = pickle.loads(pickle.dumps(fit)).sensitivity("x")
    close(saved.tidy().row(0), [*fit.sensitivity("x").tidy().row(0)[:3], None, None])
    assert "holds no rows" in str(saved)
    assert str(pickle.loads(pickle.dumps(firm))) == str(firm)


@quietly
@pytest.mark.parametrize(
    ("term", "options", "message"),
    [
        ("xx", {}, "Did you mean 'x'"),
        ("g", {}, "several coefficients"),
        ("I(2 * x)", {}, "aliased"),
        (1, {}, "must be a name"),
        ("x", {"share": 10}, "between 0 and 1"),
        ("x", {"level": 95}, "level"),
    ],
)
def test_bad_requests_are_refused(term, options, message):
    with pytest.raises(bh.OptionError, match=message):
        bh.ols("y ~ x + I(2 * x) + g", DATA).sensitivity(term, **options)
    with pytest.raises(bh.OptionError, match="significance tests"):
        bh.lasso("y ~ x + z", DATA, penalty=0.1).sensitivity("x")


def test_serial_errors_are_refused_with_the_remedy():
    with pytest.raises(bh.OptionError, match="vcov='HAC'"):
        bh.gls("y ~ x", DATA, order="t").sensitivity("x")


def test_the_explanation_and_the_report_say_it_too(tmp_path):
    fit = bh.ols("y ~ x + z + g", DATA.head(60))
    strength = f"{100 * fit.sensitivity('z').tidy()['robustness_value'][0]:.3g}%"
    assert strength in str(fit.explain(term="z"))
    assert "g[b] and g[c] could be overturned" in " ".join(str(fit.explain(term="g")).split())
    fit.report(tmp_path / "fit.html", term="z")
    assert f"have to explain {strength}" in (tmp_path / "fit.html").read_text()


def test_a_chosen_degree_is_not_chosen_again():
    cars = bh.dataset("mtcars")
    chosen, stated = bh.polynomial("mpg ~ hp", cars), bh.ols("mpg ~ hp + I(hp^2)", cars)
    found = chosen.sensitivity("I(hp^2)", share=0.25)
    assert found.rows().height
    assert found.rows().equals(stated.sensitivity("I(hp^2)", share=0.25).rows())
