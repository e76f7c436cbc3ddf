"""What may stand inside a variable, where the operators are those of arithmetic."""

from betahat.formula.functions import MAX_DEGREE, SUMMARIES, TERM_FUNCTIONS
from betahat.formula.parser import Formula
from betahat.formula.syntax import (
    Call,
    Chain,
    Dot,
    Expr,
    Lagged,
    Lags,
    Name,
    error_at,
    number,
    unwrap,
)


def _problem(node: Expr) -> str | None:
    match node:
        case Lags():
            return f"{node.text} makes several terms, and cannot be used here."
        case Lagged(of=of):
            return next(filter(None, map(_problem, of.walk())), None)
        case Dot():
            return ". stands for all other columns, and only among the terms."
        case Chain(operators=(":", *_)):
            return ": joins terms, and has no meaning in arithmetic."
        case Chain(operators=("%in%", *_)):
            return 'In arithmetic, %in% takes a list of values, as in g %in% c("a", "b").'
        case Chain(operators=("^",), operands=(_, exponent)):
            if abs(number(exponent) or 0) > MAX_DEGREE:
                return f"The highest power allowed is {MAX_DEGREE}."
        case Call(function="cbind"):
            return "cbind(successes, failures) can only be the whole response. Join terms with +."
        case Call(function="c"):
            return "c() only lists knots, breaks, or the values after %in%."
        case Call(function=function) if function in TERM_FUNCTIONS:
            written = node.text.partition("(")[0]
            return f"{written}() makes a term of its own, and cannot be used here."
    return None


def require_arithmetic(formula: Formula, expr: Expr) -> None:
    """Refuse formula operators and whole-term functions inside an arithmetic expression."""
    for node in expr.walk():
        if problem := _problem(node):
            raise error_at(formula.text, node.position, problem)
    if not expr.columns:
        raise error_at(formula.text, expr.position, f"{expr.text} names no column of the data.")


def arithmetic_of(variable: Call) -> Expr:
    """The arithmetic in a variable, inside any function that makes it a term."""
    if variable.function not in TERM_FUNCTIONS:
        return variable
    inner = unwrap(variable.operands[0])
    if variable.function == "factor" and isinstance(inner, Call) and inner.function == "cut":
        return inner.operands[0]
    return variable.operands[0]


def varies_by_row(expr: Expr) -> bool:
    """Whether an expression reads a column other than through a summary such as its mean."""
    if isinstance(expr, Call) and expr.function in SUMMARIES:
        return False
    return isinstance(expr, Name) or any(map(varies_by_row, expr.operands))
