"""Formula text to a syntax tree, with R's operator precedence. Nothing is evaluated."""

import math
import re
import sys
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

from lark import Lark, Token, Transformer, UnexpectedCharacters, UnexpectedToken

from betahat.errors import FormulaError
from betahat.formula.arguments import ArgumentError
from betahat.formula.bars import INSTRUMENTS_FORM, split_at_bars
from betahat.formula.functions import bind, membership
from betahat.formula.syntax import (
    BOOLEANS,
    PLAIN_NAME,
    Chain,
    Constant,
    Dot,
    Expr,
    Group,
    Unary,
    column,
    error_at,
)

MAX_LENGTH = 500_000
MAX_NESTING = 50

_GRAMMAR = rf"""
start: [either] [TILDE either [TILDE either]]
?either: both (OR both)* -> chain
?both: negation (AND negation)* -> chain
?negation: NOT negation -> unary
    | sum (COMPARE sum)? -> chain
?sum: product (SIGN product)* -> chain
?product: nested (TIMES nested)* -> chain
?nested: interaction (IN interaction)* -> chain
?interaction: signed (COLON signed)* -> chain
?signed: SIGN signed -> unary
    | atom (POWER signed)? -> chain
?atom: NAME -> name
    | QUOTED -> name
    | NUMBER -> constant
    | STRING -> constant
    | OPEN either ")" -> group
    | NAME OPEN (argument ("," argument)*)? ")" -> call
argument: [NAME EQUALS] either

TILDE: "~"
OR: "|"
AND: "&"
NOT: /!(?!=)/
COMPARE: /[<>]=?|[=!]=/
EQUALS: /=(?!=)/
SIGN: "+" | "-"
TIMES: /\*(?!\*)/ | "/"
IN: "%in%"
COLON: ":"
POWER: "^" | "**"
OPEN: "("
NAME: /{PLAIN_NAME}/
QUOTED: /`(?:[^`\\]|\\.)*`/s
NUMBER: /(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?/
STRING: /"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'/s
%ignore /\s+/
"""
_UNSPACED = ("^", "/", ":")
_BACKTICK_HINT = "Put a column name that has spaces or symbols in backticks, as in `my column`."


@dataclass(frozen=True, eq=False)
class Formula:
    """A parsed formula. A one-sided formula has no response. `right` ends at the first bar."""

    text: str
    response: Expr | None
    right: Expr
    absorbed: Expr | None = None
    endogenous: Expr | None = None
    instruments: Expr | None = None

    @property
    def parts(self) -> list[Expr]:
        """Every part that it has."""
        every = (self.response, self.right, self.absorbed, self.endogenous, self.instruments)
        return [part for part in every if part is not None]


def _unquote(token: Token) -> str:
    return re.sub(r"\\([\\`'\"])", r"\1", token[1:-1])


def _start(token: Token) -> int:
    return token.start_pos or 0


def _depth(position: int, operands: tuple[Expr, ...]) -> int:
    depth = 1 + max(operand.depth for operand in operands)
    if depth > MAX_NESTING:
        raise ArgumentError(
            position, f"The formula is nested over {MAX_NESTING} deep. Compute this as a column."
        )
    return depth


class _Builder(Transformer[Token, Any]):
    def start(self, parts: list[Any]) -> list[Any]:
        return parts

    def chain(self, parts: list[Any]) -> Any:
        if len(parts) == 1:
            return parts[0]
        operands = tuple(parts[::2])
        operators = tuple("^" if token == "**" else str(token) for token in parts[1::2])
        text = operands[0].text + "".join(
            (operator if operator in _UNSPACED else f" {operator} ") + operand.text
            for operator, operand in zip(operators, operands[1:], strict=True)
        )
        position = operands[0].position
        return membership(Chain(text, position, operands, _depth(position, operands), operators))

    def unary(self, parts: list[Any]) -> Expr:
        sign, operand = parts
        depth = _depth(_start(sign), (operand,))
        return Unary(sign + operand.text, _start(sign), (operand,), depth, str(sign))

    def group(self, parts: list[Any]) -> Expr:
        position, inner = _start(parts[0]), parts[1]
        return Group(f"({inner.text})", position, (inner,), _depth(position, (inner,)))

    def name(self, parts: list[Token]) -> Expr:
        (token,) = parts
        if token in BOOLEANS:
            return Constant(token.upper(), _start(token), (), 0, BOOLEANS[token])
        if token == ".":
            return Dot(".", _start(token), (), 0)
        return column(_unquote(token) if token.type == "QUOTED" else str(token), _start(token))

    def constant(self, parts: list[Token]) -> Expr:
        (token,) = parts
        if token.type == "STRING":
            return Constant(str(token), _start(token), (), 0, _unquote(token))
        if math.isinf(float(token)):
            raise ArgumentError(_start(token), "This number is too large.")
        return Constant(str(token), _start(token), (), 0, float(token))

    def argument(self, parts: list[Any]) -> tuple[str | None, Expr]:
        key, _, value = parts
        _depth(value.position, (value,))
        return key and str(key), value

    def call(self, parts: list[Any]) -> Expr:
        return bind(str(parts[0]), _start(parts[0]), parts[2:])


@cache
def _parser() -> Lark:
    # Building the tables is a twentieth of a command's time, so they are kept beside the bytecode.
    tables: str | bool = False
    if __spec__.cached and not sys.dont_write_bytecode:
        tables = f"{__spec__.cached}.lark"
    return Lark(_GRAMMAR, parser="lalr", lexer="basic", transformer=_Builder(), cache=tables)


def _unexpected(text: str, token: Token) -> FormulaError:
    if token.type == "$END":
        unclosed = text.count("(") > text.count(")")
        problem = "a parenthesis is not closed" if unclosed else "a term should follow"
        return error_at(text, len(text.rstrip()), f"The formula ends early: {problem}.")
    hints = {
        "TILDE": "A formula has one ~, or two for instruments, outside any parentheses.",
        "EQUALS": "Write ~ between response and terms, and == to compare.",
        "COMMA": "Join terms with +. Options, such as vcov, go outside the formula.",
    }
    hint = hints.get(token.type, "")
    if token.type in ("NAME", "NUMBER", "QUOTED", "OPEN"):
        hint = f"An operator such as + should come first. {_BACKTICK_HINT}"
    return error_at(text, _start(token), f"Unexpected {token[:40]!r}. {hint}".rstrip())


def _read(text: str) -> Any:
    if len(text) > MAX_LENGTH:
        raise FormulaError(
            f"The formula has {len(text):,} characters, and the limit is {MAX_LENGTH:,}. "
            "Write . for all other columns."
        )
    try:
        return _parser().parse(text)
    except ArgumentError as error:
        raise error_at(text, error.position, str(error)) from None
    except UnexpectedToken as error:
        raise _unexpected(text, error.token) from None
    except UnexpectedCharacters as error:
        unclosed = error.char in "`'\""
        problem = "This quote is not closed." if unclosed else f"Unexpected {error.char!r}."
        hint = _BACKTICK_HINT
        if error.char == "#":
            hint = f"Write a:b for Stata's a#b, and a * b for a##b. {hint}"
        raise error_at(text, error.pos_in_stream or 0, f"{problem} {hint}") from None


def tokens(text: str) -> list[tuple[str, int]]:
    """The names, numbers and operators in a valid formula or a part of one, and where each is."""
    return [(str(token), _start(token)) for token in _parser().lex(text)]


@lru_cache(maxsize=128)
def parse(text: str) -> Formula:
    """Parse `response ~ terms` or `~ terms`."""
    response, tilde, right, second_tilde, instruments = _read(text)
    if tilde is None:
        raise error_at(text, len(text), 'A formula needs a ~, as in "y ~ x".')
    right, *others = split_at_bars(right)
    if instruments is None:
        if len(others) > 1:
            problem = f"Join absorbed effects with +. {INSTRUMENTS_FORM}"
            raise error_at(text, others[1].position, problem)
        return Formula(text, response, right, *others)
    if not 1 <= len(others) <= 2 or len(split_at_bars(instruments)) > 1:
        problem = f"{INSTRUMENTS_FORM} Absorbed effects come between, as in x | id | e ~ z."
        raise error_at(
            text, _start(second_tilde), f"A formula has one ~, or two for instruments. {problem}"
        )
    return Formula(
        text, response, right, others[0] if len(others) == 2 else None, others[-1], instruments
    )
