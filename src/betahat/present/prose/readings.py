"""Each term of a fit as a sentence. These state associations, never causes."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from betahat.design.frame import TIME_UNITS
from betahat.design.variables.specification import factor_operand
from betahat.errors import DataError, listing
from betahat.formula.functions import BASES
from betahat.formula.syntax import Call, Expr, Name
from betahat.formula.terms import Term, term_label
from betahat.inference.margins import effects
from betahat.inference.margins.turning_points import turning_points
from betahat.inference.prediction.log_response import logarithm
from betahat.inference.result import Result
from betahat.inference.summaries import tidy
from betahat.models.protocol import (
    HasPosterior,
)
from betahat.present.document.numbers import p_phrase, percent, plain, probability, ratio
from betahat.present.prose import naming
from betahat.present.tables.summary import exp

Row = Mapping[str, Any]
_MOST_LEVELS = 8


class Reader:
    """Puts one fit's coefficients into words."""

    def __init__(self, result: Result, level: float) -> None:
        self.result, self.level, self.design = result, level, result.design
        self.rows = tidy(result, level).to_dicts()
        self.log = logarithm(self.design.response) if result.family.is_linear else None
        self.wording, self.is_linear = result.family.wording, result.family.is_linear
        self.factors = {factor.variable: factor for factor in self.design.factors}
        self.terms = self.design.specification.terms.terms
        self.uses = Counter(name for term in self.terms for each in term for name in each.columns)
        self.bayesian = isinstance(result.estimate, HasPosterior)

    def _with_interval(self, row: Row, write: Callable[[float], str], lead: str) -> str:
        if row["conf_low"] is None:
            return lead
        kind = "credible interval" if self.bayesian else "interval"
        ends = f"{write(row['conf_low'])} to {write(row['conf_high'])}"
        return f"{lead} ({percent(self.level)} {kind} {ends})"

    def _difference(self, row: Row, size: Callable[[float], float], unit: str = "") -> str:
        """'5.34 lower (95% interval 4.2 to 6.49 lower)', for a coefficient of this `size`."""
        values = [
            size(row[key]) for key in ("estimate", "conf_low", "conf_high") if row[key] is not None
        ]
        amounts = [plain(abs(value)) + unit for value in values]
        words = ["higher" if value > 0 else "lower" for value in values]
        lead = f"{amounts[0]} {words[0]}"
        if len(values) == 1:
            return lead
        ends = {"conf_low": f"{amounts[1]} {words[1]}", "conf_high": f"{amounts[2]} {words[2]}"}
        if words[1] == words[2]:
            near, far = sorted((1, 2), key=lambda at: abs(values[at]))
            ends = {"conf_low": amounts[near], "conf_high": f"{amounts[far]} {words[far]}"}
        return self._with_interval(ends, str, lead)

    def change(self, row: Row, step: float = 1.0) -> str:
        """What goes with a coefficient, on the scale that a reader thinks in."""
        if self.wording.multiplied is not None:
            odds = f"times the {self.wording.multiplied} of {naming.outcome(self.result)}"
            lead = f"{ratio(exp(row['estimate'] * step), 3)} {odds}"
            return self._with_interval(row, lambda value: ratio(exp(value * step), 3), lead)
        if self.log is None:
            difference = self._difference(row, lambda value: value * step)
            if not self.is_linear:
                scale = f"{self.wording.predictor} of {naming.outcome(self.result)}"
                return f"a {scale} that is {difference}"
            return f"a mean {self.design.response.label} that is {difference}"
        scale, name = self.log.scale * step, "1 + " * bool(self.log.added) + self.log.operand.label
        difference = self._difference(
            row, lambda value: 100 * math.expm1(min(value * scale, 700)), "%"
        )
        return f"a typical {name} that is {difference}"

    def evidence(self, row: Row) -> str:
        """What the test, or the posterior, says about the sign."""
        if self.bayesian:
            return (
                " The probability that the coefficient is positive is "
                f"{probability(row['prob_positive'])}."
            )
        if row["p_value"] is None:
            return ""
        letter = "z" if math.isinf(self.result.test_covariance.df) else "t"
        test = f"{letter} = {plain(row['statistic'])}, {p_phrase(row['p_value'])}"
        if row["p_value"] < 1 - self.level:
            return f" That is good evidence against a coefficient of zero ({test})."
        return (
            f" The data is too weak to rule out a coefficient of zero ({test}). That does not show "
            "there is no relationship: the interval gives the sizes that remain plausible."
        )

    def _step(self, variable: Expr) -> tuple[str, float]:
        """A natural difference in a numeric variable, and its size in the column's units."""
        if (log := logarithm(variable)) is not None:
            name = ("1 + " if log.added else "") + log.operand.label
            return f"A 1% higher {name}", math.log(1.01) / log.scale
        if isinstance(variable, Call) and variable.function in ("scale", "center"):
            plain_scale = variable.function == "scale" and all(variable.options.values())
            if plain_scale or variable.function == "center":
                amount = "standard deviation" if plain_scale else "unit"
                return f"One {amount} more of {variable.operands[0].label}", 1.0
        return f"One {self._unit(variable.label)} more of {variable.label}", 1.0

    def _unit(self, name: str) -> str:
        kind = self.design.specification.kinds.get(name, "")
        return TIME_UNITS[kind].split()[0].removesuffix("s") if kind in TIME_UNITS else "unit"

    def _place(self, name: str, value: float) -> str:
        """A value of a column, as a date if the column holds dates."""
        seconds = {"date": 86_400, "datetime": 1}.get(self.design.specification.kinds[name])
        if seconds is None or abs(value * seconds) > 1e11:
            return plain(value)
        return str(
            np.datetime64(round(value * seconds), "s").astype("M8[D]" if seconds > 1 else "M8[s]")
        )

    def _baseline(self, variable: Expr) -> str:
        if variable in self.factors:
            factor = self.factors[variable]
            where = (
                "averaged over its levels" if factor.sum_coded else factor.labels[factor.reference]
            )
            return f"{factor_operand(variable).label} is {where}"
        return f"{variable.label} is 0"

    def _condition(self, variable: Expr) -> str:
        partners = {each: None for term in self.terms if variable in term for each in term}
        del partners[variable]
        return f"Where {listing(map(self._baseline, partners))}, " if partners else ""

    def _sentence(self, variable: Expr, subject: str, row: Row, step: float = 1.0) -> str:
        condition = self._condition(variable)
        subject = subject[0].lower() + subject[1:] if condition else subject
        return f"{condition}{subject} goes with {self.change(row, step)}."

    def _numeric(self, variable: Expr, row: Row) -> str:
        subject, step = self._step(variable)
        text = self._sentence(variable, subject, row, step)
        if self.log is not None and (own := logarithm(variable)) is not None:
            text += f" The elasticity is {plain(row['estimate'] * self.log.scale / own.scale)}."
        return text + self.evidence(row)

    def _factor(self, variable: Expr, rows: Sequence[Row]) -> Iterator[str]:
        factor, name = self.factors[variable], factor_operand(variable).label
        if len(rows) == len(factor.levels):
            yield (
                f"Each level of {name} has its own intercept, so those coefficients are not "
                "differences."
            )
            return
        labels = [label for at, label in enumerate(factor.labels) if at != factor.reference]
        against = (
            "the average of its levels" if factor.sum_coded else factor.labels[factor.reference]
        )
        for label, row in list(zip(labels, rows, strict=True))[:_MOST_LEVELS]:
            if row["estimate"]:
                text = self._sentence(
                    variable, f"Having {name} = {label} rather than {against}", row
                )
                yield text + (self.evidence(row) if len(rows) == 1 else "")
        if len(rows) > _MOST_LEVELS:
            yield f"{len(rows) - _MOST_LEVELS:,} more levels of {name} are in the summary."

    def _interaction(self, term: Term, rows: Sequence[Row]) -> str:
        names = [
            factor_operand(each).label if each in self.factors else each.label for each in term
        ]
        hierarchical = all((each,) in self.terms for each in term)
        text = (
            f"{term_label(term)} lets the association with each of {listing(names)} depend on the "
            "other"
        )
        text += "s." if len(term) > 2 else "."
        within_another = any({*term} < {*other} for other in self.terms) or any(
            self._curved.keys() & {*each.columns} for each in term
        )
        summed = any(each in self.factors and self.factors[each].sum_coded for each in term)
        simple = (
            len(rows) == 1 and len(term) == 2 and hierarchical and not (within_another or summed)
        )
        if not simple or not rows[0]["estimate"]:
            return (
                text + " Its coefficients adjust others, so read the averages and the effects plot."
            )
        slope, other = sorted(term, key=lambda each: each in self.factors)
        what = (
            f"the {'gap between the levels' if slope in self.factors else 'slope'} of {slope.label}"
        )
        where = f"for each unit more of {other.label}"
        if other in self.factors:
            factor = self.factors[other]
            own, baseline = factor.labels[1 - factor.reference], factor.labels[factor.reference]
            where = f"where {names[term.index(other)]} is {own} than where it is {baseline}"
        scale = self.design.response.label if self.is_linear else self.wording.predictor
        difference = self._difference(rows[0], float)
        return (
            f"{text} On the scale of {scale}, {what} is {difference} "
            f"{where}.{self.evidence(rows[0])}"
        )

    @cached_property
    def _curved(self) -> dict[str, list[str]]:
        """The numeric columns that have no single coefficient, with what they appear in."""
        terms, columns = self.design.specification.terms, self.design.layout.term_columns
        forms: dict[str, list[Expr]] = {}
        for variable in (each for each in terms.variables if each not in self.factors):
            for name in variable.columns:
                forms.setdefault(name, []).append(variable)
        in_offset = {name for offset in terms.offsets for name in offset.columns}
        return {
            name: [*(each.label for each in own), *["the offset"] * (name in in_offset)]
            for name, own in forms.items()
            if len(own) > 1 or name in in_offset or (_is_power(own[0]) and (own[0],) in columns)
        }

    def coefficients(self, most: int) -> Iterator[str]:
        """A sentence or two for each of the first `most` terms."""
        curved = self._curved
        bent = {
            term
            for term in self.terms
            if any(curved.keys() & {*each.columns} for each in term if each not in self.factors)
            if len(term) == 1
        }
        for name, forms in list(curved.items())[:most]:
            yield (
                f"{name} enters through {listing(forms)}, so no one coefficient is its slope. "
                "Read its average slope instead."
            )
        shown = 0
        for term in self.terms:
            rows = [self.rows[at] for at in self.design.layout.term_columns[term]]
            if term in bent or not any(row["estimate"] for row in rows):
                continue
            if (shown := shown + 1) > most:
                yield "The remaining terms read in the same way, and are in the summary."
                return
            if len(term) > 1:
                yield self._interaction(term, rows)
            elif term[0] in self.factors:
                yield from self._factor(term[0], rows)
            else:
                yield self._numeric(term[0], rows[0])

    def averages(self, most: int) -> Iterator[str]:
        """Average marginal effects and turning points, where coefficients do not give them."""
        tangled = {*self._curved, *(name for name, count in self.uses.items() if count > 1)}
        tangled |= {
            name for term in self.terms if len(term) > 1 for each in term for name in each.columns
        }
        if (not tangled and self.is_linear) or self.result.equation.rank > 10 * most:
            return
        try:
            table = effects.effects(self.result, self.level)
            turns = turning_points(self.result, self.level)
        except DataError:
            yield "Average slopes need the data, which this fit no longer has."
            return
        subjects = {
            name: f"one {self._unit(name)} more of {name}"
            for name in self.uses
            if name in tangled or not self.is_linear
        }
        for variable, factor in self.factors.items():
            if not self.is_linear or tangled & {*variable.columns}:
                name, against = factor_operand(variable).label, factor.labels[factor.reference]
                subjects |= {
                    f"{variable.label}[{label}]": f"having {name} = {label} rather than {against}"
                    for label in factor.labels[:_MOST_LEVELS]
                }
        for row in [row for row in table.to_dicts() if row["term"] in subjects and row["estimate"]][
            :most
        ]:
            outcome = self.change(row) if self.is_linear else self._change_in_mean(row)
            rate = " at the model's slope" * (
                row["term"] in self.design.specification.predictors.numbers
            )
            text = f"Averaged over the data{rate}, {subjects[row['term']]} goes with {outcome}."
            yield text
        if undetermined := [
            row["term"]
            for row in table.to_dicts()
            if row["term"] in subjects and row["estimate"] is None
        ]:
            yield f"Aliased terms leave the averages for {listing(undetermined)} undetermined."
        for row in turns.filter(turns["estimate"].is_not_null()).to_dicts():
            place = partial(self._place, row["term"])
            where = self._with_interval(row, place, place(row["estimate"]))
            beyond = (
                "" if row["within_range"] else ", which is outside the data and may not be real"
            )
            yield f"The curve in {row['term']} reaches its {row['kind']} at {where}{beyond}."

    def _change_in_mean(self, row: Row) -> str:
        if not (self.result.has_event or self.result.has_trials):
            return f"a mean {self.design.response.label} that is {self._difference(row, float)}"
        difference = self._difference(row, lambda value: 100 * value, " points")
        return f"a percentage chance of {naming.outcome(self.result)} that is {difference}"

    def intercept(self) -> Iterator[str]:
        """What the intercept is, and whether it lies outside the data."""
        if not self.design.intercept:
            return
        joint = " " if self.is_linear else " of "
        outcome = f"{self.wording.predictor}{joint}{naming.outcome(self.result)}"
        where = " when every term is zero" * bool(self.terms)
        if self.factors:
            where += " and each factor is at its baseline"
        text = (
            f"The intercept, {plain(self.rows[0]['estimate'], 4)}, is the fitted {outcome}{where}."
        )
        ranges = self.result.estimate.tally.ranges
        beyond = [
            each.name
            for each in self.design.specification.terms.variables
            if isinstance(each, Name) and each not in self.factors
            if not ranges[each.name][0] <= 0 <= ranges[each.name][1]
        ]
        if beyond:
            text += (
                f" Zero lies outside the data for {listing(beyond)}, so this is an extrapolation."
            )
        yield text


def _is_power(variable: Expr) -> bool:
    """Whether 'one unit more' of a variable would mislead, as for a square or a spline."""
    return isinstance(variable, Call) and (variable.function in BASES or "^" in variable.text)
