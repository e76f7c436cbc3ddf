import pickle

import docx
import numpy as np
import pyreadstat
import pytest
from python_calamine import CalamineWorkbook

import betahat as bh
from tests.cli.test_commands import run_here
from tests.support import close

CARS = bh.dataset("mtcars")
SHORT, LONG = bh.ols("mpg ~ wt", CARS), bh.ols("mpg ~ wt * factor(cyl) + hp", CARS)
LOGIT = bh.logit("am ~ wt", CARS)


def cells(table):
    lines = [line for line in table.to_markdown().splitlines() if line.startswith("|")]
    rows = [[cell.strip().replace("\\", "") for cell in line[1:-1].split("|")] for line in lines]
    return rows[2:]


def labels(table):
    first = [row[0] for row in cells(table) if row[0]]
    return first[: first.index("Estimator")]


def test_terms_are_kept_dropped_ordered_and_renamed():
    fits = [SHORT, LONG]
    assert labels(bh.table(fits, keep=["hp", "wt"])) == ["hp", "wt"]
    assert labels(bh.table(fits, drop=["factor(cyl)", "wt:factor(cyl)"], order="(Intercept)")) == [
        *("(Intercept)", "wt", "hp")
    ]
    names = {"wt": "Weight", "factor(cyl)": "Cylinders", "wt:factor(cyl)[8]": "Heavy V8"}
    assert labels(bh.table(fits, keep=["wt", "wt:factor(cyl)"], rename=names)) == [
        *("Weight", "Weight \N{MULTIPLICATION SIGN} Cylinders: 6", "Heavy V8")
    ]


# From R: lm(mpg ~ wt) with confint, and exp(coef(glm(am ~ wt, binomial))).
@pytest.mark.parametrize(
    ("fit", "options", "expected"),
    [
        (SHORT, {"decimals": 2}, ["-5.34***", "(0.56)"]),
        (
            SHORT,
            {"decimals": 3, "show": "interval", "stars": False},
            ["-5.344", "[-6.486, -4.203]"],
        ),
        (SHORT, {"show": "statistic", "stars": [0.05]}, ["-5.34*", "(-9.56)"]),
        (SHORT, {"show": "p_value"}, ["-5.34***", "(1.29e-10)"]),
        (LOGIT, {"exponentiate": True, "stars": [0.1, 0.05, 0.01]}, ["0.0179***", "(0.0257)"]),
    ],
)
def test_cells_hold_what_was_asked_for(fit, options, expected):
    assert [row[1] for row in cells(bh.table(fit, keep="wt", **options))[:2]] == expected


def test_effects_replace_coefficients():
    p = np.asarray(LOGIT.fitted)
    table = bh.table(LOGIT, show="effects")
    close(table.tidy()[0, 1], np.mean(p * (1 - p)) * LOGIT.coef["wt"], 1e-6)
    assert "Average marginal effects" in str(table)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"keep": "wtt"}, "Did you mean 'wt'"),
        ({"rename": {"weight": "W"}}, "none of the fits"),
        ({"rename": ["wt"]}, "dictionary"),
        ({"rows": {"Controls": "No"}}, "list of 2 cells"),
        ({"stars": [5]}, "between 0 and 1"),
        ({"decimals": -1}, "whole number"),
        ({"show": "effects", "exponentiate": True}, "Leave out"),
    ],
)
def test_a_bad_choice_is_named(options, message):
    with pytest.raises(bh.OptionError, match=message):
        bh.table([SHORT, LONG], **options)


def test_word_and_excel_hold_the_table_and_keep_text_as_text(tmp_path):
    rows = {"<w:t>&": [True, "=1+1"], "http://a.example": [None, "\x1b[31m"]}
    table = bh.table([SHORT, LONG], keep="wt", rename={"wt": "=SUM(A1)"}, rows=rows)
    table.save(tmp_path / "t.docx")
    table.save(tmp_path / "t.xlsx")
    (grid,) = docx.Document(tmp_path / "t.docx").tables
    book = CalamineWorkbook.from_path(tmp_path / "t.xlsx")
    in_word = [[cell.text for cell in row.cells] for row in grid.rows]
    assert book.get_sheet_by_name("Table", load_merged_cells=False).to_python()[:-1] == in_word
    assert in_word[1][:2] == ["=SUM(A1)", "-5.34***"]
    assert in_word[3] == ["<w:t>&", "Yes", "=1+1"]
    numbers = book.get_sheet_by_name("Numbers", load_merged_cells=False).to_python()
    assert numbers[1][0] == "=SUM(A1)"
    close(numbers[1][1], -5.344471573, 1e-9)


def test_the_command_writes_the_same_table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flags = "--keep 'factor(cyl, ref=6)' --rename 'factor(cyl, ref=6)=Cyl' --row Controls=No"
    formula = "mpg ~ factor(cyl, ref=6)"
    assert (
        run_here(f"betahat table '{formula}' example:mtcars {flags} --stars none -o t.docx")[0] == 0
    )
    (grid,) = docx.Document("t.docx").tables
    found = [[cell.text for cell in row.cells] for row in grid.rows]
    assert (found[1], found[5]) == (["Cyl: 4", "6.92"], ["Controls", "No"])


TIMES = "\N{MULTIPLICATION SIGN}"
WORDS = {"mpg": "Mileage", "wt": "Weight", "cyl": "Cylinders", "gear": "Gears", "qsec": "Unused"}


@pytest.fixture(params=["dta", "sav"])
def labelled_file(request, tmp_path):
    path = tmp_path / f"cars.{request.param}"
    words = WORDS | {"hp": "Power", "disp": "Power", "am": "Gearbox"}
    getattr(pyreadstat, f"write_{request.param}")(
        CARS.select(*words).to_pandas(),
        path,
        column_labels=words,
        variable_value_labels={"am": {0: "Automatic", 1: "Manual"}},
    )
    return path


def test_variable_labels_name_terms_of_every_form(labelled_file):
    fit = bh.ols("mpg ~ WT + WT^2 + log(gear) * am + factor(cyl) + hp + disp", labelled_file)
    assert labels(bh.table(fit, rename={"gear": "Speeds"})) == [
        *("Weight", "Weight²", "log(Speeds)", "Gearbox: Manual", "Cylinders: 6", "Cylinders: 8"),
        *("hp", "disp", f"log(Speeds) {TIMES} Gearbox: Manual", "Constant"),
    ]
    assert labels(bh.table(fit, labels=False))[:2] == ["WT", "I(WT^2)"]
    assert set(fit.coef) < set(bh.table(fit).tidy()["term"])


def test_variable_labels_survive_saving_and_name_the_rest_of_the_table(labelled_file, tmp_path):
    fit = bh.ols("mpg ~ wt | gear", labelled_file, cluster="cyl", vcov="CR1")
    fit.save(tmp_path / "fit.json")
    assert "Unused" not in (tmp_path / "fit.json").read_text()
    for same in (fit, bh.load(tmp_path / "fit.json"), pickle.loads(pickle.dumps(fit))):
        text = " ".join(str(bh.table(same)).split())
        for words in ("Weight", "Gears effects", "Response: Mileage.", "Clustered by Cylinders."):
            assert words in text
    bh.ols("mpg ~ wt", labelled_file, by="am").save(tmp_path / "groups.json")
    assert "Weight" in labels(bh.table(bh.load(tmp_path / "groups.json")))


def test_different_responses_head_their_columns_and_measures_can_go():
    options = {"drop": ["AIC", "Adjusted R²"], "rename": {"Observations": "N"}, "decimals": 2}
    found = cells(bh.table([SHORT, bh.ols("hp ~ wt", CARS)], **options))
    assert found[0] == ["Response", "mpg", "hp"]
    assert found[-2:] == [["N", "32", "32"], ["R²", "0.75", "0.43"]]


def test_small_numbers_have_no_exponent():
    assert cells(bh.table(bh.ols("mpg ~ I(wt * 1e4)", CARS)))[0][1] == "-0.000534***"


def test_a_wide_word_table_fits_its_page_with_raised_stars(tmp_path):
    bh.table([LONG] * 8, title="Table 1", note="Mine.").save(tmp_path / "t.docx")
    document = docx.Document(tmp_path / "t.docx")
    (page,), (grid,) = document.sections, document.tables
    room = page.page_width - page.left_margin - page.right_margin
    assert page.page_height < page.page_width
    assert sum(column.width for column in grid.columns) <= room + 1000
    assert [run.font.superscript for run in grid.cell(1, 1).paragraphs[0].runs] == [None, True]
    assert [each.text[:7] for each in document.paragraphs] == ["Table 1", "Mine. R"]


def test_summary_statistics_give_each_level_its_share_and_names_no_row(tmp_path):
    data = {"name": [*"abcd"], "g": [*"uuuv"], "x": [1, 2, 6, None]}
    bh.describe(data).save(tmp_path / "t.docx")
    document = docx.Document(tmp_path / "t.docx")
    assert [[cell.text for cell in row.cells] for row in document.tables[0].rows][1:] == [
        ["g", "4", "", "", "", "", ""],
        ["    u", "3", "0.750", "", "", "", ""],
        ["    v", "1", "0.250", "", "", "", ""],
        ["x", "3", "3", "2.65", "1", "2", "6"],
    ]
    assert document.paragraphs[-1].text == "Not shown: name."
    bh.describe(data, keep="g", rename={"g": "Group"}, decimals=1).save(tmp_path / "t.docx")
    rows = [
        [c.text for c in row.cells] for row in docx.Document(tmp_path / "t.docx").tables[0].rows
    ]
    assert rows[:3] == [["", "N", "Share"], ["Group", "4", ""], ["    u", "3", "0.8"]]


def test_two_way_clusters_are_both_counted(tmp_path):
    fit = bh.ols("mpg ~ wt", bh.dataset("mtcars"), cluster=["carb", "cyl"])
    fit.save(tmp_path / "m.json")
    table = bh.table([bh.load(tmp_path / "m.json")])
    assert "Clusters 6 and 3" in " ".join(str(table).split())
    counts = dict(table.tidy()[:, :2].rows())
    assert (counts["Clusters"], counts["Clusters, second way"]) == (6, 3)


def test_fixed_decimals_give_no_negative_zero():
    assert "-0.000" not in str(
        bh.table([bh.ols("I(mpg / 1e6) ~ wt", bh.dataset("mtcars"))], decimals=3)
    )
