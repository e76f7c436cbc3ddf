"""Curves on new data, and several fits in one plot."""

import numpy as np
import polars as pl
import pytest
from sklearn import metrics

import betahat as bh
from tests.cli.test_commands import run_here
from tests.support import SURVEY, close

TRAIN, TEST = SURVEY[::2], SURVEY[1::2]
pytestmark = pytest.mark.filterwarnings("ignore:Extrapolation")


def test_curves_on_new_data_are_those_of_scikit_learn(supply):
    fit = bh.logit("b ~ g + h", TRAIN, sampling_weights="w")
    chances, weights = fit.predict(TEST)["prediction"], {"sample_weight": TEST["w"]}
    roc, recall, calibration, _ = fit.plot(data=supply(TEST)).axes
    false, true, _ = metrics.roc_curve(TEST["b"], chances, drop_intermediate=False, **weights)
    close(roc.lines[1].get_xydata(), np.c_[false, true])
    precision, found, _ = metrics.precision_recall_curve(TEST["b"], chances, **weights)
    close(recall.lines[1].get_xydata()[1:], np.c_[found, precision][-2::-1])
    average = metrics.average_precision_score(TEST["b"], chances, **weights)
    assert f"AP {average:.3f}" in recall.get_title("left")
    assert "new data" in calibration.get_title("left")


def test_grouped_trials_draw_as_their_rows_do():
    grouped = TEST.group_by("g").agg(s=pl.col("b").sum(), f=(1 - pl.col("b")).sum())
    plots = [
        bh.logit("cbind(s, f) ~ g", grouped).plot("calibration", data=grouped),
        bh.logit("b ~ g", TEST).plot("calibration", data=TEST),
    ]
    close(*(each.axes[0].collections[0].get_segments() for each in plots), rtol=1e-7)
    shares = (grouped["s"] / (grouped["s"] + grouped["f"])).sort()
    close(plots[0].axes[0].lines[0].get_ydata(), shares)


def test_what_cannot_be_drawn_on_new_data_is_refused():
    fit = bh.logit("b ~ x", TRAIN)
    with pytest.raises(bh.DataError, match="both outcomes"):
        fit.plot("roc", data=TEST.filter(b=1))
    with pytest.raises(bh.OptionError, match="for new data"):
        fit.plot("leverage", data=TEST)
    with pytest.raises(bh.OptionError, match="two values"):
        bh.ols("y ~ x", TRAIN).plot(data=TEST)


def test_several_fits_share_a_plot():
    fits = {"_short": bh.logit("b ~ x", SURVEY), r"$\bad$": bh.logit("b ~ x + z", SURVEY)}
    table = bh.table(fits, order="z", rename={"x": "Dose"}, exponentiate=True, level=0.9)
    (ax,) = (figure := table.plot()).axes
    figure.draw_without_rendering()
    assert [label.get_text() for label in ax.get_yticklabels()] == ["z", "Dose"]
    assert len(ax.get_legend().texts) == 2
    for fit, dots, bars in zip(fits.values(), ax.lines[1:], ax.collections, strict=True):
        close(dots.get_xdata(), np.exp([fit.coef.get("z", np.nan), fit.coef["x"]]))
        ends = fit.coef["x"] + np.array([-1, 1]) * 1.6448536269514722 * fit.se["x"]
        close(bars.get_segments()[1][:, 0], np.exp(ends))


def test_commands_draw_them(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    bh.logit("b ~ x", TRAIN).save("m.json")
    TEST.write_csv("new.csv")
    assert run_here("betahat score m.json new.csv --plot roc.svg --kind roc")[0] == 0
    assert "ROC curve, new data" in (tmp_path / "roc.svg").read_text()
    assert run_here("betahat table m.json m.json --plot both.svg")[0] == 0
    assert "Coefficients with 95%" in (tmp_path / "both.svg").read_text()
