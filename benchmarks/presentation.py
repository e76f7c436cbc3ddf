"""Checks, prose, plots, the report, tables and saved models."""

import io
import tempfile
from pathlib import Path

import numpy as np

import betahat as bh
from benchmarks.data import formula, numeric
from benchmarks.harness import Contest, workload
from benchmarks.inference import on_a_fit, statsmodels_fit


def check_contest(rows, columns):
    from scipy.stats import shapiro
    from statsmodels.stats import diagnostic, outliers_influence, stattools

    frame = numeric(rows, columns).with_row_index("t")
    fit, theirs = bh.ols(formula(frame), frame, order="t"), statsmodels_fit(formula(frame), frame)

    def ours():
        found = dict(fit.check().tidy().select("test", "statistic").iter_rows())
        names = "reset breusch_pagan white durbin_watson jarque_bera vif cooks_distance"
        return [found[name] for name in names.split()]

    def statsmodels():
        e, x = theirs.resid.to_numpy(), theirs.model.exog
        diagnostic.acorr_breusch_godfrey(theirs, 1)
        shapiro(e[:5000])
        return [
            diagnostic.linear_reset(theirs, 3, use_f=True).fvalue,
            diagnostic.het_breuschpagan(e, x)[0],
            diagnostic.het_white(e, x)[0],
            stattools.durbin_watson(e),
            stattools.jarque_bera(e)[0],
            max(outliers_influence.variance_inflation_factor(x, at + 1) for at in range(columns)),
            outliers_influence.OLSInfluence(theirs).cooks_distance[0].max(),
        ]

    return Contest(ours, {"statsmodels": statsmodels})


workload("check: 1M x 10", 5)(lambda: check_contest(1_000_000, 10))
workload("check: 300 x 4")(lambda: check_contest(300, 4))


@on_a_fit("summary", sizes=(900,))
def summary(fit, frame, theirs, pandas):
    return Contest(
        lambda: str(fit) and None, {"statsmodels": lambda: str(theirs.summary()) and None}
    )


@on_a_fit("table", sizes=(900,))
def table(fit, frame, theirs, pandas):
    from statsmodels.iolib.summary2 import summary_col

    peer = {"statsmodels": lambda: summary_col([theirs] * 3, stars=True).as_latex() and None}
    return Contest(lambda: bh.table([fit] * 3).to_latex(), peer)


@on_a_fit("residual plot")
def plot(fit, frame, theirs, pandas):
    from matplotlib.figure import Figure

    def scatter():
        """The bare scatter, without a smooth or labels."""
        figure = Figure(layout="constrained", dpi=110)
        figure.add_subplot().scatter(np.asarray(theirs.fittedvalues), np.asarray(theirs.resid), 9)
        figure.savefig(io.BytesIO())

    return Contest(lambda: fit.plot("residuals").savefig(io.BytesIO()), {"Matplotlib": scatter})


@on_a_fit("explain and steps")
def prose(fit, frame, theirs, pandas):
    return Contest(lambda: str(fit.explain()) + str(fit.steps()), {})


@on_a_fit("save and load", sizes=(900,))
def saving(fit, frame, theirs, pandas):
    from statsmodels.iolib import load_pickle

    folder = tempfile.TemporaryDirectory()

    def ours():
        fit.save(Path(folder.name, "model.json"))
        return bh.load(Path(folder.name, "model.json")).glance()["aic"]

    def statsmodels():
        theirs.save(str(Path(folder.name, "model.pickle")))
        return load_pickle(str(Path(folder.name, "model.pickle"))).aic + 2

    return Contest(ours, {"statsmodels": statsmodels})


def report_contest(frame):
    fit, folder = bh.ols("y ~ .", frame), tempfile.TemporaryDirectory()
    return Contest(lambda: fit.report(Path(folder.name, "report.html")), {})


workload("report: 1M x 10")(lambda: report_contest(numeric(1_000_000, 10)))
workload("report: 100 x 1")(lambda: report_contest(numeric(100, 1)))
workload("simulate")(lambda: Contest(lambda: str(bh.simulate()), {}))
