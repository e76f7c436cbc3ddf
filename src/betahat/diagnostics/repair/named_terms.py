"""Mend a fit that has no likelihood to price formulas by, or whose outliers would distort it."""

from collections.abc import Iterator

from betahat.diagnostics.repair.trials import Trial
from betahat.inference.updating import Update

_MOST_NAMED_TERMS = 4


def with_named_terms(current: Trial) -> Iterator[tuple[str, Trial]]:
    """Each term that the checks name, with the fit so far, while it helps."""
    for _ in range(_MOST_NAMED_TERMS):
        named = [each.details.get("term") for each in current.findings if each.is_concern]
        if (term := next(filter(None, named), None)) is None or current.is_slight("linearity"):
            return
        trial = current.after(Update(f". ~ . + {term}"))
        if trial is None or not _is_closer(trial, current):
            return
        yield term, (current := trial)


def _is_closer(trial: Trial, before: Trial) -> bool:
    return trial.helps(before, "linearity") or trial.accuracy.median < before.accuracy.median
