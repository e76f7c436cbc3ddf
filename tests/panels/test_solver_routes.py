"""The routes that absorbing takes by a job's size and shape, against answers that are known."""

import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from scipy import sparse

import betahat as bh
from betahat.linalg.absorbing.tables import Codes, LevelSums, PairWeights
from betahat.linalg.kernels.loops import dense, loops_for
from tests.panels.cases import P
from tests.support import close

BOTH = pytest.mark.usefixtures("either_loops")


def mirrored(levels, rng, count):
    """Each row twice, and columns whose signs flip, which makes them orthogonal to every dummy."""
    half = rng.normal(size=(count, len(levels[0])))
    return [np.tile(own, 2) for own in levels], np.hstack([half, -half])


def effects_of(levels, rng):
    return sum(rng.normal(size=own.max() + 1)[own] for own in levels)


def known_panel(levels, size=1.0):
    """Data whose slope is exactly 2, with its residuals and what the effects leave of x."""
    rng = np.random.default_rng(0)
    levels, (within, errors) = mirrored(levels, rng, 2)
    errors -= within * (errors @ within) / (within @ within)
    x = within + size * effects_of(levels, rng)
    y = 2 * x + size * effects_of(levels, rng) + errors
    return {"x": x, "y": y, **dict(zip("abc", levels, strict=False))}, errors, within


def assert_exact(fit, errors, within, rank):
    df = len(errors) - 1 - rank
    assert fit.glance()["df_residual"][0] == df
    close([fit.coef["x"], fit.se["x"]], [2, np.sqrt(errors @ errors / df / (within @ within))])
    close(fit.residuals, errors, atol=1e-9)


def three_large(third):
    rng, rows = np.random.default_rng(1), 30_000
    a, b = np.arange(rows) // 10, rng.permutation(rows) % 1_800
    return [a, b, rng.permutation(rows) % 1_600 if third == "crossed" else third(a, b)]


@BOTH
@pytest.mark.parametrize("size", [0.3, 3, 300])
def test_digits_hold_whether_or_not_a_pass_is_spared(size):
    row = np.arange(15_000)
    data, errors, within = known_panel([row // 5, row % 701, row % 5], size)
    assert_exact(bh.ols("y ~ x | a + b + c", data), errors, within, 3_000 + 700 + 4)


@BOTH
@pytest.mark.parametrize("levels", [40, 12_000])
def test_one_level_may_hold_a_third_of_the_rows_and_meet_every_other_level(levels):
    row = np.arange(36_000)
    a = np.where(row < 12_000, 0, row // 2)
    data, errors, within = known_panel([a, np.where(a, row * 7 // 5, row) % levels])
    assert_exact(bh.ols("y ~ x | a + b", data), errors, within, 12_001 + levels - 1)


def test_a_long_row_of_a_table_holds_each_pair_once():
    first, second = np.r_[np.zeros(5_000, int), 1:3_000], np.arange(7_999) % 40
    codes = Codes.of(first, 3_000), Codes.of(second, 40)
    for loops in (loops_for(0), loops_for(10**9)):
        table = PairWeights.of_codes(loops, *codes, None).matrix()
        assert table.nnz == 40 + 2_999
        assert dense(table)[0].tolist() == [125] * 40


@BOTH
def test_three_large_factors():
    data, errors, within = known_panel(three_large("crossed"))
    fit = bh.ols("y ~ x | a + b + c", data)
    assert_exact(fit, errors, within, 3_000 + 1_799 + 1_599)
    assert "at most" not in str(fit)


@BOTH
def test_a_large_factor_nested_in_another_adds_no_rank():
    data, errors, within = known_panel(three_large(lambda a, b: b % 1_600))
    assert_exact(bh.ols("y ~ x | a + b + c", data), errors, within, 3_000 + 1_799)


@BOTH
def test_a_hidden_dependence_leaves_a_conservative_rank():
    """With c = a + b, as with age, period and cohort, a linear trend is counted twice."""
    rng = np.random.default_rng(2)
    a, b = rng.integers(1_600, size=(2, 60_000))
    inside = (a + b >= 800) & (a + b < 2_400)
    data, errors, _ = known_panel([a[inside], b[inside], (a + b)[inside]])
    fit = bh.ols("y ~ x | a + b + c", data)
    close(fit.coef["x"], 2)
    close(fit.residuals, errors, atol=1e-9)
    assert fit.glance()["df_residual"][0] == len(errors) - 1 - (3 * 1_600 - 3) - 1
    assert "at most 4,798" in " ".join(str(fit).split())


@BOTH
def test_effects_that_do_not_converge_are_an_error(monkeypatch):
    monkeypatch.setattr("betahat.linalg.absorbing.normal_equations.MOST_STEPS", 3)
    with pytest.raises(bh.FitError, match="absorbed effects did not converge"):
        bh.ols("y ~ x | a + b + c", known_panel(three_large("crossed"))[0])


@BOTH
def test_a_core_that_does_not_converge_is_an_error(monkeypatch):
    monkeypatch.setattr("betahat.linalg.absorbing.normal_equations._QUICK_STEPS", 1)
    for limit in ("MOST_STEPS", "_PATIENT_STEPS", "_MOST_BANDED_ENTRIES"):
        monkeypatch.setattr(f"betahat.linalg.absorbing.laplacian.{limit}", 2)
    with pytest.raises(bh.FitError, match="absorbed effects did not converge"):
        bh.ols("y ~ x | a + b", known_panel(three_large("crossed")[:2])[0])


@BOTH
@pytest.mark.parametrize(("strength", "noise"), [(1, 1), (1e-3, 1), (1, 1e-4)])
def test_instruments_keep_their_digits_when_columns_cancel(strength, noise):
    rng, row = np.random.default_rng(3), np.arange(12_000)
    levels, columns = mirrored([row // 6, row % 6], rng, 4)
    x, z, first, error = np.linalg.qr(columns.T)[0].T * 100
    e, error = x + strength * z + first, noise * (error + first)
    data = {"a": levels[0], "b": levels[1], "x": x, "z": z, "e": e, "y": x + 2 * e + error}
    data |= {name: data[name] + 0.2 * effects_of(levels, rng) for name in "xzey"}
    fit = bh.ols("y ~ x | a + b | e ~ z", data)
    variance = error @ error / (len(x) - 2 - 2_005) / (strength**2 * (z @ z))
    close([fit.coef["x"], fit.coef["e"], fit.se["e"]], [1, 2, np.sqrt(variance)], atol=0)


@BOTH
def test_rough_early_steps_leave_the_poisson_estimate_exact():
    rng, rows = np.random.default_rng(7), 24_000
    levels = [np.arange(rows) // 12, rng.integers(400, size=rows)]
    x, exposure = rng.normal(size=rows), 1 + rng.random(rows)
    y = rng.poisson(exposure * np.exp(1 + 0.3 * (x + effects_of(levels, rng))))
    data = {"y": y, "x": x, "t": exposure, "a": levels[0], "b": levels[1]}
    fit = bh.poisson("y ~ x + offset(log(t)) | a + b", data, vcov="classical")
    first, second = (sparse.csr_array((np.ones(rows), (np.arange(rows), own))) for own in levels)
    others, means = sparse.hstack([x[:, None], second[:, 1:]], "csr"), np.asarray(fit.fitted)
    close((y - means) @ sparse.hstack([first, others]), np.zeros(2_400), atol=1e-8)
    weighted = others.T.multiply(means)
    across = (weighted @ first).toarray()
    information = (weighted @ others).toarray() - across / (means @ first) @ across.T
    close(fit.se["x"], np.sqrt(np.linalg.inv(information)[0, 0]), 1e-7)


@pytest.mark.usefixtures("compiled")
@pytest.mark.usefixtures("client")
def test_compiled_loops_on_every_source(supply):
    """The numbers are from R."""
    extra = pl.DataFrame({"id": [7, 7, 8], "t": [1, 5, 2], "x": [1, 4, 2], "y": [30, 9, 50]})
    data = supply(pl.concat([P.select(extra.columns), extra]))
    fit = bh.ols("y ~ x | id + t", data, cluster="id", vcov="CR1")
    close([fit.nobs, fit.coef["x"], fit.se["x"]], [24, 3.039742213, 0.9629686338])
    fit = bh.poisson("n ~ x | id + t", supply(P), vcov="HC1")
    close([fit.coef["x"], fit.se["x"]], [0.3649228951, 0.1030771666], 1e-7)
    assert fit.predict({"x": [1], "id": [99], "t": [2]}, unseen="null")["prediction"][0] is None


@pytest.mark.usefixtures("compiled")
def test_threads_do_not_change_the_bits(monkeypatch):
    monkeypatch.setattr("betahat.linalg.kernels.compiled._PART_ENTRIES", 1_000)
    rng = np.random.default_rng(4)
    data = known_panel([rng.integers(size, size=70_000) for size in (9_000, 500, 7)])[0]
    fits = [bh.ols("y ~ x | a + b + c", data, cluster="b", threads=count) for count in (1, 2, 5)]
    assert fits[0].tidy().equals(fits[1].tidy())
    assert fits[0].tidy().equals(fits[2].tidy())
    close(fits[0].coef["x"], 2)


@BOTH
@pytest.mark.parametrize("shape", [(40, 3), (9_000, 3), (9_000, 5_000)])
@pytest.mark.parametrize("is_sorted", [False, True])
def test_tables_add_up_however_they_are_held_and_pooled(shape, is_sorted, monkeypatch):
    monkeypatch.setattr("betahat.linalg.absorbing.tables._PAIRS_BEFORE_POOLING", 5_000)
    rng, loops, rows = np.random.default_rng(5), loops_for(1), 40_000
    first, second = (rng.integers(size, size=rows) for size in shape)
    if is_sorted:
        first.sort()
    weights, columns = rng.random(rows), rng.normal(size=(4, rows))
    sums, pairs = [], []
    for part in np.split(np.arange(rows), [0, *range(1, rows, 1_500)]):
        codes = Codes.of(first[part], shape[0]), Codes.of(second[part], shape[1])
        sums.append(
            LevelSums.of(loops, codes[0], loops.as_columns(columns[:, part]), weights[part])
        )
        pairs.append(PairWeights.of_codes(loops, *codes, weights[part]))
    members = sparse.csr_array((weights, (np.arange(rows), first)), (rows, shape[0]))
    close(sum(sums[1:], sums[0]).total(), np.vstack([np.ones(rows), columns]) @ members)
    expected = sparse.csr_array((weights, (first, second)), shape)
    assert abs(sparse.csr_array(sum(pairs[1:], pairs[0]).matrix()) - expected).max() < 1e-9


def test_a_compiled_product_can_outgrow_its_buffer(monkeypatch):
    monkeypatch.setattr("betahat.linalg.kernels.compiled._BUFFER_ENTRIES", 10)
    rng = np.random.default_rng(6)
    table, scales = rng.random((50, 30)) * (rng.random((50, 30)) < 0.1), rng.random(50)
    expected = table.T * scales @ table * (1 - np.eye(30))
    first, second = sparse.csr_array(table.T), sparse.csr_array(table)
    close(dense(loops_for(10**9).off_diagonal(first, scales, second)), expected)


def test_a_job_under_a_million_cells_never_loads_compiled_loops():
    program = (
        "import sys, numpy as np, betahat as bh\n"
        "row = np.arange(249_000)\n"
        "data = {'y': row**2 % 11, 'x': row**3 % 13, 'a': row // 9, 'b': row % 500}\n"
        "bh.ols('y ~ x | a + b', data, cluster='a')\n"
        "assert 'llvmlite' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
