import json
import os
import signal
import subprocess
import sys
import tempfile
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path

import polars as pl
import pytest

import betahat as bh
from tests.cli.test_commands import BETAHAT, in_a_folder, run_here  # noqa: F401
from tests.support import D, close

posix = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's devices and signals")


def in_shell(line):
    command = ["sh", "-c", f'"$@" {line}', "sh", *BETAHAT]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@posix
@pytest.mark.parametrize("line", ["- -o d.csv < d.csv", "d.csv >> d.csv"])
def test_a_redirected_input_is_not_written(line):
    run = in_shell(f"augment 'y ~ x' {line}")
    assert (run.returncode, "is an input" in run.stderr) == (2, True)
    assert pl.read_csv("d.csv").equals(D)


def test_the_files_behind_a_lazy_frame_are_inputs():
    D.write_csv("e.csv")
    query = pl.concat([D.lazy(), pl.scan_csv(D.write_csv().encode()), pl.scan_csv("*.csv")])
    with pytest.raises(bh.OptionError, match="is an input"):
        bh.ols("y ~ x", query).augment(output="e.csv")
    with pytest.raises(bh.OptionError, match="is an input"):
        bh.ols("y ~ x", D).predict(
            query.select(pl.col("x").map_batches(abs, pl.Int64)), output="e.csv"
        )
    assert pl.read_csv("e.csv").equals(D)


def test_the_files_behind_a_dask_frame_are_inputs():
    frames = pytest.importorskip("dask.dataframe")
    os.mkdir("parts")
    D.write_parquet("parts/0.parquet")
    fit = bh.ols("y ~ x", D)
    for frame, path in (
        (frames.read_csv("*.csv"), "d.csv"),
        (frames.read_parquet("parts"), "parts/0.parquet"),
    ):
        with pytest.raises(bh.OptionError, match="is an input"):
            fit.predict(frame[frame.x > 1], output=path)


@posix
def test_the_name_of_an_open_file_appends():
    Path("log").write_text("earlier\n")
    with open("log", "ab") as log:
        Path("link").symlink_to(f"/dev/fd/{log.fileno()}")
        bh.ols("y ~ x", D).augment(output="link")
    assert in_shell("augment 'y ~ x' d.csv -o /dev/stdout >> log").returncode == 0
    lines = Path("log").read_text().splitlines()
    assert (lines[0], len(lines)) == ("earlier", 1 + 2 * 9)


@posix
@pytest.mark.parametrize(
    "line",
    [
        "fit 'y ~ x' d.csv > /dev/full",
        "augment 'y ~ x' d.csv >&-",
        "fit --help > /dev/full",
        "augment 'y ~ x' d.csv --format parquet -o /dev/full",
    ],
)
def test_a_full_or_closed_output_is_one_line_of_error(line):
    run = in_shell(line)
    assert (run.returncode, run.stderr[:6], run.stderr.count("\n")) == (2, "Error:", 1)


@pytest.mark.parametrize(
    "line",
    [
        *(f"table 'y ~ x' d.csv -o t.{ending}" for ending in ("doc", "xls", "rtf", "csv.gz")),
        "fit 'y ~ x' d.csv -o t.docx --format latex",
        "fit 'y ~ x' d.csv --save m.xlsx",
        "augment 'y ~ x' d.csv -o x.parquet --format csv",
        "augment 'y ~ x' d.csv -o x.txt --format parquet",
        "explain 'y ~ x' d.csv -o x.csv",
        "report 'y ~ x' d.csv -o r.pdf",
        "plot 'y ~ x' d.csv -o p.html",
    ],
)
def test_a_name_never_holds_another_format(line):
    status, _, errors = run_here(f"betahat {line}")
    assert (status, "must end in" in errors, os.listdir()) == (2, True, ["d.csv"])


@pytest.mark.parametrize(
    "path", ["t.rtf", "", ".", "new/", "no/such", "d.csv/x", "a\0b", "x" * 5000, "~nobody_/x", 3]
)
def test_every_method_refuses_a_bad_path(path):
    fit = bh.ols("y ~ x", D)
    for write in (fit.save, fit.report, bh.table([fit]).save, lambda to: fit.augment(output=to)):
        with pytest.raises(bh.OptionError):
            write(path)
    assert os.listdir() == ["d.csv"]


@pytest.mark.parametrize("name", ["rows", "rows.txt", "rows.2024", "tmp.Xq3vLw9KpA"])
def test_a_name_that_promises_no_format_takes_any(name):
    assert run_here(f"betahat augment 'y ~ x' d.csv -o {name} --format json")[0] == 0
    assert len(json.loads(Path(name).read_text())) == 8


def test_kept_columns_of_any_type():
    kept = {
        "day": (date(2024, 2, 29), "2024-02-29"),
        "moment": (datetime(2024, 2, 29, 12, 30), "2024-02-29 12:30:00"),
        "clock": (time(12, 30), "12:30:00"),
        "span": (timedelta(hours=25), "P1DT1H"),
        "price": (Decimal("1.10"), "1.10"),
        "raw": (b"\x01\xff", "01ff"),
        "list": ([1, 2], "[1, 2]"),
    }
    pl.DataFrame({"x": [2], **{name: [pair[0]] for name, pair in kept.items()}}).write_parquet("n")
    bh.ols("y ~ x", D).save("m.json")
    line = "betahat predict m.json n " + " ".join(f"--keep {name}" for name in kept)
    (row,) = json.loads(run_here(f"{line} --format json")[1])
    assert {name: row[name] for name in kept} == {name: pair[1] for name, pair in kept.items()}
    for format in ("csv", "text", "markdown", "latex", "html"):
        status, out, _ = run_here(f"{line} --format {format}")
        assert (status, "2024-02-29" in out) == (0, True)


def test_keep_none_and_a_temporary_folder_that_looks_like_a_pattern(monkeypatch):
    os.mkdir("[1]")
    monkeypatch.setattr(tempfile, "tempdir", os.path.abspath("[1]"))
    fit = bh.ols("y ~ x", D)
    fit.predict(D, keep=None, output="p.parquet")
    close(pl.read_parquet("p.parquet")["prediction"], fit.fitted)


@pytest.mark.parametrize("format", ["json", "csv", "text", "markdown", "latex", "html"])
def test_a_table_written_in_slices_is_the_same_table(format, monkeypatch):
    line = f"betahat augment 'y ~ x' d.csv --format {format}"
    whole = run_here(line)
    monkeypatch.setattr("betahat.api.output._CELLS_AT_ONCE", 20)
    assert run_here(line) == whole
    if format == "json":
        assert json.loads(whole[1]) == bh.ols("y ~ x", D).augment().to_dicts()


@posix
def test_termination_leaves_the_old_file_and_nothing_else():
    program = """if True:
        import os, signal, polars as pl
        from betahat.api.output import write_tables
        def tables():
            yield pl.DataFrame({"x": [1]})
            os.kill(os.getpid(), signal.SIGTERM)
            yield pl.DataFrame({"x": [2]})
        write_tables(tables(), "old.parquet", ())
    """
    Path("old.parquet").write_text("old")
    here = {**os.environ, "TMPDIR": os.getcwd()}
    run = subprocess.run([sys.executable, "-c", program], env=here, check=False)
    assert run.returncode == 128 + signal.SIGTERM
    assert sorted(os.listdir()) == ["d.csv", "old.parquet"]
    assert Path("old.parquet").read_text() == "old"


CODES = "\x1b[2J\x9b\x07"


@pytest.mark.parametrize("format", ["text", "markdown", "latex", "html", "json"])
@pytest.mark.parametrize("command", ["fit", "check", "explain", "steps", "effects"])
def test_escape_codes_stay_text(command, format):
    odd = D.select("y", pl.col("x").alias(CODES), pl.col("g") + CODES, **{f"{CODES}2": 2 * D["x"]})
    odd.write_parquet("odd.parquet")
    status, out, errors = run_here(f"betahat {command} 'y ~ .' odd.parquet --format {format}")
    assert (status, r"\x1b[2J" in errors) == (0, True)
    assert (out + errors).replace("\n", "").isprintable()


def test_escape_codes_stay_text_in_python():
    odd = D.with_columns(**{CODES: 2 * D["x"]})
    with pytest.warns(bh.BetahatWarning) as warned:
        bh.ols(f"y ~ x + `{CODES}`", odd)
    with pytest.raises(bh.DataError) as refused:
        bh.ols(f"y ~ log(-`{CODES}`)", odd)
    for message in (str(warned[0].message), str(refused.value)):
        assert message.isprintable()
        assert r"\x1b[2J" in message
