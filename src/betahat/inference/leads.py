"""The joint test that an event study's leads are zero.

Leads rest on the treated clusters, and the earliest on only the last few to start. A Wald test with
CR1 then rejects far too often, however many other clusters there are. So the test uses CR2 with
Hotelling's degrees of freedom, and leaves out a lead whose error no residual can show.
"""

import math
from contextlib import suppress
from dataclasses import astuple, dataclass, replace

import numpy as np

from betahat.errors import FitError, OptionError
from betahat.formula.terms import term_label
from betahat.inference.covariance.autocorrelation import for_panel
from betahat.inference.covariance.clusters import FEW_CLUSTERS
from betahat.inference.covariance.matrix import Covariance, JointTest
from betahat.inference.covariance.options import CovarianceOptions, covariance_options
from betahat.inference.covariance.reliance import effective_clusters
from betahat.inference.covariance.sandwich import covariance_of
from betahat.inference.event_study import Periods, event_terms, periods_of
from betahat.inference.hypotheses.restrictions import joint_test
from betahat.inference.result import Result
from betahat.models.protocol import HasScores

_FEWEST_CLUSTERS = 2


@dataclass(frozen=True)
class LeadTest:
    """The test, and how it was made."""

    joint: JointTest
    kind: str
    """Of the covariance, which need not be the fit's."""
    left_out: tuple[float, ...] = ()
    """The leads that rest on one cluster."""


def _one_way_clusters(result: Result) -> CovarianceOptions | None:
    """The options, if the test is to be adjusted. CR1 by name gives the customary test."""
    if result.sample is None or not isinstance(result.estimate, HasScores):
        return None
    options = for_panel(covariance_options(result.options), result.sample)
    return options if len(options.cluster) == 1 and options.kind != "CR1" else None


def _for_few(result: Result, options: CovarianceOptions, clusters: float) -> Covariance:
    """CR2. Some models and sizes have none, and get Hotelling's test on the effective clusters."""
    estimate, own = result.estimate.require(HasScores, "This"), result.test_covariance
    if own.clusters is not None:
        return own
    try:
        return covariance_of(estimate, result.rows("CR2"), replace(options, kind="CR2"))[0]
    except OptionError:
        return replace(own, df=min(own.df, clusters - 1), is_wishart=True)


def _adjusted(result: Result, periods: Periods, options: CovarianceOptions) -> LeadTest:
    estimate, sample = result.estimate.require(HasScores, "This"), result.rows("A test of leads")
    weights = periods.weights[periods.leads]
    clusters = effective_clusters(estimate, sample, options.cluster[0], weights)
    tested = clusters >= _FEWEST_CLUSTERS
    left_out = tuple(periods.times[periods.leads][~tested].tolist())
    if not tested.any():
        undefined = JointTest(math.nan, len(weights), math.nan, math.nan)
        return LeadTest(undefined, result.test_covariance.kind, left_out)
    if (fewest := float(clusters[tested].min())) < FEW_CLUSTERS * tested.sum():
        result = replace(result, covariance=_for_few(result, options, fewest))
    joint = joint_test(result, weights[tested], np.zeros(tested.sum()))
    return LeadTest(joint, result.test_covariance.kind, left_out)


def lead_test(result: Result, periods: Periods) -> LeadTest | None:
    """That all periods before treatment equal the reference. None if there are none."""
    weights, key = periods.weights[periods.leads], f"leads of {term_label(periods.term)}"
    if not len(weights):
        return None
    if key not in result.remembered:
        if (options := _one_way_clusters(result)) is None:
            joint = joint_test(result, weights, np.zeros(len(weights)))
            return LeadTest(joint, result.test_covariance.kind)
        test = _adjusted(result, periods, options)
        result.remembered[key] = [list(astuple(test.joint)), test.kind, list(test.left_out)]
    numbers, kind, left_out = result.remembered[key]
    return LeadTest(JointTest(*numbers), kind, tuple(left_out))


def remember_lead_tests(result: Result) -> None:
    """Make the tests that need the rows, for a fit that is about to be saved."""
    for term, factor in event_terms(result.design).items():
        may_have_leads = factor.reference > 0 or (factor.levels < 0).any()
        if may_have_leads and _one_way_clusters(result) is not None:
            with suppress(FitError):
                lead_test(result, periods_of(result, term_label(term)))
