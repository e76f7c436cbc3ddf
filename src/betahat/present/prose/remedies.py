"""What to do about each problem: the remedies that were seen to help, or else a plot of it."""

from collections.abc import Iterator, Sequence

from betahat.diagnostics.findings import Finding
from betahat.diagnostics.repair.remedies import Remedies, Remedy
from betahat.diagnostics.repair.trials import Trial
from betahat.errors import listing
from betahat.inference.result import Result
from betahat.models.protocol import HasLeverage
from betahat.present.prose.calls import Calls
from betahat.present.prose.findings import PROBLEMS
from betahat.present.prose.repairs import not_added

SEE_IT = "See it"
_PLOTS = {
    "linearity": "predictors",
    "constant variance": "residuals",
    "normality": "qq",
    "outliers and influence": "leverage",
    "calibration": "calibration",
    "tuning": "cv",
}
_OUTCOMES = {
    "fits_better": "BIC is clearly lower",
    "predicts_better": "it predicts held-out rows better",
    "passes": "this check then passes",
    "smaller": "the departure at least halves, but remains",
    "allowed_for": "they allow for it",
    "leaves_obstacle": "only the part that no term could mend remains",
    "leaves_out": "no other row is lost",
    "suits": "it fits, and assumes no normal errors",
    "resists": "far rows then have little say",
}


class Advice:
    """For one checked fit. Remedies are tried once, when they are first shown."""

    def __init__(
        self, result: Result, findings: Sequence[Finding], shell: tuple[str, ...] | None
    ) -> None:
        self.result, self._calls = result, Calls(result, shell)
        self._remedies = Remedies(Trial(result, findings))

    def _written(self, remedy: Remedy) -> tuple[str, str]:
        harm = f"; {listing(remedy.breaks)} would then fail" if remedy.breaks else ""
        lead = f"{remedy.title} (tried: {_OUTCOMES[remedy.outcome]}{harm})"
        return lead, self._calls.update(remedy.update)

    def remedies(self, concerns: Sequence[Finding]) -> Iterator[tuple[str, str]]:
        """A lead-in and a call for each change that helped with one assumption."""
        return map(self._written, self._remedies.for_assumption(concerns[0].assumption))

    def problem(self, concerns: Sequence[Finding]) -> str:
        """What is wrong, and why any term that this names could not be added."""
        assumption = concerns[0].assumption
        # The search for the first remedy is what meets the obstacles.
        next(self._remedies.for_assumption(assumption), None)
        notes = not_added(self._remedies.obstacles) if assumption == "linearity" else ()
        return " ".join([PROBLEMS[assumption](self.result, concerns), *(f"{n}." for n in notes)])

    def repaired(self) -> tuple[Result, str]:
        """What `repair` gives, and the call for it."""
        from betahat.diagnostics.repair.repairing import repair_from

        return repair_from(self._remedies), self._calls.repair()

    def plots(self, concerns: Sequence[Finding]) -> list[tuple[str, str]]:
        """The same for a plot that shows the problem, if there is one."""
        kind = _PLOTS.get(concerns[0].assumption)
        if kind is None or concerns[0].allowed_for:
            return []
        if kind == "predictors" and self.result.has_event:
            kind = "binned"
        estimate = self.result.estimate
        if kind == "leverage" and not (
            isinstance(estimate, HasLeverage) and estimate.knows_leverage
        ):
            kind = "residuals"
        return [(SEE_IT, self._calls.plot(kind))]
