"""Mend a fit that has no likelihood to price formulas by, or whose outliers would distort it."""

from collections.abc import Iterator

from betahat.diagnostics.repair.trials import Trial
from betahat.inference.repair_record import Obstacle
from betahat.inference.updating import Update

_MOST_NAMED_TERMS = 4


def adding(*terms: str) -> Update:
    """The change that adds these terms."""
    return Update(f". ~ . + {' + '.join(terms)}")


def named_terms(trial: Trial) -> list[str]:
    """The terms that the checks find missing, with each test's first choice before the others."""
    if trial.wild_values:
        # Such a row would decide the new term's coefficient.
        return []
    own = [each.details for each in trial.findings if each.is_concern and "term" in each.details]
    others = [term for each in own for term in each.get("interactions", ())]
    return [*dict.fromkeys([*(each["term"] for each in own), *others])][:_MOST_NAMED_TERMS]


def obstacles(trial: Trial) -> dict[str, Obstacle]:
    """The named terms that cannot be added, as far as the first that can."""
    found: dict[str, Obstacle] = {}
    for term in named_terms(trial):
        if isinstance(outcome := trial.attempt(adding(term)), Trial):
            break
        found[term] = outcome
    return found


def with_named_terms(current: Trial) -> Iterator[tuple[str, Trial]]:
    """Each term that the checks name, with the fit so far, while it helps."""
    for _ in range(_MOST_NAMED_TERMS):
        if current.is_slight("linearity"):
            return
        term = next((each for each in named_terms(current) if current.after(adding(each))), "")
        if not (term and (trial := current.after(adding(term))) and _is_closer(trial, current)):
            return
        yield term, (current := trial)


def _is_closer(trial: Trial, before: Trial) -> bool:
    return trial.helps(before, "linearity") or trial.accuracy.median < before.accuracy.median
