"""Fit any model in each group: alone on the group's rows, or all at once where that is the same.

Centres, knots and breaks are learnt over all groups, so that a term means the same in each.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache

import numpy as np
import polars as pl

from betahat.design.frame import RequiredColumns, Tally
from betahat.design.preparation import prepare
from betahat.design.reading import read_frame
from betahat.design.variables.factors import Factor
from betahat.design.variables.learning import recording_learnt
from betahat.design.variables.specification import require_column
from betahat.design.variables.text_levels import vet_levels
from betahat.errors import BetahatError, DataError, FitError, counted, listing
from betahat.formula.syntax import column
from betahat.inference.covariance.options import covariance_options
from betahat.inference.fitting import fit_model
from betahat.inference.groupwise import stack as stacks
from betahat.inference.groupwise.combinations import with_combinations
from betahat.inference.groupwise.result import GroupedResult
from betahat.inference.result import Result
from betahat.linalg.arrays import Indices, Mask
from betahat.models.linear.grouped import (
    NO_ERRORS,
    aliased_reason,
    can_stack,
    fit_grouped,
    lacking_reason,
    too_few_reason,
)
from betahat.models.options import Options, roles_of
from betahat.models.protocol import HasScores
from betahat.models.registration import Model
from betahat.sources.batch import Batch
from betahat.sources.partition import Codes, Partition
from betahat.sources.source import Source, add

_FULL_LEVERAGE = "a row has leverage 1, so terms that rest on it have no standard error"


def group_codes(groups: Factor, chosen: Mask | None = None) -> Codes:
    """Finds each row's group, if it is among those `chosen`."""
    used_columns = RequiredColumns({}, (groups.variable.label,))

    def codes(batch: Batch) -> Indices:
        frame, found = read_frame(batch, used_columns), np.full(batch.size, -1)
        if frame.size:
            found[slice(None) if frame.marks is None else frame.marks] = groups.find(frame, {})
        return found if chosen is None else np.where(chosen[found], found, -1)

    return codes


class _OneByOne:
    """Fits groups on their own rows."""

    def __init__(
        self,
        result: GroupedResult,
        columns: Sequence[object],
        constants: Mapping[str, tuple[float, ...]],
        chosen: Mask | None = None,
    ) -> None:
        source, by = result.source, result.options["by"]
        assert source is not None
        self._model, self._formula, self._constants = result.model, result.formula, constants
        self._options = {name: value for name, value in result.options.items() if name != "by"}
        expected = [name for name in columns if isinstance(name, str) and name in source.names]
        codes = group_codes(result.groups, chosen)
        self.rows = Partition(source, by, codes, len(result.groups.levels), expected)

    def __call__(self, group: int) -> Result:
        part = self.rows.part(group)
        part.shared_constants = self._constants
        try:
            result = fit_model(self._model, self._formula, part, self._options)
        except np.linalg.LinAlgError as error:
            raise FitError(f"The estimate could not be computed: {error}.") from error
        estimate = result.estimate
        is_underdetermined = len(result.equation.aliases) and estimate.df_residual <= 0
        if is_underdetermined and isinstance(estimate, HasScores):
            raise FitError(too_few_reason(estimate.tally.nobs, len(result.design.names)))
        return result


def _lacking_levels(own: Factor, shared: Factor) -> list[str]:
    name, known = own.variable.label, set(own.labels)
    if own.pooling is not None and own.pooling.unseen >= 0:
        return []
    if not (lacking := [f"{name}[{label}]" for label in shared.labels if label not in known]):
        return []
    if own.sum_coded:
        return [f"{lacking_reason(lacking, [])}, so the other levels sum to zero"]
    reference = own.labels[own.reference]
    is_new = reference != shared.labels[shared.reference]
    return [lacking_reason(lacking, [f"{name}[{reference}]"] if is_new else [])]


def _reason(result: Result, shared: Mapping[str, Factor]) -> str | None:
    """Why a fitted group lacks some results. `shared` are the factors of all groups together."""
    reasons, names = [], result.design.names
    for factor in result.design.factors:
        reasons += _lacking_levels(factor, shared.get(factor.variable.text, factor))
    if len(aliased := result.equation.aliased):
        reasons.append(aliased_reason(names[at] for at in aliased))
    if result.covariance is not None:
        unknown = result.equation.kept[np.isnan(result.covariance.term_errors)]
        if not result.estimate.df_residual and len(unknown):
            reasons.append(NO_ERRORS)
        elif len(unknown):
            reasons.append(f"no standard error for {listing(names[at] for at in unknown)}")
    return "; ".join(reasons) or None


def _with_fits(
    result: GroupedResult, fit: _OneByOne, chosen: Sequence[int], factors: Sequence[Factor]
) -> GroupedResult:
    """Fit some groups alone. If no group then has a fit, the fault is in the call: raise it."""
    shared = {factor.variable.text: factor for factor in factors}
    alone, reasons, sizes = dict[int, Result](), list(result.reasons), result.sizes.copy()
    first_error: BetahatError | None = None
    for group in chosen:
        try:
            alone[group] = own = fit(group)
        except BetahatError as error:
            reasons[group], first_error = str(error), first_error or error
        else:
            reasons[group], sizes[group] = _reason(own, shared), own.estimate.tally.used
    if first_error is not None and not alone and result.stack is None:
        first = f"{result.options['by']} = {result.groups.labels[chosen[0]]}"
        raise type(first_error)(f"No group can be fitted. For {first}: {first_error}")
    return replace(result, alone=alone, reasons=tuple(reasons), sizes=sizes)


def _stacked(
    model: Model, formula: str, source: Source, options: Options, kind: str
) -> GroupedResult:
    estimate, sample = fit_grouped(prepare(formula, source, roles_of(options)), options["by"])
    stack, design = stacks.stack_of(estimate, sample, kind), estimate.design
    irregular = estimate.needs_own_design()
    reasons = list(estimate.reasons())
    if stack.exact is not None:
        for group in np.flatnonzero(stack.exact.trace() > 0).tolist():
            reasons[group] = "; ".join(filter(None, [reasons[group], _FULL_LEVERAGE]))
    result = GroupedResult(
        model=model,
        options=options,
        formula=formula,
        groups=estimate.groups,
        tally=estimate.tally,
        sizes=estimate.used,
        stack=stack.without(irregular),
        alone={},
        reasons=tuple(reasons),
        notes=(*source.notes, *sample.notes),
        warnings=sample.warnings,
        source=source,
    )
    columns = sample.used_columns.names
    if irregular.any():
        fit = _OneByOne(result, columns, design.constants, irregular)
        result = _with_fits(result, fit, np.flatnonzero(irregular).tolist(), design.factors)

    @cache
    def one_by_one() -> _OneByOne | None:
        try:
            sample.reduce(lambda rows: None)
            return _OneByOne(result, columns, design.constants)
        except DataError:
            return None

    def fit_alone(group: int) -> Result | None:
        fit = one_by_one()
        return None if fit is None else fit(group)

    return replace(result, fit_alone=cache(fit_alone))


def _tally_of(shared: Tally, fits: Sequence[Result]) -> Tally:
    tallies = [each.estimate.tally for each in fits]
    set_aside = dict(shared.set_aside)
    for tally in tallies:
        own = {why: count for why, count in tally.set_aside.items() if why not in shared.set_aside}
        set_aside = add(set_aside, own)
    used = sum(each.used for each in tallies)
    by_models = sum(set_aside.values()) - sum(shared.set_aside.values())
    if (rest := shared.used - used - by_models) > 0:
        set_aside["part of a group with no fit"] = rest
    return replace(shared, used=used, nobs=sum(each.nobs for each in tallies), set_aside=set_aside)


def _each_alone(
    model: Model, formula: str, source: Source, options: Options, columns: Sequence[object]
) -> GroupedResult:
    # Preparing all rows together checks the call once, and learns the groups and the constants.
    with recording_learnt() as learnt:
        model.estimator(formula, source, options)
    factors = [factor for each in learnt for factor in each.factors.values()]
    constants = {call: values for each in learnt for call, values in each.constants.items()}
    groups, tally = next(
        (factor, each.tally)
        for each in learnt
        for factor in each.factors.values()
        if factor.variable == column(options["by"])
    )
    assert tally is not None
    result = GroupedResult(
        model=model,
        options=options,
        formula=formula,
        groups=groups,
        tally=tally,
        sizes=np.zeros(0, dtype=np.intp),
        stack=None,
        alone={},
        reasons=(None,) * len(groups.levels),
        notes=(),
        warnings=tuple(vet_levels(source, groups)),
        source=source,
    )
    named = [name for factor in factors for name in factor.variable.columns]
    fit = _OneByOne(result, [*columns, *tally.ranges, *named], constants)
    result = replace(result, sizes=fit.rows.sizes)
    result = _with_fits(result, fit, range(len(groups.levels)), factors)
    fits = list(result.alone.values())
    return replace(result, tally=_tally_of(tally, fits), notes=_notes(result))


def _notes(result: GroupedResult) -> tuple[str, ...]:
    """The notes that every group has, and then the others of one group, which is named."""
    times = Counter(note for each in result.alone.values() for note in dict.fromkeys(each.notes))
    shared = [note for note, seen in times.items() if seen == len(result.alone)]
    own = {
        group: rest
        for group, each in result.alone.items()
        if (rest := [note for note in each.notes if note not in shared])
    }
    if not own:
        return tuple(shared)
    group = next(iter(own))
    return (
        *shared,
        f"Notes on {len(own):,} of {counted(len(result.reasons), 'group')} are in their own "
        f"summaries. For {result.options['by']} = {result.groups.labels[group]}: "
        + " ".join(own[group]),
    )


def _warnings(result: GroupedResult) -> list[str]:
    """A warning that every group has is given once. The others are counted, with an example."""
    count, fitted = len(result.reasons), int(result.is_fitted.sum())
    times = Counter(warning for each in result.alone.values() for warning in set(each.warnings))
    warnings = sorted(warning for warning, seen in times.items() if seen == fitted > 1)
    own: dict[int, list[str]] = {}
    for group, each in result.alone.items():
        # The group's reason covers its aliased terms.
        said = {*warnings, *result.warnings, *each.equation.alias_warnings()}
        if rest := [warning for warning in each.warnings if warning not in said]:
            own[group] = rest
    if lacking := sum(reason is not None for reason in result.reasons):
        warnings.append(
            f"{lacking:,} of {counted(count, 'group')} lack some or all results. "
            "The reason column of tidy() and glance() says why."
        )
    if own:
        group = next(iter(own))
        warnings.append(
            f"Warnings in {len(own):,} of {counted(count, 'group')} are in their own summaries. "
            f"For {result.options['by']} = {result.groups.labels[group]}: {own[group][0]}"
        )
    return warnings


def fit_groups(
    model: Model, formula: str, source: Source, options: Options, columns: Sequence[object] = ()
) -> GroupedResult:
    """Fit each group of the columns `by`. `columns` are those that the call is known to name."""
    if isinstance(by := options["by"], list | tuple) and by:
        names = [*dict.fromkeys(require_column(source, "by", name) for name in by)]
        if len(names) == 1:
            return fit_groups(model, formula, source, {**options, "by": names[0]}, columns)
        combined, values = with_combinations(source, names)
        result = fit_groups(model, formula, combined, {**options, "by": combined.name}, columns)
        keys = pl.DataFrame([values[each] for each in result.groups.labels], names, orient="row")
        return replace(result, keys=keys)
    kind = covariance_options(options).kind or "classical"
    if can_stack(model, formula, options) and kind in stacks.KINDS:
        result = _stacked(model, formula, source, options, kind)
    else:
        result = _each_alone(model, formula, source, options, columns)
    return replace(result, warnings=tuple(dict.fromkeys([*result.warnings, *_warnings(result)])))
