"""`repair`: mend the formula, then the standard errors, and record each step."""

from collections.abc import Iterator
from dataclasses import replace

from betahat.diagnostics.repair.forms import Form
from betahat.diagnostics.repair.remedies import CANDIDATES, tried
from betahat.diagnostics.repair.reshaping import Reshaping, reshaping, update_for
from betahat.diagnostics.repair.trials import SHAPE, Trial
from betahat.inference.repair_record import RepairRecord, RepairStep, StepKind
from betahat.inference.result import Result


def _step(kind: StepKind, changes: list[str], trial: Trial) -> RepairStep:
    errors, deviance = trial.accuracy, trial.result.estimate.deviance
    return RepairStep(kind, tuple(changes), errors.rmse, errors.median, deviance)


def _formula_steps(start: Trial, chosen: Reshaping) -> Iterator[RepairStep]:
    """The powers are one step, since a log of one side alone may fit far worse than of both."""
    form, variables = chosen.form, start.result.design.specification.terms.variables
    powers = [form.response.text] if form.response else []
    powers += [form.texts[each.text] for each in variables if each.text in form.texts]
    stages: list[tuple[StepKind, list[str], Form]] = [
        ("term", [form.term(addition)], replace(form, additions=form.additions[: at + 1]))
        for at, addition in enumerate(form.additions)
    ]
    if powers:
        stages.insert(0, ("powers", powers, replace(form, additions=())))
    pending = list[str]()
    for kind, changes, stage in stages:
        # A stage that cannot be fitted by itself is told with the next.
        pending += changes
        if trial := start.after(update_for(start, stage)):
            yield _step(kind, pending, trial)
            pending = []


def repair(result: Result) -> Result:
    """The repaired fit, or the same one, with a record of what was done."""
    start = current = Trial(result)
    steps = list[RepairStep]()
    if chosen := reshaping(start):
        steps += _formula_steps(start, chosen)
        current = chosen.trial
    same_estimates = current
    for candidate in CANDIDATES:
        for assumption in candidate.assumptions if candidate.only_errors else ():
            if remedy := tried(current, candidate, assumption):
                # Other errors change no residual, but they may acquit the mean.
                known = None if current.suffers(*SHAPE) else current.findings
                current = Trial(remedy.trial.result, known)
                steps.append(_step("errors", [current.result.test_covariance.kind], same_estimates))
    if steps:
        steps.insert(0, _step("start", [], start))
    doubted = [*{**start.problems, **same_estimates.problems, **current.problems}]
    allowed_for = [
        each
        for each in doubted
        if current.allows_for(each) and each in {**same_estimates.problems, **current.problems}
    ]
    record = RepairRecord(
        result.formula,
        tuple(steps),
        tuple(
            each
            for each in start.problems
            if each not in (*same_estimates.problems, *current.problems)
        ),
        tuple(allowed_for),
        tuple(each for each in current.problems if each not in allowed_for),
    )
    return replace(current.result, repair=record)
