"""The remedies for each broken assumption. One is offered only after it was seen to help."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Literal

from betahat.diagnostics.checks import ASSUMPTIONS
from betahat.diagnostics.repair.fewer_terms import simpler_fits
from betahat.diagnostics.repair.named_terms import adding, named_terms, obstacles, with_named_terms
from betahat.diagnostics.repair.other_families import better_family
from betahat.diagnostics.repair.reshaping import Reshaping, reshaping
from betahat.diagnostics.repair.trials import NORMALITY, SHAPE, VARIANCE, Trial
from betahat.diagnostics.resistant import OUTLIERS
from betahat.diagnostics.wild_values import rows_of
from betahat.formula.editing import right_side
from betahat.inference.repair_record import Obstacle
from betahat.inference.updating import Update
from betahat.models.protocol import HasRobustnessWeights
from betahat.models.registry import MODELS

Updates = Callable[[Trial], Sequence[Update]]
"""Ways to make one change, best first. One that the fit refuses is passed over."""


@dataclass(frozen=True)
class Candidate:
    """A change that may help with some assumptions."""

    title: str
    assumptions: tuple[str, ...]
    updates: Updates
    only_errors: bool = False
    """Whether it leaves the estimates as they are. `repair` applies only these."""
    resists: bool = False
    """Whether it gives a fit that needs no such assumption, and so has no check to pass."""


@dataclass(frozen=True)
class Remedy:
    """A change that helped, and how."""

    title: str
    update: Update
    trial: Trial
    outcome: Literal[
        "passes",
        "smaller",
        "allowed_for",
        "fits_better",
        "predicts_better",
        "resists",
        "suits",
        "leaves_obstacle",
        "leaves_out",
    ]
    breaks: tuple[str, ...] = ()
    """For a new formula, the checks that fail only after it."""


def _with(model: str | None = None, **options: object) -> Updates:
    def updates(start: Trial) -> list[Update]:
        takes = (MODELS[model] if model else start.result.model).named_options
        return [Update(None, model, options)] if options.keys() <= takes.keys() else []

    return updates


def _robust(start: Trial) -> list[Update]:
    """HC3; or HC1 where a leverage is 1 or unknown."""
    # Beside absorbed effects HC3 overcorrects.
    kinds = ["HC3", "HC1"] if start.result.equation.absorbed is None else ["HC1"]
    return [update for kind in kinds for update in _with(vcov=kind)(start)]


def _clustered(start: Trial) -> Sequence[Update]:
    options = start.result.options
    is_unclustered_panel = "panel" in options and "cluster" not in options
    return _with(cluster=options["panel"])(start) if is_unclustered_panel else []


def _serial(start: Trial) -> Sequence[Update]:
    """HAC errors would give up any clusters."""
    return [] if "cluster" in start.result.options else _with(vcov="HAC")(start)


def _weighted(start: Trial) -> Sequence[Update]:
    return _with("fwls")(start) if start.result.model.name == "ols" else []


def _autoregressive(start: Trial) -> Sequence[Update]:
    return _with("gls")(start) if start.result.model.name == "ols" else []


def _negative_binomial(start: Trial) -> Sequence[Update]:
    family = start.result.family
    is_poisson = family.may_be_overdispersed and not start.result.has_trials
    has_errors = start.result.covariance is not None
    return _with("glm", family="negative_binomial")(start) if is_poisson and has_errors else []


def _on_kept_terms(start: Trial) -> Sequence[Update]:
    """A penalty has only Poisson's family, so the terms that it keeps are fitted again without."""
    result = start.result
    if result.covariance is not None or not result.family.may_be_overdispersed or result.has_trials:
        return []
    terms, columns = result.design.specification.terms, result.design.layout.term_columns
    kept = [term for term in terms.terms if result.equation.estimates[columns[term]].any()]
    formula = f". ~ {right_side(replace(terms, terms=tuple(kept)))}"
    return [Update(formula, "glm", {"family": "negative_binomial"})]


def _is_zero_or_one(start: Trial) -> bool:
    """Whether least squares may be fitting an event. Weights mean something else in a logit."""
    result = start.result
    span = result.estimate.tally.ranges.get(result.design.response.label)
    return result.model.name == "ols" and not result.weighted and span == (0, 1)


def _resistant(model: str) -> Updates:
    def updates(start: Trial) -> Sequence[Update]:
        """For least squares with far rows, or with tails that are heavy rather than light."""
        is_far = any(
            each.is_concern and (each.details.get("rows") or each.details.get("kurtosis", 0) > 1)
            for each in start.findings
        )
        return _with(model)(start) if is_far and start.result.is_ordinary else []

    return updates


def _robust_to_tails(start: Trial) -> Sequence[Update]:
    """Where rows are named as outliers, it is offered there instead."""
    return [] if OUTLIERS in start.problems else _resistant("robust")(start)


CANDIDATES = (
    Candidate("Cluster the standard errors by unit", ("independence",), _clustered, True),
    Candidate("Use HAC standard errors", ("independence",), _serial, True),
    Candidate("Model the errors as AR(1)", ("independence",), _autoregressive),
    Candidate("Use robust standard errors", (VARIANCE, "dispersion", "zeros"), _robust, True),
    Candidate("Use the negative binomial family", ("dispersion",), _negative_binomial),
    Candidate(
        "Fit the terms that were kept with the negative binomial family, whose p-values will "
        "ignore that choice",
        ("dispersion",),
        _on_kept_terms,
    ),
    Candidate("Weight the rows by their estimated variance", (VARIANCE,), _weighted),
    Candidate("Fit the majority of the rows", (OUTLIERS,), _resistant("robust"), resists=True),
    Candidate("Fit the majority of the rows", (NORMALITY,), _robust_to_tails, resists=True),
    Candidate("Fit the median", (NORMALITY,), _resistant("quantile"), resists=True),
    Candidate("Reduce the bias with Firth's penalty", ("sample size",), _with(firth=True)),
    Candidate("Use the default prior", ("prior",), _with(prior=None)),
)
_RESHAPED = (*SHAPE, VARIANCE, NORMALITY, "dispersion", "independence", "outliers and influence")
_MOST_TERMS = 3
_FAMILY_TITLES = {
    "poisson": "Model the counts with the Poisson family",
    "negative_binomial": "Model the counts with the negative binomial family",
    "gamma": "Model the skewed response with the gamma family",
}


def _if_it_helps(
    start: Trial, trial: Trial, assumption: str, title: str, update: Update
) -> Remedy | None:
    if not trial.helps(start, assumption):
        return None
    return Remedy(title, update, trial, "passes" if trial.mends(start, assumption) else "smaller")


def _with_harm(start: Trial, remedy: Remedy, checked: Trial) -> Remedy:
    failing = (each.assumption for each in checked.findings if each.verdict == "fail")
    broken = tuple(each for each in dict.fromkeys(failing) if each not in start.problems)
    return replace(remedy, breaks=broken)


def _added_terms(start: Trial, **options: object) -> Remedy | None:
    """The terms that the check names, one after another, past any that cannot be added."""
    terms, refused, trial = list[str](), list[str](), start
    while max(len(terms), len(refused)) < _MOST_TERMS:
        if not (fresh := [each for each in named_terms(trial) if each not in terms + refused]):
            break
        update = replace(adding(*terms, fresh[0]), options=options)
        if (longer := start.after(update)) is None:
            refused.append(fresh[0])
            continue
        terms.append(fresh[0])
        trial, title = longer.only("linearity"), "Add a term" if len(terms) == 1 else "Add terms"
        title += ", with Firth's penalty" if options else ""
        remedy = _if_it_helps(start, trial, "linearity", title, update)
        if not remedy and (left := {*named_terms(trial)}) and left <= obstacles(start).keys():
            remedy = Remedy(title, update, trial, "leaves_obstacle")
        if remedy:
            sound = (each for each in ASSUMPTIONS if each not in start.problems)
            return _with_harm(start, remedy, longer.only(*sound))
    return None


def _without_wild_values(start: Trial) -> Remedy | None:
    """A condition on the columns, which still holds if the data is sorted or grows."""
    values, result = [each for _, each in start.wild_values], start.result
    if not values:
        return None
    conditions = [*dict.fromkeys(each.condition for each in values)]
    if earlier := result.options.get("where"):
        conditions.insert(0, f"({earlier})")
    trial = start.after(update := Update(None, None, {"where": " & ".join(conditions)}))
    left = result.estimate.tally.used - len(rows_of(values))
    if trial is None or trial.result.estimate.tally.used != left:
        return None
    return Remedy("Leave out what you cannot correct", update, trial, "leaves_out")


def tried(start: Trial, candidate: Candidate, assumption: str) -> Remedy | None:
    """The candidate's first update that helps with an assumption."""
    if assumption not in candidate.assumptions or assumption not in start.problems:
        return None
    if candidate.only_errors and start.allows_for(assumption):
        return None
    for update in candidate.updates(start):
        if (trial := start.after(update)) is None:
            continue
        if candidate.resists:
            estimate = trial.result.estimate
            if isinstance(estimate, HasRobustnessWeights) and not estimate.discounted:
                continue
            return Remedy(candidate.title, update, trial, "resists")
        if candidate.only_errors:
            if trial.allows_for(assumption):
                return Remedy(candidate.title, update, trial, "allowed_for")
            continue
        one_check = trial.only(assumption)
        if remedy := _if_it_helps(start, one_check, assumption, candidate.title, update):
            return remedy
    return None


@dataclass(frozen=True, eq=False)
class Remedies:
    """The remedies for one fit. Nothing is tried until an assumption in doubt is asked about."""

    start: Trial
    obstacles: dict[str, Obstacle] = field(default_factory=dict)
    """The named terms that could not be added, once linearity's remedies have been tried."""
    _found: dict[tuple[str, int], list[Remedy]] = field(default_factory=dict)

    @cached_property
    def reshaped(self) -> Reshaping | None:
        """The formula that `repair` chooses, if it changes it. No wild value may steer it."""
        chosen = reshaping(self.start)
        return None if chosen is None or chosen.trial.wild_values else chosen

    def _formula(self, assumption: str) -> Remedy | None:
        """What `repair` would choose; or else the terms that the check itself names."""
        start = self.start
        if assumption in _RESHAPED and start.suffers(*_RESHAPED) and (chosen := self.reshaped):
            title = "Change the formula"
            if remedy := _if_it_helps(start, chosen.trial, assumption, title, chosen.update):
                return _with_harm(start, remedy, chosen.trial)
        is_resistant = start.result.family.quantile is not None
        if is_resistant and assumption in SHAPE and (added := dict(with_named_terms(start))):
            update, last = adding(*added), [*added.values()][-1]
            return _if_it_helps(start, last, assumption, "Change the formula", update)
        if assumption != "linearity":
            return None
        self.obstacles.update(obstacles(start))
        is_separated = "separation" in self.obstacles.values()
        penalised = _added_terms(start, firth=True) if is_separated else None
        return penalised or _added_terms(start)

    def _families(self) -> list[Remedy]:
        if (found := better_family(self.start)) is None:
            return []
        update, trial = found
        title = _FAMILY_TITLES[trial.result.family.name]
        return [Remedy(title, update, trial, "fits_better")]

    def _other_models(self, assumption: str) -> list[Remedy]:
        """Each answers several assumptions, and is given under the first that is in doubt."""

        def is_first_of(*assumptions: str) -> bool:
            in_doubt = [each for each in assumptions if each in self.start.problems]
            return min(in_doubt, key=self.start.allows_for, default=None) == assumption

        if is_first_of(NORMALITY) and _is_zero_or_one(self.start):
            trial = self.start.after(update := Update(None, "logit"))
            return [Remedy("Model the chance of a 1", update, trial, "suits")] if trial else []
        if is_first_of(VARIANCE, NORMALITY):
            return self._families()
        if is_first_of("sample size", "collinearity"):
            return [Remedy(*each, "predicts_better") for each in simpler_fits(self.start)]
        return []

    def _candidate(self, candidate: Candidate, assumption: str) -> list[Remedy | None]:
        return [tried(self.start, candidate, assumption)]

    def for_assumption(self, assumption: str) -> Iterator[Remedy]:
        """Those that helped, with a better formula first. Each is tried when it is reached."""
        # Another model would be steered by a wild value too, unless it is the robust one.
        is_wild = bool(self.start.wild_values)
        candidates = [
            each
            for each in CANDIDATES
            if not is_wild or each.only_errors or OUTLIERS in each.assumptions
        ]
        searches: list[Callable[[], Sequence[Remedy | None]]] = [
            lambda: [self._formula(assumption)],
            lambda: [_without_wild_values(self.start)] if assumption == OUTLIERS else [],
            lambda: [] if is_wild else self._other_models(assumption),
            *(partial(self._candidate, each, assumption) for each in candidates),
        ]
        for key, search in enumerate(searches):
            if (assumption, key) not in self._found:
                self._found[assumption, key] = [*filter(None, search())]
            yield from self._found[assumption, key]
