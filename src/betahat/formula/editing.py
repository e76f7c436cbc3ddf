"""New formulas from old ones, changing only what is asked."""

from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass, replace
from itertools import pairwise

from betahat.formula.parser import parse, tokens
from betahat.formula.syntax import Chain, Expr, Group, Unary, quote
from betahat.formula.terms import Term, Terms


@dataclass(frozen=True)
class Sides:
    """A formula's text in parts: `left ~ right | absorbed | endogenous ~ instruments`."""

    left: str
    right: str
    absorbed: str = ""
    endogenous: str = ""
    instruments: str = ""

    @staticmethod
    def of(text: str) -> "Sides":
        """Split a valid formula."""
        depth, marks, has_instruments = 0, list[int](), False
        for word, position in tokens(text):
            depth += (word == "(") - (word == ")")
            if depth == 0 and (word == "~" or (word == "|" and marks)):
                has_instruments = word == "~" and bool(marks)
                marks.append(position)
        parts = [text[start + 1 : end].strip() for start, end in pairwise([-1, *marks, len(text)])]
        if has_instruments and len(parts) == 4:
            parts.insert(2, "")
        return Sides(*parts)

    @property
    def text(self) -> str:
        """The whole formula."""
        instrumented = f"{self.endogenous} ~ {self.instruments}" if self.instruments else ""
        parts = filter(None, (self.right, self.absorbed, instrumented))
        return f"{self.left} ~ {' | '.join(parts)}".strip()


def has_word(text: str, word: str) -> bool:
    """Whether part of a formula has this name or operator, outside any quotes."""
    return any(found == word for found, _ in tokens(text))


def with_dots_as(text: str, meaning: str) -> str:
    """Part of a formula with each `.` written out, in parentheses where they might matter."""
    words = [("", 0), *tokens(text), ("", len(text))]
    is_one_word = len(tokens(meaning)) == 1
    for at in range(len(words) - 2, 0, -1):
        word, position = words[at]
        if word != ".":
            continue
        before, after = words[at - 1][0], words[at + 1][0]
        stands_alone = before in ("", "(", "+") and after in ("", ")", "+", "-")
        written = meaning if stands_alone or is_one_word else f"({meaning})"
        text = text[:position] + written + text[position + 1 :]
    return text


def without_dot(text: str, columns: Sequence[str]) -> Sides:
    """A formula with the columns that its `.` stands for written out."""
    sides = Sides.of(text)
    if not columns:
        return sides
    return replace(sides, right=with_dots_as(sides.right, " + ".join(map(quote, columns))))


def edited(old: Sides, text: str) -> Sides:
    """A formula in which `.`, or an empty left side, stands for the same part of the old one.

    If its right side has a dot, it also keeps any absorbed effects or instruments that it omits.
    """
    new = Sides.of(text)
    omitted = "." if has_word(new.right, ".") else ""
    parts = []
    for part, before in zip(astuple(replace(new, left=new.left or ".")), astuple(old), strict=True):
        parts.append(with_dots_as(part or omitted, before) if before else part)
    return Sides(*parts)


def term_text(term: Term) -> str:
    """A term as a formula writes it."""
    return ":".join(variable.text for variable in term)


def right_side(terms: Terms) -> str:
    """Expanded terms as text."""
    parts = [*map(term_text, terms.terms), *(f"offset({each.text})" for each in terms.offsets)]
    return " + ".join(parts if terms.intercept else ["0", *parts]) or "1"


def with_variables(right: str, replacements: Mapping[str, str]) -> str:
    """A right side in which some variables, named by their text, give way to others."""

    def written(expr: Expr) -> str:
        if not any(node.text in replacements for node in expr.walk()):
            return expr.text
        match expr:
            case Group(operands=(inner,)):
                return f"({written(inner)})"
            case Unary(operator=sign, operands=(inner,)):
                return sign + written(inner)
            case Chain(operands=(first, *others), operators=operators):
                return written(first) + "".join(
                    (sign if sign in "^/:" else f" {sign} ") + written(operand)
                    for sign, operand in zip(operators, others, strict=True)
                )
        return replacements.get(expr.text, expr.text)

    return written(parse(f"~ {right}").right) if replacements else right
