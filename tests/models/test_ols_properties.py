import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import betahat as bh
from tests.support import SURVEY, close

FORMULA = "y ~ x * g + poly(z, 2) + k + ns(w, 3) + scale(t)"
BASE = bh.ols(FORMULA, SURVEY)
seeds = st.integers(0, 2**32 - 1)


@given(seeds)
def test_row_order_does_not_matter(seed):
    fit = bh.ols(FORMULA, SURVEY.sample(fraction=1, shuffle=True, seed=seed))
    close(fit.coef, BASE.coef)
    close(fit.se, BASE.se)


@given(st.integers(-40, 40), st.integers(-40, 40))
def test_units_only_rescale(x_power, y_power):
    x_unit, y_unit = 10.0**x_power, 10.0**y_power
    fit = bh.ols(FORMULA, SURVEY.with_columns(pl.col("x") * x_unit, pl.col("y") * y_unit))
    close(fit.coef["x"] * x_unit / y_unit, BASE.coef["x"])
    close(fit.tidy()["statistic"], BASE.tidy()["statistic"])


@given(st.integers(-(10**14), 10**14))
def test_offsets_leave_slopes_alone(offset):
    base = bh.ols("y ~ t * x + I(t^2)", SURVEY)
    fit = bh.ols("y ~ t * x + I(t^2)", SURVEY.with_columns(pl.col("t") + offset))
    for term in ("t:x", "I(t^2)"):
        close([fit.coef[term], fit.se[term]], [base.coef[term], base.se[term]])
    close(fit.fitted, base.fitted)


@pytest.mark.parametrize("rows", [1, 7, 100])
def test_batches_and_threads_do_not_matter(rows, small_batches):
    small_batches(rows)
    one, three = (bh.ols(FORMULA, SURVEY, threads=threads) for threads in (1, 3))
    assert one.coef == three.coef
    close(one.coef, BASE.coef)
    close(one.residuals, BASE.residuals, atol=1e-11)


@given(seeds, st.integers(10, 300), st.integers(1, 6))
def test_residuals_are_orthogonal_to_the_columns(seed, n, p):
    rng = np.random.default_rng(seed)
    x, y = rng.normal(size=(p, n)) + rng.normal(size=(p, 1)) * 10, rng.normal(size=n)
    fit = bh.ols("y ~ .", {"y": y} | {f"x{j}": x[j] for j in range(p)})
    close(np.vstack([np.ones(n), x]) @ fit.residuals, np.zeros(p + 1), atol=1e-10)
    close(fit.fitted + fit.residuals, y)


def test_quantile_knots_need_not_hold_the_column(monkeypatch, small_batches):
    monkeypatch.setattr("betahat.design.variables.queries.MOST_HELD", 4)
    small_batches(50)
    close(bh.ols(FORMULA, SURVEY).coef, BASE.coef)
