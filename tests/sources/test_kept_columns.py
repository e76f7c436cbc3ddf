"""Long files are parsed no more often than they must be, with the same result."""

import numpy as np
import polars as pl
import pytest

import betahat as bh
from betahat.sources.files.formats.parquet import ParquetTable
from betahat.sources.files.text.line_table import LineTable
from tests.support import close

RANDOM = np.random.default_rng(1)
DATA = pl.DataFrame(
    {
        "y": RANDOM.integers(0, 2, 600),
        "x": RANDOM.normal(size=600),
        "g": RANDOM.choice(list("abc"), 600),
        "unused": ["padding" * 10] * 600,
    }
)


@pytest.fixture
def reads(monkeypatch, streaming):
    """The columns of each reading of a whole file."""
    found, chunks = [], LineTable.chunks

    def counted(table, names, *arguments):
        yield from chunks(table, names, *arguments)
        found.extend(names)

    monkeypatch.setattr("betahat.sources.files.collection.SMALL_BYTES", 20_000)
    monkeypatch.setattr(LineTable, "chunks", counted)
    return found


def test_each_column_is_parsed_once_however_many_passes(save, reads):
    fit = bh.logit("y ~ x + g", save(DATA.write_csv()), vcov="HC1")
    expected = bh.logit("y ~ x + g", DATA, vcov="HC1")
    close(fit.vcov(), expected.vcov())
    close(fit.fitted, expected.fitted)
    assert sorted(reads) == ["g", "x", "y"]


def test_columns_beyond_the_budget_are_not_kept(save, reads, monkeypatch):
    monkeypatch.setattr("betahat.sources.files.collection.SMALL_BYTES", 1_000)
    bh.ols("y ~ x", save(DATA.write_csv()), vcov="HC3")
    assert reads.count("x") > 1


def test_columns_that_fit_only_when_packed_are_kept_exactly(save, reads, monkeypatch):
    rows = np.arange(6_000)
    data = pl.DataFrame(
        {
            "halves": pl.Series(rows / 2).scatter([5], None),
            "tenths": rows / 10,
            "whole": np.where(rows == 4_000, 2**24 + 1, rows),
            "g": pl.Series(RANDOM.choice(["é", "b"], len(rows))).scatter([7], None),
        }
    )
    monkeypatch.setattr("betahat.sources.files.collection.SMALL_BYTES", 7 * len(rows))
    monkeypatch.setattr("betahat.sources.files.text.blocks.BLOCK_BYTES", 30_000)
    source = bh.read(save(data.write_csv()))
    assert [source.to_polars().rows() for _ in range(3)] == [data.rows()] * 3
    assert sorted(reads) == sorted(data.columns)


def test_only_the_latest_data_keeps_its_columns(save, reads):
    first, _ = (bh.ols("y ~ x", save(DATA.write_csv())) for _ in range(2))
    reads.clear()
    assert len(first.residuals) == 600
    assert "x" in reads


def test_a_change_is_noticed_though_the_columns_are_kept(save, reads):
    fit = bh.ols("y ~ x", path := save(DATA.write_csv()))
    DATA.head(500).write_csv(path)
    with pytest.raises(bh.DataError, match="has changed"):
        _ = fit.residuals


@pytest.mark.parametrize("place", [0, 1])
@pytest.mark.parametrize("code", ["007", '"007"', "9007199254740993"])
def test_a_late_code_among_whole_numbers_is_never_merged(save, streaming, monkeypatch, code, place):
    monkeypatch.setattr("betahat.sources.files.text.delimited._TOP_BYTES", 64)
    monkeypatch.setattr("betahat.sources.files.text.delimited._WINDOWS", 0)
    rows = [[str(at % 7 + 1), str(at % 5 + 1)] for at in range(3_000)]
    rows[2_500][place] = code
    with pytest.raises(bh.DataError, match="line 2,502"):
        bh.ols("a ~ b", save("a,b\n" + "\n".join(map(",".join, rows))))


def test_a_parquet_file_is_decoded_once_for_the_passes_of_a_fit(tmp_path, monkeypatch):
    decoded, batches = [], ParquetTable.batches

    def counted(table, stored, groups, size, serial):
        decoded.append(size)
        return batches(table, stored, groups, size, serial)

    monkeypatch.setattr("betahat.sources.files.collection.SMALL_BYTES", 10_000)
    monkeypatch.setattr(ParquetTable, "batches", counted)
    DATA.write_parquet(path := tmp_path / "rows.parquet")
    fit = bh.ols("y ~ x + g", path, vcov="HC3")
    close(fit.vcov(), bh.ols("y ~ x + g", DATA, vcov="HC3").vcov())
    assert decoded.count(DATA.height) == 1
