import polars as pl
import pytest

import betahat as bh
from betahat.sources.letter_case import RenamedSource
from betahat.sources.source import Source
from betahat.sources.wrapping import WrappedSource
from tests.support import D, close

UPPER = D.rename(str.upper)


def test_names_match_whatever_their_case(supply):
    data, options = supply(UPPER), {"weights": "z", "cluster": ["g"], "vcov": "CR1"}
    fit, expected = bh.ols("y ~ x", data, **options), bh.ols("y ~ x", D, **options)
    assert list(fit.coef) == ["(Intercept)", "x"]
    close(fit.tidy()["std_error"], expected.tidy()["std_error"])
    for new in (data, D):
        close(fit.predict(new)["prediction"], expected.predict(D)["prediction"])
    assert "'X' as 'x'" in " ".join(str(fit).split())


def test_the_dot_leaves_out_a_response_in_another_case():
    fit = bh.ols("y ~ .", UPPER.select("Y", "X"))
    assert list(fit.coef) == ["(Intercept)", "X"]
    # From R: lm(y ~ x) on D.
    close(fit.coef, [-0.107142857, 1.107142857], 1e-8)


@pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")
def test_groups_match_whatever_their_case():
    found = bh.ols("y ~ 1", UPPER, by="g").predict(UPPER)["prediction"]
    close(found, D.select(pl.col("y").mean().over("g"))["y"])


def test_a_name_that_two_columns_match_is_refused():
    with pytest.raises(bh.FormulaError, match="no column 'ab'"):
        bh.ols("y ~ ab", D.rename({"x": "Ab", "z": "AB"}))


def test_renaming_passes_on_all_that_a_source_may_override():
    public = {name for name in vars(Source) if not name.startswith("_")}
    assert public - {*vars(RenamedSource), *vars(WrappedSource)} == {
        "threads",
        "stored_index",
        "variable_labels",
        "is_distributed",
        "has_range_index",
        "is_in_memory",
        "shared_constants",
        "to_polars",
    }
