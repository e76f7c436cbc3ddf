import polars as pl
import pytest

import betahat as bh
from betahat.design.variables.factors import Factor
from betahat.design.variables.text_levels import vet_levels
from betahat.formula.syntax import column
from betahat.sources.opening import open_source
from tests.support import D, close


def table(values):
    return pl.DataFrame({"y": [at % 7 + at / 9 for at in range(len(values))], "v": values})


@pytest.mark.parametrize(
    ("values", "stray", "row"),
    [
        (["1", "2", "3", "4", "5x", "6", "7", "8"], "5x", 5),
        (["0", "1"] * 50 + ["l"], "l", 101),
        (["1,5", "2,5", "NA", "3,5", "4,,5", "1,5"], "4,,5", 5),
        ([f"{at}.5" for at in range(20)] + ["<0.5"] * 15, "<0.5", 21),
        (["1.5", "2.5", "3.5", "4.5", "unknown", "unknown"], "unknown", 5),
        (["2", "2", *"-" * 14, "1", "1", "12", "20.5"], "-", 3),
        (["0", "1", "\u2014", "\u2014"] * 4, "\u2014", 3),
    ],
)
@pytest.mark.parametrize("formula", ["y ~ v", "y ~ log(v)", "v ~ y"])
def test_a_stray_among_numbers_is_named(values, stray, row, formula, supply):
    with pytest.raises(bh.DataError, match=f"Column 'v' .* has '{stray}' in row {row}\\b"):
        bh.ols(formula, supply(table(values)))


@pytest.mark.parametrize(
    "levels",
    [
        ["0", "1", "2", "0", "1", "2", "0", "3+"],
        ["1", "2", "3-5", "6 or more"] * 2,
        ["1", "2", "3", "refused"] * 3,
        ["1", "2", "3"] * 3,
        ["5 mg", "10 mg", "20 mg"] * 3,
        ["911", "Golf", "Polo", "Golf", "Polo", "Up"],
        ["NA", "None", "EU"] * 2,
    ],
)
def test_categories_that_look_like_numbers_fit(levels):
    data = table(levels)
    means = data.group_by("v").mean().sort("v")["y"]
    close(bh.ols("y ~ 0 + v", data).coef, means)


def test_factor_declares_that_strays_are_meant():
    assert len(bh.ols("y ~ factor(v)", table(["0", "1"] * 50 + ["l"])).coef) == 3


@pytest.mark.parametrize("values", [[f"{at}.5" for at in range(20)], [*map(str, range(20)), "NA"]])
def test_many_measurements_stored_as_text_are_refused(values):
    with pytest.raises(bh.DataError, match=r"numbers stored as text.*factor\(v\)"):
        bh.ols("y ~ v", table(values * 2))


def test_many_codes_stored_as_text_fit_as_a_factor_with_a_warning():
    with pytest.warns(bh.BetahatWarning, match="numbers stored as text.* 20 levels"):
        assert len(bh.ols("y ~ v", table([str(at) for at in range(20)] * 2)).coef) == 20


def test_a_unit_beside_many_numbers_is_named():
    with pytest.raises(bh.DataError, match="the unit 'kg'"):
        bh.ols("y ~ v", table([f"{at}.5 kg" for at in range(20)] * 2))


def test_one_padded_number_in_a_file_does_not_make_a_factor(tmp_path):
    table([*"12345678", "05", "1"]).write_csv(path := tmp_path / "data.csv")
    with pytest.raises(bh.DataError, match="'05' as well as the same without leading zeros"):
        bh.ols("y ~ v", path)


@pytest.mark.parametrize("other", ["A", " a", "a\xa0", "a.", "\uff41"])
def test_levels_that_nearly_match(other):
    data = D.with_columns(g=pl.Series(["a", other, *"bbbccc"]))
    with pytest.raises(
        bh.DataError, match=r"differ only in letter case.* write factor\(g\)"
    ) as error:
        bh.ols("y ~ g", data)
    assert repr(other) in str(error.value)
    with pytest.warns(bh.BetahatWarning, match="differ only in letter case"):
        assert len(bh.ols("y ~ factor(g)", data).coef) == 4
    assert bh.ols("y ~ x", data).nobs == 8
    with pytest.warns(bh.BetahatWarning, match="differ only in letter case"):
        assert len(bh.ols("y ~ g", data.cast({"g": pl.Enum(["a", other, "b", "c"])})).coef) == 4


def test_clusters_are_categories_by_declaration():
    codes = table([f"{at:03}" for at in range(20)] * 2 + ["x"]).with_row_index("x")
    assert bh.ols("y ~ x", codes, cluster="v").nobs == 41
    (warning,) = vet_levels(open_source(D), Factor.of(column("g"), ["A", "a", "b"]))
    assert "'A' and 'a'" in warning


def test_a_typo_is_found_before_the_levels_pass_for_identifiers():
    values = [f"{at}.25" for at in range(12_000)]
    values[11_000] = "11OOO.25"
    with pytest.raises(bh.DataError, match=r"has '11OOO\.25' in row 11,001"):
        bh.ols("y ~ v", table(values))
    with pytest.raises(bh.DataError, match=r"has '11OOO' in row 11,001"):
        bh.ols("y ~ v", table([value.removesuffix(".25") for value in values]))
    with pytest.raises(bh.DataError, match="identifier"):
        bh.ols("y ~ v", table([f"id{at}" for at in range(12_000)]))
