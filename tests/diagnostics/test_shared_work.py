"""The short cuts of large checks give what the plain arithmetic does."""

import numpy as np
import polars as pl
import pytest

import betahat as bh
from betahat.diagnostics import sharing
from betahat.diagnostics.fourth_moments import gram_with_products
from betahat.diagnostics.reference import reference_of, refitted, with_dummies
from betahat.diagnostics.scedasticity import VarianceColumns
from tests.support import close


@pytest.mark.parametrize("size", [0, 50, 30_000])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_products_summed_by_group_are_those_of_every_row(size, is_weighted):
    rng = np.random.default_rng(0)
    levels, numbers = rng.integers(0, 4, size), rng.normal(size=(5, size))
    shifted, late_third = (numbers[0] > 0) - 0.3, (numbers[1] > 0) * 1.0
    late_third[-1:] = 2
    paired = [levels == 1, *numbers[2:4], levels == 2, shifted, late_third, 0 * shifted + 3]
    columns = np.array([*paired, levels == 3, numbers[4]], dtype=float)
    weights = rng.integers(0, 3, size) * 1.0 if is_weighted else None
    first, second = np.triu_indices(len(paired))
    every = np.vstack([np.ones(size), columns, columns[first] * columns[second]])
    expected = every * (weights if is_weighted else 1) @ every.T
    close(gram_with_products(columns, len(paired), weights), expected, 1e-11, atol=1e-9)


def troubled(size):
    """A curve, an interaction, a fan, heavy tails, two far rows and clusters."""
    rng = np.random.default_rng(1)
    (x, z), g, unit = rng.normal(size=(2, size)), rng.integers(0, 12, size), np.arange(size) // 50
    errors = rng.standard_t(6, size) * np.exp(0.4 * z) + rng.normal(size=size)[unit]
    y = x + 0.4 * x * x + 0.1 * g * z + errors
    y[[7, size - 9]] += 200
    columns = {"x": x, "z": z, "g": g.astype(str), "y": y, "unit": unit}
    return pl.DataFrame(columns | {"w": rng.uniform(1, 2, size)})


@pytest.mark.parametrize("formula", ["y ~ x + z + g", "y ~ x + z - 1"])
def test_combinations_of_whites_columns_agree_with_their_gram_matrix(formula):
    result = bh.ols(formula, troubled(3_000))._result
    columns = VarianceColumns(reference_of(result, result.sample))
    (rows,) = result.sample.reduce(lambda rows: [rows])
    gram = columns.gram(rows, rows.y, None)
    mixes = np.random.default_rng(0).normal(size=(3, len(gram)))
    values = columns.combined(rows, rows.y, mixes)
    close(values @ values.T, mixes @ gram @ mixes.T)


def test_dummies_added_to_a_refit_give_the_fit_without_their_rows():
    data, far = troubled(400), np.array([391, 7])
    result = bh.ols("y ~ x + z + g", data, weights="w")._result
    own, sample = reference_of(result, result.sample), result.sample
    fit = with_dummies(refitted(own, sample, own.columns, own.width), sample, far)
    (rows,) = sample.reduce(lambda rows: [rows])
    others = np.delete(np.arange(400), far)
    expected = bh.ols("y ~ x + z + g", data[others], weights="w").augment()
    close(fit.hat(rows)[others], expected["leverage"])
    close(fit.standardised(rows)[others], expected["std_residual"])
    assert np.isnan(fit.standardised(rows)[far]).all()


def test_findings_do_not_depend_on_whether_rows_are_held(monkeypatch):
    fit = bh.ols("y ~ x + z + g", troubled(20_000), weights="w", cluster="unit")
    held = fit.check()._findings
    monkeypatch.setattr(sharing, "_HELD_BYTES", 0)
    streamed = fit.check()._findings
    assert sum(each.is_concern for each in held) > 4
    assert [each.verdict for each in held] == [each.verdict for each in streamed]
    close(*([each.statistic for each in found] for found in (held, streamed)), 1e-7)
