"""R's term algebra: a syntax tree to an ordered list of terms."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from betahat.errors import FormulaError
from betahat.formula.functions import MAX_DEGREE, TERM_FUNCTIONS
from betahat.formula.parser import Formula
from betahat.formula.syntax import (
    Call,
    Chain,
    Constant,
    Dot,
    Expr,
    Group,
    Name,
    Unary,
    as_is,
    column,
    error_at,
    number,
)

MAX_TERMS = 100_000
# Interactions formed before repeats are removed; bounds the time that an expansion takes.
_MAX_PRODUCTS = 400_000

Term = tuple[Expr, ...]
# An ordered set of terms, each a set of variable numbers.
_Terms = dict[frozenset[int], None]


@dataclass(frozen=True, eq=False)
class Terms:
    """An expanded formula. Terms come in R's order: by degree, then as written."""

    response: Expr | None
    intercept: bool
    terms: tuple[Term, ...]
    offsets: tuple[Expr, ...]

    @cached_property
    def variables(self) -> tuple[Expr, ...]:
        """The distinct variables of the terms."""
        return tuple(dict.fromkeys(variable for term in self.terms for variable in term))


def term_label(term: Term) -> str:
    """A term's name, such as `wt:g`."""
    return ":".join(variable.label for variable in term)


class _Expansion:
    def __init__(
        self, formula: Formula, dot: Sequence[str], is_number: Callable[[Expr], bool]
    ) -> None:
        self.formula = formula
        self.dot = dot
        self.is_number = is_number
        self.intercept = True
        self.variables: dict[Expr, int] = {}
        self.products = 0

    def fail(self, expr: Expr, message: str) -> FormulaError:
        return error_at(self.formula.text, expr.position, message)

    def terms(self, expr: Expr, adding: bool = True) -> _Terms:
        match expr:
            case Group(operands=(inner,)) | Unary(operator="+", operands=(inner,)):
                return self.terms(inner, adding)
            case Unary(operator="-", operands=(inner,)):
                self.terms(inner, not adding)
                return {}
            case Constant(value=float(value)) if value in (0, 1):
                self.intercept = bool(value) == adding
                return {}
            case Constant(value=str()):
                raise self.fail(expr, "Quotes make text. Put a column name in backticks instead.")
            case Dot():
                self.spend(expr, len(self.dot))
                return {self.variable(column(name, expr.position)): None for name in self.dot}
            case Name() | Call():
                return {self.variable(expr): None}
            case Chain(operators=("^",)):
                return self.power(expr, adding)
            case Chain(operators=("+" | "-" | "*" | "/" | ":" | "%in%", *_)):
                return self.combine(expr, adding)
            case Chain(operators=("|", *_)):
                raise self.fail(
                    expr.operands[1],
                    "| is reserved for absorbed effects and instruments. "
                    "For fixed effects, add the column as a term: + factor(g).",
                )
        raise self.fail(expr, "Arithmetic and comparisons go inside I(), as in I(2 * x), I(x > 0).")

    def variable(self, expr: Expr) -> frozenset[int]:
        return frozenset([self.variables.setdefault(expr, len(self.variables))])

    def combine(self, chain: Chain, adding: bool) -> _Terms:
        left = self.terms(chain.operands[0], adding)
        for operator, operand in zip(chain.operators, chain.operands[1:], strict=True):
            right = self.terms(operand, adding != (operator == "-"))
            if operator not in "+-" and number(operand) is not None:
                raise self.fail(operand, "Arithmetic goes inside I(), as in I(1/x) or I(2 * x).")
            match operator:
                case "+":
                    left.update(right)
                case "-":
                    for term in right:
                        left.pop(term, None)
                case ":":
                    left = self.interact(chain, left, right)
                case "*":
                    left = left | right | self.interact(chain, left, right)
                case "/":
                    left = left | self.interact(chain, _union(left), right)
                case _:
                    left = self.interact(chain, left, _union(right))
            if operator not in "+-" and number(chain.operands[0]) is not None:
                raise self.fail(chain, "Arithmetic goes inside I(), as in I(1/x) or I(2 * x).")
            if len(left) > MAX_TERMS:
                raise self.too_large(chain)
        return left

    def power(self, chain: Chain, adding: bool) -> _Terms:
        base, exponent = chain.operands
        order = number(exponent)
        while isinstance(base, Group):
            base = base.operands[0]
        if isinstance(base, Name | Call) and self.is_number(base) and order != 1:
            return {self.variable(as_is(chain)): None}
        if order is None or order < 1 or not order.is_integer():
            raise self.fail(exponent, "Terms cross to a whole power, as in (a + b)^2.")
        crossed = terms = self.terms(base, adding)
        for _ in range(min(int(order), len(terms)) - 1):
            crossed = self.interact(chain, terms, crossed)
        return crossed

    def interact(self, expr: Expr, left: _Terms, right: _Terms) -> _Terms:
        longest = max(map(len, left), default=0) + max(map(len, right), default=0)
        self.spend(expr, len(left) * len(right) * (1 + longest // 8))
        return {first | second: None for first in left for second in right}

    def spend(self, expr: Expr, products: int) -> None:
        self.products += products
        if self.products > _MAX_PRODUCTS:
            raise self.too_large(expr)

    def too_large(self, expr: Expr) -> FormulaError:
        return self.fail(
            expr,
            f"This expands to too many terms (the limit is {MAX_TERMS:,}). "
            "Cross fewer variables, or to a lower power.",
        )


def _union(terms: Iterable[frozenset[int]]) -> _Terms:
    return {frozenset().union(*terms): None}


def _check_arithmetic(formula: Formula, expr: Expr) -> None:
    """Refuse formula operators and whole-term functions inside an arithmetic expression."""
    for node in expr.walk():
        problem = None
        match node:
            case Dot():
                problem = ". stands for all other columns, and only among the terms."
            case Chain(operators=(":" | "%in%" as operator, *_)):
                problem = f"{operator} joins terms, and has no meaning in arithmetic."
            case Chain(operators=("^",), operands=(_, exponent)):
                if abs(number(exponent) or 0) > MAX_DEGREE:
                    problem = f"The highest power allowed is {MAX_DEGREE}."
            case Call(function="c"):
                problem = "c() only lists the knots of ns()."
            case Call(function=function) if function in TERM_FUNCTIONS:
                problem = f"{function}() makes a term of its own, and cannot be used here."
        if problem:
            raise error_at(formula.text, node.position, problem)
    if not expr.columns:
        raise error_at(formula.text, expr.position, f"{expr.text} names no column of the data.")


def _is_offset(variable: Expr) -> bool:
    return isinstance(variable, Call) and variable.function == "offset"


def expand(formula: Formula, dot: Sequence[str], is_number: Callable[[Expr], bool]) -> Terms:
    """Expand a formula. `.` stands for the columns `dot`; `x^2` squares where `is_number(x)`."""
    expansion = _Expansion(formula, dot, is_number)
    found = expansion.terms(formula.right)
    if len(found) > MAX_TERMS:
        raise expansion.too_large(formula.right)
    variables = list(expansion.variables)
    if formula.response is not None:
        _check_arithmetic(formula, formula.response)
    for variable in variables:
        if isinstance(variable, Call):
            whole_term = variable.function in TERM_FUNCTIONS
            _check_arithmetic(formula, variable.operands[0] if whole_term else variable)

    terms, offsets = [], []
    for numbers in sorted(found, key=len):
        term = tuple([variables[index] for index in sorted(numbers)])
        if term == (formula.response,):
            raise expansion.fail(term[0], "The response cannot also be a term. Remove it here.")
        if not any(map(_is_offset, term)):
            terms.append(term)
        elif len(term) == 1:
            offsets.append(term[0].operands[0])
        else:
            raise expansion.fail(term[0], "offset() cannot be part of an interaction.")
    return Terms(formula.response, expansion.intercept, tuple(terms), tuple(offsets))
