import numpy as np
import polars as pl
import pytest

import betahat as bh
from tests.support import SURVEY, close

CARS = bh.dataset("mtcars")


def names_on(figure):
    return [label.get_text() for label in figure.axes[0].get_yticklabels()]


def test_coefficients_are_ranked_whatever_their_units():
    x = np.random.default_rng(0).normal(size=(200, 40))
    data = pl.DataFrame(x * 10.0 ** np.arange(-20, 20)).with_columns(y=x @ np.arange(40) ** 3.0)
    noisy = data.with_columns(pl.col("y") + np.random.default_rng(1).normal(size=200))
    ranked = names_on(bh.ols("y ~ .", noisy).plot("coefficients"))
    assert ranked == [f"column_{at}" for at in np.argsort(-x.std(0) * np.arange(40) ** 3)[:30]]


def test_chosen_terms_are_drawn_in_the_order_given():
    fit = bh.ols("mpg ~ wt + hp + factor(cyl)", CARS)
    drawn = names_on(fit.plot("coefficients", terms=["cyl", "wt"]))
    assert drawn == ["factor(cyl)[6]", "factor(cyl)[8]", "wt"]
    with pytest.raises(bh.OptionError, match="no term 'disp'"):
        fit.plot("coefficients", terms="disp")


@pytest.mark.filterwarnings("ignore:Extrapolation")
@pytest.mark.parametrize(("name", "partner"), [("g", "h"), ("x", "z"), ("g", "z")])
def test_an_interaction_has_a_line_for_each_value_of_the_partner(name, partner):
    fit = bh.ols(f"y ~ {name} * {partner}", SURVEY)
    lines = fit.plot("effects", variable=name).axes[0].lines
    assert len(lines) > 1
    for line in lines:
        held = line.get_label().strip()
        values = list("abc") if name == "g" else line.get_xdata()
        rows = {name: values, partner: [held if partner == "h" else float(held)] * len(values)}
        close(line.get_ydata(), fit.predict(rows)["prediction"])


@pytest.mark.parametrize(
    ("formula", "scales"),
    [
        ("log(mpg) ~ log(hp)", ("log", "log")),
        ("mpg ~ log(hp)", ("log", "linear")),
        ("log10(mpg) ~ hp", ("linear", "log")),
    ],
)
def test_a_logged_variable_has_a_log_axis(formula, scales):
    ax = bh.ols(formula, CARS).plot("fit").axes[0]
    assert (ax.get_xscale(), ax.get_yscale()) == scales
    close(ax.collections[0].get_offsets(), CARS.select("hp", "mpg").to_numpy())
