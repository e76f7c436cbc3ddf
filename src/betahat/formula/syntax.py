"""The syntax tree of a formula. Two nodes are equal when they print the same."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import TypeGuard

from betahat.errors import FormulaError

PLAIN_NAME = r"(?:[^\W\d]|\.(?!\d))[\w.]*"
BOOLEANS = {"TRUE": True, "True": True, "FALSE": False, "False": False}
_EXCERPT = 40
_is_plain = re.compile(PLAIN_NAME).fullmatch


@dataclass(frozen=True, eq=False)
class Expr:
    """A node: its canonical text, where it starts in the formula, and its operands."""

    text: str
    position: int
    operands: tuple["Expr", ...]
    depth: int

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expr) and self.text == other.text

    def __hash__(self) -> int:
        return hash(self.text)

    def walk(self) -> Iterator["Expr"]:
        """Yield every node, operands before the node that holds them."""
        for operand in self.operands:
            yield from operand.walk()
        yield self

    @property
    def label(self) -> str:
        """The name shown to users."""
        return self.text

    @property
    def columns(self) -> tuple[str, ...]:
        """The data columns that the expression reads."""
        return tuple(dict.fromkeys(node.name for node in self.walk() if isinstance(node, Name)))


@dataclass(frozen=True, eq=False)
class Name(Expr):
    """A data column."""

    name: str

    @property
    def label(self) -> str:
        return self.name

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.name,)


@dataclass(frozen=True, eq=False)
class Lagged(Name):
    """A value from other periods. It is added to the data as a column, named as it is written."""

    of: Expr
    periods: int
    """How far back; negative for a lead."""
    is_difference: bool

    @property
    def originals(self) -> tuple[str, ...]:
        """The data's own columns that it is made from."""
        return stored_columns(self.of)


@dataclass(frozen=True, eq=False)
class IsMissing(Name):
    """`is.na(x)`: a column that is 1 where another is missing, and 0 elsewhere."""

    of: Name

    def walk(self) -> Iterator[Expr]:
        yield self.of
        yield self


def is_na(of: Name, position: int = 0) -> IsMissing:
    """The node for `is.na(of)`."""
    return IsMissing(f"is.na({of.text})", position, (), 1, f"is.na({of.name})", of)


def is_read(node: Expr) -> TypeGuard[Name]:
    """Whether a node names a column that a source must supply."""
    return isinstance(node, Name) and not isinstance(node, IsMissing)


def stored_columns(expr: Expr) -> tuple[str, ...]:
    """The columns that the data must have for an expression."""
    names = filter(is_read, expr.walk())
    each = (node.originals if isinstance(node, Lagged) else (node.name,) for node in names)
    return tuple(dict.fromkeys(name for own in each for name in own))


@dataclass(frozen=True, eq=False)
class Constant(Expr):
    """A number, quoted text or a truth value."""

    value: float | str | bool


@dataclass(frozen=True, eq=False)
class Dot(Expr):
    """`.`, which stands for all other columns."""


@dataclass(frozen=True, eq=False)
class Group(Expr):
    """Parentheses."""


@dataclass(frozen=True, eq=False)
class Lags(Group):
    """The sum of terms that `lag(x, 0:3)` stands for."""


@dataclass(frozen=True, eq=False)
class Unary(Expr):
    """A sign or `!`."""

    operator: str


@dataclass(frozen=True, eq=False)
class Chain(Expr):
    """Operands joined by operators of one precedence. Flat, so long sums need no recursion."""

    operators: tuple[str, ...]


Option = float | str | bool | tuple[float, ...] | tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Call(Expr):
    """A known function of its operands, with its constant options."""

    function: str
    options: Mapping[str, Option] = field(default_factory=dict)


@dataclass(frozen=True, eq=False, kw_only=True)
class Matrix(Call):
    """A column of the data that holds several numbers in each row. They are its operands."""

    name: str

    @property
    def label(self) -> str:
        return self.name


def quote(name: str) -> str:
    """Write a column name as a formula needs it."""
    if _is_plain(name) and name != "." and name not in BOOLEANS:
        return name
    return "`" + name.replace("\\", "\\\\").replace("`", "\\`") + "`"


def column(name: str, position: int = 0) -> Name:
    """The node for a data column."""
    return Name(quote(name), position, (), 0, name)


def matrix_columns(name: str, width: int) -> list[str]:
    """The names that the columns of a matrix go by."""
    return [f"{name}[{at + 1}]" for at in range(width)]


def matrix(name: Name, width: int) -> Call:
    """The node for a variable that is a matrix: written as its name, and made of its columns."""
    parts = tuple(column(each, name.position) for each in matrix_columns(name.name, width))
    return Matrix(name.text, name.position, parts, 1, "matrix", name=name.name)


def as_is(operand: Expr) -> Call:
    """The node for `I(operand)`."""
    return Call(f"I({operand.text})", operand.position, (operand,), operand.depth + 1, "I")


def unwrap(expr: Expr) -> Expr:
    """Strip the parentheses and `I()` around an expression."""
    while isinstance(expr, Group) or (isinstance(expr, Call) and expr.function == "I"):
        expr = expr.operands[0]
    return expr


def number(expr: Expr) -> float | None:
    """The value of a possibly signed number, or None for anything else."""
    match unwrap(expr):
        case Constant(value=float(value)):
            return value
        case Unary(operator="-" | "+" as sign, operands=(operand,)):
            size = number(operand)
            return size if size is None or sign == "+" else -size
    return None


def error_at(text: str, position: int, message: str) -> FormulaError:
    """An error that shows the formula with a caret under the place."""
    start = max(0, position - _EXCERPT)
    before = ("..." if start else "") + text[start:position]
    after = text[position : position + _EXCERPT] + ("..." if text[position + _EXCERPT :] else "")
    line = "".join(letter if letter.isprintable() else " " for letter in before + after)
    return FormulaError(f"{message}\n    {line}\n    {' ' * len(before)}^")
