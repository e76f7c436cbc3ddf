"""Generalised, penalised, polynomial and Bayesian fits, and the scikit-learn estimators."""

import numpy as np
import polars as pl

import betahat as bh
from benchmarks.data import MESSY, MESSY_FOR_PEERS, binary, formula, messy, numeric
from benchmarks.harness import Contest, workload


def arrays(frame):
    """The complete rows as floats, for peers that take nothing else. They are not timed on this."""
    complete = frame.drop_nulls()
    return complete.drop("y").cast(pl.Float64).to_numpy(order="c"), complete["y"].to_numpy()


def flat(model):
    return np.append(model.intercept_, model.coef_)


def logit_contest(frame, names=("glum", "fereg", "scikit-learn")):
    (x, y), pandas = arrays(frame), frame.to_pandas()

    def glum():
        from glum import GeneralizedLinearRegressor

        return flat(GeneralizedLinearRegressor(family="binomial", alpha=0).fit(x, y))

    def fereg():
        import fereg

        return fereg.feglm(formula(frame), pandas, family="logit", vcov="iid").coef()

    def sklearn():
        from sklearn.linear_model import LogisticRegression

        return flat(LogisticRegression(C=np.inf, solver="newton-cholesky").fit(x, y))

    peers = {"glum": glum, "fereg": fereg, "scikit-learn": sklearn}
    peers = {name: peers[name] for name in names}
    return Contest(lambda: bh.logit("y ~ .", frame).tidy()["estimate"], peers, 1e-2)


workload("logit: 1M x 20", 4)(lambda: logit_contest(binary(numeric(1_000_000, 20))))
workload("logit: 600 x 6")(lambda: logit_contest(binary(numeric(600, 6))))


def log_link_contest(family, frame, outcomes):
    """scikit-learn gives no standard errors, and its default solver stops at about four digits."""
    means = np.exp(0.5 + 0.25 * (frame["y"] - frame["y"].mean()).to_numpy())
    frame = frame.with_columns(y=outcomes(means))
    x, y = arrays(frame)

    def glum():
        from glum import GeneralizedLinearRegressor

        return flat(GeneralizedLinearRegressor(family=family, link="log", alpha=0).fit(x, y))

    def sklearn(solver):
        from sklearn.linear_model import GammaRegressor, PoissonRegressor

        model = {"poisson": PoissonRegressor, "gamma": GammaRegressor}[family]
        return lambda: flat(model(alpha=0, solver=solver).fit(x, y))

    peers = {f"scikit-learn ({each})": sklearn(each) for each in ("lbfgs", "newton-cholesky")}
    return Contest(
        lambda: bh.glm("y ~ .", frame, family).tidy()["estimate"], {"glum": glum, **peers}, 1e-2
    )


@workload("gamma: 1M x 20")
def gamma():
    rng = np.random.default_rng(2)
    return log_link_contest("gamma", numeric(1_000_000, 20), lambda means: rng.gamma(2, means / 2))


@workload("logit, messy formula: 300k rows")
def messy_logit():
    frame = binary(messy(300_000))
    pandas = frame.to_pandas()

    def fereg():
        import fereg

        return np.sort(
            fereg.feglm(
                MESSY_FOR_PEERS.replace("np.", ""), pandas, family="logit", vcov="iid"
            ).coef()
        )

    return Contest(lambda: bh.logit(MESSY, frame).tidy()["estimate"].sort(), {"fereg": fereg}, 1e-4)


def path_contest(frame, ratio, folds=10):
    """Cross-validate the same penalties on the same folds, and compare the final fits."""
    from sklearn import linear_model
    from sklearn.model_selection import PredefinedSplit

    rows, columns = frame.height, frame.width - 1
    if columns > rows:
        frame = frame.with_columns(y=pl.col("y") + 2 * pl.sum_horizontal(frame.columns[1:6]))
    x, y = arrays(frame)
    fold = np.arange(rows) % folds
    data = frame.with_columns(fold=fold)
    complete = data.drop_nulls()
    options = {"l1_ratio": ratio, "folds": "fold", "standardize": False}

    def sklearn():
        smallest = 1e-4 if rows > columns else 1e-2
        model = linear_model.ElasticNetCV(
            l1_ratio=ratio, alphas=100, eps=smallest, cv=PredefinedSplit(complete["fold"])
        )
        return model.fit(x, y).predict(x[:50])

    def ours():
        return bh.elastic_net("y ~ .", data, **options).predict(complete[:50])["prediction"]

    return Contest(ours, {"scikit-learn": sklearn}, 3e-2)


workload("lasso: cross-validated, 400 x 12")(lambda: path_contest(numeric(400, 12), 1.0))
workload("lasso: cross-validated, 200 x 20,000")(lambda: path_contest(numeric(200, 20_000), 1.0))
workload("elastic net: cross-validated, 30k x 60")(lambda: path_contest(numeric(30_000, 60), 0.5))


@workload("lasso: one penalty, 200 x 20,000")
def one_wide_lasso():
    from sklearn.linear_model import Lasso

    frame = numeric(200, 20_000)
    x, y = arrays(frame)
    return Contest(
        lambda: list(bh.lasso("y ~ .", frame, penalty=0.3, standardize=False).coef.values()),
        {"scikit-learn": lambda: Lasso(0.3).fit(x, y) and None},
    )


def ridge_contest(rows, columns):
    """The same folds and penalties. scikit-learn solves for all penalties from one product."""
    from sklearn.linear_model import Ridge

    frame = numeric(rows, columns)
    (x, y), fold = arrays(frame), np.arange(rows) % 10
    data, grid = frame.with_columns(fold=fold), np.geomspace(1e5, 1e-3, 100)

    def sklearn():
        squares = 0
        for held in fold == np.arange(10)[:, None]:
            model = Ridge(grid * (~held).sum(), copy_X=False, solver="cholesky")
            model.fit(x[~held], np.tile(y[~held, None], len(grid)))
            squares += np.square(model.predict(x[held]) - y[held, None]).sum(axis=0)
        Ridge(grid[squares.argmin()] * rows).fit(x, y)
        return squares / rows

    def ours():
        fit = bh.ridge("y ~ .", data, penalty=grid, folds="fold", standardize=False)
        return fit.cross_validation()["cv_error"]

    return Contest(ours, {"scikit-learn": sklearn})


workload("ridge: 10 folds x 100 penalties, 200k x 100")(lambda: ridge_contest(200_000, 100))
workload("ridge: 10 folds x 100 penalties, 200 x 20,000")(lambda: ridge_contest(200, 20_000))


@workload("ridge: defaults beside leave-one-out, 200 x 20,000")
def ridge_defaults():
    from sklearn.linear_model import RidgeCV

    frame = numeric(200, 20_000)
    x, y = arrays(frame)
    grid = np.geomspace(1e3, 1e-5, 100) * 200
    # This shortcut is scikit-learn's fastest way to tune. It does not standardise.
    peers = {"scikit-learn": lambda: RidgeCV(grid).fit(x, y) and None}
    return Contest(lambda: bh.ridge("y ~ .", frame).tidy()["estimate"], peers)


def binomial_contest(rows, columns):
    from glum import GeneralizedLinearRegressorCV

    frame = binary(numeric(rows, columns))
    x, y = arrays(frame)
    model = GeneralizedLinearRegressorCV(
        family="binomial", l1_ratio=1, n_alphas=100, min_alpha_ratio=1e-4, cv=10
    )
    return Contest(
        lambda: bh.lasso("y ~ .", frame, family="binomial", standardize=False).predict(frame[:50])[
            "prediction"
        ],
        {"glum": lambda: model.fit(x, y).predict(x[:50])},
        0.1,
    )


workload("binomial lasso: cross-validated, 500 x 10")(lambda: binomial_contest(500, 10))
workload("binomial lasso: cross-validated, 50k x 30")(lambda: binomial_contest(50_000, 30))


def bayes_contest(frame):
    from sklearn.linear_model import BayesianRidge

    x, y = arrays(frame)
    peers = {"scikit-learn": lambda: flat(BayesianRidge().fit(x, y))}
    # The priors differ, and their pull goes as columns over rows.
    rtol = 20 * frame.width / frame.height
    return Contest(lambda: bh.bayes("y ~ .", frame).tidy()["estimate"], peers, rtol)


@workload("polynomial: cross-validated degree, 200k rows")
def polynomial():
    frame = numeric(200_000, 1).with_columns(y=pl.col("y") + pl.col("x0") ** 3)
    x, y, fold = frame["x0"].to_numpy(), frame["y"].to_numpy(), np.arange(200_000) % 10
    data = frame.with_columns(fold=fold)

    def numpy():
        fit = np.polynomial.Polynomial.fit
        parts = [(x[fold != k], y[fold != k], x[fold == k], y[fold == k]) for k in range(10)]
        return [
            np.mean([np.mean((fit(a, b, degree)(c) - d) ** 2) for a, b, c, d in parts])
            for degree in range(1, 11)
        ]

    return Contest(
        lambda: bh.polynomial("y ~ x0", data, folds="fold").cross_validation()["cv_error"],
        {"NumPy": numpy},
    )


@workload("compare: ols, ridge and lasso, 50k x 20")
def compare():
    from sklearn import linear_model
    from sklearn.model_selection import cross_val_score

    frame = numeric(50_000, 20)
    x, y = arrays(frame)
    fits = [model("y ~ .", frame) for model in (bh.ols, bh.ridge, bh.lasso)]
    models = [linear_model.LinearRegression(), linear_model.RidgeCV(), linear_model.LassoCV(cv=10)]

    def sklearn():
        return [
            -cross_val_score(each, x, y, cv=10, scoring="neg_mean_squared_error").mean()
            for each in models
        ]

    return Contest(lambda: bh.compare(fits).tidy()["cv_error"], {"scikit-learn": sklearn}, 1e-3)


def estimator_contest(name, rows, columns):
    from sklearn import linear_model

    import betahat.sklearn as ours

    frame = numeric(rows, columns)
    x, y = arrays(binary(frame) if name == "LogisticRegression" else frame)
    mine, theirs = {
        "LinearRegression": (ours.LinearRegression(), linear_model.LinearRegression()),
        "Ridge": (ours.Ridge(0.1, standardize=False), linear_model.Ridge(0.1 * rows)),
        "Lasso": (ours.Lasso(0.05, standardize=False), linear_model.Lasso(0.05)),
        "LogisticRegression": (
            ours.LogisticRegression(),
            linear_model.LogisticRegression(C=np.inf, solver="newton-cholesky"),
        ),
    }[name]
    return Contest(
        lambda: flat(mine.fit(x, y)), {"scikit-learn": lambda: flat(theirs.fit(x, y))}, 1e-2
    )


for name in ("LinearRegression", "Ridge", "Lasso", "LogisticRegression"):
    for rows, columns in ((800, 8), (500_000, 30)):
        workload(f"estimator {name}: {rows:,} x {columns}, NumPy")(
            lambda shape=(name, rows, columns): estimator_contest(*shape)
        )
