"""Which files of a folder or a glob are the table."""

import pytest

import betahat as bh
from tests.support import D


@pytest.fixture
def part(tmp_path):
    def write(name):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (D.write_parquet if name.endswith(".parquet") else D.write_csv)(path)

    return write


def rows(path):
    return bh.ols("y ~ x", path).nobs


@pytest.mark.parametrize("pattern", ["", "*", "**"])
def test_only_what_describes_the_data_is_left_out(tmp_path, part, save, pattern):
    for name in ("licenses_2023.csv", "license.csv", "readmessages.csv", "license.csv~"):
        part(name)
    for name in ("LICENSE", "README.txt", "_SUCCESS", "notes.md"):
        save("Not a table.\n", name)
    assert rows(tmp_path / pattern) == 24


@pytest.mark.parametrize("pattern", ["", "**/*.parquet", "*", "*/*"])
def test_working_folders_are_left_out(tmp_path, part, pattern):
    part("_key=1/part-0.parquet")
    part("_temporary/0/task=1/part-0.parquet")
    assert rows(tmp_path / pattern) == 8
    assert rows(tmp_path.parent / f"[{tmp_path.name[0]}]{tmp_path.name[1:]}/_temporary/**") == 8


def test_data_under_a_name_that_spark_passes_over(tmp_path, part):
    part("2024.csv")
    part("_2023.csv")
    with pytest.raises(bh.DataError, match=r"_2023\.csv looks like data"):
        rows(tmp_path)
    assert (rows(tmp_path / "*.csv"), rows(tmp_path / "[!_]*.csv")) == (16, 8)


@pytest.mark.parametrize(
    ("log", "name"),
    [
        ("_delta_log/0.json", "Delta Lake"),
        ("metadata/v1.metadata.json", "Iceberg"),
        (".hoodie/a", "Hudi"),
    ],
)
def test_tables_with_a_log_are_refused_by_name(tmp_path, part, save, log, name):
    part("year=1/part-0.parquet")
    save("{}", log)
    for pattern in ("", "year=1", "**/*.parquet"):
        with pytest.raises(bh.DataError, match=name):
            rows(tmp_path / pattern)
    assert rows(tmp_path / "year=1/part-0.parquet") == 8


def test_an_empty_part_is_left_out_only_of_a_finished_job(tmp_path, part, save):
    part("k=1/part-1.csv")
    save("", "k=1/part-0.csv")
    save("", "k=1_$folder$")
    with pytest.raises(bh.DataError, match=r"part-0\.csv is empty"):
        rows(tmp_path)
    save("", "_SUCCESS")
    assert rows(tmp_path) == len(D)


def test_the_folder_of_a_spark_stream_is_refused(tmp_path, part, save):
    part("part-0.parquet")
    save("v1\n", "_spark_metadata/0")
    with pytest.raises(bh.DataError, match="Spark stream"):
        rows(tmp_path)
