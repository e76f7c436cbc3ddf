"""R's term algebra: a syntax tree to an ordered list of terms."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from betahat.errors import FormulaError
from betahat.formula.arithmetic import arithmetic_of, require_arithmetic, varies_by_row
from betahat.formula.bars import INSTRUMENTS_FORM, absorbed_columns
from betahat.formula.functions import BASES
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
    matrix,
    number,
)

MAX_TERMS = 100_000
# Interactions formed before repeats are removed; bounds the time that an expansion takes.
_MAX_PRODUCTS = 400_000
_NOTHING_TO_REMOVE = "A minus removes a term, but {} is not among the terms before it"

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
    lost_arithmetic: tuple[int, str] | None = None
    """Where and why the algebra drops what looks like arithmetic, as it does in `x * x`.

    A new fit is refused for it. A saved model must still open, with the terms that it had.
    """
    warnings: tuple[str, ...] = ()
    absorbed: tuple[tuple[str, ...], ...] = ()
    """For each absorbed factor, the columns that it combines."""
    endogenous: frozenset[Term] = frozenset()

    @property
    def has_constant(self) -> bool:
        """Whether the model spans a constant: as its intercept, or through absorbed effects."""
        return self.intercept or bool(self.absorbed)

    @cached_property
    def variables(self) -> tuple[Expr, ...]:
        """The distinct variables of the terms."""
        return tuple(dict.fromkeys(variable for term in self.terms for variable in term))


def term_label(term: Term) -> str:
    """A term's name, such as `wt:g`."""
    return ":".join(variable.label for variable in term)


class _Expansion:
    """The algebra, which also notes where it loses something that arithmetic would keep."""

    def __init__(
        self, formula: Formula, dot: Sequence[str], is_number: Callable[[Expr], bool]
    ) -> None:
        self.formula = formula
        self.dot = dot
        self.is_number = is_number
        self.intercept = True
        self.numbering: dict[Expr, int] = {}
        self.variables: list[Expr] = []
        self.products = 0
        self.lost_arithmetic: tuple[int, str] | None = None
        self.warnings: dict[str, None] = {}

    def fail(self, expr: Expr, message: str) -> FormulaError:
        return error_at(self.formula.text, expr.position, message)

    def note_loss(self, expr: Expr, reason: str) -> None:
        if self.lost_arithmetic is None:
            self.lost_arithmetic = (
                expr.position,
                f"{reason}. Arithmetic goes inside I(), as in I(x - z) or I((x - mean(x))^2).",
            )

    def terms(self, expr: Expr, adding: bool = True) -> _Terms:
        match expr:
            case Group(operands=(inner,)) | Unary(operator="+", operands=(inner,)):
                return self.terms(inner, adding)
            case Unary(operator="-", operands=(inner,)):
                if self.terms(inner, not adding):
                    self.note_loss(expr, _NOTHING_TO_REMOVE.format(inner.text))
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
                if not varies_by_row(expr):
                    self.note_loss(expr, f"{expr.text} is one number, which cannot be a term")
                return {self.variable(expr): None}
            case Chain(operators=("^",)):
                return self.power(expr, adding)
            case Chain(operators=("+" | "-", *_)):
                return self.add(expr, adding)
            case Chain(operators=("*" | "/" | ":" | "%in%", *_)):
                return self.cross(expr, adding)
            case Chain(operators=("|", *_)):
                raise self.fail(
                    expr.operands[1],
                    "There are no random effects, and a bar stands outside parentheses. To absorb "
                    'the effects of g, write "y ~ x | g".',
                )
        raise self.fail(expr, "Arithmetic and comparisons go inside I(), as in I(2 * x), I(x > 0).")

    def variable(self, expr: Expr) -> frozenset[int]:
        if expr not in self.numbering:
            self.numbering[expr] = len(self.variables)
            self.variables.append(expr)
        return frozenset([self.numbering[expr]])

    def numbers_among(self, indices: Iterable[int]) -> list[Expr]:
        return [*filter(self.is_number, (self.variables[index] for index in sorted(indices)))]

    def note_intercept_in(self, operand: Expr) -> None:
        if not _is_constant(operand) and any(map(_is_constant, _summands(operand))):
            self.note_loss(operand, f"The number in {operand.text} would only set the intercept")

    def add(self, chain: Chain, adding: bool) -> _Terms:
        left = self.terms(chain.operands[0], adding)
        # The dot leaves some columns out by itself, and it is no mistake to remove those too.
        after_dot = _has_dot(chain.operands[0])
        for operator, operand in zip(chain.operators, chain.operands[1:], strict=True):
            self.note_intercept_in(operand)
            right = self.terms(operand, adding != (operator == "-"))
            if operator == "+":
                left.update(right)
                after_dot = after_dot or _has_dot(operand)
                if len(left) > MAX_TERMS:
                    raise self.too_large(chain)
                continue
            for term in right:
                variables = tuple(self.variables[index] for index in sorted(term))
                if term in left:
                    del left[term]
                elif not (after_dot and all(isinstance(each, Name) for each in variables)):
                    self.note_loss(operand, _NOTHING_TO_REMOVE.format(term_label(variables)))
        return left

    def cross(self, chain: Chain, adding: bool) -> _Terms:
        left = self.terms(chain.operands[0], adding)
        for operand in chain.operands:
            if number(operand) is not None:
                raise self.fail(operand, "Arithmetic goes inside I(), as in I(1/x) or I(2 * x).")
            self.note_intercept_in(operand)
        has_dot = _has_dot(chain)
        for operator, operand in zip(chain.operators, chain.operands[1:], strict=True):
            right = self.terms(operand, adding)
            on_left, on_right = _variables_of(left), _variables_of(right)
            # R's own way to write (a + b)^2 is (a + b) * (a + b).
            is_square_of_sum = len(left) > 1 and left == right
            if not has_dot and not is_square_of_sum:
                for shared in self.numbers_among(on_left & on_right)[:1]:
                    reason = f"Among terms, {shared.text} {operator} {shared.text} is just"
                    self.note_loss(chain, f"{reason} {shared.text}")
            match operator:
                case ":":
                    left = self.interact(chain, left, right)
                case "*":
                    left = left | right | self.interact(chain, left, right)
                case "/":
                    if not has_dot and len(self.numbers_among(on_left)) == len(on_left):
                        self.warn_of_ratio(chain, on_right)
                    left = left | self.interact(chain, {on_left: None}, right)
                case _:
                    left = self.interact(chain, left, {on_right: None})
            if len(left) > MAX_TERMS:
                raise self.too_large(chain)
        return left

    def warn_of_ratio(self, chain: Chain, divisors: frozenset[int]) -> None:
        if len(self.numbers_among(divisors)) == len(divisors):
            self.warnings[
                f"{chain.text} does not divide: among terms, a/b means a + a:b. "
                f"For the ratio, write I({chain.text})."
            ] = None

    def power(self, chain: Chain, adding: bool) -> _Terms:
        base, exponent = chain.operands
        order = number(exponent)
        while isinstance(base, Group):
            base = base.operands[0]
        if isinstance(base, Name | Call) and self.is_number(base) and order != 1:
            return self.terms(as_is(chain))
        if order is None or order < 1 or not order.is_integer():
            raise self.fail(
                exponent,
                "Terms cross to a whole power, as in (a + b)^2. Arithmetic goes inside I().",
            )
        self.note_intercept_in(chain.operands[0])
        crossed = terms = self.terms(base, adding)
        for _ in range(min(int(order), len(terms)) - 1):
            crossed = self.interact(chain, terms, crossed)
        if order > 1 and len(crossed) == len(terms) and not _has_dot(base):
            used = [self.variables[index] for index in _variables_of(terms)]
            if not used or any(self.is_number(each) or _is_basis(each) for each in used):
                self.note_loss(chain, f"Among terms, {chain.text} is just {base.text}")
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


def _variables_of(terms: _Terms) -> frozenset[int]:
    return frozenset().union(*terms)


def _has_dot(expr: Expr) -> bool:
    return any(isinstance(node, Dot) for node in expr.walk())


def _is_constant(expr: Expr) -> bool:
    return number(expr) is not None


def _summands(expr: Expr) -> Iterator[Expr]:
    """The parts of a sum, through any parentheses."""
    if isinstance(expr, Group) or (isinstance(expr, Chain) and expr.operators[0] in "+-"):
        for operand in expr.operands:
            yield from _summands(operand)
    else:
        yield expr


def _is_basis(variable: Expr) -> bool:
    return isinstance(variable, Call) and variable.function in BASES


def _is_offset(variable: Expr) -> bool:
    return isinstance(variable, Call) and variable.function == "offset"


def _endogenous(expansion: _Expansion, exogenous: _Terms) -> _Terms:
    formula = expansion.formula
    assert formula.endogenous is not None
    assert formula.instruments is not None
    for side in (formula.endogenous, formula.instruments):
        if _has_dot(side):
            raise expansion.fail(
                side, "Name the endogenous terms and instruments: a dot is unclear here."
            )
    for instrument in _summands(formula.instruments):
        if formula.response and set(instrument.columns) == set(formula.response.columns):
            raise expansion.fail(
                instrument, "The response holds the error, so it cannot be an instrument."
            )
    found = expansion.terms(formula.endogenous)
    if not found:
        raise expansion.fail(formula.endogenous, f"No term is endogenous. {INSTRUMENTS_FORM}")
    outside = {name for at in _variables_of(exogenous) for name in expansion.variables[at].columns}
    for term in found:
        variables = tuple(expansion.variables[at] for at in sorted(term))
        own = {name for variable in variables for name in variable.columns}
        if own <= outside | set(formula.instruments.columns) and (
            len(own) == 1 or term in exogenous
        ):
            raise expansion.fail(
                formula.endogenous,
                f"{term_label(variables)} is endogenous, so no term or instrument may use it. "
                "Terms that do, such as its square or interactions, go with it after the bar.",
            )
    return found


def expand(
    formula: Formula,
    dot: Sequence[str],
    is_number: Callable[[Expr], bool],
    widths: Mapping[str, int] | None = None,
) -> Terms:
    """Expand a formula. `.` stands for the columns `dot`; `x^2` squares where `is_number(x)`.

    `widths` are those of the columns that are matrices.
    """
    expansion = _Expansion(formula, dot, is_number)
    found = expansion.terms(formula.right)
    endogenous = {} if formula.endogenous is None else _endogenous(expansion, found)
    found |= endogenous
    if len(found) > MAX_TERMS:
        raise expansion.too_large(formula.right)
    variables = expansion.variables
    if formula.response is not None:
        is_pair = isinstance(formula.response, Call) and formula.response.function == "cbind"
        for part in formula.response.operands if is_pair else [formula.response]:
            require_arithmetic(formula, part)
    for variable in variables:
        if isinstance(variable, Call):
            require_arithmetic(formula, arithmetic_of(variable))

    if widths:
        variables = [
            matrix(each, widths[each.name])
            if isinstance(each, Name) and each.name in widths
            else each
            for each in variables
        ]

    terms, offsets, instrumented = [], [], []
    for numbers in sorted(found, key=len):
        term = tuple([variables[index] for index in sorted(numbers)])
        if term == (formula.response,):
            raise expansion.fail(term[0], "The response cannot also be a term. Remove it here.")
        if not any(map(_is_offset, term)):
            terms.append(term)
            if numbers in endogenous:
                instrumented.append(term)
        elif len(term) == 1:
            offsets.append(term[0].operands[0])
        else:
            raise expansion.fail(term[0], "offset() cannot be part of an interaction.")
    absorbed: tuple[tuple[str, ...], ...] = ()
    if formula.absorbed is not None:
        absorbed = absorbed_columns(formula.text, formula.right, formula.absorbed)
    return Terms(
        formula.response,
        expansion.intercept and not absorbed,
        tuple(terms),
        tuple(offsets),
        expansion.lost_arithmetic,
        tuple(expansion.warnings),
        absorbed,
        frozenset(instrumented),
    )
