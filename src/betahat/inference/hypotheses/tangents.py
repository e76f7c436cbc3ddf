"""A function of the coefficients as its tangent plane at the estimates: the delta method.

A plane is the weight of each term, then a constant. A linear function is its own plane, exactly.
"""

from collections.abc import Callable, Mapping

import numpy as np

from betahat.errors import FormulaError
from betahat.formula.syntax import Call, Chain, Constant, Expr, Group, Name, Unary
from betahat.linalg.arrays import Floats

# Each function, and its derivative.
FUNCTIONS: Mapping[str, tuple[Callable[[float], float], Callable[[float], float]]] = {
    "exp": (np.exp, np.exp),
    "log": (np.log, np.reciprocal),
    "sqrt": (np.sqrt, lambda value: 0.5 / np.sqrt(value)),
}


def _height(plane: Floats, estimates: Floats) -> float:
    return np.float64(plane[:-1] @ estimates + plane[-1])


def _through(height: float, slopes: Floats, estimates: Floats) -> Floats:
    return np.append(slopes, height - slopes @ estimates)


def _combined(symbol: str, left: Floats, right: Floats, estimates: Floats) -> Floats:
    a, b = _height(left, estimates), _height(right, estimates)
    is_constant = not right[:-1].any()
    match symbol:
        case "+" | "-":
            return left + right if symbol == "+" else left - right
        case "*" if is_constant or not left[:-1].any():
            return left * b if is_constant else a * right
        case "/" if is_constant:
            return left / b
        case "*":
            return _through(a * b, b * left[:-1] + a * right[:-1], estimates)
        case "/":
            return _through(a / b, (left[:-1] - a / b * right[:-1]) / b, estimates)
        case "^":
            of_exponent = 0.0 if is_constant else a**b * np.log(a) * right[:-1]
            return _through(a**b, b * a ** (b - 1) * left[:-1] + of_exponent, estimates)
    raise FormulaError("not arithmetic")


def tangent(expr: Expr, estimates: Floats) -> Floats:
    """The plane of an expression in which each term is named by its number."""
    match expr:
        case Name(name=name):
            return np.eye(1, len(estimates) + 1, int(name)).ravel()
        case Constant(value=float(value)):
            return np.append(np.zeros(len(estimates)), value)
        case Group(operands=(inner,)) | Unary(operator="+", operands=(inner,)):
            return tangent(inner, estimates)
        case Unary(operator="-", operands=(inner,)):
            return -tangent(inner, estimates)
        case Call(function=name, operands=(inner,), options={}) if name in FUNCTIONS:
            (function, derivative), plane = FUNCTIONS[name], tangent(inner, estimates)
            height = _height(plane, estimates)
            return _through(function(height), derivative(height) * plane[:-1], estimates)
        case Chain(operators=operators, operands=(first, *others)):
            plane = tangent(first, estimates)
            for symbol, operand in zip(operators, others, strict=True):
                plane = _combined(symbol, plane, tangent(operand, estimates), estimates)
            return plane
    raise FormulaError("not arithmetic")
