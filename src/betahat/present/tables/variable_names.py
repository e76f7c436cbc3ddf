"""What a paper calls a formula's variables: the user's names, or else the labels in the data."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping

from betahat.design.matrix.design import Design
from betahat.formula.syntax import PLAIN_NAME, Call, Chain, Expr, Lagged, Name, quote, unwrap

_SUPERSCRIPTS = {"2": "²", "3": "³"}
# Quoted text, a function and an option are matched so that no column is found within them.
_TOKEN = re.compile(rf"""(["']).*?\1|`(?:[^`\\]|\\.)*`|{PLAIN_NAME}(?:\(|=(?!=))?""", re.S)


def bare(name: str) -> str:
    """Backticks belong to formulas, not to a paper."""
    return name.replace("`", "")


def stored_labels(designs: Iterable[Design]) -> dict[str, str]:
    """The variable labels of some fits, but for any that would not tell two columns apart."""
    pairs = {pair for each in designs for pair in each.specification.variable_labels.items()}
    names, labels = Counter(name for name, _ in pairs), Counter(label for _, label in pairs)
    return {name: label for name, label in pairs if names[name] == labels[label] == 1}


def in_words(variable: Expr, names: Mapping[str, str]) -> str:
    """A variable with these names for itself or its columns, and without I() or factor()."""
    if (own := names.get(bare(variable.label))) is not None:
        return own
    if (inner := unwrap(variable)) is not variable:
        return in_words(inner, names)
    match variable:
        case Call(function="factor" | "as.numeric", operands=(operand, *_)):
            return in_words(operand, names)
        case Chain(operators=("^",), operands=(Name() as base, power)) if (
            power.text in _SUPERSCRIPTS and not isinstance(base, Lagged)
        ):
            return in_words(base, names) + _SUPERSCRIPTS[power.text]
    quoted = {quote(name): new for name, new in names.items()}
    text = variable.label
    return _TOKEN.sub(lambda token: quoted.get(token[0], bare(token[0])), text)
