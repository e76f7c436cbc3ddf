import io
import json
import shlex
import signal
import subprocess
import sys
import warnings
from contextlib import redirect_stderr, redirect_stdout

import polars as pl
import pytest

import betahat as bh
from betahat.cli.dispatch import COMMANDS
from betahat.cli.main import main
from tests.support import SURVEY, D, close

BETAHAT = [sys.executable, "-m", "betahat"]


def run_here(line):
    """Exit status, output and errors of a command, without the cost of a new process."""
    out, errors, saved = io.TextIOWrapper(io.BytesIO(), "utf-8"), io.StringIO(), sys.argv
    sys.argv = shlex.split(line)
    try:
        with (
            redirect_stdout(out),
            redirect_stderr(errors),
            warnings.catch_warnings(),
            pytest.raises(SystemExit) as end,
        ):
            sys.exit(main() or 0)
    finally:
        sys.argv = saved
    out.seek(0)
    return end.value.code, out.read(), errors.getvalue()


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    D.write_csv("d.csv")


def test_json_at_full_precision_from_standard_input():
    command = [*BETAHAT, "fit", "y ~ x", "-", "--vcov", "HC3", "--format", "json"]
    found = json.loads(
        subprocess.run(
            command, input=D.write_csv(), capture_output=True, text=True, check=True
        ).stdout
    )
    fit = bh.ols("y ~ x", D, vcov="HC3")
    assert found == {"terms": fit.tidy().to_dicts(), "model": fit.glance().to_dicts()[0]}


def test_a_file_without_names():
    D.select("y", "x").write_csv("bare.csv", include_header=False)
    _, out, _ = run_here("betahat fit 'V1 ~ V2' bare.csv --no-header --last-row 8 --format json")
    close([term["estimate"] for term in json.loads(out)["terms"]], [-3 / 28, 31 / 28])


def test_every_example_in_the_help_runs():
    for function in COMMANDS.values():
        examples = [
            line for line in function.__doc__.splitlines() if line.strip().startswith("betahat ")
        ]
        assert examples
        for line in examples:
            assert run_here(line)[0] == 0, line
        assert function.__doc__.split()[0] in run_here(f"betahat {function.__name__} --help")[1]


@pytest.mark.parametrize("command", ["fit", "check", "anova", "effects", "table"])
@pytest.mark.parametrize("format", ["text", "json", "csv", "markdown", "latex", "html"])
def test_every_format(command, format):
    status, out, _ = run_here(f"betahat {command} 'y ~ x' d.csv --format {format}")
    assert status == 0
    assert (
        "1.1"
        if command != "check" and command != "anova"
        else "inearity"
        if command == "check"
        else "51.48"
    ) in out


@pytest.mark.parametrize(
    "options",
    [
        "--model fwls --variance '~ z'",
        "--model polynomial --degree 2",
        "--model elastic_net --l1-ratio 0.2 --no-standardize --folds fold --rule 1se",
        "--model ridge --penalty 0.5",
        "--model bayes --prior x=-1,0.5 --prior sigma=2,3",
        "--cluster firm --cluster k --weights w",
        "--by g",
    ],
)
def test_save_then_predict_gives_a_row_for_each_row(options):
    SURVEY.write_csv("survey.csv")
    SURVEY.with_columns(pl.when(pl.col("t") > 3).then("x")).write_csv("new.csv")
    assert run_here(f"betahat fit 'y ~ x + z' survey.csv --save m.json {options}")[0] == 0
    status, out, _ = run_here("betahat predict m.json new.csv --keep t")
    scored = pl.read_csv(out.encode())
    assert (status, scored.height, scored["prediction"].null_count()) == (0, 240, 3)
    close(
        scored.filter(pl.col("t") > 3)["prediction"],
        bh.load("m.json").predict(SURVEY.filter(pl.col("t") > 3))["prediction"],
    )


def test_remedies_are_commands_that_run():
    SURVEY.rename({"x": "it's $x"}).write_csv("my data.csv", separator="|")
    _, out, _ = run_here(
        shlex.join(
            [
                "betahat",
                "check",
                "y ~ `it's $x` + z",
                "my data.csv",
                "--separator",
                "|",
                "--order",
                "t",
            ]
        )
    )
    remedies = [line for line in out.splitlines() if line.startswith("    betahat")]
    assert len(remedies) >= 3
    for line in remedies:
        assert run_here(line)[0] == 0, line


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit 'y ~ xx' d.csv", "Did you mean 'x'"),
        ("fit 'y ~ x' absent.csv", "absent.csv"),
        ("fit 'y ~ x' example:mtcar", "Did you mean 'mtcars'"),
        ("fit 'y ~ x' d.csv --covtype HC3", "covtype"),
        ("fit 'y ~ x' d.csv --firth", "does not apply"),
        ("fit 'y ~ x' d.csv --level 95", "between 0 and 1"),
        ("fit 'y ~ x' d.csv --output d.csv", "is an input"),
        ("fit 'y ~ x' d.csv --save d.csv", "is an input"),
        ("report 'y ~ x' d.csv --output no/such/folder.html", "Cannot write"),
        ("check 'y ~ x' d.csv --by g", "no check"),
        ("predict d.csv d.csv", "not a saved model"),
    ],
)
def test_bad_input_exits_2_with_the_cause(line, message):
    status, out, errors = run_here(f"betahat {line}")
    assert (status, out) == (2, "")
    assert message in errors
    assert pl.read_csv("d.csv").equals(D)


def test_warnings_go_to_standard_error():
    status, out, errors = run_here("betahat fit 'y ~ x + I(2 * x)' d.csv --format json")
    assert (status, json.loads(out)["terms"][2]["estimate"]) == (0, None)
    assert errors.startswith("Warning: No coefficient")


@pytest.mark.skipif(sys.platform == "win32", reason="POSIX signals")
@pytest.mark.parametrize("ending", ["closed pipe", "Ctrl-C"])
def test_interruptions_end_cleanly(ending):
    pl.concat([D] * 20_000).write_parquet("long.parquet")
    command = [*BETAHAT, "augment", "y ~ x", "long.parquet"]
    restore = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, preexec_fn=restore
    ) as process:
        assert process.stdout.readline().startswith(b"fitted")
        if ending == "Ctrl-C":
            process.send_signal(signal.SIGINT)
            process.stdout.read()
        process.stdout.close()
        assert process.stderr.read().strip() == b""
        assert process.wait() in ((130,) if ending == "Ctrl-C" else (141,))


@pytest.mark.skipif(sys.platform != "linux", reason="needs an address-space limit")
@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ id", "id has over"),
        ("y ~ factor(a) * factor(b)", "columns"),
        ("y ~ .^26", "too many terms"),
    ],
)
def test_limits_are_refused_under_a_memory_cap(formula, message):
    import resource

    rows = pl.int_range(60_000, eager=True)
    data = {"y": rows, "id": "n" + rows.cast(pl.String), "a": rows % 3001, "b": rows % 2003}
    pl.DataFrame(data | {f"v{k}": rows % 7 for k in range(24)}).write_parquet("wide.parquet")
    cap = lambda: resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31))  # noqa: E731
    run = subprocess.run(
        [*BETAHAT, "fit", formula, "wide.parquet", "--threads", "2"],
        capture_output=True,
        text=True,
        preexec_fn=cap,
        check=False,
    )
    assert run.returncode == 2
    assert message in run.stderr


def test_a_small_fit_imports_only_what_it_needs():
    command = [sys.executable, "-X", "importtime", *BETAHAT[1:], "fit", "y ~ x", "d.csv"]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    imported = [line.rpartition("|")[2].strip() for line in lines]
    assert "betahat.api.fit" in imported
    libraries = ("numba", "matplotlib", "pyarrow", "pandas", "rich", "chardet", "fsspec", "docx")
    libraries += ("scipy.stats", "scipy.linalg", "scipy.sparse", "scipy.optimize")
    own = ("diagnostics", "models.resistant", "models.penalised", "models.bayes")
    own += ("inference.margins", "inference.groupwise", "inference.resampling")
    unneeded = (*libraries, *(f"betahat.{name}" for name in own))
    assert not [name for name in imported if name.startswith(unneeded)]


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ("p = 0 test=0.03", "more than one ="),
        ("=x=1", "has no name"),
        ("N=1,234", "quote one that has any"),
        ('"p = 0 test"=0.03', "p = 0 test 0.03"),
        ('N="1,234"', "N 1,234"),
    ],
)
def test_a_row_of_a_table_is_never_split_by_guessing(row, words):
    _, out, errors = run_here(f"betahat table mpg~wt example:mtcars --row '{row}'")
    assert words in " ".join((out + errors).split())


def test_printed_results_are_plain_and_say_what_they_are():
    assert " 30 " in run_here("betahat test mpg~wt example:mtcars wt=0")[1].replace("\n", " ")
    assert "e+" not in run_here("betahat anova 'I(mpg * 2000) ~ wt' example:mtcars")[1]
    text = run_here("betahat contrasts 'mpg ~ factor(cyl)' example:mtcars cyl")[1]
    assert "over the rows. Tests and intervals are adjusted by Tukey" in " ".join(text.split())
