"""The remedies for each broken assumption. One is offered only after it was seen to help."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from betahat.diagnostics.repair.reshaping import Reshaping, reshaping
from betahat.diagnostics.repair.trials import NORMALITY, SHAPE, VARIANCE, Trial
from betahat.inference.result import Result
from betahat.inference.updating import Update
from betahat.models.registry import MODELS


@dataclass(frozen=True)
class Candidate:
    """A change of options or of model that may help with some assumptions."""

    title: str
    assumptions: tuple[str, ...]
    updates: Callable[[Result], Sequence[Update]]
    """Ways to make the change, best first. One that the fit refuses is passed over."""
    only_errors: bool = False
    """Whether it leaves the estimates as they are. `repair` applies only these."""


@dataclass(frozen=True)
class Remedy:
    """A change that helped."""

    title: str
    update: Update
    trial: Trial


def _with(model: str | None = None, **options: object) -> Callable[[Result], list[Update]]:
    def updates(result: Result) -> list[Update]:
        takes = MODELS[model].named_options if model else result.model.named_options
        return [Update(None, model, options)] if options.keys() <= takes.keys() else []

    return updates


def _robust(result: Result) -> list[Update]:
    """The family's own robust errors, or HC3; HC1 where a leverage is 1 or unknown."""
    kinds = ["HC3", "HC1"] if result.family.default_vcov == "classical" else [None]
    return [update for kind in kinds for update in _with(vcov=kind)(result)]


def _clustered(result: Result) -> list[Update]:
    unit = result.options.get("panel")
    return [] if unit is None else _with(cluster=unit)(result)


def _weighted(result: Result) -> list[Update]:
    return _with("fwls")(result) if result.model.name == "ols" else []


CANDIDATES = (
    Candidate("Cluster the standard errors by unit", ("independence",), _clustered, True),
    Candidate("Use HAC standard errors", ("independence",), _with(vcov="HAC"), True),
    Candidate("Use robust standard errors", (VARIANCE, "dispersion"), _robust, True),
    Candidate("Weight the rows by their estimated variance", (VARIANCE,), _weighted),
    Candidate("Use the default prior", ("prior",), _with(prior=None)),
)
_RESHAPED = (*SHAPE, VARIANCE, NORMALITY, "dispersion", "independence", "outliers and influence")


def tried(start: Trial, candidate: Candidate, assumption: str) -> Remedy | None:
    """The candidate's first update that helps with an assumption, and spoils no mean."""
    if assumption not in candidate.assumptions or assumption not in start.problems:
        return None
    if candidate.only_errors and start.allows_for(assumption):
        return None
    for update in candidate.updates(start.result):
        if (trial := start.after(update)) is None:
            continue
        if candidate.only_errors:
            helps = trial.allows_for(assumption)
        else:
            spoils = trial.suffers(*SHAPE) and not start.suffers(*SHAPE)
            helps = trial.helps(start, assumption) and not spoils
        if helps:
            return Remedy(candidate.title, update, trial)
    return None


@dataclass(frozen=True, eq=False)
class Remedies:
    """The remedies for one fit. Nothing is tried until an assumption in doubt is asked about."""

    start: Trial

    @cached_property
    def reshaped(self) -> Reshaping | None:
        """The formula that `repair` would choose."""
        return reshaping(self.start)

    def for_assumption(self, assumption: str) -> Iterator[Remedy]:
        """Those that helped, with a better formula first."""
        start = self.start
        if assumption not in start.problems:
            return
        is_reshaped = assumption in _RESHAPED and start.suffers(*_RESHAPED)
        if is_reshaped and (chosen := self.reshaped) and chosen.trial.helps(start, assumption):
            yield Remedy("Change the formula", chosen.update, chosen.trial)
        yield from filter(None, (tried(start, each, assumption) for each in CANDIDATES))
