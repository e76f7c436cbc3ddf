import numpy as np
import polars as pl
import pytest

import betahat as bh
from tests.support import SURVEY, D, close, reference

R = reference("inference")


@pytest.mark.parametrize(("name", "options"), [("plain", {}), ("weighted", {"weights": "w"})])
def test_against_emmeans(name, options, supply):
    fit = bh.ols("y ~ x * g + log(z) + I(x^2)", supply(SURVEY), **options)
    effects = fit.effects()
    assert effects["term"].to_list() == ["x", "g[b]", "g[c]", "z"]
    close(effects["estimate"][:3], R[name]["effects"]["estimate"], 1e-5)
    close(effects["std_error"][:3], R[name]["effects"]["se"], 1e-5)
    close(effects["estimate"][3], fit.coef["log(z)"] * (1 / SURVEY["z"]).mean())
    close(fit.turning_points().row(0)[1:3], R[name]["turning_point"])


@pytest.mark.filterwarnings("ignore:Extrapolation")
@pytest.mark.parametrize(
    "terms",
    [
        "poly(z, 3) * k",
        "ns(z, 4) + offset(sqrt(z))",
        "I(x / z) + I(2^z) + exp(-z) + sin(z) * cos(z)",
        "scale(z) * log1p(z) + I(abs(z - 1.0005)^1.5) + log(z, 3)",
    ],
)
def test_slopes_match_finite_differences(terms):
    fit, step = bh.ols(f"y ~ {terms}", SURVEY), 1e-6
    low, high = (
        fit.predict(SURVEY.with_columns(pl.col("z") + h))["prediction"].mean()
        for h in (-step, step)
    )
    close(fit.effects().filter(term="z")["estimate"], (high - low) / (2 * step), 1e-6)


def test_turning_point_of_an_orthogonal_quadratic():
    raw, orthogonal = (bh.ols(f"y ~ {terms}", SURVEY) for terms in ("x + x^2", "poly(x, 2)"))
    close(raw.turning_points()["estimate"], -raw.coef["x"] / (2 * raw.coef["I(x^2)"]))
    close(orthogonal.turning_points().row(0)[1:5], raw.turning_points().row(0)[1:5])
    assert raw.turning_points()["kind"][0] == "maximum"
    assert bh.ols("y ~ x", D).turning_points().is_empty()


@pytest.mark.parametrize("log", ["log", "log2", "log10"])
def test_original_scale(log, supply):
    fit = bh.ols(f"{log}(y) ~ x + g", supply(SURVEY))
    found = fit.predict(SURVEY[:3], "prediction", scale="original")
    close(found.select("prediction", "lower", "upper", "mean").to_numpy(), R["log_response"])


def test_extrapolation_is_flagged():
    with pytest.warns(bh.BetahatWarning, match="2 rows, first in row 2"):
        found = bh.ols("y ~ x", D).predict({"x": [1, 9, None, 0], "id": list("abcd")}, keep="id")
    assert found["extrapolated"].to_list() == [False, True, None, True]
    assert found["id"].to_list() == list("abcd")


@pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")
def test_rows_that_break_an_alias_are_flagged():
    fit = bh.ols("y ~ x + k", D.with_columns(k=2 * pl.col("x")))
    assert fit.predict({"x": [2, 2], "k": [4, 5]})["extrapolated"].to_list() == [False, True]


def test_weighted_prediction_interval_needs_the_weight():
    fit = bh.ols("y ~ x", D, weights="w")
    with pytest.raises(bh.DataError, match="no column 'w'"):
        fit.predict({"x": [2]}, "prediction")
    widths = fit.predict({"x": [2, 2], "w": [1, 1e12]}, "prediction")["upper"]
    close(widths[1], fit.predict({"x": [2]}, "confidence")["upper"], 1e-9)
    assert widths[0] > widths[1]


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_predictions_stream_to_a_file(name, supply, tmp_path):
    fit, data = bh.ols("y ~ x + g", SURVEY), supply(SURVEY)
    fit.predict(data, "confidence", output=tmp_path / name)
    written = (pl.read_csv if name.endswith("csv") else pl.read_parquet)(tmp_path / name)
    close(written["prediction"], fit.fitted)
    assert np.all(written["lower"].to_numpy() < fit.fitted)


def test_turning_points_of_rescaled_and_logged_squares():
    scaled = bh.ols("y ~ x + I(x^2 / 100)", SURVEY).turning_points()
    close(scaled.row(0)[1:3], bh.ols("y ~ x + x^2", SURVEY).turning_points().row(0)[1:3])
    logged = bh.ols("y ~ log(z) + log(z)^2", SURVEY)
    _, linear, square = logged.coef.values()
    close(logged.turning_points()["estimate"], np.exp(-linear / (2 * square)))


def test_effects_that_an_empty_cell_leaves_open_are_null():
    with pytest.warns(bh.BetahatWarning, match="aliased"):
        fit = bh.ols("mpg ~ factor(cyl) * factor(gear)", bh.dataset("mtcars"))
    # No car has 8 cylinders and 4 gears.
    undetermined = fit.effects().filter(pl.col("estimate").is_null())["term"]
    assert undetermined.to_list() == ["factor(cyl)[8]", "factor(gear)[4]"]


@pytest.mark.parametrize("repeats", [1, 1_000])
def test_a_kept_nan_is_null_however_long_the_column(repeats):
    fit = bh.ols("y ~ x", {"x": [1, 2, 3, 4], "y": [1, 3, 2, 5]})
    new = pl.DataFrame({"x": [1, 2, 3] * repeats, "note": [None, float("nan"), 1.5] * repeats})
    assert fit.predict(new, keep="note")["note"].to_list() == [None, None, 1.5] * repeats
