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
from betahat.inference.covariance.clusters import FEW_CLUSTERS
from betahat.inference.covariance.matrix import JointTest
from betahat.inference.covariance.options import covariance_options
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


def _is_adjusted(result: Result) -> bool:
    """CR1 that was asked for by name gives the customary test."""
    options = covariance_options(result.options)
    is_clustered = isinstance(result.estimate, HasScores) and len(options.cluster) == 1
    return is_clustered and options.kind != "CR1"


def _adjusted(result: Result, periods: Periods) -> LeadTest:
    estimate, sample = result.estimate.require(HasScores, "This"), result.rows("A test of leads")
    options, weights = covariance_options(result.options), periods.weights[periods.leads]
    clusters = effective_clusters(estimate, sample, options.cluster[0], weights)
    tested = clusters >= _FEWEST_CLUSTERS
    left_out = tuple(periods.times[periods.leads][~tested].tolist())
    if not tested.any():
        undefined = JointTest(math.nan, len(weights), math.nan, math.nan)
        return LeadTest(undefined, result.test_covariance.kind, left_out)
    is_few = clusters[tested].min() < FEW_CLUSTERS * tested.sum()
    if is_few and result.test_covariance.kind != "CR2":
        # Some models and sizes have no CR2.
        with suppress(OptionError):
            covariance, _ = covariance_of(estimate, sample, replace(options, kind="CR2"))
            result = replace(result, covariance=covariance)
    joint = joint_test(result, weights[tested], np.zeros(tested.sum()))
    return LeadTest(joint, result.test_covariance.kind, left_out)


def lead_test(result: Result, periods: Periods) -> LeadTest | None:
    """That all periods before treatment equal the reference. None if there are none."""
    weights = periods.weights[periods.leads]
    if not len(weights):
        return None
    if not _is_adjusted(result):
        joint = joint_test(result, weights, np.zeros(len(weights)))
        return LeadTest(joint, result.test_covariance.kind)
    key = f"test of the leads of {term_label(periods.term)}"
    if key not in result.remembered:
        test = _adjusted(result, periods)
        result.remembered[key] = [list(astuple(test.joint)), test.kind, list(test.left_out)]
    numbers, kind, left_out = result.remembered[key]
    return LeadTest(JointTest(*numbers), kind, tuple(left_out))


def remember_lead_tests(result: Result) -> None:
    """Make the tests that need the rows, for a fit that is about to be saved."""
    if not _is_adjusted(result):
        return
    for term, factor in event_terms(result.design).items():
        if factor.reference > 0 or min(factor.values) < 0:
            with suppress(FitError):
                lead_test(result, periods_of(result, term_label(term)))
