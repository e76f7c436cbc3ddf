"""The parts of a formula after its bars: absorbed effects, and instruments.

In full: `y ~ exogenous | absorbed | endogenous ~ instruments`. Either later part may be left out.
"""

from collections.abc import Iterator

from betahat.errors import FormulaError
from betahat.formula.syntax import Call, Chain, Expr, Group, Name, error_at

INSTRUMENTS_FORM = 'With e endogenous and z its instrument, write "y ~ x | e ~ z".'


def split_at_bars(expr: Expr) -> tuple[Expr, ...]:
    """The operands of the outermost bars."""
    return expr.operands if isinstance(expr, Chain) and expr.operators[0] == "|" else (expr,)


def summands(expr: Expr) -> Iterator[Expr]:
    """The parts that plus signs join."""
    if isinstance(expr, Chain) and set(expr.operators) == {"+"}:
        for operand in expr.operands:
            yield from summands(operand)
    else:
        yield expr


def _columns(text: str, expr: Expr) -> Iterator[str]:
    match expr:
        case Name(name=name) | Call(function="factor", operands=(Name(name=name),)):
            yield name
        case Group(operands=(inner,)):
            yield from _columns(text, inner)
        case Chain(operators=(":" | "^", *_)):
            for operand in expr.operands:
                yield from _columns(text, operand)
        case _:
            raise error_at(
                text,
                expr.position,
                "After the bar come columns whose effects are absorbed, as in id + region:year. "
                f"{INSTRUMENTS_FORM}",
            )


def _instrument_list(text: str, right: Expr, listed: Expr) -> FormulaError | None:
    """The error for AER's form, which repeats the exogenous terms among the instruments."""
    before, after = ([each.text for each in summands(side)] for side in (right, listed))
    shared = [term for term in before if term in after]
    endogenous, instruments = ([t for t in own if t not in shared] for own in (before, after))
    if not (shared and endogenous and instruments):
        return None
    response = text[: text.index("~")].strip()
    ours = (
        f"{response} ~ {' + '.join(shared)} | {' + '.join(endogenous)} ~ {' + '.join(instruments)}"
    )
    return error_at(
        text,
        listed.position,
        f'{shared[0]} is on both sides of the bar. For instruments, write "{ours}". For absorbed '
        "effects, remove it from before the bar.",
    )


def absorbed_columns(text: str, right: Expr, absorbed: Expr) -> tuple[tuple[str, ...], ...]:
    """For each absorbed factor, the columns that it combines."""
    if error := _instrument_list(text, right, absorbed):
        raise error
    factors = [tuple(dict.fromkeys(_columns(text, each))) for each in summands(absorbed)]
    return tuple({frozenset(names): names for names in factors}.values())
