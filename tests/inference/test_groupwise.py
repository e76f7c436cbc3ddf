import numpy as np
import polars as pl
import pytest

import betahat as bh
from tests.support import SURVEY, close


def numbers(table):
    return table.select(pl.selectors.float()).to_numpy()


@pytest.mark.parametrize(
    "options", [{}, {"weights": "w", "vcov": "HC3"}, {"counts": "c", "vcov": "HC1"}]
)
@pytest.mark.parametrize("formula", ["y ~ x * h + I(x^2) + offset(z)", "y ~ 0 + x + k"])
def test_each_group_equals_its_own_fit(formula, options, supply):
    data = pl.concat([SURVEY, SURVEY.with_columns(pl.col("x") + 1, pl.col("y").reverse())])
    fits = bh.ols(formula, supply(data), by="g", **options)
    assert fits.tidy().columns[:2] == ["g", "term"]
    for (level,), part in data.group_by("g"):
        alone = bh.ols(formula, part, **options)
        close(numbers(fits.tidy().filter(g=level)), numbers(alone.tidy()), 1e-8)
        close(numbers(fits.glance().filter(g=level)), numbers(alone.glance()), 1e-8)
        close(numbers(fits.predict(part, "prediction")), numbers(alone.predict(part, "prediction")))


def test_groups_far_from_each_other_keep_their_digits():
    rng = np.random.default_rng(0)
    day = np.arange(300).repeat(30)
    data = pl.DataFrame({"day": day, "t": 1.7e9 + 86_400 * day + rng.integers(0, 600, len(day))})
    data = data.with_columns(y=1e6 * day + rng.normal(size=len(day)))
    fits = bh.ols("y ~ t", data, by="day")
    for which in (0, 150, 299):
        alone = bh.ols("y ~ t", data.filter(day=which))
        close(numbers(fits.tidy().filter(day=which)), numbers(alone.tidy()), 1e-6, 0)
        close(numbers(fits.glance().filter(day=which)), numbers(alone.glance()), 1e-6, 0)


def test_degenerate_groups_get_nulls_and_reasons():
    data = {
        "g": ["fine"] * 3 + ["flat"] * 3 + ["lone"] + ["pair"] * 2,
        "x": [1, 2, 3, 0.7, 0.7, 0.7, 1, 1, 2],
        "y": [1, 3, 2, 1, 2, 3, 5, 1, 4],
    }
    with pytest.warns(bh.BetahatWarning, match="3 of 4 groups"):
        fits = bh.ols("y ~ x", data, by="g")
    slopes = fits.tidy().filter(term="x")
    close(slopes["estimate"], [0.5, None, None, 3])
    close(slopes["std_error"], [0.75**0.5, None, None, None])
    assert slopes["reason"][0] is None
    assert "constant" in slopes["reason"][1]
    assert "1 observation" in fits.glance()["reason"][2]
    assert "lone" in str(fits)
    with pytest.raises(bh.OptionError, match="no check"):
        fits.check()
