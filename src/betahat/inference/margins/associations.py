"""What a fit says about each variable: a few changes in its predictions, and the evidence."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from betahat.inference.distributions import t_two_sided
from betahat.inference.margins.averages import averages
from betahat.inference.margins.comparisons import Plan, link_predictions
from betahat.inference.margins.delta import Columns, delta_columns, errors_of, within_reach
from betahat.inference.margins.joint import joint_p_value
from betahat.inference.margins.quantities import Quantities
from betahat.inference.margins.settings import Variable, absorbed_names, names_by_term, variables_of
from betahat.inference.result import Result
from betahat.inference.summaries import term_errors
from betahat.linalg.arrays import Floats, Indices
from betahat.models.families.links import IDENTITY

_MOST_LEVELS = 4
"""A factor with more is told by its lowest and highest level."""
_MOST_CONDITIONS = 3
_MOST_JOINTLY = 300


@dataclass(frozen=True, eq=False)
class Association:
    """Changes between pairs of a plan's values, under some of its conditions."""

    plan: Plan
    pairs: Sequence[tuple[int, int]]
    """Places among the plan's values: from, and to."""
    conditions: Sequence[int]
    changes: Columns
    """The columns of `tidy`, with a row for each condition of each pair in turn."""
    p_value: float
    """Of the test that the prediction does not depend on the variable."""
    interaction_p_value: float
    """Of the test that the variable does not interact with its partner."""
    size: float
    """The largest change in the linear predictor across the bulk of the data."""
    is_on_link: bool = True
    """Whether `changes` are in the linear predictor, rather than in the average of the mean."""
    means: Mapping[int, float] | None = None
    """If asked for, the adjusted mean at each place in `pairs`, under the first condition."""

    @property
    def is_determined(self) -> bool:
        """Whether the data settle any of the changes."""
        return bool(np.isfinite(self.changes["estimate"]).any())


def _differences(
    plan: Plan, predictions: Quantities, pairs: Sequence[tuple[int, int]], conditions: Sequence[int]
) -> Quantities:
    starts = len(plan.values) * np.array(conditions, dtype=np.intp)
    earlier, later = ((ends[:, None] + starts).ravel() for ends in np.array(pairs).T)
    return predictions[later] - predictions[earlier]


def _p_value(result: Result, changes: Quantities) -> float:
    """Wald's test that all these are zero; Bonferroni's if the covariance cannot support that."""
    changes = changes[np.isfinite(changes.estimates)]
    if result.covariance is None or not len(changes):
        return math.nan
    if len(changes) <= _MOST_JOINTLY:
        left, sizes, rows = np.linalg.svd(changes.gradients, full_matrices=False)
        rank = np.count_nonzero(sizes > 1e-10 * sizes[0])
        values = (changes.values @ left)[:rank] / sizes[:rank]
        if rank > 1 and math.isfinite(p := result.covariance.wald(rows[:rank], values).p_value):
            return p
    estimates, errors, df = errors_of(result, changes)
    with np.errstate(all="ignore"):
        return float(
            np.minimum(len(changes) * np.fmin.reduce(t_two_sided(estimates / errors, df)), 1)
        )


def _whole_p_value(result: Result, variables: Sequence[Variable], changes: Quantities) -> float:
    """The joint test of the variables' terms; failing that, the test of these changes."""
    p_value = joint_p_value(result, variables)
    return _p_value(result, changes) if math.isnan(p_value) else p_value


def _rank(changes: Quantities) -> int:
    """How many of these are known and independent; all of them, if there are very many."""
    known = changes[np.isfinite(changes.estimates)]
    if not 0 < len(known) <= _MOST_JOINTLY:
        return len(known)
    return int(np.linalg.matrix_rank(known.gradients, rtol=1e-10))


def _extremes(values: Floats) -> list[int]:
    """Where the least and the greatest known value are."""
    known: Indices = np.isfinite(values).nonzero()[0]
    return [*known[values[known].argsort()[[0, -1]]].tolist()] if len(known) > 1 else [0, 1]


def _base(result: Result, plan: Plan, predictions: Quantities) -> int:
    """The reference level, unless aliasing lets more be compared with another of the first few."""
    if plan.variable.factor is None:
        return 0
    factor, count = result.design.factors[plan.variable.factor], len(plan.values)
    candidates = [0 if factor.sum_coded else factor.reference]
    if len(result.equation.aliases):
        candidates += range(min(count, _MOST_LEVELS))

    def determined(base: int) -> int:
        changes = _differences(
            plan, predictions, _against(base, count), range(len(plan.conditions))
        )
        return int(np.isfinite(changes.estimates).sum())

    return max(candidates, key=determined)


def _against(base: int, count: int) -> list[tuple[int, int]]:
    return [(base, at) for at in range(count) if at != base]


def _association(result: Result, plan: Plan, predictions: Quantities, level: float) -> Association:
    count, conditions = len(plan.values), list(range(len(plan.conditions)))
    pairs = _against(base := _base(result, plan, predictions), count)
    if plan.kind == "values":
        pairs = [(at, at + 1) for at in range(count - 1)]
    every = _differences(plan, predictions, pairs, conditions)
    by_pair = np.arange(len(every)).reshape(len(pairs), -1)
    fullest = np.isfinite(every.estimates)[by_pair].sum(axis=0).argmax()
    others = np.delete(by_pair, fullest, axis=1)
    crossed = every[others.ravel()] - every[by_pair[:, fullest].repeat(others.shape[1])]
    if count > (_MOST_LEVELS if plan.partner is None else _MOST_CONDITIONS):
        lowest, highest = _extremes(np.insert(every.estimates[by_pair[:, fullest]], base, 0))
        pairs = [(lowest, highest)]
    if len(conditions) > _MOST_CONDITIONS:
        conditions = _extremes(_differences(plan, predictions, pairs[:1], conditions).estimates)
    changes = delta_columns(result, _differences(plan, predictions, pairs, conditions), level)
    size = float(plan.reach * np.fmax.reduce(np.abs(changes["estimate"]), initial=0.0))
    # Without a main effect, as in x / z, the changes differ whenever they are not zero.
    is_forced = len(crossed) and _rank(crossed) == _rank(every)
    p_value, interaction = _whole_p_value(result, [plan.variable], every), math.nan
    if plan.partner is not None and not is_forced:
        interaction = _whole_p_value(result, [plan.variable, plan.partner], crossed)
    return Association(plan, pairs, conditions, changes, p_value, interaction, size)


def associations(result: Result, plans: Sequence[Plan], level: float) -> list[Association]:
    """On the scale of the linear predictor. It takes a pass only if some plan needs rows."""
    predictions = link_predictions(result, plans)
    return [_association(result, *each, level) for each in zip(plans, predictions, strict=True)]


def with_means(result: Result, found: Sequence[Association], level: float) -> list[Association]:
    """Add adjusted means, in one pass. Changes that are not one ratio become changes in those."""
    link, completed = result.family.link, []
    has_ratio = result.family.wording.multiplied is not None
    needed = [sorted({at for pair in each.pairs for at in pair}) for each in found]
    plans = [
        replace(each.plan, values=[each.plan.values[at] for at in places])
        for each, places in zip(found, needed, strict=True)
    ]
    means = averages(result, [plan.measure(link) for plan in plans])
    for each, places, plan, own in zip(found, needed, plans, means, strict=True):
        completed.append(replace(each, means=dict(zip(places, own.estimates, strict=False))))
        if link != IDENTITY and (plan.needs_rows or not has_ratio):
            pairs = [(places.index(start), places.index(end)) for start, end in each.pairs]
            changes = _differences(plan, own, pairs, each.conditions)
            columns = within_reach(result, delta_columns(result, changes, level))
            completed[-1] = replace(completed[-1], changes=columns, is_on_link=False)
    return completed


def leading_variables(result: Result, most: int) -> list[Variable]:
    """All variables that vary; of too many, those whose coefficients stand out most."""
    design, equation = result.design, result.equation
    variables = {
        name: each
        for name, each in variables_of(design).items()
        if each.factor is None or len(design.factors[each.factor].levels) > 1
        if name not in absorbed_names(design)
    }
    if len(variables) <= most:
        return list(variables.values())
    with np.errstate(all="ignore"):
        statistics = equation.padded(np.abs(equation.estimates / term_errors(result)))
    estimates, ranges = equation.padded(np.abs(equation.estimates)), result.estimate.tally.ranges
    scores = dict.fromkeys(variables, 0.0)
    for term, names in names_by_term(design).items():
        columns = design.layout.term_columns[term]
        own = statistics[columns]
        if result.covariance is None:
            own = estimates[columns] * math.prod(np.ptp(ranges.get(n, (0, 1))) for n in names)
        for name in filter(scores.__contains__, names):
            scores[name] = max(scores[name], np.fmax.reduce(own, initial=0.0))
    return [variables[name] for name in sorted(scores, key=scores.__getitem__, reverse=True)[:most]]
