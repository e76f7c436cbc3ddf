"""An event study: the coefficients of a factor of time, each against one reference period.

The factor stands alone, as time since treatment, or is crossed with a mark of the treated. A
period has an estimate only if the data determine its difference from the reference, whichever
column happened to be aliased.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl

from betahat.design.matrix.design import Design
from betahat.design.variables.factors import Factor
from betahat.design.variables.specification import factor_operand
from betahat.errors import FitError, OptionError, listing, suggestion
from betahat.formula.functions import BASES
from betahat.formula.syntax import Call
from betahat.formula.terms import Term, term_label
from betahat.inference.result import Result
from betahat.inference.tables import frame_of, t_columns
from betahat.linalg.arrays import Floats, Mask
from betahat.linalg.block import Block

_EXAMPLE = (
    '"y ~ factor(rel, ref=-1) | id + year" or "y ~ treated:factor(year, ref=2010) | id + year"'
)


@dataclass(frozen=True, eq=False)
class Periods:
    """The periods of one term that have an estimate, in order."""

    term: Term
    factor: Factor
    times: Floats
    reference: float
    weights: Floats
    """Each period's difference from the reference, as a combination of the kept terms."""
    undetermined: tuple[float, ...]

    @property
    def variable(self) -> str:
        """The column of time."""
        return factor_operand(self.factor.variable).label

    @property
    def leads(self) -> Mask:
        """The periods before treatment: those below zero, or else before the reference."""
        start = 0.0 if self.reference < 0 else self.reference
        return np.asarray((self.times < start) & (self.times != self.reference))


def _states_reference(factor: Factor) -> bool:
    return isinstance(factor.variable, Call) and "ref" in factor.variable.options


def _time_factor(design: Design, term: Term) -> Factor | None:
    """The term's factor of numbers, if its other variables can each be switched on and off."""
    own = [each for each in design.factors if each.variable in term]
    own.sort(key=lambda each: (len(each.levels), _states_reference(each)))
    if not own or not own[-1].levels.dtype.is_numeric():
        return None
    is_switched = all(len(each.levels) == 2 for each in own[:-1])
    has_basis = any(isinstance(each, Call) and each.function in BASES for each in term)
    return own[-1] if is_switched and not has_basis else None


def event_terms(design: Design) -> dict[Term, Factor]:
    """The terms that could be an event study's, with their factors of time."""
    found = {term: _time_factor(design, term) for term in design.layout.term_columns}
    return {term: factor for term, factor in found.items() if factor is not None}


def _chosen(design: Design, name: str | None) -> tuple[Term, Factor]:
    terms = event_terms(design)
    if not terms:
        raise OptionError(f"An event study needs a factor of time, as in {_EXAMPLE}.")
    labels = {term_label(term): term for term in terms}
    if name is not None and str(name) in labels:
        return labels[name], terms[labels[name]]
    if name is not None:
        terms = {
            term: each
            for term, each in terms.items()
            if name in (each.variable.label, factor_operand(each.variable).label)
        }
        if not terms:
            raise OptionError(
                f"{name!r} is no factor of time here. {suggestion(str(name), labels, 'choices')}"
            )
    ranks = {term: (_states_reference(each), len(term)) for term, each in terms.items()}
    best = [term for term in terms if ranks[term] == max(ranks.values())]
    if len(best) > 1:
        raise OptionError(
            f"The event study could be of {listing(map(term_label, best))}. Name one of them."
        )
    return best[0], terms[best[0]]


def _differences(design: Design, term: Term, factor: Factor) -> Floats:
    """For each period, what it adds to the term's columns with the rest switched on, less off."""
    size, columns = len(factor.levels), design.layout.term_columns[term]
    crossed = [each for each in design.factors if each.variable in term and each is not factor]
    rows = np.zeros((size, len(design.names)))
    for switches in np.ndindex(*[2] * len(crossed)):
        codes = {each: np.zeros(size, dtype=np.intp) for each in design.factors}
        codes[factor] = np.arange(size)
        for each, is_on in zip(crossed, switches, strict=True):
            codes[each] += 1 - each.reference if is_on else each.reference
        atoms = [np.ones(size)] * len(design.centres)
        block = design.unshifted().assemble(atoms, [*codes.values()], None)
        rows[:, columns] += (-1) ** switches.count(0) * block.transposed()[columns].T
    return np.asarray(rows - rows[factor.reference])


def periods_of(result: Result, name: str | None) -> Periods:
    """Of the term or column with this name; by default, of the only one that suits."""
    equation, (term, factor) = result.equation, _chosen(result.design, name)
    rows, times = _differences(result.design, term, factor), np.array(factor.values, dtype=float)
    known = (np.abs(rows @ equation.dependences(rows.shape[1]).T) < 1e-6).all(axis=1)
    if known.sum() < 2:
        raise FitError(
            f"The event study of {term_label(term)} is not identified: the other terms and effects "
            "determine its periods. That happens when every unit is treated at some time. Keep "
            "units that never are, with their relative time set to the reference; or pool the "
            "earliest periods, as in factor(pmax(rel, -5), ref=-1)."
        )
    order = np.flatnonzero(known)[times[known].argsort()]
    weights, reference = rows[order][:, equation.kept], float(times[factor.reference])
    return Periods(term, factor, times[order], reference, weights, tuple(times[~known]))


def is_event_study(result: Result) -> bool:
    """Whether the fit plainly is one: its stated reference is below zero, or the periods are
    absorbed beside the units, and crossed with a mark of the treated.
    """
    try:
        periods = periods_of(result, None)
    except (FitError, OptionError):
        return False
    absorbed = result.design.specification.terms.absorbed
    is_crossed = len(periods.term) > 1 and len(absorbed) > 1 and (periods.variable,) in absorbed
    return _states_reference(periods.factor) and (periods.reference < 0 or is_crossed)


def period_table(result: Result, periods: Periods, level: float) -> pl.DataFrame:
    """A row for each period. The reference has an estimate of zero, and nothing else."""
    covariance, equation = result.test_covariance, result.equation
    errors, df = covariance.errors(Block((periods.weights @ equation.term_rows).T))
    errors[periods.times == periods.reference] = np.nan
    columns = t_columns(periods.weights @ equation.estimates, errors, df, level)
    return frame_of({"period": periods.times, **columns})
