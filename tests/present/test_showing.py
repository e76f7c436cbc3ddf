"""Results in notebooks and terminals."""

import inspect
import os
import pickle
import re
import subprocess
import sys
from contextlib import redirect_stdout
from io import BytesIO, TextIOWrapper

import polars as pl
import pytest

import betahat as bh
from betahat.cli.dispatch import dispatch
from tests.support import SURVEY

CODES = re.compile("\x1b\\[[0-9;]*m")
FIT = bh.ols("mpg ~ . + wt:hp + wt:qsec", bh.dataset("mtcars"))


class Terminal(TextIOWrapper):
    def isatty(self):
        return True


def printed(stream_class, command):
    with redirect_stdout(stream := stream_class(BytesIO(), "utf-8")):
        dispatch([command, "mpg ~ wt", "example:mtcars"])
    stream.seek(0)
    return stream.read()


@pytest.fixture
def colour_allowed(monkeypatch):
    monkeypatch.delenv("NO_COLOR", raising=False)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("WT_SESSION", "1")


@pytest.mark.parametrize("command", ["fit", "check", "anova"])
def test_only_a_terminal_gets_colour_and_it_changes_no_text(command, colour_allowed, monkeypatch):
    piped, shown = printed(TextIOWrapper, command), printed(Terminal, command)
    assert "\x1b" not in piped
    assert shown != piped == CODES.sub("", shown)
    assert ("\x1b[1;31mLinearity: FAIL\x1b[0m" in shown) == (command == "check")
    monkeypatch.setenv("NO_COLOR", "1")
    assert printed(Terminal, command) == piped


def test_a_prompt_gets_colour_but_str_never_does(colour_allowed, monkeypatch):
    with redirect_stdout(Terminal(BytesIO())):
        assert "\x1b" not in repr(FIT)
        monkeypatch.setattr(sys, "ps1", ">>> ", raising=False)
        assert repr(FIT) != str(FIT) == CODES.sub("", repr(FIT)) == f"{FIT}"


def test_tables_show_every_row_and_column_and_stay_polars_frames():
    tidy, glance = FIT.tidy(), FIT.glance()
    for show in (str, lambda table: table._repr_html_()):
        assert all(term in show(tidy) for term in FIT.coef)
        assert all(name in show(glance) for name in glance.columns)
        assert "0 rows" not in show(tidy.clear())
    assert all(term in FIT.coef._repr_html_() for term in FIT.coef)
    copy = pickle.loads(pickle.dumps(tidy))
    assert type(copy) is pl.DataFrame
    assert copy.equals(tidy)
    assert bh.ols("estimate ~ std_error", tidy).nobs == 13
    path = bh.ridge("y ~ x + z + g + h", SURVEY).path()
    assert f"start of {path.height} rows" in str(path)


def test_every_table_that_is_not_of_data_rows_shows_whole():
    of_rows = {"augment", "predict", "draws"}
    for kind in (bh.Fit, bh.GroupedFit, bh.Check, bh.Sensitivity, bh.EventStudy, bh.Comparison):
        for name, method in inspect.getmembers(kind, inspect.isfunction):
            if method.__annotations__.get("return") is pl.DataFrame and name not in of_rows:
                assert method.__code__.co_name == "showing", (kind, name)


def test_users_text_stays_text_in_a_notebook():
    name = "</style><script>$a$ and $b$"
    fit = bh.ols(f"mpg ~ `{name}`", bh.dataset("mtcars").rename({"wt": name}))
    for result in (fit, fit.coef, fit.tidy(), fit.check(), fit.explain(), bh.table(fit)):
        html = result._repr_html_()
        assert "&lt;/style&gt;&lt;script&gt;$a$" in html
        assert (html.count("</style>"), "<script" in html) == (1, False)
        assert "mathjax_ignore" in html.partition(">")[0]


NOTEBOOK = """
from IPython.core.interactiveshell import InteractiveShell

shell, seen = InteractiveShell.instance(), []
shell.kernel, shell.enable_gui = None, lambda gui=None: None
shell.display_pub.publish = lambda data, **_: seen.append(data)
shell.displayhook.write_format_data = lambda data, *_: seen.append(data)
shell.displayhook.write_output_prompt = lambda: None
shell.run_cell("import betahat as bh; fit = bh.ols('mpg ~ wt', bh.dataset('mtcars'))")
for cell in (
    "fit.plot('coefficients')",
    "fit.plot('coefficients'); fit.plot('qq')",
    "figure = fit.plot('qq')",
    "import matplotlib.pyplot as plt; fit.plot('qq', ax=plt.subplots(figsize=(2, 2), dpi=50)[1])",
):
    seen.clear()
    shell.run_cell(cell).raise_error()
    print([each["text/plain"].split()[2] for each in seen if "image/png" in each])
"""


def test_each_plot_in_a_cell_shows_once_and_in_order(tmp_path):
    backend = "module://matplotlib_inline.backend_inline"
    environment = os.environ | {"MPLBACKEND": backend, "IPYTHONDIR": str(tmp_path)}
    run = subprocess.run(
        [sys.executable, "-c", NOTEBOOK], env=environment, capture_output=True, text=True
    )
    assert run.stdout.split("\n")[:-1] == [
        "['726x171.6']",
        "['726x171.6', '726x484']",
        "['726x484']",
        "['100x100']",
    ], run.stderr
