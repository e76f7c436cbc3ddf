"""The shape of the linear predictor in one column, read from the formula."""

import math
from collections.abc import Sequence

from betahat.design.matrix.derivatives import varies_with
from betahat.design.matrix.design import Design
from betahat.design.variables.specification import is_logical
from betahat.formula.syntax import Call, Chain, Expr, Name, number
from betahat.inference.margins.settings import Variable, factor_variables

_LINEAR = ("I", "center", "scale", "poly", "as.numeric")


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


def degrees_of(design: Design, in_logs: bool) -> dict[str, float]:
    """The linear predictor's degree in each column, or in its log. Jumps are not counted."""
    highest: dict[str, float] = {}
    for piece in design.layout.pieces:
        own: dict[str, float] = {}
        for atom, power in piece.monomial:
            expr, index = design.layout.atoms[atom]
            for name in expr.columns:
                own[name] = own.get(name, 0) + power * (index + 1) * _degree(expr, name, in_logs)
        highest |= {name: max(degree, highest.get(name, 0)) for name, degree in own.items()}
    for offset in design.specification.terms.offsets:
        for name in highest.keys() & offset.columns:
            highest[name] = max(highest[name], _degree(offset, name, in_logs))
    return highest


def enters_in_logs(design: Design, name: str) -> bool:
    """Whether the linear predictor is a polynomial in the column's log."""
    return 0 < degrees_of(design, in_logs=True).get(name, 0) < math.inf


def has_jump(design: Design, name: str) -> bool:
    """Whether a comparison or a factor makes the linear predictor jump somewhere in a column."""
    specification = design.specification
    exprs = (*specification.terms.variables, *specification.terms.offsets)
    return any(
        name in node.columns and (is_logical(node) or node in specification.factors)
        for expr in exprs
        if name in expr.columns
        for node in expr.walk()
    )


def is_settled_by(design: Design, variables: Sequence[Variable]) -> bool:
    """Whether setting these fixes every term that holds the first, so that rows cannot differ."""
    factors, terms = factor_variables(design), design.specification.terms
    names = {each.name for each in variables}

    def holds_first(expr: Expr) -> bool:
        return variables[0].name in expr.columns or factors.get(expr) == variables[0]

    return all(
        names.issuperset(expr.columns) or factors.get(expr) in variables
        for term in (*terms.terms, *((each,) for each in terms.offsets))
        if any(map(holds_first, term))
        for expr in term
    )
