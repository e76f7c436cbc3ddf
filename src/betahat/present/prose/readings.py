"""Each association in a fit as a sentence. Only instruments let one speak of a cause."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from betahat.design.variables.factors import level_label
from betahat.errors import counted, listing
from betahat.inference.margins.associations import Association
from betahat.inference.margins.comparisons import DAY, Plan
from betahat.inference.margins.settings import Variable, names_by_term, shown_values
from betahat.inference.prediction.log_response import logarithm
from betahat.inference.prediction.transformation import Transformation, response_transformation
from betahat.inference.result import Result
from betahat.models.families.links import IDENTITY, LARGEST_EXPONENT
from betahat.present.document.numbers import digits_for, plain, share
from betahat.present.prose import naming

_TIME_WORDS = ((DAY, "day"), (3600, "hour"), (60, "minute"), (1, "second"))


def as_percent(proportion: float) -> str:
    """A proportion in percent, which never rounds to 100."""
    return f"{plain(100 * float(share(proportion, 3)), 15)}%"


def _with_article(words: str) -> str:
    """'a median', but 'an 80th percentile'."""
    return f"an {words}" if words.startswith(("8", "11", "18")) else f"a {words}"


def _exp(value: float) -> float:
    return math.exp(min(value, LARGEST_EXPONENT))


def _times(estimate: float, low: float, high: float, what: str) -> str:
    """'1.5 times the odds (1.1 to 2)', from logs, with the digits that tell the three apart."""
    numbers = [_exp(each) for each in (estimate, low, high)]
    spread = abs(numbers[0] - 1) if math.isnan(low) else numbers[2] - numbers[1]
    centre, *ends = (plain(each, digits_for(each, 2 * spread, 3)) for each in numbers)
    return f"{centre} times{what}" + ("" if math.isnan(low) else f" ({ends[0]} to {ends[1]})")


def _higher_or_lower(estimate: float, low: float, high: float, unit: str) -> str:
    """'5.34 lower (4.2 to 6.49)', or '1 higher (2 lower to 4 higher)'."""

    def amount(value: float, suffix: str) -> str:
        return plain(abs(value), min(digits_for(value, 10 * (high - low), 3), 6)) + suffix

    def directed(value: float, suffix: str) -> str:
        return f"{amount(value, suffix)} {'lower' if value < 0 else 'higher'}"

    lead, sign = directed(estimate, unit), "%" if unit == "%" else ""
    if math.isnan(low):
        return lead
    if low < 0 <= high:
        return f"{lead} ({directed(low, sign)} to {directed(high, sign)})"
    near, far = sorted((low, high), key=abs)
    return f"{lead} ({amount(near, sign)} to {amount(far, sign)})"


@dataclass(frozen=True, eq=False)
class Reader:
    """Puts the changes in one fit's predictions into words."""

    result: Result

    @cached_property
    def transformation(self) -> Transformation:
        """How the response was made from the variable that a reader thinks in."""
        return response_transformation(self.result)

    @cached_property
    def in_logs(self) -> tuple[str, float] | None:
        """For a response that is a log: of what, and the natural log of its base."""
        scale = self.transformation.log_scale
        if scale is not None and self.transformation.is_log:
            return self.transformation.original.label, scale
        if self.result.family.is_linear and (log := logarithm(self.result.design.response)):
            label = log.operand.label
            return f"1 + {label}" if log.added else label, log.scale
        return None

    @property
    def is_chance(self) -> bool:
        """Whether the mean is a probability."""
        return self.result.has_event or self.result.has_trials

    @property
    def wants_means(self) -> bool:
        """Whether changes on the model's own scale are hard to picture without the means."""
        if self.result.family.link == IDENTITY:
            return self.in_logs is None and not self.transformation.is_affine
        return self.is_chance or self.result.family.wording.multiplied is None

    @property
    def rises_with_link(self) -> bool:
        """Whether what `mean` gives goes up with the linear predictor."""
        return self.transformation.is_affine or self.transformation.is_increasing

    def centre(self, is_undone: bool = False) -> str:
        """Which centre of the response the fit gives: as modelled, or transformed back."""
        family = self.result.family
        if family.quantile is None:
            return "typical" if is_undone else "mean"
        if is_undone and not self.rises_with_link:
            family = family.mirrored()
        return family.wording.predictor

    @property
    def mean_noun(self) -> str:
        """What `mean` gives."""
        if self.is_chance:
            return f"chance of {naming.outcome(self.result)}"
        if self.transformation.is_affine:
            return f"{self.centre()} {self.result.design.response.label}"
        return f"{self.centre(True)} {self.transformation.original.label}"

    def mean(self, value: float, error: float | None = None) -> str:
        """An adjusted mean, on the scale that a reader thinks in."""
        if self.is_chance:
            return as_percent(value)
        if not self.transformation.is_affine:
            return plain(float(self.transformation.undo(np.array([value]))[0]))
        return plain(value, digits_for(value, error, 3))

    def value(self, variable: Variable, value: Any) -> str:
        """One of a variable's values."""
        shown = shown_values(self.result.design, variable, [value])[0]
        if variable.factor is None and isinstance(shown, int | float):
            return plain(shown, 12)
        return level_label(shown).removesuffix(" 00:00:00")

    def place(self, variable: Variable, value: float) -> str:
        """An estimated value of a number, as a date if the column holds dates."""
        unit = {"date": DAY, "datetime": 1}.get(
            self.result.design.specification.kinds[variable.name]
        )
        if unit is not None and abs(value * unit) < 5e10:
            return self.value(variable, float(round(value)))
        low, high = self.result.estimate.tally.ranges[variable.name]
        return plain(value, digits_for(value, high - low, 3))

    def name(self, variable: Variable) -> str:
        """A variable's name, in brackets if it is a comparison."""
        is_column = variable.name in self.result.design.specification.kinds
        return variable.name if is_column or variable.name.endswith(")") else f"({variable.name})"

    def setting(self, variable: Variable, value: Any) -> str:
        """'g = b'."""
        return f"{self.name(variable)} = {self.value(variable, value)}"

    def rather_than(self, variable: Variable, start: Any, end: Any) -> str:
        """'g = b rather than a'."""
        return f"{self.setting(variable, end)} rather than {self.value(variable, start)}"

    def _step(self, plan: Plan) -> str:
        """'Each 10', or 'Each 30 days'."""
        kind = self.result.design.specification.kinds[plan.variable.name]
        seconds = plan.step * {"date": DAY, "datetime": 1, "duration": 1, "time": 1}.get(kind, 0)
        for length, word in _TIME_WORDS:
            if seconds >= length:
                return (
                    f"One {word}"
                    if seconds == length
                    else f"Each {counted(seconds / length, word)}"
                )
        return "One unit" if plan.step == 1 else f"Each {plain(plan.step, 12)}"

    def _subject(self, found: Association, pair: tuple[int, int]) -> str:
        plan, name = found.plan, found.plan.variable.name
        # A change in the mean of a generalised model depends on where it starts.
        if found.is_on_link and plan.kind == "step":
            return f"{self._step(plan)} more of {name}"
        if found.is_on_link and plan.kind == "ratio":
            more = f"Each {plain(100 * (plan.step - 1))}% more of {name}"
            return f"Each doubling of {name}" if plan.step == 2 else more
        return self.rather_than(plan.variable, *(plan.values[at] for at in pair))

    def change(self, numbers: tuple[float, float, float], is_on_link: bool, brief: bool) -> str:
        """An estimate and its interval. Unless `brief`, it says what they are a change in."""
        result, (estimate, low, high) = self.result, numbers
        noun, unit = _with_article(f"{self.centre()} {result.design.response.label}"), ""
        if is_on_link and (multiplied := result.family.wording.multiplied) is not None:
            joint = " " if multiplied == "mean" else " of "
            what = "" if brief else f" the {multiplied}{joint}{naming.outcome(result)}"
            return _times(estimate, low, high, what)
        if is_on_link and result.family.link != IDENTITY:
            noun = f"a fitted {result.family.wording.predictor}"
        elif self.is_chance:
            noun, unit = _with_article(self.mean_noun), " points"
            estimate, low, high = (100 * each for each in numbers)
        elif self.in_logs is not None:
            noun, unit = _with_article(f"{self.centre(True)} {self.in_logs[0]}"), "%"
            estimate, low, high = (100 * (_exp(each * self.in_logs[1]) - 1) for each in numbers)
            low, high = sorted((low, high))
        text = _higher_or_lower(estimate, low, high, unit)
        return text if brief else f"{noun} that is {text}"

    def _clauses(self, found: Association) -> Iterator[tuple[str, list[str]]]:
        """Each pair's subject, and its change under each condition that the data determine."""
        plan, is_first = found.plan, True
        columns = (found.changes[key] for key in ("estimate", "conf_low", "conf_high"))
        rows = zip(*columns, strict=True)
        for pair in found.pairs:
            changes = []
            for condition, numbers in zip(found.conditions, rows, strict=False):
                if math.isfinite(numbers[0]):
                    where = [
                        f" where {self.setting(*s)}" for s in plan.conditions[condition].items()
                    ]
                    changes.append(
                        self.change(numbers, found.is_on_link, not is_first) + "".join(where)
                    )
                    is_first = False
            if changes:
                yield self._subject(found, pair), changes

    def _remarks(self, found: Association) -> Iterator[str]:
        plan, name = found.plan, self.name(found.plan.variable)
        if len(found.pairs) < len(plan.values) - 1:
            yield f"Of {len(plan.values):,} levels of {name}, these differ most."
        if plan.partner is not None and len(found.conditions) < len(plan.conditions):
            count = len(plan.conditions)
            yield f"For {name}, those are the extremes of {count:,} levels of {plan.partner.name}."
        if np.isnan(found.changes["estimate"]).any():
            yield f"Other comparisons of {name} are undetermined."
        if plan.kind == "ratio" and plan.partner is None and self.in_logs and not plan.needs_rows:
            elasticity = found.changes["estimate"][0] * self.in_logs[1] / math.log(plan.step)
            yield f"The elasticity in {name} is {plain(elasticity)}."

    def _means(self, found: Association) -> Iterator[str]:
        plan = found.plan
        if found.means is not None and plan.partner is None and len(found.pairs) == 1:
            start, end = (found.means[at] for at in found.pairs[0])
            first, second = (self.setting(plan.variable, plan.values[at]) for at in found.pairs[0])
            noun = "average chance" if self.is_chance else self.mean_noun
            if math.isfinite(start + end):
                error = abs(end - start) * 10
                yield (
                    f"The {noun} is {self.mean(start, error)} at {first} and "
                    f"{self.mean(end, error)} at {second}."
                )

    def is_instrumented(self, variable: Variable) -> bool:
        """Whether only endogenous terms use the variable."""
        design = self.result.design
        if not (endogenous := design.specification.terms.endogenous):
            return False
        own = [term for term, names in names_by_term(design).items() if variable.name in names]
        return all(term in endogenous for term in own)

    def sentences(self, found: Association, with_means: bool = True) -> str:
        """What goes with one variable."""
        (subject, changes), *others = self._clauses(found)
        verb = "goes with"
        if self.is_instrumented(found.plan.variable):
            verb = "leads, if the instruments are valid, to"
        clauses = [f"{subject} {verb} {', and '.join(changes)}"]
        clauses += [f"{subject}, {', and '.join(changes)}" for subject, changes in others]
        if found.plan.needs_rows:
            clauses[-1] += f", averaged over {listing(found.plan.averaged_over) or 'the rows'}"
        means = self._means(found) if with_means else ()
        return " ".join(["; ".join(clauses) + ".", *self._remarks(found), *means])
