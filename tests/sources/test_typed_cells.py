"""Workbooks and JSON, whose cells declare their own types."""

import json
from datetime import date

import pytest
import xlsxwriter

import betahat as bh

pytestmark = pytest.mark.usefixtures("either_way")


@pytest.fixture
def sheet(tmp_path):
    def write(rows, merges=()):
        with xlsxwriter.Workbook(path := tmp_path / "book.xlsx") as book:
            page = book.add_worksheet()
            for at, row in enumerate(rows):
                page.write_row(at, 0, row)
            for cells, value in merges:
                page.merge_range(cells, value)
        return path

    return write


@pytest.mark.parametrize("options", [{}, {"decimal": ","}])
@pytest.mark.parametrize(("typed", "value"), [("1,5", 1.5), ("NA", None), (" 2.5", 2.5)])
@pytest.mark.parametrize("kind", ["xlsx", "json", "lines"])
def test_a_numeric_cell_keeps_its_value_beside_text(kind, typed, value, options, sheet, save):
    numbers = [1.234, -2.345, 950.0, 1 / 3, 1e-20]
    cells = [*numbers, typed, 3.456]
    rows = [{"v": cell, "g": "a", "t": True} for cell in cells]
    if kind == "xlsx":
        path = sheet([["v", "k"], *([cell, "0,5"] for cell in cells)])
    else:
        path = save(json.dumps(rows) if kind == "json" else "\n".join(map(json.dumps, rows)))
    assert bh.read(path, **options).to_polars()["v"].to_list() == [*numbers, value, 3.456]


def test_a_stray_cell_is_named_and_can_be_declared_missing(sheet):
    path = sheet([["y", "x"], [1, 1.234], [2, 2.345], [4, "lost"], [3, 3.456], [5, 4.567]])
    with pytest.raises(bh.DataError, match="'lost' in row 4"):
        bh.ols("y ~ x", path)
    found = bh.read(path, missing="lost", decimal=",").to_polars()["x"]
    assert found.to_list() == [1.234, 2.345, None, 3.456, 4.567]


def test_numbers_among_categories_are_labelled_as_typed(sheet):
    path = sheet([["y", "dose"], [1, 0.5], [2, 1], [4, "placebo"]])
    assert bh.read(path).to_polars()["dose"].to_list() == ["0.5", "1", "placebo"]


def test_merged_cells_repeat_their_value(sheet):
    rows = [[], [None, "Scores"], [None, "y", "x"], [None, 1, 2], [None, 3, 4], [], [None, 6, 8]]
    merges = [("A1:C1", "A title"), ("A2:A3", "g"), ("A4:A5", "a"), ("A6:A7", "b"), ("B6:C6", 5)]
    frame = bh.read(sheet(rows, [*merges, ("A8:C8", "Source: a survey")])).to_polars()
    assert frame.columns == ["g", "y", "x"]
    assert frame.rows() == [("a", 1, 2), ("a", 3, 4), ("b", 5, 5), ("b", 6, 8)]


def test_notes_under_the_columns_of_a_sheet_are_skipped(sheet):
    rows = [[2001, 1, 2.1], [2002, 2, 2.9], [2003, 3, 4.2]]
    path = sheet([["t", "x", "y"], *rows, [None, "x is a first-day value", "y is an estimate"]])
    assert bh.read(path).to_polars().rows() == list(map(tuple, rows))


def test_a_sheet_takes_the_options_for_layout(sheet):
    path = sheet([["y", "x"], [1, 2], [3, 5], [4, 4], [], ["Annual figures"], ["y", "x"], [7, 9]])
    with pytest.raises(bh.DataError, match=r"row 7 .*last_row=6"):
        bh.read(path).to_polars(["x"])
    assert bh.read(path, last_row=6).to_polars().rows() == [(1, 2), (3, 5), (4, 4)]
    assert bh.read(path, skip_rows=6).to_polars().rows() == [(7, 9)]
    assert bh.read(path, header=False, skip_rows=7).to_polars().columns == ["V1", "V2"]


ROWS = [{"y": 1.5, "t": "2024-01-31"}, {"y": float("nan"), "t": None}, {"y": 2, "t": "2024-02-01"}]
COLUMNS = {name: [row[name] for row in ROWS] for name in ROWS[0]}


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(ROWS),
        json.dumps(ROWS, indent=1),
        json.dumps({"count": 3, "data": ROWS}),
        json.dumps(COLUMNS, indent=1),
        json.dumps({name: dict(enumerate(cells)) for name, cells in COLUMNS.items()}),
        "\n".join(map(json.dumps, ROWS)),
    ],
    ids=["array", "indented", "wrapped", "columns", "pandas", "lines"],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_each_shape_of_json_gives_the_table(text, encoding, save):
    frame = bh.read(save(text, encoding=encoding)).to_polars()
    assert frame.rows() == [(1.5, date(2024, 1, 31)), (None, None), (2, date(2024, 2, 1))]


def test_json_constants_within_text_are_unchanged(save):
    rows = [{"g": 'a ":NaN," -Infinity \\', "y": -float("inf")}, {"g": float("nan"), "y": -1.5}]
    frame = bh.read(save("\n".join(map(json.dumps, rows)))).to_polars()
    assert frame.rows() == [(rows[0]["g"], -float("inf")), (None, -1.5)]


def test_json_under_a_comment_is_not_taken_for_csv(save):
    with pytest.raises(bh.DataError, match="line 1 column 1"):
        bh.read(save('// an export\n{"y": 1, "x": 2}\n{"y": 2, "x": 3}\n'))
