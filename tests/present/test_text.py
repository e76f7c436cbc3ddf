import csv
import io
import re
import shutil
import subprocess
from html.parser import HTMLParser

import polars as pl
import pytest

import betahat as bh
from betahat.present.document.numbers import number, p_value, share
from tests.support import SURVEY, D

CARS, WAGES = bh.dataset("mtcars"), bh.dataset("wages")
NASTY = [
    "<script>x</script>",
    "=1+1",
    r"a_b & 5% $\bad{}#~^",
    "[x](y)|*z*",
    "@β²",
    "[1] --two\nlines",
]


def flat(document):
    return " ".join(str(document).split())


def nasty_fits():
    data = SURVEY.select(
        *(pl.col(old).alias(new) for old, new in zip("yxzwgt", NASTY, strict=True))
    )
    formula = "`{}` ~ `{}` + `{}` + `{}` + `{}` + `{}`".format(
        *(n.replace("\\", "\\\\") for n in NASTY)
    )
    return [bh.ols(formula, data, vcov="HC3"), bh.lasso(formula, data), bh.bayes(formula, data)]


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        (number(0.00001234), "1.234e-05"),
        (number(0.0009999), "9.999e-04"),
        (number(9.99996), "10.00"),
        (number(-123456.7), "-123457"),
        (p_value(0.0), "<1e-300"),
        (share(0.9999937), "0.9999937"),
    ],
)
def test_numbers_keep_their_significant_digits(written, expected):
    assert written == expected


def test_summary_has_what_r_prints():
    text = flat(bh.ols("mpg ~ wt", CARS))
    for part in (
        "-5.34447 0.5591 -9.559 1.29e-10 *** -6.486 -4.203",
        "3.046 on 30",
        "0.7528",
        "0.7446",
        "F(1, 30) = 91.38",
        "AIC 166.03",
        "BIC 170.43",
    ):
        assert part in text
    assert "uncentred" in str(bh.ols("mpg ~ 0 + wt", CARS))


def test_table_names_each_column():
    table = bh.table(
        {"A": bh.ols("y ~ x", D, cluster="c"), "B": bh.logit("b ~ x + z", D, firth=True)}
    )
    for part in (
        "x 1.11*",
        "Estimator OLS Firth logit",
        "Standard errors CR2 classical",
        "Clustered by c in A",
        "* p < 0.05",
    ):
        assert part in flat(table)


def test_names_stay_text_in_html_and_markdown():
    fits = nasty_fits()
    for document in (
        bh.table(fits),
        fits[0].summary(),
        fits[0].check(),
        fits[0].explain(),
        fits[0].steps(),
    ):
        tags, texts, parser = set(), [], HTMLParser()
        parser.handle_starttag, parser.handle_data = (
            (lambda tag, _, to=tags: to.add(tag)),
            texts.append,
        )
        parser.feed(document.to_html())
        prose = {"h2", "h3", "p", "b", "span", "br", "ul", "li", "pre"}
        assert tags <= prose | {"table", "thead", "tbody", "tr", "th", "td"}
        assert NASTY[0] in "".join(texts)
    from markdown_it import MarkdownIt

    html = MarkdownIt("commonmark").enable("table").render(bh.table(fits).to_markdown())
    assert not re.search("<(script|a|em)\\b", html)
    assert "[x](y)|*z*" in html


def test_names_are_never_spreadsheet_formulas():
    rows = list(csv.reader(io.StringIO(bh.table({"=evil()": nasty_fits()[0]}).to_csv())))
    assert [row[0] for row in rows if row[0][0] == "'"][:2] == ["'=1+1", "'@β²[b]"]
    for cell in (cell for row in rows for cell in row):
        assert not cell.startswith(("=", "+", "@", "-")) or float(cell) < 0


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs TeX")
def test_latex_compiles(tmp_path):
    fits = nasty_fits()
    parts = [bh.table(fits), fits[0].summary(), fits[0].check(), fits[0].explain(), fits[0].steps()]
    parts += [bh.ols("y ~ x", D.with_columns(pl.col("x") * 1e-9), weights="w").steps()]
    body = "\n\n".join(part.to_latex() for part in parts)
    preamble = r"\documentclass{article}\usepackage{booktabs,amsmath}\begin{document}"
    (tmp_path / "paper.tex").write_text(f"{preamble}\n{body}\n\\end{{document}}\n")
    command = [
        "pdflatex",
        "-interaction=nonstopmode",
        "-halt-on-error",
        "-no-shell-escape",
        "paper.tex",
    ]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, check=False)
    assert run.returncode == 0, run.stdout[-1500:]


def test_steps_show_the_textbook_numbers():
    text = flat(bh.ols("mpg ~ wt", CARS).steps())
    for part in (
        "Sum 102.952 642.9 360.90107 1909.7528",
        "37.285126",
        "r * s_y / s_x",
        "0.752833",
        "0.559101",
        "-9.559",
    ):
        assert part in text
    assert text.count("= -5.344472") == 3


def test_steps_are_abridged_and_cover_several_predictors(supply):
    text = flat(bh.ols("y ~ x + z", supply(SURVEY), weights="w").steps())
    assert "230 more rows" in text
    assert "X'WX b = X'Wy" in text
    assert f"{(SURVEY['w'] * SURVEY['x'] * SURVEY['y']).sum():.8g}" in text


def test_odds_ratios_near_one_keep_their_digits():
    fit = bh.logit("b ~ x", D.with_columns(pl.col("x") * 1e4))
    assert "1.000083" in str(fit)
