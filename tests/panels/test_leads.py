"""The test of an event study's leads, where few of many clusters are treated."""

import math
import pickle

import pytest

import betahat as bh
from tests.panels.test_differences import panel
from tests.support import close

pytestmark = pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")

STUDY = "y ~ factor(rel, ref=-1) | id + t"
# One unit starts so late that it alone has the leads from -9 to -6.
LATE = panel([9] + [5] * 5 + [4] * 6 + [99] * 40, periods=10)


def flat(text):
    return " ".join(str(text).split())


def test_leads_get_hotellings_test_without_those_of_one_cluster(supply):
    """From clubSandwich's Wald_test of the leads -5 to -2, on lm with dummies, with CR2 and HTZ."""
    fit = bh.ols(STUDY, supply(LATE), cluster="id")
    for each in (pickle.loads(pickle.dumps(fit)), fit):
        study = each.event_study()
        close(
            study.leads().select("df", "df_residual", "p_value").row(0),
            [4, 8.3003969922318, 0.0503092559187],
        )
        assert "The test uses CR2" in flat(study)
        assert "as at -9, -8, -7 and -6" in flat(study)


def test_cr1_by_name_tests_every_lead():
    leads = bh.ols(STUDY, LATE, cluster="id", vcov="CR1").event_study().leads()
    assert leads.select("df", "df_residual").row(0) == (8, 51)


def test_one_treated_cluster_gives_no_verdict():
    study = bh.ols(STUDY, panel([4] + [99] * 29), cluster="id").event_study()
    p_value = study.leads()["p_value"][0]
    assert p_value is None or math.isnan(p_value)
    assert "cannot be tested together" in flat(study)


def test_hac_errors_that_cluster_by_unit_give_the_same_test():
    hac = bh.ols(STUDY, LATE, order="t", panel="id", vcov="HAC").event_study().leads()
    close(hac.row(0)[:4], bh.ols(STUDY, LATE, cluster="id").event_study().leads().row(0)[:4])


def test_a_model_without_cr2_counts_the_clusters_that_leads_rest_on():
    """With 10 of 50 treated, they are 1 / (10 * 0.08^2 + 40 * 0.005^2)."""
    formula, data = "y ~ treated * factor(t, ref=3)", panel([4] * 10 + [99] * 40)
    leads = bh.gls(formula, data, order="t", panel="id", cluster="id").event_study().leads()
    close(leads["df_residual"], [1 / 0.065 - 3])


@pytest.mark.parametrize("formula", [STUDY, "y ~ treated:factor(t, ref=8) | id + t"])
def test_an_event_study_is_explained_against_its_reference(formula):
    text = flat(bh.ols(formula, LATE).explain())
    assert "(reference)" in text
    assert "joint test of 8 leads" in text
    assert "Tukey" not in text
