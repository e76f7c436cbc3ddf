import gzip
import io
import re
import subprocess
import sys
from datetime import date, datetime, time

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest
import xlsxwriter
from polars.testing import assert_frame_equal

import betahat as bh
from betahat.api.reading import read
from tests.support import D, close, third_party

# From R: lm(y ~ x) on D.
BASELINE = [-0.107142857, 1.107142857]
WRITERS = {
    "csv": pl.DataFrame.write_csv,
    "csv.gz": lambda frame, path: path.write_bytes(gzip.compress(frame.write_csv().encode())),
    "parquet": pl.DataFrame.write_parquet,
    "arrow": pl.DataFrame.write_ipc,
    "arrows": pl.DataFrame.write_ipc_stream,
    "jsonl": pl.DataFrame.write_ndjson,
    "xlsx": pl.DataFrame.write_excel,
    "ods": lambda frame, path: frame.to_pandas().to_excel(path, index=False, engine="odf"),
    "dta": lambda frame, path: frame.to_pandas().to_stata(path, write_index=False, version=118),
    "sav": lambda frame, path: pyreadstat.write_sav(frame.to_pandas(), str(path)),
    "xpt": lambda frame, path: pyreadstat.write_xport(frame.to_pandas(), str(path)),
}


def written(kind, folder):
    WRITERS[kind](D, path := folder / f"data.{kind}")
    return path


@pytest.mark.usefixtures("either_way")
@pytest.mark.parametrize("kind", WRITERS)
class TestEachFormat:
    def test_holds_the_table_whatever_its_name(self, kind, tmp_path):
        path = written(kind, tmp_path).rename(tmp_path / "data [1]")
        source = read(path)
        assert source.to_polars().rows() == D.rows()
        close(bh.ols("y ~ x", path).coef, BASELINE, 1e-8)
        assert source.paths == [path]
        number = 3 + kind.startswith(("csv", "xlsx", "ods"))
        assert re.fullmatch(rf"(line|row) {number} of {re.escape(str(path))}", source.locate(2))

    def test_cut_short_is_an_error_that_names_the_file(self, kind, tmp_path):
        path = written(kind, tmp_path)
        path.write_bytes(path.read_bytes()[: -{"dta": 150, "xpt": 900}.get(kind, 13)])
        with pytest.raises(bh.DataError, match=path.name):
            bh.ols("y ~ x", path)


REAL_FILES = [
    ("Auto.csv", "mpg ~ horsepower + weight + factor(origin)", 392, 0.71927934, 42.739958),
    (
        "Consumo_cerveja.csv",
        "`Consumo de cerveja (litros)` ~ `Temperatura Maxima (C)` + `Precipitacao (mm)`"
        " + `Final de Semana`",
        *(365, 0.72262586, 6.4320852),
    ),
    ("hibbs.dat", "vote ~ growth", 16, 0.57984621, 46.247648),
    (
        "SeoulBikeData.csv",
        "`Rented Bike Count` ~ `Temperature(°C)` + `Humidity(%)` + Seasons",
        *(8760, 0.38419367, 1013.7301),
    ),
    ("fbi_ny_2013.xlsx", "`Property crime` ~ Population + Robbery", 348, 0.99654124, 272.33598),
    ("auto.dta", "price ~ mpg + weight + rep78 + foreign", 69, 0.49716136, -6729.5602),
]


@pytest.mark.usefixtures("either_way")
@pytest.mark.parametrize(("name", "formula", "rows", "r_squared", "intercept"), REAL_FILES)
def test_public_files_fit_as_in_statsmodels(name, formula, rows, r_squared, intercept):
    fit = bh.ols(formula, third_party(f"files/{name}"))
    assert fit.nobs == rows
    close([fit.glance()["r_squared"][0], fit.coef["(Intercept)"]], [r_squared, intercept], 1e-7)


def workbook(path, sheets, top=0, left=0):
    with xlsxwriter.Workbook(path, {"default_date_format": "yyyy-mm-dd hh:mm"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for at, row in enumerate(rows):
                sheet.write_row(top + at, left, row)
    return path


@pytest.mark.parametrize(("top", "left"), [(0, 0), (3, 2)])
def test_a_sheet_keeps_its_cells_exactly(top, left, tmp_path):
    cells = [
        (1 / 3, 1e-12, 1.234, date(2024, 1, 2), datetime(2024, 1, 2, 3, 4), time(9), True, "NA"),
        (2 / 3, "?", 2.345, date(2024, 2, 1), datetime(2024, 1, 2), time(9, 30), False, "EU"),
        (1.5, 1 / 7, 3.456, "N/A", None, None, None, "EU"),
    ]
    rows = [["A title"], [], list("abcdefgh"), *cells, [], ["Source: a survey"]]
    source = read(workbook(tmp_path / "book.xlsx", {"data": rows}, top, left), decimal=",")
    expected = [tuple(None if cell in ("?", "N/A") else cell for cell in row) for row in cells]
    for found, wanted in zip(source.to_polars().rows(), expected, strict=True):
        close(found[:3], wanted[:3], 1e-15, 0)
        assert found[3:] == wanted[3:]
    assert source.locate(1).startswith(f"row {top + 5} of")


def test_the_sheet_with_a_table_is_chosen_and_named(tmp_path):
    tables = {
        name: [["y", "x"], *((sign * y, x) for y, x in D[["y", "x"]].rows())]
        for name, sign in (("2023", 1), ("2024", -1))
    }
    path = workbook(tmp_path / "book.xlsx", {"Notes": [["Read me"], ["first"]], **tables})
    assert "Read the sheet '2023'" in read(path).notes[0]
    close(bh.ols("y ~ x", path).coef, BASELINE, 1e-8)
    for sheet in ("2024", 3, "3"):
        close(bh.ols("I(-y) ~ x", read(path, sheet=sheet)).coef, BASELINE, 1e-8)
    with pytest.raises(bh.OptionError, match=r"no sheet 'notes'\. Did you mean 'Notes'"):
        read(path, sheet="notes")


def test_an_unlabelled_row_of_sums_is_left_out(tmp_path, save):
    rows = [["g", "y", "x"], *D[["g", "y", "x"]].rows(), [None, 39, 36]]
    text = "".join(",".join(str(cell or "") for cell in row) + "\n" for row in rows)
    numbers = [row[1:] for row in rows]
    books = [
        workbook(tmp_path / f"{len(each[0])}.xlsx", {"data": each}) for each in (rows, numbers)
    ]
    for path in (*books, save(text)):
        fit = bh.ols("y ~ x", path)
        close(fit.coef, BASELINE, 1e-8)
        assert "sum or mean of the others" in " ".join(str(fit).split())


@pytest.mark.usefixtures("either_way")
@pytest.mark.parametrize("kind", ["dta", "sav"])
def test_value_labels_make_factors_in_the_order_of_their_codes(kind, tmp_path):
    frame = pd.DataFrame({"y": [1.0, 3, 2, 5, 4, 7, 9, 8], "g": [1, 1, 2, 2, 2, 3, 3, 3]})
    frame["age"] = [20, 30, 99, 40, 50, 60, 70, 80]
    labels = {"g": {1: "low", 2: "medium", 3: "high"}, "age": {99: "refused"}}
    path = tmp_path / f"survey.{kind}"
    getattr(pyreadstat, f"write_{kind}")(frame, str(path), variable_value_labels=labels)
    fit = bh.ols("y ~ g", path)
    assert list(fit.coef) == ["(Intercept)", "g[medium]", "g[high]"]
    close(fit.coef, [2, 5 / 3, 6])
    assert "refused" in str(bh.ols("y ~ age", path))
    assert bh.ols("y ~ age", read(path, missing="99")).nobs == 7


@pytest.mark.usefixtures("either_way")
@pytest.mark.parametrize("rows", [1, 3, 100])
def test_parquet_keeps_the_order_of_categories_and_the_unit_of_dates(tmp_path, rows):
    levels, path = ["low", "unused", "medium", "high"], tmp_path / "data.parquet"
    labels = [None, "high", "low", "medium", "low", "medium", "high"]
    y, expected = [0.0, 8, 1, 4, 3, 6, 10], {"(Intercept)": 2, "g[medium]": 3, "g[high]": 7}
    frames = (
        pd.DataFrame({"y": y, "g": pd.Categorical(labels, levels)}).to_parquet,
        pl.DataFrame({"y": y, "g": pl.Series(labels, dtype=pl.Enum(levels))}).write_parquet,
    )
    for write in frames:
        write(path, row_group_size=rows)
        fit = bh.ols("y ~ g", path)
        assert list(fit.coef) == list(expected)
        close(fit.coef, list(expected.values()))
    days = pa.array([86_400_000 * day for day in D["x"].cast(pl.Int64)], pa.date64())
    pq.write_table(pa.table({"y": D["y"].to_numpy(), "x": days}), path, row_group_size=rows)
    close(bh.ols("y ~ x", path).coef, BASELINE, 1e-8)


def test_a_long_survey_is_read_once_and_on_the_columns_used(tmp_path, streaming, monkeypatch):
    monkeypatch.setattr("betahat.sources.files.formats.labelled._CHUNK_ROWS", 3)
    asked, read_dta = [], pyreadstat.read_dta

    def watched(path, **options):
        asked.append(options.get("usecols"))
        return read_dta(path, **options)

    monkeypatch.setattr(pyreadstat, "read_dta", watched)
    close(bh.ols("y ~ x", written("dta", tmp_path), vcov="HC3").coef, BASELINE, 1e-8)
    assert asked == [None, ["y", "x"]]


@pytest.mark.parametrize("version", [114, 118])
def test_both_stata_readers_give_the_same_table(tmp_path, monkeypatch, version):
    path = tmp_path / "data.dta"
    frame = pd.DataFrame(
        {
            "count": pd.array([1, 2, None, -127, 100], "Int8"),
            "single": pd.array([0.1, None, 3, 4, 5], "Float32"),
            "exact": [1e-300, 2, 3, None, -1e300],
            "text": ["a", "", "c", "d", "e"],
            "level": pd.Categorical(["lo", "hi", "lo", "hi", None], ["lo", "hi"]),
            "day": pd.to_datetime(["2024-01-31"] * 5),
        }
    )
    frame.to_stata(path, write_index=False, version=version, convert_dates={"day": "td"})
    expected = read(path).to_polars()
    assert expected["count"].to_list() == [1, 2, None, -127, 100]
    monkeypatch.setattr("betahat.sources.files.formats.labelled._FEWEST_FOR_PANDAS", 0)
    monkeypatch.setattr("betahat.sources.files.formats.labelled._PANDAS_CELLS", 12)
    assert_frame_equal(read(path).to_polars(), expected, check_exact=True)
    D.to_pandas().to_stata(path, write_index=False, version=version)
    path.write_bytes(path.read_bytes()[:-150])
    with pytest.raises(bh.DataError, match=path.name):
        bh.ols("y ~ x", path)


def test_a_missing_reader_is_named(tmp_path, monkeypatch):
    path = written("dta", tmp_path)
    monkeypatch.setitem(sys.modules, "pyreadstat", None)
    with pytest.raises(bh.DataError, match=r"pip install .betahat\[stats-files\]"):
        read(path)


def test_small_files_need_no_pandas(tmp_path):
    paths = [str(written(kind, tmp_path)) for kind in ("csv", "xlsx", "parquet", "dta")]
    script = (
        "import sys; import betahat as bh; bh.ols('y ~ x', sys.argv[3]);"
        "assert 'pandas' not in sys.modules; sys.modules.update(pandas=None);"
        "print([bh.ols('y ~ x', path).nobs for path in sys.argv[1:]])"
    )
    run = subprocess.run([sys.executable, "-c", script, *paths], capture_output=True, text=True)
    assert (run.stdout.strip(), run.stderr) == ("[8, 8, 8, 8]", "")


@pytest.mark.usefixtures("either_way")
def test_json_lines_may_change_type_and_omit_keys(save):
    lines = '{"y": 1, "t": [1]}\n\n{"x": 2.5, "y": 2}\n{"y": "NA", "x": 3}\n'
    source = read(save(lines, "data.jsonl"))
    assert source.to_polars(["y", "x"]).rows() == [(1, None), (2, 2.5), (None, 3)]
    assert source.locate(1).startswith("line 3 ")


@pytest.mark.usefixtures("either_way")
@pytest.mark.parametrize("kind", ["csv", "csv.gz", "parquet", "xlsx"])
def test_standard_input_can_be_read_again(kind, tmp_path, monkeypatch):
    piped = io.TextIOWrapper(io.BytesIO(written(kind, tmp_path).read_bytes()))
    monkeypatch.setattr(sys, "stdin", piped)
    close(bh.ols("y ~ g", "-").coef, [2, 5 / 3, 6])
    assert read("-").locate(0).endswith("of standard input")
    assert not read("-").paths


@pytest.mark.parametrize(
    ("content", "words"),
    [(b"", "is empty"), (b"\n \n", "is empty"), (b"%PDF-1.7", "a PDF"), (b"[[1, 2]]", "JSON")],
)
def test_what_is_no_table_is_called_what_it_is(content, words, save):
    with pytest.raises(bh.DataError, match=words):
        read(save(content))


def test_an_absent_file_suggests_its_neighbour(save):
    with pytest.raises(bh.DataError, match=r"Did you mean 'wages\.csv'"):
        read(save("y\n1\n", "wages.csv").with_name("wage.csv"))


def test_the_representation_shows_columns_and_assumptions(save):
    shown = repr(read(save("y;g;when\n1,5;a;01/02/2024\n2;b;02/03/2024\n")))
    assert "y (number), g (text), when (unclear)" in shown
    assert "semicolons" in shown
