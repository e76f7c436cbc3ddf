"""Variables that are logs, whose coefficients read as percentages."""

import math
from dataclasses import dataclass

from betahat.formula.syntax import Call, Expr, unwrap

_BASES = {"log": math.e, "log1p": math.e, "log2": 2.0, "log10": 10.0}


@dataclass(frozen=True, slots=True)
class Logarithm:
    """log(operand + added), divided by `scale`, the natural log of the base."""

    operand: Expr
    scale: float
    added: float


def logarithm(expr: Expr) -> Logarithm | None:
    """The parts of an expression that is a log."""
    call = unwrap(expr)
    if not isinstance(call, Call) or call.function not in _BASES:
        return None
    base = call.options.get("base", _BASES[call.function])
    assert isinstance(base, float)
    return Logarithm(unwrap(call.operands[0]), math.log(base), float(call.function == "log1p"))
