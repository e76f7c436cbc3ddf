import json
import os
import re
import shutil
import subprocess
from itertools import combinations

import numpy as np
import polars as pl
import pytest
from matplotlib.figure import Figure
from matplotlib.text import Annotation, Text

import betahat as bh
from betahat.present.plots.catalogue import kinds_for
from tests.support import SURVEY, close

CARS = bh.dataset("mtcars")
ODD = SURVEY.with_columns(pl.col("x").alias(r"$\bad$"))
FITS = {
    "line": lambda: bh.ols("mpg ~ wt", CARS),
    "weighted": lambda: bh.ols(r"y ~ `$\\bad$` * g", ODD, weights="w", cluster="k"),
    "fwls": lambda: bh.fwls("y ~ log(z)", SURVEY),
    "polynomial": lambda: bh.polynomial("y ~ x + h", SURVEY),
    "logit": lambda: bh.logit("b ~ x", SURVEY),
    "lasso": lambda: bh.lasso("y ~ x + k", SURVEY),
    "bayes": lambda: bh.bayes("y ~ g", SURVEY),
    "gls": lambda: bh.gls("log(drivers) ~ law", bh.dataset("seatbelts"), order="date"),
}


@pytest.mark.parametrize("name", FITS)
def test_every_kind_draws_without_overlapping_labels(name):
    fit = FITS[name]()
    for kind in kinds_for(fit._result):
        figure = fit.plot(kind)
        figure.draw_without_rendering()
        for ax in figure.axes:
            assert ax.has_data()
            assert all(len(dots.get_offsets()) for dots in ax.collections), kind
            boxes = [
                Text.get_window_extent(text) for text in ax.texts if isinstance(text, Annotation)
            ]
            assert not any(a.overlaps(b) for a, b in combinations(boxes, 2)), kind


def test_plots_draw_the_fit_on_the_given_axes():
    fit, figure = bh.ols("mpg ~ wt + hp", CARS), Figure()
    left, right = figure.subplots(1, 2)
    assert fit.plot("residuals", ax=left) is figure
    close(left.collections[0].get_offsets(), np.column_stack([fit.fitted, fit.residuals]))
    fit.plot("added_variable", variable="hp", ax=right)
    close(np.polyfit(*np.asarray(right.collections[0].get_offsets()).T, 1)[0], fit.coef["hp"])
    with pytest.raises(bh.OptionError, match="kinds are"):
        fit.plot("roc")
    assert len(bh.simulate("classical", draws=50).plot().axes) == 1


def test_large_data_is_density_and_extremes(supply, tmp_path):
    rng = np.random.default_rng(0)
    data = pl.DataFrame({"x": rng.normal(size=120_000), "y": rng.normal(size=120_000)})
    data[77_777, "y"] = 40.0
    fit = bh.ols("y ~ x", supply(data))
    (ax,) = fit.plot("residuals").axes
    dots = ax.collections[-1].get_offsets()
    assert len(dots) < 500
    assert dots[:, 1].max() > 39
    assert "row 77778" in [text.get_text() for text in ax.texts]
    fit.report(tmp_path / "report.html")
    assert (tmp_path / "report.html").stat().st_size < 1_500_000


DRAG = """<script>
const sums = () =>
  ["line-sum", "line-minimum"].map((id) => +document.getElementById(id).dataset.value);
const seen = {start: sums(), squares: document.querySelectorAll(".square").length};
const handle = document.querySelector(".handle");
const {x, y} = handle.getBoundingClientRect();
const fire = (name, up) =>
  handle.dispatchEvent(new PointerEvent(name, {clientX: x, clientY: y - up, bubbles: true}));
const rise = document.getElementById("line-plot").clientWidth / 14;
fire("pointerdown", 0); fire("pointermove", rise); fire("pointerup", rise);
seen.dragged = sums();
fire("pointermove", 200);
seen.released = sums();
document.getElementById("line-best").click();
seen.best = sums();
seen.hacked = "hacked" in window;
seen.heading = document.querySelector("h1").textContent;
document.body.style.width = "390px";
const rightOf = (element) => element.getBoundingClientRect().right;
seen.hidden = [...document.querySelectorAll("#summary td, .badge, .evidence")]
  .filter((element) => rightOf(element) > rightOf(document.body)).length;
seen.broken = [...document.images].filter((image) => !image.src.startsWith("data:")).length;
addEventListener("load", () => { document.title = encodeURIComponent(JSON.stringify(seen)); });
</script>"""


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium on the PATH")
def test_report_in_a_browser(tmp_path):
    from urllib.parse import unquote

    name = "</script><img src=x onerror='window.hacked=1'>"
    fit, page = bh.ols(f"mpg ~ `{name}`", CARS.rename({"wt": name})), tmp_path / "report.html"
    fit.report(page)
    assert not re.search(r"""(src|href)=["']?(https?:|//)""", page.read_text())
    page.write_text(page.read_text().replace("</body>", DRAG + "</body>"))
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --dump-dom --window-size=390,800"
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags += " --no-sandbox"
    command = ["chromium", *flags.split(), f"--user-data-dir={tmp_path / 'profile'}", page.as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    seen = json.loads(unquote(re.search("<title>(.*?)</title>", dom)[1]))

    close(seen["start"], [1126.0471875, 278.3219375])
    assert 278.33 < seen["dragged"][0] < 1126
    assert seen["released"] == seen["dragged"]
    close(seen["best"], [278.3219375] * 2)
    assert (seen["squares"], seen["hacked"], seen["broken"]) == (32, False, 0)
    assert name in seen["heading"]
    assert seen["hidden"] == 0


def test_report_opens_with_the_picture_and_has_each_verdict_beside_its_plot(tmp_path):
    fit, path = bh.ols("mpg ~ wt + hp", CARS), tmp_path / "report.html"
    fit.report(path)
    page = path.read_text()
    marks = ["<img", 'scorecard"', 'id="meaning"', 'id="checks"', 'id="repair"', 'id="summary"']
    assert sorted(marks, key=page.index) == marks
    assert f"<code>{fit.repair().formula}</code>" in page
    assert re.search(r"more of wt[^<]*</p>\s*<figure>\s*<img", page)
    checks = {
        re.search("<b>(.*?)</b>", each + "<b></b>")[1]: each for each in page.split('id="check-')
    }
    assert "A bend is a missing term" in checks["Linearity"]
    assert "Shapiro-Wilk p = " in checks["Normality"]
    assert "points follow the line" in checks["Normality"]


def test_report_of_a_saved_model_has_what_needs_no_rows(tmp_path):
    bh.ols("mpg ~ wt + hp", CARS).save(tmp_path / "fit.json")
    bh.load(tmp_path / "fit.json").report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert all(part in page for part in ("-3.87783", "more of wt", "<img", "holds no rows"))
    assert 'id="checks"' not in page
