"""The functions that a formula may call, and the options that each takes."""

from collections.abc import Callable, Sequence

from betahat.errors import listing, suggestion
from betahat.formula.syntax import Call, Constant, Expr, Name, Option, number

MAX_DEGREE = 30
MAX_SPLINE_DF = 200

ELEMENTWISE = ("log", "log2", "log10", "log1p", "exp", "sqrt", "abs", "sin", "cos")
SUMMARIES = ("mean", "sd", "median", "min", "max")
# These stand for whole terms, so they cannot be operands of arithmetic.
TERM_FUNCTIONS = ("poly", "ns", "factor", "offset")
_ALIASES = {"C": "factor", "as.factor": "factor", "as.double": "as.numeric"}


class ArgumentError(Exception):
    """A bad part of a formula. The parser adds the formula's text."""

    def __init__(self, position: int, message: str) -> None:
        super().__init__(message)
        self.position = position


def _flag(expr: Expr) -> bool:
    if isinstance(expr, Constant) and isinstance(expr.value, bool):
        return expr.value
    if expr.text in ("T", "F"):
        return expr.text == "T"
    raise ArgumentError(expr.position, "Expected TRUE or FALSE here.")


def _number(expr: Expr) -> float:
    value = number(expr)
    if value is None:
        raise ArgumentError(expr.position, "Expected a number here.")
    return value


def _log_base(expr: Expr) -> float:
    base = _number(expr)
    if base <= 0 or base == 1:
        raise ArgumentError(expr.position, "The base of a log must be positive, and not 1.")
    return base


def _count(what: str, most: int) -> Callable[[Expr], float]:
    def read(expr: Expr) -> float:
        value = number(expr)
        if value is None or not value.is_integer() or not 1 <= value <= most:
            raise ArgumentError(expr.position, f"{what} must be a whole number from 1 to {most}.")
        return value

    return read


def _knots(expr: Expr) -> tuple[float, ...]:
    listed = expr.operands if isinstance(expr, Call) and expr.function == "c" else (expr,)
    if len(listed) >= MAX_SPLINE_DF:
        raise ArgumentError(expr.position, f"A spline takes under {MAX_SPLINE_DF} knots.")
    return tuple(sorted(map(_number, listed)))


def _boundary(expr: Expr) -> tuple[float, ...]:
    knots = _knots(expr)
    if len(knots) != 2 or knots[0] == knots[1]:
        raise ArgumentError(expr.position, "Expected two different numbers, as in c(0, 10).")
    return knots


def _level(expr: Expr) -> float | str | bool:
    if isinstance(expr, Constant):
        return expr.value
    return expr.name if isinstance(expr, Name) else _number(expr)


def _coding(expr: Expr) -> str:
    coding = str(_level(expr)).lower().removeprefix("contr.")
    if coding not in ("treatment", "sum"):
        raise ArgumentError(
            expr.position,
            'The coding must be "treatment" or "sum". To choose the reference level, write ref=.',
        )
    return coding


# Options in the order in which they may be given without their names.
_OPTIONS: dict[str, dict[str, Callable[[Expr], Option]]] = {
    **{name: {} for name in ("I", "as.numeric", "center", "offset", *ELEMENTWISE, *SUMMARIES)},
    "log": {"base": _log_base},
    "scale": {"center": _flag, "scale": _flag},
    "poly": {"degree": _count("The degree", MAX_DEGREE), "raw": _flag},
    "ns": {"df": _count("df", MAX_SPLINE_DF), "knots": _knots, "Boundary.knots": _boundary},
    "factor": {"coding": _coding, "ref": _level},
}


def bind(name: str, position: int, arguments: Sequence[tuple[str | None, Expr]]) -> Call:
    """Check a call against its function's signature and build its node."""
    written = ", ".join(f"{key}={arg.text}" if key else arg.text for key, arg in arguments)
    text = f"{name}({written})"
    depth = 1 + max((arg.depth for _, arg in arguments), default=0)
    if name == "c":
        return Call(text, position, tuple(arg for _, arg in arguments), depth, "c")
    function = _ALIASES.get(name, name)
    if function not in _OPTIONS:
        hint = suggestion(name, [*_OPTIONS, "C"], "functions")
        raise ArgumentError(position, f"{name}() is not a function that formulas know. {hint}")
    if not arguments or arguments[0][0] is not None:
        raise ArgumentError(position, f"{name}() needs a variable first, as in {name}(x).")

    readers = _OPTIONS[function]
    named = {key for key, _ in arguments}
    unnamed = (key for key in readers if key not in named)
    options: dict[str, Option] = {}
    for given_key, argument in arguments[1:]:
        key = given_key or next(unnamed, "")
        if key not in readers or key in options:
            takes = f" and, once each, {listing(readers)}" if readers else ""
            raise ArgumentError(argument.position, f"{name}() takes one variable{takes}.")
        options[key] = readers[key](argument)
    return Call(text, position, (arguments[0][1],), depth, function, options)
