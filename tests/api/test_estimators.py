import numpy as np
import pytest
from sklearn import linear_model
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks
from sklearn.utils.estimator_checks import check_estimator

import betahat.sklearn as estimators
from tests.support import SURVEY, close

X, Y, B = SURVEY.select("x", "z", "w").to_numpy(), SURVEY["y"].to_numpy(), SURVEY["b"].to_numpy()
EXACTLY = {"alpha": 0, "solver": "newton-cholesky", "tol": 1e-12}
pytestmark = pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("name", estimators.__all__)
def test_scikit_learn_accepts_the_estimator(name):
    # Binomial paths are slow on the checks' separable samples, so the next test picks among them.
    options = {"penalty": 0.01} if name == "PenalizedLogisticRegression" else {}
    results = check_estimator(getattr(estimators, name)(**options), on_fail=None)
    assert [
        (each["check_name"], str(each["exception"])[:300])
        for each in results
        if each["status"] == "failed"
    ] == []


@pytest.mark.parametrize(
    "check",
    [
        "check_sample_weight_equivalence_on_dense_data",
        "check_classifiers_classes",
        "check_classifiers_one_label",
        "check_fit2d_1sample",
        "check_fit2d_1feature",
        "check_fit_idempotent",
    ],
)
def test_the_checks_that_bear_on_tuning_accept_the_tuned_classifier(check):
    classifier = estimators.PenalizedLogisticRegression()
    getattr(estimator_checks, check)(type(classifier).__name__, classifier)


@pytest.mark.parametrize(
    ("ours", "theirs", "y"),
    [
        (estimators.LinearRegression(), linear_model.LinearRegression(), Y),
        (estimators.Ridge(0.1, standardize=False), linear_model.Ridge(0.1 * SURVEY["c"].sum()), Y),
        (estimators.ElasticNet(0.1, standardize=False), linear_model.ElasticNet(0.1, tol=1e-12), Y),
        (estimators.PoissonRegression(), linear_model.PoissonRegressor(**EXACTLY), Y),
        (estimators.GammaRegression(), linear_model.GammaRegressor(**EXACTLY), Y),
        (
            estimators.LogisticRegression(),
            linear_model.LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-12),
            B,
        ),
    ],
)
def test_same_numbers_as_scikit_learn(ours, theirs, y):
    for estimator in (ours, theirs):
        estimator.fit(X, y, sample_weight=SURVEY["c"].to_numpy())
    close(ours.coef_, theirs.coef_, 1e-7)
    close(ours.predict(X), theirs.predict(X), 1e-7)
    close(ours.score(X, y), theirs.score(X, y), 1e-7)


def test_in_a_search_with_the_full_fit_exposed():
    pipeline = make_pipeline(StandardScaler().set_output(transform="pandas"), estimators.Lasso())
    search = GridSearchCV(pipeline, {"lasso__penalty": [0.01, 10]}, cv=3)
    search.fit(SURVEY.select("x", "z").rename({"x": "y"}).to_pandas(), Y)
    assert search.best_params_ == {"lasso__penalty": 0.01}
    assert list(search.best_estimator_[-1].fit_.coef) == ["(Intercept)", "y", "z"]


@pytest.mark.parametrize(
    "name",
    [
        "Unnamed: 0",
        "",
        "rownames",
        "(row names)",
        "(Intercept)",
        "__index_level_0__",
        "Y",
        "Z",
        ".",
    ],
)
def test_every_column_is_a_feature(name):
    frame = SURVEY.select("x", "z", "w").to_pandas().rename(columns={"x": name})
    theirs = linear_model.LinearRegression().fit(X, Y)
    for ours in (estimators.LinearRegression(), estimators.PolynomialRegression(1)):
        close(ours.fit(frame, Y).coef_, theirs.coef_)
        close(ours.predict(frame), theirs.predict(X))
