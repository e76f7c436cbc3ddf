"""The guide's commands run as written, and its tables hold what it says."""

import re
import shutil
from importlib.util import find_spec
from pathlib import Path

import docx

from tests.cli.test_commands import run_here

GUIDE = Path(__file__).parents[2] / "docs" / "guides" / "paper.md"


def rows_of(path):
    (grid,) = docx.Document(path).tables
    lines = [[cell.text for cell in row.cells] for row in grid.rows]
    return {name: cells for name, *cells in reversed(lines)}


def test_a_stata_file_becomes_word_tables(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    package = Path(find_spec("causaldata").origin).parent
    shutil.copy(package / "close_college" / "close_college.dta", "card.dta")
    for command in re.findall("^betahat .*", GUIDE.read_text().replace("\\\n", ""), re.M):
        status, _, errors = run_here(command)
        assert status == 0, errors

    # From R: summary, sd, lm and AER::ivreg.
    school = "Years of education"
    assert rows_of("table1.docx")[school] == ["3,010", "13.26", "2.68", "1", "13", "18"]
    returns = rows_of("table2.docx")
    assert returns[""] == ["OLS", "First stage", "2SLS"]
    assert returns[school] == ["0.074***", "", "0.132***"]
    assert returns["Near a college"] == ["", "0.337***", ""]
    assert rows_of("table3.docx")[""] == ["Not Black", "Black"]
