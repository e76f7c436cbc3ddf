"""Covariances, group-wise fits, tests, effects and prediction."""

import numpy as np
import polars as pl

import betahat as bh
from benchmarks.data import MESSY, MESSY_FOR_PEERS, formula, labels, messy, numeric, predictors
from benchmarks.harness import Contest, workload
from benchmarks.least_squares import fixest_style, ours, polars_ds, polars_ds_report


def statsmodels_fit(text, frame, **options):
    import statsmodels.formula.api as smf

    return smf.ols(text, frame if hasattr(frame, "iloc") else frame.to_pandas()).fit(**options)


def covariance_contest(frame, options, theirs):
    text, pandas = formula(frame), frame.to_pandas()
    peers = {"fereg": fixest_style("fereg", text, pandas, **theirs)}
    if options == {"vcov": "HC3"}:
        import fereg

        # Without this, fereg scales HC3 by n / (n - k).
        peers["fereg"] = fixest_style("fereg", text, pandas, ssc=fereg.ssc(k_adj=False), **theirs)
        # Its HC3 forms a matrix of rows squared.
        peers |= {"polars-ds": polars_ds(frame, "hc3")} if frame.height < 30_000 else {}
    # fereg applies the smaller count of clusters to all three parts of a two-way variance.
    two_way = isinstance(options.get("cluster"), list)
    return Contest(ours(text, frame, **options), peers, 1e-3 if two_way else 1e-6)


def covariance(name, target, rows, options, theirs):
    @workload(name, target)
    def build():
        rng = np.random.default_rng(1)
        frame = numeric(rows, 10).with_columns(
            c=rng.integers(0, 1000, rows), d=labels(rows, 60, 2), w=rng.uniform(0.5, 2, rows)
        )
        return covariance_contest(frame, options, theirs)


covariance("tall with HC1", 1, 5_000_000, {"vcov": "HC1"}, {"vcov": "HC1"})
covariance("tall with weights", 1, 5_000_000, {"weights": "w"}, {"weights": "w"})
covariance("HC3: 2k x 10", 1, 2_000, {"vcov": "HC3"}, {"vcov": "HC3"})
covariance(
    "two-way clusters: 1M x 10", 1, 1_000_000, {"cluster": ["c", "d"]}, {"vcov": {"CRV1": "c + d"}}
)


@workload("CR2: 1M x 10, 30 clusters")
def bias_reduced():
    frame = numeric(1_000_000, 10).with_columns(c=labels(1_000_000, 30, 1))
    return Contest(ours(formula(frame), frame, cluster="c"), {})


@workload("Newey-West: 1M x 10")
def newey_west():
    frame = numeric(1_000_000, 10).with_row_index("t")
    pandas = frame.to_pandas()

    def statsmodels():
        fit = statsmodels_fit(formula(frame), pandas, cov_type="HAC", cov_kwds={"maxlags": 12})
        return fit.params, fit.bse

    return Contest(
        ours(formula(frame), frame, vcov="HAC", order="t", lags=12), {"statsmodels": statsmodels}
    )


@workload("feasible weights: 1M x 10")
def feasible():
    frame = numeric(1_000_000, 10)
    pandas, text = frame.to_pandas(), formula(frame)

    def fereg():
        import fereg

        # The same floor on the squares, and the same shrinking of the variance model.
        rows, width = frame.shape
        squares = np.square(fereg.feols(text, pandas).resid())
        logs = np.log(np.maximum(squares, 50 * width / rows * squares.sum() / (rows - width)))
        noise = fereg.feols(text, pandas.assign(y=logs)).resid()
        fitted = logs - noise
        kept = max(1 - (width - 1) * noise.var() / (rows * fitted.var()), 0)
        return fereg.feols(text, pandas.assign(w=np.exp(-kept * fitted)), weights="w").coef()

    return Contest(lambda: bh.fwls(text, frame).tidy()["estimate"], {"fereg, three fits": fereg})


def groups_contest(frame):
    width = len(predictors(frame)) + 1

    def peer():
        report = polars_ds_report(frame)
        table = frame.group_by("g").agg(report.alias("r")).sort("g").explode("r").unnest("r")
        return [np.roll(table[:, at].to_numpy().reshape(-1, width), 1, 1).ravel() for at in (2, 3)]

    return Contest(ours(formula(frame), frame, by="g"), {"polars-ds": peer})


def on_a_fit(name, sizes=(900, 400_000)):
    """Register a job on the messy model, once it is fitted, at each size."""

    def register(job):
        for rows in sizes:

            def build(rows=rows):
                frame = messy(rows).drop_nulls()
                pandas = frame.to_pandas()
                return job(
                    bh.ols(MESSY, frame), frame, statsmodels_fit(MESSY_FOR_PEERS, pandas), pandas
                )

            workload(f"{name}: {rows:,} rows")(build)

    return register


@on_a_fit("anova")
def anova(fit, frame, theirs, pandas):
    from statsmodels.stats.anova import anova_lm

    peer = {"statsmodels": lambda: np.sort(anova_lm(theirs, typ=2)["sum_sq"])}
    return Contest(lambda: fit.anova()["sum_sq"].sort(), peer)


@on_a_fit("test", sizes=(900,))
def test(fit, frame, theirs, pandas):
    peer = {"statsmodels": lambda: theirs.f_test("age = 0, score = 0.1").fvalue}
    return Contest(lambda: fit.test("age = 0", "score = 0.1")["statistic"], peer)


@on_a_fit("predict with intervals")
def predict(fit, frame, theirs, pandas):
    peer = {"statsmodels": lambda: theirs.get_prediction(pandas).conf_int(obs=True)[:, 0]}
    return Contest(lambda: fit.predict(frame, "prediction")["lower"], peer)


@on_a_fit("augment")
def augment(fit, frame, theirs, pandas):
    from statsmodels.stats.outliers_influence import OLSInfluence

    peer = {"statsmodels": lambda: OLSInfluence(theirs).cooks_distance[0]}
    return Contest(lambda: fit.augment()["cooks_d"], peer)


@on_a_fit("effects")
def effects(fit, frame, theirs, pandas):
    def peer():
        """The three numeric slopes alone, by central differences and without errors."""
        return [
            (
                theirs.predict(pandas.assign(**{name: pandas[name] + 1e-3})).mean()
                - theirs.predict(pandas.assign(**{name: pandas[name] - 1e-3})).mean()
            )
            / 2e-3
            for name in ("income", "age", "score")
        ]

    return Contest(lambda: fit.effects()["estimate"][:3], {"statsmodels": peer}, 1e-4)


@workload("bootstrap: 5k x 5, 2,000 draws")
def bootstrap():
    frame = numeric(5_000, 5)
    fit, x, y = (
        bh.ols("y ~ .", frame),
        frame.with_columns(y=pl.lit(1.0)).to_numpy(),
        frame["y"].to_numpy(),
    )

    def loop():
        picks = np.random.default_rng(0).integers(0, len(y), (2_000, len(y)))
        return np.std([np.linalg.solve(x[at].T @ x[at], x[at].T @ y[at]) for at in picks], axis=0)

    return Contest(lambda: fit.bootstrap()["std_error"], {"NumPy loop": loop}, 0.08)
