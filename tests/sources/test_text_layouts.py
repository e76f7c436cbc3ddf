import bz2
import csv
import gzip
import io
import lzma
import zipfile
from contextlib import suppress

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

import betahat as bh
from betahat.api.reading import read
from tests.support import D, close

pytestmark = pytest.mark.usefixtures("either_way")

CLEAN = "y,x,g\n1.5,1,a\n3.25,2,b\n2.5,3,a\n5.5,4,Île\n4.75,5,b\n"
ROWS = [(1.5, 1, "a"), (3.25, 2, "b"), (2.5, 3, "a"), (5.5, 4, "Île"), (4.75, 5, "b")]
HEADER, BODY = CLEAN.split("\n", 1)


def quote_all(text):
    return "".join('"' + line.replace(",", '","') + '"\n' for line in text.splitlines())


def zipped(data):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("data.csv", data)
    return buffer.getvalue()


FORMS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "single spaces": CLEAN.replace(",", " "),
    "aligned": "".join(f"{y:>7}{x:>5}   {g:<5}\n" for y, x, g in ["yxg", *ROWS]),
    "NumPy header": "# " + CLEAN.replace(",", " "),
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "doubled CR": CLEAN.replace("\n", "\r\r\n"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "no final line end": CLEAN.rstrip(),
    "blank lines": "\n" + CLEAN.replace("a\n", "a\n\n  \n") + "\n\n",
    "comments": "# made by hand\n" + CLEAN.replace("a\n", "a\n# checked\n"),
    "title": "Table 1\nHeights, by group\n\n" + CLEAN,
    "padded title": "Table 1,,\n,,\n" + CLEAN,
    "metadata": "Exported by,Ann\nRows,5\n\n" + CLEAN,
    "group names": "Outcome,Inputs,\n" + CLEAN,
    "units": f"{HEADER}\nkg,cm,\n{BODY}",
    "footnotes": CLEAN + "\n* provisional\nSource: a survey, 2024\n",
    "padded footnote": CLEAN + "1 The figures are rounded.,,\n,,\n",
    "total": CLEAN + "17.5,15,Total\n",
    "quoted": quote_all(CLEAN),
    "spaces around": CLEAN.replace(",", " , "),
    "spaces before quotes": quote_all(CLEAN).replace(",", ", "),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separator on rows": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "empty first column": "".join(f",{line}\n" for line in CLEAN.splitlines()),
    "decomposed accent": CLEAN.replace("Î", "I\u0302"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "Windows": CLEAN.encode("cp1252"),
    "gzip": gzip.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode("utf-16")),
    "zip": zipped(CLEAN),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_clean_table(form, save):
    frame = read(save(FORMS[form])).to_polars()
    assert (frame.columns, frame.rows()) == (["y", "x", "g"], ROWS)


def test_only_assumptions_are_noted(save):
    assert "Note" not in str(bh.ols("y ~ g", save(CLEAN)))
    text = "Größen\n\ny;x;z\n1,5;1;?\n3,25;2;1\n2,5;3;2\n4;4;1\nSource: a survey\n"
    summary = " ".join(str(bh.ols("y ~ x", save(text, encoding="cp1252"))).split())
    for words in ("cp1252", "semicolons", "1 row above", "1 row of notes", "'1,5' in 'y' as 1.5"):
        assert words in summary
    assert "'z'" not in summary


@pytest.mark.parametrize(
    "text",
    [
        '"","y","x"\n' + "".join(f'"{x}",{y},{x}\n' for y, x in D[["y", "x"]].rows()),
        '"y" "x"\n' + "".join(f'"{x}" {y} {x}\n' for y, x in D[["y", "x"]].rows()),
        "y\tx\n" + "".join(f"{x}\t{y}\t{x}\n" for y, x in D[["y", "x"]].rows()),
        ",y,x\n" + "".join(f"{x},{y},{x}\n" for y, x in D[["y", "x"]].rows()),
        "Unnamed: 0,y,x\n" + "".join(f"{x},{y},{x}\n" for y, x in D[["y", "x"]].rows()),
    ],
    ids=["write.csv", "write.table", "unquoted write.table", "pandas", "pandas twice"],
)
def test_row_names_label_rows_and_are_no_regressor(text, save):
    source = read(save(text))
    assert list(source.names) == ["y", "x"]
    close(bh.ols("y ~ .", source).coef, [-0.107142857, 1.107142857], 1e-8)
    assert source.to_polars([source.label_column]).to_series().to_list() == list("12345678")


def test_a_bare_na_is_missing_only_where_text_is_quoted(save):
    from_r = read(save('"y","g"\n1,"EU"\n2,NA\n3,"NA"\nNA,"EU"\n')).to_polars()
    assert from_r.rows() == [(1, "EU"), (2, None), (3, "NA"), (None, "EU")]
    plain = read(save("y,g\n1.5,EU\nNA,NA\n3.5,None\n")).to_polars()
    assert plain.rows() == [(1.5, "EU"), (None, "NA"), (3.5, "None")]


def test_names_lose_line_breaks_and_repeats_are_told_apart(save):
    path = save('"Violent\ncrime", x ,x,,^z$\n1,2,3,4,5\n2,4,1,7,6\n4,5,9,1,6\n')
    assert read(path).to_polars().columns == ["Violent crime", "x_1", "x_2", "column_4", "^z$"]
    with pytest.raises(bh.DataError, match=r"Several columns .* 'x_1' and 'x_2'"):
        bh.ols("`Violent crime` ~ x", path)


@pytest.mark.parametrize(
    ("text", "names", "rows"),
    [
        ("1,2\n3,4\n", ["V1", "V2"], [(1, 2), (3, 4)]),
        (
            "land,2019,2020\nA,1,2\nB,NA,NA\n",
            ["land", "2019", "2020"],
            [("A", 1, 2), ("B", None, None)],
        ),
        ("my x\n1\n2\n", ["my x"], [(1,), (2,)]),
        ("x\n1\n\n3\n", ["x"], [(1,), (None,), (3,)]),
        ("x,y\n1,2\n,\n3,4\n", ["x", "y"], [(1, 2), (None, None), (3, 4)]),
        ("g,h\na,u\nb,v\n", ["g", "h"], [("a", "u"), ("b", "v")]),
        ("g,y\nTotal,1\nMen,2\nTotal,3\n", ["g", "y"], [("Total", 1), ("Men", 2), ("Total", 3)]),
        ("g,y\na,1\nb,2\nNew York,\n", ["g", "y"], [("a", 1), ("b", 2), ("New York", None)]),
        ("g,y\nx^2,1\nb,2\n", ["g", "y"], [("x^2", 1), ("b", 2)]),
        (
            'g,y\n5" nail,1\nb,2\n6" nail,3\n',
            ["g", "y"],
            [('5" nail', 1), ("b", 2), ('6" nail', 3)],
        ),
        ("x,y\nNA,NA\n1,2\n3,4\n", ["x", "y"], [(None, None), (1, 2), (3, 4)]),
        ("x,y,\n1,2,note\n3,4,\n", ["x", "y", "column_3"], [(1, 2, "note"), (3, 4, None)]),
        ("city\nNew York\nSan Jose\n", ["city"], [("New York",), ("San Jose",)]),
        ("x,y\n", ["x", "y"], []),
    ],
)
def test_data_is_not_mistaken_for_decoration(text, names, rows, save):
    frame = read(save(text)).to_polars()
    assert (frame.columns, frame.rows()) == (names, rows)


@pytest.mark.parametrize("formula", ["y ~ x", "y ~ x + z"])
@pytest.mark.parametrize(
    ("bad", "problem"),
    [
        ("7,1,234,5\n8,8,8\n", "has 4 fields"),
        ("7,1\n8,8,8,8\n", "has 2 fields"),
        ("7,1", "has 2 fields"),
        ('7,1,"a\n8,8,8\n9,9,"b\n', "opens a quotation"),
        ('7,1,"cut\nshort', "opens a quotation"),
    ],
)
def test_a_broken_row_is_named_whichever_columns_are_used(formula, bad, problem, save):
    path = save("y,x,z\n" + "".join(f"{at}.5,{at % 7}.5,{at % 5}.5\n" for at in range(300)) + bad)
    with pytest.raises(bh.DataError, match=f"Line 302 of .*{path.name} {problem}"):
        bh.ols(formula, path)


def test_unquoted_thousands_are_not_taken_for_row_names(save):
    with pytest.raises(bh.DataError, match=r"Line 2 .* has 3 fields"):
        read(save("y,x\n1,234,2\n2,500,3\n3,100,4\n")).to_polars()


def test_a_very_long_cell_is_read(save):
    assert read(save(f'y,t\n1,"{"a" * 200_000}"\n\n2,b\n')).to_polars(["y"]).rows() == [(1,), (2,)]


def test_rows_are_located_by_their_line_in_the_file(save):
    rows = "".join(f'{at},"two\nlines"\n\n' for at in range(200))
    source = read(save("A title\n\ny,g\n" + rows, "lines.csv"))
    for row in (150, 0, 199):
        assert source.locate(row) == f"line {4 + 3 * row} of {source.paths[0]}"


def test_options_override_what_would_be_found(save):
    path = save("a;b;c\n1;2;3\nдля:x\n1.234:-99\n2.500:4\n", encoding="cp1251")
    options = {"separator": ":", "decimal": ",", "encoding": "cp1251", "missing": -99}
    frame = read(path, skip_rows=2, **options).to_polars()
    assert frame.to_dict(as_series=False) == {"для": [1234, 2500], "x": [None, 4]}


@pytest.mark.parametrize(
    "options",
    [
        {"sep": ";"},
        {"separator": ";;"},
        {"decimal": "comma"},
        {"encoding": "klingon"},
        {"encoding": "hex"},
        {"skip_rows": -1},
        {"dates": "dym"},
        {"sheet": 1},
        {"missing": [None]},
        {"text": "absent"},
    ],
)
def test_bad_options_are_named(options, save):
    with pytest.raises(bh.OptionError, match=next(iter(options))):
        read(save(CLEAN), **options)


def test_a_wrong_encoding_fails_only_the_columns_that_it_touches(save):
    path = save(CLEAN, encoding="cp1252")
    assert bh.ols("y ~ x", read(path, encoding="utf-8")).nobs == 5
    with pytest.raises(bh.DataError, match=r"'g' .* line 5 .*encoding"):
        bh.ols("y ~ g", read(path, encoding="utf-8"))


FIXTURES = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
LABELS = st.text('ab ,;"\n', max_size=8).map(lambda text: f"k{text}k")


@FIXTURES
@given(st.lists(st.tuples(st.floats(-1e9, 1e9), LABELS, st.integers(-99, 99)), min_size=1))
def test_what_the_csv_module_writes_is_read_back(save, rows):
    rows = rows * 30
    buffer = io.StringIO()
    csv.writer(buffer).writerows([("y", "g", "k"), *rows])
    source = read(save(buffer.getvalue()), separator=",", decimal=".")
    expected = [(y, " ".join(g.split()), k) for y, g, k in rows]
    assert source.to_polars().rows() == expected
    assert source.to_polars(["k"]).to_series().to_list() == [k for _, _, k in rows]


@FIXTURES
@given(st.lists(st.sampled_from([*b'12.,;"\n\n\r \t\0-/aNA#\xe9{', 0xFF])).map(bytes))
@example(content=b" ")
def test_any_bytes_give_a_table_or_an_error_of_ours(save, content):
    with suppress(bh.DataError):
        assert read(save(content)).to_polars().height <= len(content.splitlines())
