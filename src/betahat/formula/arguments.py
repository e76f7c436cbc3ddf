"""Read the constant arguments of a formula's functions, such as a degree or a list of knots."""

import math
from collections.abc import Callable

from betahat.formula.syntax import Call, Chain, Constant, Expr, Name, Unary, number, unwrap

MAX_LISTED = 1000


class ArgumentError(Exception):
    """A bad part of a formula. The parser adds the formula's text."""

    def __init__(self, position: int, message: str) -> None:
        super().__init__(message)
        self.position = position


def truth(expr: Expr) -> bool:
    """TRUE or FALSE."""
    if isinstance(expr, Constant) and isinstance(expr.value, bool):
        return expr.value
    if expr.text in ("T", "F"):
        return expr.text == "T"
    raise ArgumentError(expr.position, "Expected TRUE or FALSE here.")


def finite_number(expr: Expr) -> float:
    """A number, with any sign."""
    value = number(expr)
    if value is None:
        raise ArgumentError(expr.position, "Expected a number here.")
    return value


def log_base(expr: Expr) -> float:
    """The base of a logarithm."""
    base = finite_number(expr)
    if base <= 0 or base == 1:
        raise ArgumentError(expr.position, "The base of a log must be positive, and not 1.")
    return base


def count(what: str, most: int, least: int = 1) -> Callable[[Expr], float]:
    """A reader of a whole number within limits."""

    def read(expr: Expr) -> float:
        value = number(expr)
        if value is None or not value.is_integer() or not least <= value <= most:
            problem = f"{what} must be a whole number from {least} to {most}."
            raise ArgumentError(expr.position, problem)
        return value

    return read


def listed(expr: Expr, most: int = MAX_LISTED) -> tuple[Expr, ...]:
    """The items of `c(a, b)` or of `1:3`, or else the expression alone."""
    too_many = ArgumentError(expr.position, f"At most {most:,} values can be listed here.")
    match unwrap(expr):
        case Call(function="c", operands=parts):
            items: list[Expr] = []
            for part in parts:
                items += listed(part, most)
                if len(items) > most:
                    raise too_many
            if not items:
                raise ArgumentError(expr.position, "Expected at least one value here.")
            return tuple(items)
        case Chain(operators=(":",), operands=ends):
            first, last = map(finite_number, ends)
            if abs(last - first) >= most:
                raise too_many
            step = math.copysign(1, last - first)
            values = (first + step * index for index in range(int(abs(last - first)) + 1))
            return tuple(Constant(repr(value), expr.position, (), 0, value) for value in values)
    return (expr,)


def knots(most: int) -> Callable[[Expr], tuple[float, ...]]:
    """A reader of a spline's inner knots."""
    return lambda expr: tuple(sorted(map(finite_number, listed(expr, most))))


def boundary(expr: Expr) -> tuple[float, ...]:
    """A spline's two outer knots."""
    ends = tuple(sorted(map(finite_number, listed(expr))))
    if len(ends) != 2 or ends[0] == ends[1]:
        raise ArgumentError(expr.position, "Expected two different numbers, as in c(0, 10).")
    return ends


def _bound(expr: Expr) -> float:
    match expr:
        case Name(name="Inf"):
            return math.inf
        case Unary(operator="-", operands=(Name(name="Inf"),)):
            return -math.inf
    return finite_number(expr)


def breaks(expr: Expr) -> float | tuple[float, ...]:
    """The ends of the intervals of `cut`, or how many intervals to make."""
    items = listed(expr)
    if len(items) == 1:
        return count("The number of intervals", MAX_LISTED, 2)(items[0])
    ends = sorted(map(_bound, items))
    if len(set(ends)) < len(ends):
        raise ArgumentError(expr.position, "The breaks must all differ.")
    return tuple(ends)


def level(expr: Expr) -> float | str | bool:
    """A level of a factor, whose quotes are optional."""
    if isinstance(expr, Constant):
        return expr.value
    if isinstance(expr, Name):
        return expr.name
    return finite_number(expr)


def labels(expr: Expr) -> tuple[str, ...]:
    """Names for the intervals of `cut`."""
    names = [level(item) for item in listed(expr)]
    if any(isinstance(name, bool) for name in names) or len(set(names)) < len(names):
        raise ArgumentError(expr.position, 'Expected different names, as in c("low", "high").')
    return tuple(name if isinstance(name, str) else f"{name:.15g}" for name in names)


def coding(expr: Expr) -> str:
    """How a factor's levels become columns."""
    name = str(level(expr)).lower().removeprefix("contr.")
    if name not in ("treatment", "sum"):
        raise ArgumentError(
            expr.position,
            'The coding must be "treatment" or "sum". To choose the reference level, write ref=.',
        )
    return name
