"""The remedies that `check` prints run as printed, and do what they claim."""

import shlex
import subprocess

import numpy as np
import pytest

import betahat as bh
from betahat.diagnostics.repair import fewer_terms, trials
from tests.cli.test_commands import run_here
from tests.diagnostics.repair_cases import BROKEN, SOUND
from tests.diagnostics.test_repair import frame, power_law

pytestmark = pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")

NAMES = ["line\nbreak", "zero\u200dwidth", 'it\'s "$x" `a` \\n', "tab\t\x1b[0m \U000e0001 a\xa0b"]


def quoted(name):
    return "`" + name.replace("\\", "\\\\").replace("`", "\\`") + "`"


@pytest.mark.parametrize("name", BROKEN)
def test_each_remedy_clears_the_failure_that_it_is_given_for(name):
    fit, _ = BROKEN[name](np.random.default_rng(3), 400)
    offered = fit.check().tidy().drop_nulls("remedy")
    assert offered.height
    for assumption, remedy in offered.select("assumption", "remedy").unique().rows():
        after = eval(remedy, {"fit": fit}).check().tidy()
        assert "fail" not in after.filter(assumption=assumption)["verdict"], remedy


def test_nothing_is_offered_where_nothing_helps():
    heavy = frame(500, lambda r, x, **_: x + r.standard_t(2, len(x)))
    text = str(bh.ols("y ~ x", heavy).check())
    assert "Normality: FAIL" in text
    assert "Change the formula" not in text


def test_a_clean_check_fits_nothing(monkeypatch):
    fit = SOUND["normal errors"](np.random.default_rng(0), 200)
    for name in ("trials.updated", "search.gather"):
        monkeypatch.setattr(f"betahat.diagnostics.repair.{name}", None)
    check = fit.check()
    assert "Pass" in str(check)
    assert check.tidy()["remedy"].null_count() == check.tidy().height


def updates_made(monkeypatch):
    made, updated = [], trials.updated
    monkeypatch.setattr(trials, "updated", lambda *args: made.append(args[1]) or updated(*args))
    return made


def test_a_table_tries_only_as_far_as_each_first_remedy(monkeypatch):
    data = frame(500, lambda r, x, **_: x + r.normal(size=len(x)) * x)
    check, made = bh.ols("y ~ x", data).check(), updates_made(monkeypatch)
    check.tidy()
    tabulated = len(made)
    assert str(check) == str(check)
    assert tabulated < len(made) == len({*map(repr, made)})
    assert str(check) == str(bh.ols("y ~ x", data).check())


def test_no_search_of_terms_is_repeated_by_fold_where_the_fit_hardly_overfits(monkeypatch):
    random = np.random.default_rng(0)
    x = random.normal(size=(9, 3_000)) + 4 * random.normal(size=3_000)
    data = {f"x{at}": each for at, each in enumerate(x)} | {"y": x[0] + random.normal(size=3_000)}
    fit = bh.ols("y ~ .", data)
    monkeypatch.setattr(fewer_terms, "_predicts_better", None)
    assert "Collinearity: FAIL" in str(fit.check())
    errors = bh.compare([fit, fit.update(model="select"), fit.update(model="lasso")], folds=5)
    assert errors.tidy()["cv_error"].min() > 0.97 * errors.tidy()["cv_error"].max()


def crossed(size):
    random = np.random.default_rng(0)
    g, h = random.integers(3, size=size), random.integers(2, size=size)
    x = random.normal(size=size)
    return random, g, h, x, {"g": np.array([*"abc"])[g], "h": np.array([*"uv"])[h], "x": x}


def test_a_named_term_that_separates_is_explained_and_offered_with_a_penalty():
    random, g, h, x, data = crossed(2_000)
    y = (x + random.logistic(size=len(x)) > 0) & ~((g == 2) & (h == 1))
    fit = bh.logit("y ~ g + h + x", data | {"y": y})
    note = "Adding g:h was tried, but some rows would be predicted perfectly (separation)"
    assert note in " ".join(str(fit.check()).split())
    assert note in str(fit.repair())
    with pytest.raises(bh.FitError, match="separation"):
        fit.update(". ~ . + g:h")
    remedy = fit.check().tidy()["remedy"].drop_nulls()[0]
    assert remedy == 'fit.update(". ~ . + g:h", firth=True)'
    assert "Linearity: FAIL" not in str(eval(remedy, {"fit": fit}).check())


def test_the_other_named_terms_are_tried_after_one_with_an_empty_cell():
    random, g, h, x, data = crossed(2_000)
    y = 4 * (g == 1) * h + 0.3 * x * x + random.normal(size=len(x))
    seen = (g != 2) | (h != 1)
    fit = bh.ols("y ~ g + h + x", {name: each[seen] for name, each in (data | {"y": y}).items()})
    text = " ".join(str(fit.check()).split())
    assert "Adding g:h was tried, but some coefficients would have no estimate" in text
    assert 'that no term could mend remains): fit.update(". ~ . + I(x^2)")' in text
    after = fit.update(". ~ . + I(x^2)").check().tidy().filter(assumption="linearity")
    assert {*after["terms"].drop_nulls()} == {"g:h"}


@pytest.mark.parametrize("name", NAMES)
def test_calls_run_whatever_a_column_is_named(name):
    fit = bh.ols(f"y ~ {quoted(name)} + z", power_law(100).rename({"x": name}))
    line = next(each for each in str(fit.check()).splitlines() if "fit.update" in each)
    assert eval(line.strip(), {"fit": fit}).formula == f"log(y) ~ log({quoted(name)}) + log(z)"


@pytest.mark.parametrize("name", NAMES)
def test_commands_run_whatever_a_column_is_named(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    power_law(100).rename({"x": name, "unit": name + "s"}).write_parquet("d.parquet")
    words = ["betahat", "check", f"y ~ {quoted(name)} + z", "d.parquet", "--cluster", name + "s"]
    out = run_here(shlex.join(words))[1]
    line = next(each for each in out.splitlines() if each.startswith("    betahat fit"))
    # A real shell splits the line into words.
    split = subprocess.run(
        ["bash", "-c", f"printf '%s\\0' {line}"], capture_output=True, check=True
    )
    words = split.stdout.decode().split("\0")[:-1]
    assert words[2] == f"log(y) ~ log({quoted(name)}) + log(z)"
    assert run_here(shlex.join(words))[0] == 0


def test_least_squares_on_an_event_is_offered_a_logit():
    fit = bh.ols("low ~ age + lwt + smoke", bh.dataset("birthwt"))
    assert 'fit.update(model="logit")' in str(fit.check())


def test_robust_errors_are_named_for_counts():
    fit = bh.poisson("DriversKilled ~ law", bh.dataset("seatbelts"), vcov="classical")
    assert 'fit.update(vcov="HC3")' in str(fit.check())


def test_a_new_formula_says_which_checks_it_breaks():
    random = np.random.default_rng(0)
    x = random.uniform(size=300)
    y = np.exp(2 * x) * (1 + 0.3 * (1 - 0.7 * x) * random.normal(size=300))
    fit = bh.ols("y ~ x", {"x": x, "y": y})
    before = fit.check().tidy().filter(verdict="fail")
    after = eval(before["remedy"][0], {"fit": fit}).check().tidy().filter(verdict="fail")
    assert set(after["assumption"]) - set(before["assumption"]) == {"normality"}
    assert "normality would then fail" in str(fit.check())


def test_a_repaired_fit_predicts_on_the_original_scale_even_if_that_is_unchanged():
    data = frame(200, lambda r, x, **_: x + r.normal(size=len(x)))
    fit = bh.ols("y ~ x", data).repair()
    assert fit.formula == "y ~ x"
    plain, undone = (
        fit.predict(data, interval="confidence", scale=each) for each in ("response", "original")
    )
    np.testing.assert_allclose(undone.select(plain.columns), plain)
    np.testing.assert_allclose(undone["mean"], plain["prediction"])
