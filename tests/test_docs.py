"""The manual's examples run, its links lead somewhere, and every public name is documented."""

import inspect
import re
from pathlib import Path

import numpy as np
import pytest

import betahat as bh
import betahat.sklearn
from tests.cli.test_commands import run_here

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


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


def test_links_to_sections_lead_to_headings():
    for page in PAGES:
        for name, section in re.findall(r"\]\((?!http)([^)#]*)#([^)]+)\)", page.read_text()):
            target = page.parent / name if name else page
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
            anchors = [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]
            assert section in anchors, (page.name, name, section)


def test_the_readme_shows_what_its_example_prints(capsys):
    text = (ROOT / "README.md").read_text()
    code, shown = re.search(r"```python\n(.*?)```\s*```text\n(.*?)```", text, re.S).groups()
    exec(code, {})
    printed = " ".join(capsys.readouterr().out.split())
    for excerpt in shown.split("...\n"):
        assert " ".join(excerpt.split()) in printed


@pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")
def test_every_call_in_the_guide_to_models_runs():
    random, t = np.random.default_rng(0), np.arange(200)
    z, other, noise = random.normal(size=(3, len(t)))
    d = {"t": t, "unit": t // 10, "year": t % 10, "g": random.choice(["a", "b", "c"], len(t))}
    d |= {"x": z + other, "z": z, "y": z + other + noise, "w": random.uniform(1, 2, len(t))}
    d |= {"cost": np.exp(noise), "event": noise > 1, "treated": (t < 100) & (t % 10 > 4)}
    d |= {"n": 5 + t % 3, "hits": random.binomial(5, 0.4, len(t)), "visits": t % 7}
    names = {"bh": bh, "d": d, "fit": bh.ols("y ~ x + g", d)}
    calls = re.findall(r"`((?:bh|fit)\.[^`]*)`", (ROOT / "docs/choosing.md").read_text())
    assert len(calls) > 30
    for call in calls:
        assert eval(call.replace("\\|", "|"), names) is not None, call


def test_every_public_name_has_a_docstring():
    for module in (bh, betahat.sklearn):
        for value in (getattr(module, name) for name in module.__all__):
            assert inspect.getdoc(value), value
            if inspect.isclass(value) and not issubclass(value, Exception):
                for name in dir(value):
                    own = getattr(getattr(value, name, None), "__module__", "") or ""
                    if not name.startswith("_") and own.startswith("betahat"):
                        assert inspect.getdoc(getattr(value, name)), (value, name)
