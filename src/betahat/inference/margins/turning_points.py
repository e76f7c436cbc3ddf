"""Where a model that is quadratic in a variable, or in its log, reaches its peak or trough."""

import math
from functools import partial

import numpy as np
import polars as pl

from betahat.design.matrix.derivatives import varies_with
from betahat.design.matrix.design import Design
from betahat.formula.syntax import Call, Chain, Expr, Name, number
from betahat.inference.margins.effects import averaged, delta_table, summed_slope
from betahat.inference.result import Result

_LINEAR = ("I", "center", "scale", "poly")


def _degree(expr: Expr, name: str, in_logs: bool) -> float:
    """The degree of an expression as a polynomial in a column or its log; infinite if not one."""
    if not varies_with(expr, name):
        return 0
    degrees = [_degree(operand, name, in_logs) for operand in expr.operands]
    match expr:
        case Name():
            return math.inf if in_logs else 1
        case Call(function="log" | "log2" | "log10", operands=(Name(),)) if in_logs:
            return 1
        case Call(function=function) if function not in _LINEAR:
            return math.inf
        case Chain(operators=("^",), operands=(_, exponent)):
            power = number(exponent)
            return degrees[0] * power if power in (1, 2) else math.inf
        case Chain(operators=("*" | "/", *_) as operators):
            divided = any(d and each == "/" for each, d in zip(operators, degrees[1:], strict=True))
            return math.inf if divided else sum(degrees)
    return max(degrees)


def _quadratics(design: Design) -> dict[str, bool]:
    """The columns in which the model is quadratic, and whether that is in their logs."""
    found: dict[str, bool] = {}
    for in_logs in (False, True):
        highest: dict[str, float] = {}
        for piece in design.layout.pieces:
            own: dict[str, float] = {}
            for atom, power in piece.monomial:
                expr, index = design.layout.atoms[atom]
                for name in expr.columns:
                    own[name] = own.get(name, 0) + power * (index + 1) * _degree(
                        expr, name, in_logs
                    )
            highest |= {name: max(degree, highest.get(name, 0)) for name, degree in own.items()}
        offsets = design.specification.terms.offsets
        found |= {
            name: in_logs
            for name, degree in highest.items()
            if degree == 2 and all(_degree(each, name, in_logs) <= 2 for each in offsets)
        }
    return found


def turning_points(result: Result, level: float = 0.95) -> pl.DataFrame:
    """Where the average slope is zero. It is linear, so its values at two places settle that."""
    quadratics, ranges = _quadratics(result.design), result.estimate.tally.ranges
    ends = np.array([ranges[name] for name in quadratics]).reshape(-1, 2)
    in_logs = np.array([*quadratics.values()], dtype=bool)[:, None]
    slopes = averaged(
        result, [partial(summed_slope, name, at) for name in quadratics for at in ranges[name]]
    )
    slopes *= np.where(in_logs, ends, 1.0).reshape(-1, 1)
    first, last = slopes[0::2], slopes[1::2]
    with np.errstate(all="ignore"):
        low, high = np.where(in_logs, np.log(ends), ends).T[..., None]
        rise = last[:, :1] - first[:, :1]
        places = low - (high - low) * first[:, :1] / rise
        gradients = (
            (high - low) * (first[:, :1] * last[:, 1:] - last[:, :1] * first[:, 1:]) / rise**2
        )
        values = np.where(in_logs, np.exp(places), places)
        gradients *= np.where(in_logs, values, 1.0)
    kinds = ["minimum" if each > 0 else "maximum" if each < 0 else None for each in rise[:, 0]]
    return delta_table(result, [*quadratics], values[:, 0], gradients, level).select(
        "term",
        "estimate",
        "std_error",
        "conf_low",
        "conf_high",
        kind=pl.Series(kinds, dtype=pl.String),
        within_range=pl.Series(((low <= places) & (places <= high))[:, 0]),
    )
