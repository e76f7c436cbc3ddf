"""The manual's examples run, its links lead somewhere, and every public name is documented."""

import inspect
import re
from pathlib import Path

import pytest

import betahat as bh
import betahat.sklearn
from tests.cli.test_commands import run_here

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_and_links(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, namespace = page.read_text(), {}
    for language, code in re.findall(r"^```(python|sh)\n(.*?)^```", text, re.M | re.S):
        if language == "python":
            exec(code, namespace)
            continue
        for line in code.splitlines():
            if line.startswith("betahat ") and ("example:" in line):
                assert run_here(line.partition("  #")[0])[0] == 0, line
    for target in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / target).exists(), target


def test_every_public_name_has_a_docstring():
    for module in (bh, betahat.sklearn):
        for value in (getattr(module, name) for name in module.__all__):
            assert inspect.getdoc(value), value
            if inspect.isclass(value) and not issubclass(value, Exception):
                for name in dir(value):
                    own = getattr(getattr(value, name, None), "__module__", "") or ""
                    if not name.startswith("_") and own.startswith("betahat"):
                        assert inspect.getdoc(getattr(value, name)), (value, name)
