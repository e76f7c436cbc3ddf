"""Predict held-out rows whose level the training rows lack.

The data do not determine such a prediction. Taking it for the reference level would make the error
depend on the coding, so it gets the average effect of the levels that were seen.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from betahat.design.frame import Frame
from betahat.design.sample import Rows
from betahat.inference.margins.averages import scenario_of, stretches
from betahat.inference.margins.quantities import on_block
from betahat.inference.margins.settings import Variable, factor_variables
from betahat.inference.result import Result
from betahat.linalg.arrays import Floats, Mask
from betahat.linalg.columns import sums_by
from betahat.models.absorbed.effects import level_sum
from betahat.models.absorbed.reporting import folded
from betahat.models.equation import Equation


def _levels_seen(result: Result) -> dict[Variable, Mask]:
    """For each factor that lacks some of its levels, which ones have rows."""
    design = result.design
    if not len(result.equation.aliases) or not design.factors:
        return {}

    def work(rows: Rows) -> tuple[Floats, ...]:
        pairs = zip(design.codes(rows.frame), design.factors, strict=True)
        return tuple(sums_by(codes, None, len(factor.levels)) for codes, factor in pairs)

    sizes = result.rows("Cross-validation").reduce(work)
    return {
        each: sizes[each.factor] > 0
        for each in factor_variables(design).values()
        if each.factor is not None and not each.is_shared and not sizes[each.factor].all()
    }


def _with_average(effects: Floats) -> Floats:
    """Absorbed effects with their average for each unused level, and last for an unknown one."""
    extended = np.append(effects, np.nan)
    return np.where(np.isnan(extended), np.nanmean(effects), extended)


def _averaged(equation: Equation, frame: Frame, variable: Variable, seen: Mask) -> Floats:
    """Each row's linear predictor, averaged over the seen levels of one factor."""
    rows, _, linear = scenario_of(equation, frame, {}, variable)
    coef, shares = on_block(equation, equation.coef), seen / seen.sum()
    for levels in stretches(rows.count, frame.size):
        linear = linear + sum(shares[levels] @ term.changes(coef, levels) for term in rows.terms)
    return linear


@dataclass(frozen=True, eq=False)
class Predictor:
    """A fit's linear predictor, which has a value at every level."""

    equation: Equation
    seen: Mapping[Variable, Mask]

    @staticmethod
    def of(result: Result) -> "Predictor":
        """Without the fit's matrices, which would add up over the folds."""
        return Predictor(replace(folded(result.equation), to_terms=None), _levels_seen(result))

    def __call__(self, frame: Frame) -> Floats:
        equation, absorbed = replace(self.equation, absorbed=None), self.equation.absorbed
        plain = equation.link(equation.x(frame), frame)
        linear = plain.copy()
        for variable, seen in self.seen.items():
            assert variable.factor is not None
            new = ~seen[equation.design.codes(frame)[variable.factor]]
            if new.any():
                linear[new] += _averaged(equation, frame.where(new), variable, seen) - plain[new]
        if absorbed is not None:
            linear += level_sum([*map(_with_average, absorbed.values)], absorbed.codes(frame))
        return linear
