import bz2
import csv
import gzip
import io
import lzma
import re
import sys
import tarfile
import zipfile
from contextlib import suppress

import numpy as np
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


def tarred(mode, *names):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=mode) as archive:
        for name in names:
            member = tarfile.TarInfo(name)
            member.size = len(CLEAN.encode())
            archive.addfile(member, io.BytesIO(CLEAN.encode()))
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
    "tar": tarred("w", "data.csv"),
    "tar.gz": tarred("w:gz", "./._data.csv", "./data.csv"),
    "tar.xz": tarred("w:xz", "data.csv"),
    "comments over aligned names": "# made by hand\n" + CLEAN.replace(",", " "),
    "comments over a NumPy header": "# made by hand\n# " + CLEAN.replace(",", " "),
    "stray tabs": CLEAN.replace(",", "\t ", 4).replace(",", "  "),
    "ruled names": f"{HEADER}\n---,---,---\n{BODY}".replace(",", "  "),
    "short units": f"A station\n{HEADER}\nkg\n{BODY}".replace(",", "  "),
    "survey labels": f'{HEADER}\nYour score,How many?,Group\n"{{""Id"":1}}",Q2,Q3\n{BODY}',
    "titles with commas": "Heights, by group\nOslo, 2024\n" + CLEAN.replace(",", ";"),
    "notes under columns": CLEAN + "y is an estimate,x is in days,\n",
    "total and mean": CLEAN + "17.5,15,Total\n3.5,3,Mean\n",
    "padding after a total": CLEAN + "17.5,15,Total\n" + ",,\n" * 300,
    "unlabelled sums": CLEAN + "\n17.5,15,\n",
    "sums with decimal commas": (CLEAN + "17.5,15,\n").replace(",", ";").replace(".", ","),
    "mean": CLEAN + "3.5,3,Average\n",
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
        ("x,y\n<1,<2\n3,4\n5,6\n", ["x", "y"], [("<1", "<2"), ("3", "4"), ("5", "6")]),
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
        {"last_row": 0},
        {"header": "no"},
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


def test_an_archive_of_two_tables_is_refused(save):
    with pytest.raises(bh.DataError, match="archive of one file"):
        bh.ols("y ~ x", save(tarred("w:gz", "a.csv", "b.csv")))


@pytest.mark.parametrize(
    "cells",
    [
        ["EU,NA,APAC", "NA", "a\nNA\nb"],
        ["C:\\data\\", "a\\,b", "x\\ty"],
        ["'tis", "'80s'", "dogs'"],
        ["a;b", "c;d", "e;f"],
    ],
)
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_NONNUMERIC])
def test_text_is_unchanged_whatever_signs_it_holds(cells, quoting, save):
    buffer = io.StringIO()
    csv.writer(buffer, quoting=quoting).writerows([("g", "y"), *((cell, 1) for cell in cells)])
    found = read(save(buffer.getvalue())).to_polars()["g"]
    assert found.to_list() == [cell.replace("\n", " ") for cell in cells]


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp1251", ["город", "Москва", "Казань"]),
        ("cp1253", ["πόλη", "Αθήνα", "Πάτρα"]),
        ("cp932", ["名前", "東京", "大阪"]),
        ("gbk", ["城市", "北京", "上海"]),
        ("cp1252", ["Größe", "São João", "ação"]),
    ],
)
def test_legacy_encodings_are_found(encoding, words, save):
    frame = read(save("{},y\n{},1\n{},2\n".format(*words), encoding=encoding)).to_polars()
    assert [frame.columns[0], *frame.to_series()] == words


@pytest.mark.parametrize(
    ("top", "options"),
    [
        ("", {}),
        ("", {"header": False}),
        ("# A station\n# Please cite us\n# Monthly means of daily data\n", {}),
        ("# y x g\n", {"header": False}),
        ("Readings from a station\n", {"header": False}),
        ("Please cite us\n", {"skip_rows": 1}),
    ],
)
def test_a_table_without_names_keeps_its_first_row(top, options, save):
    frame = read(save(top + BODY.replace(",", " ")), **options).to_polars()
    assert (frame.columns, frame.rows()) == (["V1", "V2", "V3"], ROWS)


def test_header_says_what_a_doubtful_first_row_is(save):
    assert read(save("a,1\nb,2\n"), header=False).to_polars().rows() == [("a", 1), ("b", 2)]
    assert read(save("1,2\n3,4\n"), header=True).to_polars().columns == ["1", "2"]
    assert read(save("2019,2020\n3,4\n")).to_polars().columns == ["2019", "2020"]


def advised_options(error):
    """The first option that a message gives, as a user would copy it."""
    name, value = re.search(r"(\w+)=(\d+) in bh\.read", str(error)).groups()
    return {name: int(value)}


@pytest.mark.parametrize("pack", [str.encode, lambda text: gzip.compress(text.encode())])
@pytest.mark.parametrize(
    ("below", "words"),
    [
        ("\n Annual figures\ny,x,g\n36,44,a\n30,41,b\n", "Line 8 .*Annual figures.*another table"),
        ("\ny,x,g\n36,44,a\n30,41,b\n", "in line 8 .*second table"),
        ("\nu,v\n36,44\n30,41\n", "Line 8 .*another table"),
        ("7,1", "Line 7 .*cut short"),
    ],
)
def test_the_option_in_a_message_reads_the_table(below, words, pack, save):
    path = save(pack(CLEAN + below))
    with pytest.raises(bh.DataError, match=words) as error:
        bh.ols("y ~ x", path)
    assert read(path, **advised_options(error.value)).to_polars().rows() == ROWS


def test_a_title_taken_for_names_is_undone_by_the_option_in_the_message(save):
    path = save("Readings from a hilltop station\n" + BODY.replace(",", " "))
    with pytest.raises(bh.DataError, match="Line 2 ") as error:
        read(path).to_polars()
    assert read(path, **advised_options(error.value)).to_polars().rows() == ROWS


def test_one_column_of_decimal_commas_is_read_by_the_option_in_the_message(save):
    path = save("y\n1,5\n2,25\n4,5\n")
    with pytest.raises(bh.DataError, match='separator=";"'):
        read(path).to_polars()
    assert read(path, separator=";").to_polars()["y"].to_list() == [1.5, 2.25, 4.5]


def test_last_row_keeps_a_row_that_looks_like_a_total(save):
    assert read(save(CLEAN + "17.5,15,Total\n"), last_row=7).to_polars().height == 6


@pytest.mark.parametrize("pack", [str.encode, lambda text: gzip.compress(text.encode(), 1)])
@pytest.mark.parametrize("form", ["{:.3f}", '"{:,.2f}"'])
def test_a_row_of_sums_is_left_out_of_a_long_file(form, pack, save, monkeypatch):
    monkeypatch.setattr("betahat.sources.files.text.blocks.BLOCK_BYTES", 50_000)
    values = np.random.default_rng(0).normal([5, 0], 1, (8_000, 2))

    def file(last):
        lines = (
            f"{at}," + ",".join(map(form.format, row)) for at, row in enumerate([*values, last])
        )
        return save(pack("id,y,x\n" + "\n".join(lines)))

    assert bh.ols("y ~ x", file(values.sum(axis=0))).nobs == 8_000
    assert bh.ols("y ~ x", file(values.sum(axis=0) / 2)).nobs == 8_001


def test_a_series_that_doubles_is_no_sum(save):
    text = "y,x\n" + "".join(f"{3 * 2**at},{2**at}\n" for at in range(16))
    assert read(save(text)).to_polars().height == 16


def test_a_plain_file_needs_no_detector(save, monkeypatch):
    monkeypatch.setitem(sys.modules, "chardet", None)
    assert read(save(CLEAN)).to_polars().rows() == ROWS


@pytest.mark.parametrize("separator", [" ", ",", "\t"])
@pytest.mark.parametrize("label", ['say "hi" twice', '5" pipe', 'pipe of 5"', '"a", b', 'x\\y "z"'])
def test_quotes_that_r_escapes_with_a_backslash(save, either_way, separator, label):
    labels = ["plain", label, "other"] * 101
    written = (each.replace('"', '\\"') for each in labels)
    rows = [f'"{at}"{separator}"{each}"{separator}{at}.5\n' for at, each in enumerate(written, 1)]
    found = bh.read(save(f'"g"{separator}"y"\n' + "".join(rows))).to_polars()
    assert found["g"].to_list() == labels
    assert found["y"].to_list() == [at + 1.5 for at in range(303)]


def test_a_backslash_before_a_closing_or_doubled_quote_is_text(save):
    found = bh.read(save('"g","y"\n"C:\\dir\\",1\n"a\\""b",2\n"D:\\",3\n')).to_polars()
    assert found["g"].to_list() == ["C:\\dir\\", 'a\\"b', "D:\\"]
