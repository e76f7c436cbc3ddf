import os

import numpy as np
import pandas as pd
import polars as pl
import pytest

import betahat as bh
from betahat.api.reading import read
from betahat.sources.opening import open_source
from tests.support import D, close

ROWS = 900
RANDOM = np.random.default_rng(7)
TABLE = pl.DataFrame(
    {
        "y": RANDOM.normal(size=ROWS),
        "x": RANDOM.normal(size=ROWS),
        "g": ["a"] * 500 + ["b"] * 397 + ["late"] * 3,
        "row": range(ROWS),
    }
)
DESIGN = np.column_stack([np.ones(ROWS), TABLE["x"], TABLE["g"] == "b", TABLE["g"] == "late"])
EXPECTED = np.linalg.lstsq(DESIGN, TABLE["y"].to_numpy())[0]


def write_parts(folder, kind):
    """Twelve parts, of which one is empty and every second has its columns reversed."""
    folder.mkdir(exist_ok=True)
    parts = [*TABLE.iter_slices(85)]
    parts.insert(3, TABLE.clear())
    for at, part in enumerate(parts):
        ordered = part.select(part.columns[:: -1 if at % 2 else 1])
        getattr(ordered, f"write_{kind}")(folder / f"part-{at}.{kind}")
    (folder / "_SUCCESS").touch()
    return folder


@pytest.fixture(params=["held", "streamed", "cluster"])
def opened(request, monkeypatch):
    """Opens paths in each of the three ways that files are read."""
    if request.param != "held":
        request.getfixturevalue("streaming")
    client = request.getfixturevalue("client") if request.param == "cluster" else None
    return lambda paths: open_source(paths, scheduler=client)


@pytest.mark.parametrize("kind", ["csv", "parquet", "ipc"])
def test_parts_are_one_table_in_their_natural_order(kind, tmp_path, opened):
    folder = write_parts(tmp_path / "parts", kind)
    listed = [folder / f"part-{at}.{kind}" for at in range(12)]
    for paths in (folder, f"{folder}/*", listed):
        source = opened(paths)
        assert source.paths == listed
    close(bh.ols("y ~ x + g", source).coef, EXPECTED)
    numbers = source.reduce(
        ["row"],
        lambda batch: [(batch.start, batch.size, batch.columns["row"][0])] * bool(batch.size),
        50,
    )
    assert all(start == first for start, _, first in numbers)
    assert [start for start, _, _ in numbers] == [0, *np.cumsum([n for _, n, _ in numbers])[:-1]]
    assert source.to_polars().rows() == TABLE.rows()
    assert source.locate(86).endswith(f" {3 if kind == 'csv' else 2} of {listed[1]}")


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_folder_names_are_columns(kind, tmp_path, opened):
    for (g, c), part in D.partition_by("g", "c", as_dict=True, include_key=False).items():
        (folder := tmp_path / f"g={g}%2F/c={c}").mkdir(parents=True)
        getattr(part, f"write_{kind}")(folder / f"0.{kind}")
    source = opened(tmp_path)
    assert source.kind("c") == "number"
    fit = bh.ols("y ~ g", source)
    assert list(fit.coef) == ["(Intercept)", "g[b/]", "g[c/]"]
    close(fit.coef, [2, 5 / 3, 6])


def test_parts_may_store_a_column_in_different_types(tmp_path, opened):
    pl.DataFrame({"x": [1, 2], "g": ["a", "b"], "k": [1, 2]}).write_parquet(tmp_path / "0.parquet")
    second = pl.DataFrame({"x": [2.5], "g": pl.Series(["c"], dtype=pl.Categorical), "k": ["z"]})
    second.with_columns(extra=1).write_parquet(tmp_path / "1.parquet")
    source = opened(tmp_path)
    assert source.to_polars(["x", "g"]).rows() == [(1, "a"), (2, "b"), (2.5, "c")]
    with pytest.raises(
        bh.DataError, match=r"'k' is Int64 in .*0.parquet and String in .*1.parquet"
    ):
        source.kind("k")
    with pytest.raises(bh.DataError, match=r"0\.parquet has no column 'extra'"):
        source.kind("extra")


def test_a_corrupt_page_names_its_part(tmp_path, opened):
    path = write_parts(tmp_path, "parquet") / "part-8.parquet"
    content = path.read_bytes()
    path.write_bytes(content[:4] + bytes(200) + content[204:])
    with pytest.raises(bh.DataError, match=r"Cannot read .*part-8\.parquet"):
        bh.ols("y ~ x", opened(tmp_path))


def test_a_bad_value_names_its_part_and_line(tmp_path, opened):
    path = write_parts(tmp_path, "csv") / "part-8.csv"
    path.write_text(path.read_text() + "inf,1,a,0\n")
    with pytest.raises(bh.DataError, match=r"'y' is infinite in line 87 of .*part-8\.csv"):
        bh.ols("y ~ x", opened(tmp_path))


@pytest.mark.usefixtures("streaming")
@pytest.mark.parametrize("kind", ["csv", "parquet"])
@pytest.mark.parametrize("change", ["has changed", "has gone"])
def test_a_file_that_changes_between_passes_is_named(kind, change, tmp_path):
    path = write_parts(tmp_path, kind) / f"part-8.{kind}"
    source = read(tmp_path)
    assert source.reduce(["y"], lambda batch: batch.size, 100) == ROWS
    if change == "has gone":
        path.unlink()
    else:
        getattr(TABLE.head(5), f"write_{kind}")(path)
    with pytest.raises(bh.DataError, match=f"part-8.{kind} {change}"):
        source.reduce(["y"], lambda batch: batch.size, 100)


@pytest.mark.usefixtures("streaming")
def test_a_file_that_grows_during_a_pass_is_refused(tmp_path):
    TABLE.write_csv(path := tmp_path / "log.csv")

    def grow(batch):
        if not batch.start:
            with path.open("a") as file:
                file.write("1.5,2")
        return batch.size

    with pytest.raises(bh.DataError, match=r"log\.csv has changed"):
        open_source(path, threads=1).reduce(["y"], grow, 100)


def test_a_small_file_is_read_once(tmp_path):
    TABLE.write_csv(path := tmp_path / "small.csv")
    source = read(path)
    os.remove(path)
    close(bh.ols("y ~ x + g", source).coef, EXPECTED)


@pytest.mark.usefixtures("streaming")
def test_a_pass_reads_only_a_few_blocks_ahead(tmp_path, monkeypatch):
    from betahat.sources.files.text.delimited import DelimitedTable

    pl.concat([TABLE] * 5).write_csv(path := tmp_path / "long.csv")
    source, split, parsed = open_source(path, threads=2), DelimitedTable._parse, []
    source.kind("y")
    monkeypatch.setattr(DelimitedTable, "_parse", lambda *each: parsed.append(1) or split(*each))
    ahead = [len(parsed) - at for at, _ in enumerate(source.stream(["y"], id, 10_000))]
    assert len(ahead) > 100 > 10 > max(ahead)


def test_a_file_given_twice_is_refused(tmp_path):
    with pytest.raises(bh.DataError, match="given twice"):
        read([write_parts(tmp_path, "csv"), tmp_path / "part-1.csv"])


def test_a_lazy_frame_reads_only_the_columns_used():
    broken = TABLE.lazy().with_columns(pl.col("g").cast(pl.Int64).alias("bad"))
    close(bh.ols("y ~ x + g", broken).coef, EXPECTED)
    with pytest.raises(bh.DataError, match="Cannot read the LazyFrame"):
        bh.ols("y ~ bad", broken)


def labels(data):
    source = open_source(data)
    return source.label_column and source.to_polars([source.label_column]).to_series().to_list()


def test_rows_are_labelled_by_an_index_or_a_distinct_first_column(tmp_path):
    frame = pd.DataFrame({"y": [1.0, 2, 4], "x": [1, 2, 3]})
    assert labels(frame) is None
    assert labels(frame.iloc[1:]) == [1, 2]
    named = frame.set_axis(["p", "q", "r"])
    assert labels(named) == ["p", "q", "r"]
    assert list(open_source(named).names) == ["y", "x"]
    named.to_parquet(path := tmp_path / "named.parquet")
    assert (labels(path), list(open_source(path).names)) == (["p", "q", "r"], ["y", "x"])
    assert labels({"name": ["p", "q"], "y": [1, 2]}) == ["p", "q"]
    assert labels(D.select("g", "y")) is None


@pytest.mark.parametrize("wrap", [pl.DataFrame.clone, pl.DataFrame.lazy, pl.DataFrame.to_pandas])
@pytest.mark.parametrize("name", ["", "Unnamed: 0"])
def test_an_index_that_another_reader_kept_is_no_regressor(wrap, name):
    data = wrap(D.select(pl.col("z").alias(name), "y", "x"))
    close(bh.ols("y ~ .", data).coef, [-0.107142857, 1.107142857], 1e-8)
    assert list(map(str, labels(data))) == list("21437569")


@pytest.mark.usefixtures("streaming")
@pytest.mark.parametrize("kind", ["parquet", "ipc", "ndjson"])
def test_a_file_is_read_in_many_chunks(kind, tmp_path, monkeypatch):
    monkeypatch.setattr("betahat.sources.files.formats.columnar.CHUNK_CELLS", 200)
    getattr(TABLE, f"write_{kind}")(path := tmp_path / "data")
    assert len(list(read(path).loaders(TABLE.columns, ROWS))) > 10
    assert read(path).to_polars().rows() == TABLE.rows()


def test_a_row_of_sums_is_left_out_however_the_file_is_read(tmp_path, opened):
    numbers = TABLE.select("y", "x", "row")
    pl.concat([numbers, numbers.sum()]).write_csv(path := tmp_path / "sums.csv")
    fit = bh.ols("y ~ x", opened(path))
    close(fit.coef, np.polyfit(TABLE["x"], TABLE["y"], 1)[::-1])
    assert "sum or mean of the others" in " ".join(str(fit).split())
