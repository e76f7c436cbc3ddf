"""The forms that are worth fitting: those of least misfit, after a charge for each change.

For each power of the response, the predictors' powers are chosen first. Then terms are added one at
a time, for as long as one earns its charge. The charge is BIC's log n, raised for dependent rows,
and never less than a set share of the residual variance, since a large sample detects anything.
"""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import TypeVar

import numpy as np

from betahat.diagnostics.repair.candidates import Candidates, candidates_for
from betahat.diagnostics.repair.forms import Form
from betahat.diagnostics.repair.moments import Moments
from betahat.diagnostics.repair.plausibility import Plausibility, squared_error
from betahat.diagnostics.repair.powers import Power
from betahat.diagnostics.repair.subsample import gather
from betahat.formula.syntax import Expr
from betahat.inference.result import Result
from betahat.inference.updating import written_out
from betahat.linalg.arrays import Floats
from betahat.models.protocol import HasBread

T = TypeVar("T")

# The share of the residual variance that must go: for a power or a coefficient, for each
# coefficient after the first few, and for a spline, whose coefficients cannot be read.
_LEAST_SHARE, _FURTHER_SHARE, _SPLINE_SHARE = 0.005, 0.08, 0.05
# And for each unit of a power's awkwardness.
_AWKWARD_SHARE = 0.002
_FIRST_COEFFICIENTS, _MOST_ADDITIONS = 2, 8
_ROWS_FOR_EACH_COEFFICIENT, _MOST_UNEVEN = 4, 4.0
# A difference in BIC beyond which evidence is called strong (Kass and Raftery).
_STRONG = 6.0
# The weight of the squared error on the original scale, beside the likelihood.
_ORIGINAL_SCALE = 0.5
_MOST_JUDGED, _ROUNDS, _NEWTON_STEPS = 8, 3, 3


@dataclass(frozen=True)
class Contender:
    """A form, with what it gains on the fit as it stands."""

    form: Form
    evidence: float
    """The fall in misfit less the charges, in units of chi-squared."""
    share: float
    """The fall in misfit for each observation: about the share of residual variance removed."""


def _design_effect(result: Result, share_of_rows: float) -> float:
    """How much more than independent rows would, the fit's own covariance lets estimates vary."""
    estimate, covariance = result.estimate, result.covariance
    if covariance is None or not isinstance(estimate, HasBread):
        return 1.0
    ratios = covariance.matrix.diagonal() / (estimate.dispersion * estimate.bread.diagonal())
    effect = float(np.nan_to_num(ratios, nan=1.0).mean())
    is_by_row = covariance.kind.startswith("HC")
    if is_by_row and result.family.may_be_overdispersed:
        # The moments allow for that themselves.
        return 1.0
    # Dependence can make a cluster count as one row. Much more than that comes from a few rows that
    # the wrong scale has left far out, and would hide the very scale that mends them.
    if is_by_row or math.isfinite(covariance.df):
        size = 1.0 if is_by_row else estimate.tally.nobs / max(covariance.df, 1.0)
        effect = min(effect, _MOST_UNEVEN * size)
    # Thinning the rows thins each cluster.
    return 1 + max(effect - 1, 0) * (1.0 if is_by_row else share_of_rows)


class _Search:
    """One search. `spare` is the most coefficients that it may add."""

    def __init__(
        self, moments: Moments, design_effect: float, spare: int, is_thrifty: bool
    ) -> None:
        self.moments, self.candidates = moments, moments.candidates
        self.noise, self.spare = design_effect, spare
        self.least_share = _LEAST_SHARE if is_thrifty else 0.0
        self.plausible = cache(Plausibility(moments).holds)
        self.splines = cache(self.candidates.splines)
        self._costs: dict[Form, float] = {}

    def charge(self, form: Form) -> float:
        nobs, information = self.moments.nobs, self.moments.information
        each_change = max(self.noise * math.log(nobs), self.least_share * information)
        powers = [power for _, power in form.powers] + ([form.response] if form.response else [])
        awkwardness = sum(power.awkwardness for power in powers)
        charge = len(powers) * each_change
        charge += awkwardness * max(self.noise, _AWKWARD_SHARE * information)
        if not form.additions:
            return charge
        width = self.moments.width(form)
        if width > self.spare:
            return math.inf
        # With few rows to spare, a useless column gains more than 1 in n log RSS.
        rows = self.candidates.rows
        room = max(nobs - rows.parameters - width, 1)
        charge += width * each_change * (nobs - rows.effects) / room
        further = max(width - _FIRST_COEFFICIENTS, 0)
        charge += further * max(each_change, _FURTHER_SHARE * information)
        splines = sum(each.kind == "spline" for each in form.additions)
        charge += splines * _SPLINE_SHARE * information
        # The best of m useless terms gains about 2 log m by luck.
        luck = 2 * math.log(len(self.candidates.additions) + 1)
        return charge + self.noise * luck * len(form.additions)

    def cost(self, form: Form) -> float:
        if (known := self._costs.get(form)) is None:
            known = self._costs[form] = self.moments.misfit(form) + self.charge(form)
        return known

    def ranked(self, forms: Sequence[Form]) -> list[Form]:
        self.moments.include(form for form in forms if form not in self._costs)
        return sorted(forms, key=self.cost)

    def other_powers(self, form: Form, variable: Expr) -> list[Form]:
        if any(each.kind == "spline" and variable in each.variables for each in form.additions):
            return [form]
        powers = [None, *self.candidates.powers[variable]]
        if any(each.kind == "power" and variable in each.variables for each in form.additions):
            # Only a variable or its log is still readable once it is squared.
            powers = [each for each in powers if each is None or each.text.startswith("log")]
        return [form.with_power(variable, power) for power in powers]

    def descended(self, form: Form) -> Form:
        """Give each predictor in turn its best power, until none changes."""
        before = None
        while before is None or self.cost(form) < self.cost(before):
            before = form
            for variable in self.candidates.powers:
                form = self.ranked(self.other_powers(form, variable))[0]
        return form

    def best_powers(self, response: Power | None) -> Form:
        """From two starts, since the logs of related predictors may only help together."""
        powers = self.candidates.powers
        logs = frozenset((variable, ladder[0]) for variable, ladder in powers.items())
        starts = dict.fromkeys([Form(response), Form(response, logs)])
        best = self.ranked([*map(self.descended, starts)])[0]
        if self.plausible(best):
            return best
        near = [form for variable in powers for form in self.other_powers(best, variable)]
        return next(filter(self.plausible, self.ranked([*starts, *near])[:_MOST_JUDGED]), best)

    def most_bent(self, form: Form) -> list[Expr]:
        """The two variables along which the residuals' local means stray furthest."""
        candidates, residuals = self.candidates, self.moments.residuals(form)

        def bend(variable: Expr) -> float:
            bins = candidates.bins[variable]
            sizes = np.maximum(np.bincount(bins), 1)
            return float(np.square(np.bincount(bins, residuals)) @ (1 / sizes))

        return sorted(candidates.splined, key=bend, reverse=True)[:2]

    def extensions(self, form: Form) -> Iterator[Form]:
        power_of = dict(form.powers).get
        splined = {each.variables[0] for each in form.additions if each.kind == "spline"}
        for addition in self.candidates.additions:
            if addition in form.additions or not splined.isdisjoint(addition.variables):
                continue
            extended = form.with_addition(addition)
            if addition.kind == "power" and power_of(addition.variables[0]):
                yield from self.other_powers(extended, addition.variables[0])
            else:
                yield extended
        for variable in self.most_bent(form):
            own = power_of(variable)
            for power in dict.fromkeys([None, own if own and own.text.startswith("log") else None]):
                for spline in self.splines(variable, power):
                    yield form.with_power(variable, power).with_addition(spline)

    def extended(self, form: Form) -> Form | None:
        """The best addition that earns its charge, unless it only bends to a stray row."""
        error = self.moments.held_out_error
        for each in self.ranked([*self.extensions(form)])[:_MOST_JUDGED]:
            if self.cost(each) >= self.cost(form):
                break
            for better in dict.fromkeys([self.descended(each), each]):
                if error(better) < error(form) and self.plausible(better):
                    return better
        return None

    def path(self, form: Form) -> Iterator[Form]:
        """A form, and then that form with more and more additions."""
        step: Form | None = form
        for _ in range(_MOST_ADDITIONS + 1):
            if step is None:
                return
            yield step
            step = self.extended(step)

    def contenders(self) -> list[Contender]:
        """The simplest of the best forms first, and then the best for other responses."""
        others = [*filter(self.plausible, map(self.best_powers, self.candidates.responses))]
        starts = [self.best_powers(None), *self.ranked(others)[:2]]
        forms = [form for start in starts for form in self.path(start) if self.plausible(form)]
        costs = self.final_costs([form for form in forms if self.cost(form) < self.cost(Form())])
        forms = sorted(costs, key=costs.__getitem__)
        close = [form for form in forms if costs[form] < costs[forms[0]] + _STRONG * self.noise]
        # A power is preferred to a term, and so each step up must show that it is needed.
        narrowest = _first_of_each(close, self.moments.width)
        chosen = [
            *sorted(narrowest, key=self.moments.width),
            *_first_of_each(forms, lambda form: form.response),
        ]
        return [self.contender(form) for form in dict.fromkeys(chosen)]

    def final_costs(self, forms: Sequence[Form]) -> dict[Form, float]:
        """With a charge for error on the original scale, which a likelihood may trade for shape."""
        costs = {form: self.cost(form) for form in forms}
        if len({form.response for form in forms}) < 2:
            return costs
        logs = {form: math.log(squared_error(self.moments, form)) for form in forms}
        least, weight = min(logs.values()), _ORIGINAL_SCALE * self.moments.nobs
        return {form: costs[form] + weight * min(logs[form] - least, 1.0) for form in forms}

    def contender(self, form: Form) -> Contender:
        fall = self.moments.misfit(Form()) - self.moments.misfit(form)
        evidence = (self.cost(Form()) - self.cost(form)) / self.noise
        return Contender(form, evidence, fall / self.moments.information)


def _first_of_each(forms: Sequence[T], key: Callable[[T], Hashable]) -> list[T]:
    first: dict[Hashable, T] = {}
    for form in forms:
        first.setdefault(key(form), form)
    return [*first.values()]


def _nearer_fit(moments: Moments, form: Form, linear: Floats) -> Floats:
    """A linear predictor near a form's own, about which its rivals are priced more truly."""
    candidates, family = moments.candidates, moments.family
    rows = candidates.rows

    def deviance(values: Floats) -> float:
        with np.errstate(all="ignore"):
            return float(rows.weights @ family.assess(rows.response, values)[0])

    for _ in range(_NEWTON_STEPS):
        step = moments.fitted(form) + rows.offset - linear
        tried = (linear + step / 2**halvings for halvings in range(6))
        linear = next((each for each in tried if deviance(each) < deviance(linear)), linear)
        moments = Moments(candidates, family, linear)
    return linear


def _searched(result: Result, candidates: Candidates, is_curved: bool) -> list[Contender]:
    rows = candidates.rows
    nobs = float(rows.counts.sum())
    spare = max(1, int(nobs - rows.effects) // _ROWS_FOR_EACH_COEFFICIENT - len(rows.design.names))
    noise, linear = _design_effect(result, rows.share) * nobs / (nobs - rows.effects), rows.linear
    found = list[Contender]()
    for _ in range(1 if result.family.is_linear else _ROUNDS):
        moments, before = Moments(candidates, result.family, linear), found
        found = _Search(moments, noise, spare, is_thrifty=True).contenders()
        was_thrifty = _LEAST_SHARE * moments.information > noise * math.log(nobs)
        if is_curved and was_thrifty and not found:
            found = _Search(moments, noise, spare, is_thrifty=False).contenders()
        found = found or before
        if result.family.is_linear or not found or (before and before[0].form == found[0].form):
            break
        linear = _nearer_fit(moments, found[0].form, linear)
    return found


def contenders(result: Result, is_curved: bool, steering: int | None) -> list[Contender]:
    """The forms to try, in order. It takes one pass over the data.

    If the checks found a curve, a slight gain will do when there is no other. The row that is
    `steering` the fit may be a slip. So it has no say in adding terms, and powers that it calls
    for must suit the other rows too.
    """
    rows = gather(result, steering)
    if min(len(rows.response), rows.counts.sum()) < rows.parameters + _ROWS_FOR_EACH_COEFFICIENT:
        return []
    candidates = candidates_for(result, rows, written_out(result))
    found = _searched(result, candidates, is_curved)
    if not (found and rows.is_marked.any()):
        return found
    others = replace(candidates, rows=rows.without_marked())
    moments = Moments(others, result.family, rows.linear)
    moments.include([Form(), *(each.form for each in found)])

    without = _searched(result, others, is_curved)

    def suits_others(form: Form) -> bool:
        if form.additions:
            return any(each.form == form for each in without)
        changes = len(form.powers) + (form.response is not None)
        return moments.misfit(Form()) - moments.misfit(form) > changes

    suited = [each for each in found if suits_others(each.form)]
    return _first_of_each([*suited, *without], lambda each: each.form)
