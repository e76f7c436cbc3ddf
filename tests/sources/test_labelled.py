"""Value labels and display formats in Stata, SPSS and SAS files."""

import shutil
from datetime import date, datetime, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pyreadstat
import pytest

import betahat as bh
from tests.cli.test_commands import run_here
from tests.support import close

RNG = np.random.default_rng(3)
CODES = pd.DataFrame(
    {
        "rank": np.resize([1.0, 2, 5, 9], 60),
        "foreign": RNG.integers(2, size=60).astype(float),
        "x": RNG.normal(size=60),
        "y": RNG.normal(size=60),
    }
)
LABELS = {
    "rank": {1: "low", 2: "medium", 5: "high", 9: "refused"},
    "foreign": {0: "home", 1: "abroad"},
}


@pytest.fixture(params=["dta", "sav"])
def survey(request, tmp_path, either_way):
    path = tmp_path / f"survey.{request.param}"
    getattr(pyreadstat, f"write_{request.param}")(CODES, str(path), variable_value_labels=LABELS)
    return path


@pytest.mark.parametrize(
    ("formula", "plain", "options"),
    [
        ("y ~ as.numeric(rank) + I(foreign == 1)", "y ~ rank + I(foreign == 1)", {}),
        ("y ~ I(rank) + rank^2 + log(rank)", None, {}),
        ("y ~ I(2 * Rank)", None, {}),
        ("y ~ factor(rank, ref=5)", None, {}),
        ("rank ~ x + offset(foreign)", None, {}),
        ("y ~ x", None, {"weights": "rank", "cluster": "rank"}),
        ("y ~ factor(rank) + x:I(rank > 2)", None, {}),
        ('y ~ I(rank == "high") + I(2 * rank)', "y ~ I(rank == 5) + I(2 * rank)", {}),
    ],
)
def test_codes_serve_wherever_a_number_is_meant(survey, formula, plain, options):
    fit, expected = bh.ols(formula, survey, **options), bh.ols(plain or formula, CODES, **options)
    close(fit.tidy()["estimate"], expected.tidy()["estimate"])
    close(fit.tidy()["std_error"], expected.tidy()["std_error"])
    close(fit.predict(survey)["prediction"], expected.predict(CODES)["prediction"])


def test_codes_in_new_data_effects_and_plots(survey, tmp_path):
    fit = bh.ols("y ~ foreign + rank + x:as.numeric(rank)", survey)
    expected = bh.ols("y ~ factor(foreign) + factor(rank) + x:rank", CODES)
    close(fit.predict(CODES)["prediction"], expected.predict(CODES)["prediction"])
    fit.save(saved := tmp_path / "fit.json")
    close(bh.load(saved).predict(CODES)["prediction"], expected.predict(CODES)["prediction"])
    with pytest.raises(bh.DataError, match="Give the codes"):
        fit.predict({"foreign": "home", "rank": "low", "x": 1})
    close(fit.effects()["estimate"], expected.effects()["estimate"])
    assert bh.ols("y ~ as.numeric(rank)", survey).plot("fit").axes
    close(
        bh.logit("foreign ~ x", survey, event=0).coef, bh.logit("foreign ~ x", CODES, event=0).coef
    )


@pytest.mark.parametrize("missing", [9, "refused"])
def test_a_code_or_its_label_can_mean_missing(survey, missing):
    fit = bh.ols("y ~ rank", bh.read(survey, missing=missing))
    assert (fit.nobs, list(fit.coef)[1:]) == (45, ["rank[medium]", "rank[high]"])


def test_parts_that_use_different_codes(tmp_path, either_way, client):
    for at, part in enumerate([CODES[CODES["rank"] > 2], CODES[CODES["rank"] <= 2]]):
        pyreadstat.write_sav(part, str(tmp_path / f"{at}.sav"), variable_value_labels=LABELS)
    assert list(bh.ols("y ~ rank", tmp_path).coef)[1] == "rank[medium]"
    fit = bh.ols("y ~ as.numeric(rank)", tmp_path, scheduler=client)
    close(fit.coef, np.polyfit(CODES["rank"], CODES["y"], 1)[::-1])


def test_labels_that_repeat_their_codes_leave_a_number(tmp_path):
    labels = {"rank": {0: "0 (Missing)", 1: "1", 2: "2", 5: "5", 9: "9"}}
    pyreadstat.write_sav(CODES, str(path := tmp_path / "data.sav"), variable_value_labels=labels)
    close(bh.ols("y ~ rank", path).coef, np.polyfit(CODES["rank"], CODES["y"], 1)[::-1])


def test_a_sas_catalog_gives_labels(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("files") / "sas.zip", tmp_path)
    path = tmp_path / "survey.sas7bdat"
    fit = bh.ols("y ~ g", path)
    assert list(fit.coef) == ["(Intercept)", "g[medium]", "g[high]"]
    close(fit.coef, [2, 5 / 3, 6])
    fit = bh.ols("y ~ sex", path)
    assert (fit.nobs, list(fit.coef)[1:]) == (7, ["sex[male]"])
    assert "99 is 'refused'" in str(bh.ols("y ~ age", path))
    assert bh.ols("y ~ age", bh.read(path, missing=99)).nobs == 7


SPSS_1960 = (date(1960, 1, 1) - date(1582, 10, 14)).days * 86_400
LONG = timedelta(hours=30, seconds=0.5)


@pytest.mark.parametrize(
    ("writer", "display", "stored", "expected"),
    [
        ("sav", "TIME11.2", 108_000.5, LONG),
        ("sav", "DTIME11", -108_000.5, -LONG),
        ("sav", "MOYR8", SPSS_1960 + 21_915 * 86_400, date(2020, 1, 1)),
        ("sav", "DATETIME20", SPSS_1960 + 61, datetime(1960, 1, 1, 0, 1, 1)),
        ("xport", "TIME8.", 108_000.5, LONG),
        ("xport", "HHMM5.", 108_000.5, LONG),
        ("xport", "MONYY7.", -1, date(1959, 12, 31)),
        ("xport", "DTDATE9.", 86_400, datetime(1960, 1, 2)),
        ("xport", "DOLLAR8.2", 5, 5),
        ("dta", "%tdDD/NN/CCYY", 21_915, date(2020, 1, 1)),
        ("dta", "%-td", 2_936_549, date(9999, 12, 31)),
        ("dta", "%tcHH:MM:SS", 108_000_500, LONG),
        ("dta", "%tcCCYY-NN-DD_HH:MM", 86_400_001, datetime(1960, 1, 2, 0, 0, 0, 1_000)),
        ("dta", "%tq", 240, 240),
    ],
)
def test_display_formats_declare_dates_and_durations(tmp_path, writer, display, stored, expected):
    frame = pd.DataFrame({"t": [stored, None], "y": [1, 2]}, dtype=float)
    path = str(tmp_path / "data")
    getattr(pyreadstat, f"write_{writer}")(frame, path, variable_format={"t": display})
    assert bh.read(path).to_polars()["t"].to_list() == [expected, None]


def test_a_number_that_is_a_code_and_another_label_is_refused(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = pd.DataFrame({"sex": [1.0, 1, 1, 2, 2], "y": [1.0, 2, 3, 10, 12]})
    pyreadstat.write_dta(table, "d.dta", variable_value_labels={"sex": {1: "0", 2: "1"}})
    assert '1 = "0" and 2 = "1"' in str(bh.describe("d.dta"))
    fit = bh.ols("y ~ sex", "d.dta")
    for ambiguous in (
        lambda: bh.ols("y ~ 1", "d.dta", where="sex == 1"),
        lambda: bh.ols("y ~ 1", "d.dta", where="sex != 0"),
        lambda: bh.ols("y ~ I(sex %in% c(1, 7))", "d.dta"),
        lambda: bh.ols("y ~ factor(sex, ref=1)", "d.dta"),
        lambda: bh.logit("sex ~ y", "d.dta", event=1),
        lambda: bh.ols("y ~ 1", "d.dta", by="sex")[1],
        lambda: fit.means("sex", at={"sex": 1}),
    ):
        with pytest.raises(bh.BetahatError, match="is ambiguous for sex"):
            ambiguous()
    for where, rows in (("as.numeric(sex) == 1", 3), ('sex == "1"', 2), ("sex == 2", 2)):
        assert bh.ols("y ~ 1", "d.dta", where=where).nobs == rows
    for line in (
        "means y~sex d.dta sex --at sex=1",
        "contrasts y~sex d.dta sex --against 1",
        "fit sex~y d.dta --model logit --event 1",
    ):
        assert "is ambiguous for sex" in run_here(f"betahat {line}")[2]
    assert "11.000" in run_here("""betahat means y~sex d.dta sex --at 'sex="1"'""")[1]
