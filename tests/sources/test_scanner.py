import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import betahat as bh
from betahat.sources.files.text import masks
from betahat.sources.files.text.scanner import scan
from betahat.sources.files.values.spelling import PlainNumbers

POINT, CODES = PlainNumbers(".", None, False), PlainNumbers(".", "?", True)


@pytest.fixture
def scanning(streaming, monkeypatch):
    monkeypatch.setattr("betahat.sources.files.text.delimited.SCANNED_FROM_FIELDS", 0)


def scanned(cells, how=POINT):
    found = scan("".join(f"a;{cell}\n" for cell in cells).encode(), ";", 2, [1], {1: how})
    return found and found.numbers[1].to_numpy()


def test_numbers_have_the_bits_that_python_gives():
    random = np.random.default_rng(1)
    values = random.normal(size=4_000) * 10.0 ** random.integers(-6, 7, 4_000)
    forms = ["{:.15g}", "{:.3f}", "{:.0f}", "{:.8E}"]
    cells = [forms[at % 4].format(value) for at, value in enumerate(values)]
    cells += ["-0", ".5", "5.", "1e22", "1e-22", "9007199254740991", "0.000000000000000001"]
    expected = np.array([float(cell) for cell in cells]).tobytes()
    assert scanned(cells).tobytes() == expected
    assert scanned(f'"{cell}"\r' for cell in cells).tobytes() == expected
    commas = [cell.replace(".", ",") for cell in cells]
    assert scanned(commas, PlainNumbers(",", None, False)).tobytes() == expected


def test_whole_numbers_of_every_length():
    random = np.random.default_rng(4)
    values = random.integers(-(10**12), 10**12, 2_000) // 10 ** random.integers(0, 13, 2_000)
    assert scanned(values, CODES).tolist() == values.tolist()
    assert scanned([5, 0, 99999999, "12.5", "3e2"], CODES).tolist() == [5, 0, 99999999, 12.5, 300]
    for stray in ("12:", "/12", "1é", "1-2", "--1", "-"):
        assert scanned([1, 2, 3, stray], CODES) is None


@pytest.mark.parametrize(
    "cell",
    [
        *("9007199254740993", "1e23", "1e-23", "1e", "e5", "-", "1.2.3", "1,5", " 1", "1 ", "007"),
        *("1" * 400, "1e" + "9" * 400, "NAN?", "1;2", '"1', '"1\n2"', '1""'),
    ],
    ids=lambda cell: cell[:20],
)
def test_gives_up_at_anything_unusual(cell):
    assert scanned(["1", cell, "2"], CODES) is None


def test_blanks_and_markers_are_missing():
    assert np.isnan(scanned(["", "NA", "?", '""', "\r", '"?"'], CODES)).all()


def test_a_long_line_does_not_make_up_for_a_short_one():
    assert scan(b"1,2\n3\n4,5,6\n", ",", 2, [0], {0: POINT}) is None


def test_quotes_are_followed_across_words():
    data = bytes(np.random.default_rng(2).choice(list(b'"abcdefgh'), 1_000).tolist())
    expected = [data[: at + 1].count(b'"') % 2 == 0 for at in range(len(data))]
    assert masks.is_marked(masks.unquoted(data), np.arange(len(data))).tolist() == expected


def table(rows=600):
    random = np.random.default_rng(3)
    labels = ["plain", "with, comma", 'a "quote"', "x^", "#1", "é"]
    frame = pl.DataFrame(
        {
            "label": random.choice(labels, rows),
            "y": random.normal(size=rows).round(5),
            "unused": random.choice(labels, rows),
            "long": random.normal(size=rows),
            "k": random.integers(0, 9, rows),
        }
    )
    gaps = {name: pl.Series(random.random(rows) > 0.05) for name in ("label", "y", "k")}
    return frame.with_columns(pl.when(kept).then(name) for name, kept in gaps.items())


@pytest.mark.parametrize(
    "style",
    [
        {},
        {"line_terminator": "\r\n", "quote_style": "always"},
        {"null_value": "NA", "quote_style": "non_numeric"},
        {"separator": ";", "decimal_comma": True},
    ],
)
def test_files_are_read_as_they_were_written(scanning, save, style):
    names = ["k", "label", "long", "y"]
    read = bh.read(save(table().write_csv(**style))).to_polars(names)
    assert_frame_equal(read, table().select(names), check_dtypes=False, check_exact=True)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ long + factor(k)", {}),
        ("y ~ long + label", {"cluster": "k"}),
        ("y ~ long", {"where": "k > 3"}),
        ("y ~ long", {"where": "k != 3"}),
        ("y ~ long | k", {}),
    ],
)
def test_gaps_are_missing_in_every_role(scanning, save, formula, options):
    fit, expected = (
        bh.ols(formula, data, **options) for data in (save(table().write_csv()), table())
    )
    assert_frame_equal(fit.tidy(), expected.tidy(), rel_tol=1e-9)


def test_faults_keep_their_lines(scanning, save):
    lines = table().write_csv().splitlines()
    lines[400] += ",1"
    with pytest.raises(bh.DataError, match=r"Line 401 .* has 6 fields"):
        bh.ols("y ~ k", save("\n".join(lines)))


@pytest.mark.parametrize("fields", [0, 10**9], ids=["scanned", "parsed"])
@pytest.mark.parametrize(
    ("line", "outcome"),
    [
        (' "a,7",1,2', ("a,7", "1", 2)),
        ('a,  "b,7",2', ("a", "b,7", 2)),
        ('a,  "b",2', ("a", "b", 2)),
        ('2" x 4",b,2', ('2" x 4"', "b", 2)),
        ('2",4",7,2', None),
    ],
)
def test_quotes_within_fields_shift_no_column(streaming, monkeypatch, save, fields, line, outcome):
    monkeypatch.setattr("betahat.sources.files.text.delimited.SCANNED_FROM_FIELDS", fields)
    rows = [f"p,q,{at % 9}" for at in range(400)]
    path = save("\n".join(["u,v,k", *rows, line, *rows]))
    if outcome is None:
        with pytest.raises(bh.DataError, match=r"Line 402 .* has 4 fields"):
            bh.read(path).to_polars(["k"])
    else:
        assert bh.read(path).to_polars(["k"])["k"][400] == 2
        assert bh.read(path).to_polars().row(400) == outcome
