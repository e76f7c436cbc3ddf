"""Displayed formulas, written once in a small subset of LaTeX and also given as plain text."""

import re
from collections.abc import Sequence

from betahat.present.document.numbers import number
from betahat.present.document.parts import Math

_INNERMOST = r"\{([^{}]*)\}"
_REWRITES = [
    (r"\^\{(-?\d+)\}", r"^\1"),
    (r" \\times 10\^(-?\d+)", r"e\1"),
    (rf"\\bar{_INNERMOST}", r"mean(\1)"),
    (rf"\\hat{_INNERMOST}", r"\1_hat"),
    (rf"\\mathrm{_INNERMOST}", r"\1"),
    (rf"_{_INNERMOST}", r"_\1"),
    (rf"\\sqrt{_INNERMOST}", r"sqrt(\1)"),
]
_SYMBOLS = {
    r"\sum ": "sum ",
    r"\times": "*",
    r" \, ": " ",
}


def value(amount: float, digits: int = 7) -> str:
    """A number inside a formula, in parentheses if negative."""
    mantissa, marker, exponent = number(amount, digits).partition("e")
    mantissa = mantissa.rstrip("0").removesuffix(".") if "." in mantissa else mantissa
    text = f"{mantissa} \\times 10^{{{int(exponent)}}}" if marker else mantissa
    return f"({text})" if amount < 0 or marker else text


def result(amount: float, digits: int = 7) -> str:
    """A number that stands alone in a formula."""
    return value(amount, digits).removeprefix("(").removesuffix(")")


def _grouped(text: str) -> str:
    return f"({text})" if " " in text else text


def _as_text(latex: str) -> str:
    text, before = latex, ""
    while text != before:
        before = text
        for pattern, replacement in _REWRITES:
            text = re.sub(pattern, replacement, text)
        text = re.sub(
            rf"\\frac{_INNERMOST}{_INNERMOST}",
            lambda found: f"{_grouped(found[1])} / {_grouped(found[2])}",
            text,
        )
    for symbol, word in _SYMBOLS.items():
        text = text.replace(symbol, word)
    return text


def equations(*chains: Sequence[str]) -> Math:
    """Chains of equal expressions, each step on its own line if the chain is long."""
    text, latex = list[str](), list[str]()
    for first, *rest in chains:
        head, steps = _as_text(first), [*map(_as_text, rest)]
        if len(head) + sum(map(len, steps)) < 70:
            text.append(" = ".join([head, *steps]))
            latex.append(f"{first} &= " + " = ".join(rest))
        else:
            text += [f"{' ' * len(head) if at else head} = {step}" for at, step in enumerate(steps)]
            latex += [f"{'' if at else first} &= {step}" for at, step in enumerate(rest)]
    return Math("\n".join(text), "\\begin{aligned}\n" + " \\\\\n".join(latex) + "\n\\end{aligned}")
