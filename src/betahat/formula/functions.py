"""The functions that a formula may call, and the options that each takes."""

from collections.abc import Callable, Mapping, Sequence

from betahat.dialects import function_hint
from betahat.errors import listing
from betahat.formula import arguments as read
from betahat.formula.arguments import ArgumentError
from betahat.formula.syntax import (
    Call,
    Chain,
    Constant,
    Expr,
    IsMissing,
    Lagged,
    Lags,
    Name,
    Option,
    as_is,
    is_na,
    is_read,
    number,
    unwrap,
)

MAX_DEGREE = 30
MAX_SPLINE_DF = 200
# Bounds the work of a membership test: the nodes of its left side, times the values listed.
_MOST_COMPARED = 20_000

ELEMENTWISE = ("log", "log2", "log10", "log1p", "exp", "sqrt", "abs", "sin", "cos", "asinh")
SUMMARIES = ("mean", "sd", "median", "min", "max")
SPLINES = ("ns", "bs")
BASES = ("poly", *SPLINES)
"""These make several columns."""
TERM_FUNCTIONS = (*BASES, "factor", "cut", "offset")
"""These stand for whole terms, so they cannot be operands of arithmetic."""
_LAGS = ("lag", "lead", "diff")
_MOST_PERIODS = 1_000_000
_ALIASES = {"C": "factor", "as.factor": "factor", "as.double": "as.numeric", "ln": "log"}

Arguments = Sequence[tuple[str | None, Expr]]

_SPLINE_DF = read.count("df", MAX_SPLINE_DF)
_KNOTS = read.knots(MAX_SPLINE_DF - 1)
_DEGREE = read.count("The degree", MAX_DEGREE)
# Options in the order in which they may be given without their names.
_OPTIONS: dict[str, dict[str, Callable[[Expr], Option]]] = {
    **{name: {} for name in ("I", "as.numeric", "center", "offset", *ELEMENTWISE, *SUMMARIES)},
    "log": {"base": read.log_base},
    "scale": {"center": read.truth, "scale": read.truth},
    "poly": {"degree": _DEGREE, "raw": read.truth},
    "ns": {"df": _SPLINE_DF, "knots": _KNOTS, "Boundary.knots": read.boundary},
    "bs": {
        "df": _SPLINE_DF,
        "knots": _KNOTS,
        "degree": _DEGREE,
        "intercept": read.truth,
        "Boundary.knots": read.boundary,
    },
    "factor": {"coding": read.coding, "ref": read.level},
    "relevel": {"ref": read.level},
    "cut": {
        "breaks": read.breaks,
        "labels": read.labels,
        "include.lowest": read.truth,
        "right": read.truth,
        "dig.lab": read.count("dig.lab", 15),
    },
}
# Functions of several variables, with no options: the fewest and most operands, and an example.
_OF_SEVERAL = {
    "ifelse": (3, 3, "ifelse(x > 0, x, 0)"),
    "cbind": (2, read.MAX_LISTED, "cbind(successes, failures)"),
    "pmin": (2, read.MAX_LISTED, "pmin(x, 10)"),
    "pmax": (2, read.MAX_LISTED, "pmax(x, 0)"),
}


def _read_options(name: str, function: str, arguments: Arguments) -> dict[str, Option]:
    readers = _OPTIONS[function]
    named = {key for key, _ in arguments}
    unnamed = (key for key in readers if key not in named)
    options: dict[str, Option] = {}
    for given_key, argument in arguments:
        key = given_key or next(unnamed, "")
        if key not in readers or key in options:
            takes = f" and, once each, {listing(readers)}" if readers else ""
            problem = f"{name}() takes one variable{takes}."
            if function in ("min", "max") and given_key is None:
                problem += f" To compare within each row, write p{function}()."
            elif function == "factor" and given_key == "levels":
                problem += " To choose the reference level, write ref=."
            raise ArgumentError(argument.position, problem)
        options[key] = readers[key](argument)
    return options


def _problem_with(function: str, options: Mapping[str, Option]) -> str | None:
    """What is amiss in options that are each valid."""
    match function, options:
        case "relevel", _ if "ref" not in options:
            return 'relevel() needs the level to put first, as in relevel(g, ref="b").'
        case "cut", _ if "breaks" not in options:
            return "cut() needs breaks, as in cut(x, 3) or cut(x, c(0, 10, Inf))."
        case "cut", {"breaks": float() | tuple() as breaks, "labels": tuple(labels)}:
            intervals = int(breaks) if isinstance(breaks, float) else len(breaks) - 1
            if len(labels) != intervals:
                return f"cut() makes {intervals} intervals here, and needs a label for each."
        case "bs", {"df": float(df)} if "knots" not in options:
            degree = options.get("degree", 3.0)
            assert isinstance(degree, float)
            if df < (least := degree + bool(options.get("intercept"))):
                return f"bs() of degree {degree:g} needs df of at least {least:g}."
    return None


def _lagged(call: Call, arguments: Arguments) -> Expr:
    """`lag`, `lead` or `diff`. Several periods make a term each; zero is the variable itself."""
    name, keys = call.function, [key for key, _ in arguments]
    if keys not in ([None], [None, None], [None, "k"], [None, "n"], [None, "lag"]):
        problem = f"{name}() takes a variable and how many periods, as in {name}(x, 2)."
        raise ArgumentError(call.position, problem)
    of = call.operands[0]
    if any(isinstance(each, IsMissing) for each in of.walk()):
        raise ArgumentError(call.position, f"Put {name}() inside, as in is.na({name}(x)).")

    def node(text: str, periods: int) -> Expr:
        back = -periods if name == "lead" else periods
        return Lagged(text, call.position, (), call.depth, text, of, back, name == "diff")

    if len(keys) == 1:
        return node(call.text, 1)
    least = 1 if name == "diff" else 0
    reader = read.count("The number of periods", _MOST_PERIODS, least)
    periods = [int(reader(each)) for each in read.listed(call.operands[1])]
    if len(periods) == 1 and periods[0]:
        return node(call.text, periods[0])
    itself = of if isinstance(of, Name | Call | Lags) else as_is(of)
    terms = tuple(node(f"{name}({of.text}, {k})", k) if k else itself for k in periods)
    if len(terms) == 1:
        return itself
    total = Chain(call.text, call.position, terms, call.depth, ("+",) * (len(terms) - 1))
    return Lags(call.text, call.position, (total,), call.depth)


def bind(name: str, position: int, arguments: Arguments) -> Expr:
    """Check a call against its function's signature and build its node."""
    written = ", ".join(f"{key}={arg.text}" if key else arg.text for key, arg in arguments)
    text, operands = f"{name}({written})", tuple(arg for _, arg in arguments)
    depth = 1 + max((operand.depth for operand in operands), default=0)
    function = _ALIASES.get(name, name)
    if function in _LAGS:
        return _lagged(Call(text, position, operands, depth, function), arguments)
    if function == "is.na":
        match arguments:
            case [(None, only)] if is_read(only):
                return is_na(only, position)
        raise ArgumentError(position, "is.na() takes one column, as in is.na(x).")
    if function in _OF_SEVERAL:
        fewest, most, example = _OF_SEVERAL[function]
        if not fewest <= len(operands) <= most or any(key for key, _ in arguments):
            raise ArgumentError(position, f"{name}() takes unnamed values, as in {example}.")
    if function == "c" or function in _OF_SEVERAL:
        return Call(text, position, operands, depth, function)
    if function not in _OPTIONS:
        hint = function_hint(name, [*_OPTIONS, *_OF_SEVERAL, *_LAGS, "is.na"])
        raise ArgumentError(position, f"{name}() is not a function that formulas know. {hint}")
    if not arguments or arguments[0][0] is not None:
        raise ArgumentError(position, f"{name}() needs a variable first, as in {name}(x).")
    options = _read_options(name, function, arguments[1:])
    if problem := _problem_with(function, options):
        raise ArgumentError(position, problem)
    if function != "relevel":
        return Call(text, position, operands[:1], depth, function, options)
    # It is a factor of the same values, whose levels start at another.
    inner = unwrap(operands[0])
    options = {"first": options["ref"]}
    if isinstance(inner, Call) and inner.function == "factor" and not inner.options:
        return Call(text, position, inner.operands, depth, "factor", options)
    return Call(text, position, operands[:1], depth, "factor", options)


def _is_literal(expr: Expr) -> bool:
    return isinstance(expr, Constant) or number(expr) is not None


def membership(chain: Chain) -> Expr:
    """`x %in% c(1, 2)` as `I(x == 1 | x == 2)`. Between terms, `%in%` nests and is left alone."""
    if chain.operators != ("%in%",):
        return chain
    left, right = chain.operands[0], unwrap(chain.operands[1])
    is_list = isinstance(right, Call) and right.function == "c"
    is_range = isinstance(right, Chain) and all(map(_is_literal, right.operands))
    if not (is_list or is_range or _is_literal(right)):
        return chain
    values = read.listed(right)
    if len(values) * sum(1 for _ in left.walk()) > _MOST_COMPARED:
        raise ArgumentError(chain.position, "This test is too long. Compute it as a column.")
    for value in values:
        if not _is_literal(value):
            raise ArgumentError(value.position, "Expected a number, or text in quotes.")
    tests = tuple(
        Chain(f"{left.text} == {value.text}", left.position, (left, value), chain.depth, ("==",))
        for value in values
    )
    any_of = tests[0]
    if len(tests) > 1:
        any_of = Chain(chain.text, left.position, tests, chain.depth + 1, ("|",) * (len(tests) - 1))
    return Call(chain.text, chain.position, (any_of,), chain.depth + 2, "I")
