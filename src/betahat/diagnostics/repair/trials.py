"""A changed fit, with what the checks find in it and how well it predicts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from betahat.diagnostics.checks import run_checks
from betahat.diagnostics.findings import Finding
from betahat.diagnostics.repair.accuracy import Accuracy, accuracy_of
from betahat.diagnostics.wild_rows import wild_values_in
from betahat.diagnostics.wild_values import WildValue
from betahat.errors import BetahatError
from betahat.inference.repair_record import Obstacle
from betahat.inference.result import Result
from betahat.inference.updating import Update, source_of, updated
from betahat.models.glm.separation import SeparationError
from betahat.models.protocol import HasRobustnessWeights
from betahat.sources.threads import blas_for

SHAPE = ("linearity", "calibration")
"""The assumptions about the mean."""
VARIANCE, NORMALITY = "constant variance", "normality"
# The kinds of covariance, by how their names begin, that do not rest on an assumption.
_ALLOWED_FOR_BY: Mapping[str, tuple[str, ...]] = {
    VARIANCE: ("HC", "CR", "HAC", "DK"),
    "dispersion": ("HC", "CR", "HAC", "DK"),
    "independence": ("HAC", "DK"),
    "zeros": ("HC", "CR", "HAC", "DK"),
}
# Each check raises a false alarm one time in twenty, and a fit has several checks. An alarm that is
# its only sign of trouble must be clearer than that before the standard errors are changed.
_CLEAR = 0.01


@dataclass(frozen=True, eq=False)
class Trial:
    """A fit. Each thing that takes a pass is found when it is first asked for."""

    result: Result
    known_findings: Sequence[Finding] | None = None
    _tried: dict[str, "Trial | Obstacle"] = field(default_factory=dict)

    @cached_property
    def findings(self) -> Sequence[Finding]:
        """What the checks find."""
        return run_checks(self.result) if self.known_findings is None else self.known_findings

    @cached_property
    def problems(self) -> Mapping[str, float]:
        """Each assumption that is in doubt, with the size of its largest departure."""
        sizes: dict[str, float] = {}
        for finding in self.findings:
            if finding.is_concern:
                size = abs(finding.size)
                sizes[finding.assumption] = np.fmax(sizes.get(finding.assumption, size), size)
        return sizes

    @cached_property
    def wild_values(self) -> list[tuple[str, WildValue]]:
        """Those that the checks name, each with its row's name."""
        return wild_values_in(self.findings)

    @cached_property
    def accuracy(self) -> Accuracy:
        """Its errors on the response's original scale."""
        return accuracy_of(self.result)

    def only(self, *assumptions: str) -> "Trial":
        """The same fit with just some assumptions checked, which is quicker."""
        return Trial(self.result, run_checks(self.result, assumptions))

    def allows_for(self, assumption: str) -> bool:
        """Whether the standard errors are right without an assumption."""
        if assumption == "outliers and influence":
            return isinstance(self.result.estimate, HasRobustnessWeights)
        covariance, kinds = self.result.covariance, _ALLOWED_FOR_BY.get(assumption, ())
        if assumption == "independence" and "panel" in self.result.options:
            kinds += ("CR",)
        return covariance is not None and covariance.kind.startswith(kinds)

    def suffers(self, *assumptions: str) -> bool:
        """Whether any of these is in doubt, and not allowed for."""
        return any(each in self.problems and not self.allows_for(each) for each in assumptions)

    def is_slight(self, assumption: str) -> bool:
        """Whether the evidence against an assumption is too weak to act on alone."""
        own = [each for each in self.findings if each.assumption == assumption and each.is_concern]
        return all(finding.p_value >= _CLEAR for finding in own)

    def mends(self, before: "Trial", assumption: str) -> bool:
        """Whether a check that failed now passes."""
        return assumption in before.problems and assumption not in self.problems

    def helps(self, before: "Trial", assumption: str) -> bool:
        """Whether a check that failed now passes, or finds a departure of at most half the size."""
        if assumption not in before.problems or assumption not in self.problems:
            return self.mends(before, assumption)
        return bool(self.problems[assumption] <= before.problems[assumption] / 2)

    def attempt(self, update: Update) -> "Trial | Obstacle":
        """The changed fit, unless it fails, loses rows, or loses a coefficient or its error."""
        key = repr(update)
        if key not in self._tried:
            self._tried[key] = _attempt(self.result, update)
        return self._tried[key]

    def after(self, update: Update) -> "Trial | None":
        """The same, with None for any obstacle."""
        return found if isinstance(found := self.attempt(update), Trial) else None


def _attempt(before: Result, update: Update) -> Trial | Obstacle:
    try:
        with blas_for(len(before.design.names), source_of(before).threads, is_long=True):
            result = updated(before, update)
    except SeparationError:
        return "separation"
    except BetahatError:
        return "failure"
    if result.estimate.tally.used != before.estimate.tally.used and "where" not in update.options:
        return "lost_rows"
    return Trial(result) if _gaps(result) <= _gaps(before) else "gaps"


def _gaps(result: Result) -> int:
    """How many terms lack an estimate or a standard error."""
    covariance = result.covariance
    undefined = 0 if covariance is None else int(np.isnan(covariance.term_errors).sum())
    return len(result.equation.aliases) + undefined
