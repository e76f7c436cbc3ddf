"""Keep CR2's moments of each cluster out of a saved model, unless they give no row away."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from betahat.errors import BetahatError
from betahat.inference.covariance.bias_reduced import gives_rows_away
from betahat.inference.covariance.effective_rows import EffectiveRows
from betahat.inference.covariance.satterthwaite import ClusterMoments
from betahat.inference.covariance.withheld import ListingMoments, WithheldMoments
from betahat.inference.hypotheses.anova import anova
from betahat.inference.hypotheses.restrictions import joint_test
from betahat.inference.result import Result
from betahat.inference.summaries import overall_test
from betahat.models.options import cluster_names
from betahat.models.protocol import HasScores

# Beyond this, writing them would take more memory than the fit did.
_MOST_ENTRIES = 10_000_000


def _may_be_saved(result: Result, moments: ClusterMoments) -> bool:
    if moments.may_be_saved or result.sample is None or moments.shared.size > _MOST_ENTRIES:
        return moments.may_be_saved
    estimate = result.estimate.require(HasScores, "CR2")
    (name,) = cluster_names(result.options.get("cluster") or result.options["panel"])
    # Rows that have changed or gone can no longer vouch for the moments.
    with suppress(BetahatError):
        return not gives_rows_away(estimate, result.sample, name)
    return False


def _run_term_tests(result: Result) -> None:
    equation = result.equation
    overall_test(result)
    for kind in (1, 2, 3):
        with suppress(BetahatError):
            anova(result, kind)
    identity = np.eye(equation.rank)
    for places in map(equation.positions, result.design.layout.term_columns.values()):
        if len(places) > 1:
            joint_test(result, identity[places], np.zeros(len(places)))


def moments_to_save(result: Result) -> ClusterMoments | WithheldMoments | EffectiveRows | None:
    """The moments if they are safe, and otherwise the results of the usual tests that need them."""
    covariance = result.covariance
    moments = None if covariance is None else covariance.clusters
    if not isinstance(moments, ClusterMoments) or _may_be_saved(result, moments):
        return moments
    assert covariance is not None
    listing = ListingMoments(
        moments.whiten, moments.coupling, moments.own, moments.shared, moments.obliqueness
    )
    _run_term_tests(replace(result, covariance=replace(covariance, clusters=listing)))
    return listing.withheld(result.equation.term_rows, np.asarray(covariance.degrees))
