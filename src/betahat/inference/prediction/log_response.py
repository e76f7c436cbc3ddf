"""Responses that are logs, and the way back to their original scale."""

import math
from dataclasses import dataclass

import numpy as np

from betahat.design.sample import Rows, Sample
from betahat.formula.syntax import Call, Expr, unwrap
from betahat.inference.result import Result
from betahat.linalg.arrays import Floats
from betahat.linalg.block import total

_BASES = {"log": math.e, "log1p": math.e, "log2": 2.0, "log10": 10.0}


@dataclass(frozen=True, slots=True)
class Logarithm:
    """log(operand + added), divided by `scale`, the natural log of the base."""

    operand: Expr
    scale: float
    added: float

    def undo(self, logs: Floats, factor: Floats | float = 1.0) -> Floats:
        """The operand's value, where its log's exponential is first multiplied by `factor`."""
        with np.errstate(over="ignore"):
            return np.exp(logs * self.scale) * factor - self.added


def logarithm(expr: Expr) -> Logarithm | None:
    """The parts of an expression that is a log."""
    call = unwrap(expr)
    if not isinstance(call, Call) or call.function not in _BASES:
        return None
    base = call.options.get("base", _BASES[call.function])
    assert isinstance(base, float)
    return Logarithm(unwrap(call.operands[0]), math.log(base), float(call.function == "log1p"))


def smearing_factor(result: Result, log: Logarithm) -> float:
    """Duan's (1983) estimate of the mean of exp(error), which assumes no distribution."""
    equation = result.equation

    def work(rows: Rows) -> float:
        return float(total(np.exp(equation.residuals(rows) * log.scale), rows.frame.counts))

    def measure(sample: Sample) -> float:
        return sample.reduce(work) / sample.counted.nobs

    return result.remember("smearing factor", measure)
