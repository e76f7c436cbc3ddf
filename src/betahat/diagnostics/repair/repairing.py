"""`repair`: mend the formula, then the standard errors, and record each step."""

from collections.abc import Iterator
from dataclasses import replace

from betahat.diagnostics.masking import is_all_one_group
from betahat.diagnostics.repair.forms import Form
from betahat.diagnostics.repair.named_terms import obstacles, with_named_terms
from betahat.diagnostics.repair.remedies import CANDIDATES, Remedies, tried
from betahat.diagnostics.repair.reshaping import Reshaping, update_for
from betahat.diagnostics.repair.trials import SHAPE, Trial
from betahat.inference.repair_record import RepairRecord, RepairStep, StepKind
from betahat.inference.result import Result


def _step(kind: StepKind, changes: list[str], trial: Trial) -> RepairStep:
    errors, deviance = trial.accuracy, trial.result.estimate.deviance
    if trial.result.family.has_moving_deviance:
        deviance = -2 * trial.result.estimate.measures()["log_lik"]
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


def _with_other_errors(current: Trial, is_changed: bool) -> Iterator[Trial]:
    """The fit after each change of standard errors that it needs."""
    for candidate in CANDIDATES:
        for assumption in candidate.assumptions if candidate.only_errors else ():
            is_called_for = is_changed or not current.is_slight(assumption)
            if is_called_for and (remedy := tried(current, candidate, assumption)):
                # Other errors change no residual, but they may acquit the mean.
                known = None if current.suffers(*SHAPE) else current.findings
                current = Trial(remedy.trial.result, known)
                yield current


def _record(start: Trial, final: Trial, steps: list[RepairStep]) -> RepairRecord:
    allowed_for = [each for each in final.problems if final.allows_for(each)]
    left = [each for each in final.problems if each not in allowed_for]
    slight = [each for each in left if final.is_slight(each)]
    earlier = start.result.repair
    return RepairRecord(
        start.result.formula,
        (_step("start", [], start), *steps) if steps else (),
        mended=tuple(each for each in start.problems if each not in final.problems),
        allowed_for=tuple(allowed_for),
        slight=tuple(slight),
        unmended=tuple(each for each in left if each not in slight),
        follows_search=earlier is not None and earlier.after_update() is not None,
        obstacles={} if final.is_slight("linearity") else obstacles(final),
        wild_values=[
            (row, each.column, each.value) for row, each in final.wild_values or start.wild_values
        ],
    )


def repair(result: Result) -> Result:
    """The repaired fit, or the same one, with a record of what was done."""
    return repair_from(Remedies(Trial(result)))


def repair_from(remedies: Remedies) -> Result:
    """The same, without trying again what was tried for the remedies."""
    start, chosen = remedies.start, remedies.reshaped
    result = start.result
    steps = [] if chosen is None else [*_formula_steps(start, chosen)]
    final = reshaped = start if chosen is None else chosen.trial
    if result.family.quantile is not None or (chosen is None and is_all_one_group(start.findings)):
        for term, final in with_named_terms(start):
            steps.append(_step("term", [term], reshaped := final))
    for final in _with_other_errors(reshaped, is_changed=bool(steps)):
        steps.append(_step("errors", [final.result.test_covariance.kind], reshaped))
    return replace(final.result, repair=_record(start, final, steps))
