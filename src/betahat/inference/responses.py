"""A least-squares fit for each of several responses: `cbind(y1, y2) ~ x`, or a matrix `Y ~ x`."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import zip_longest

from betahat.design.preparation import specification_for
from betahat.design.trials import is_cbind
from betahat.design.variables.specification import columns_named
from betahat.errors import DataError, OptionError
from betahat.formula.editing import Sides, has_word, without_dot
from betahat.formula.parser import parse
from betahat.formula.syntax import Expr, Name, matrix
from betahat.inference.fitting import fit_model
from betahat.inference.result import Result
from betahat.models.linear.ols import OLS
from betahat.models.options import Options, roles_of
from betahat.sources.matrices import matrix_widths
from betahat.sources.source import Source


def responses_of(formula: object, source: Source) -> Sequence[Expr]:
    """The responses, if the left side stands for several."""
    response = parse(formula).response if isinstance(formula, str) else None
    if isinstance(response, Name) and (width := matrix_widths(source).get(response.name)):
        return matrix(response, width).operands
    return [*dict.fromkeys(response.operands)] if response and is_cbind(response) else ()


def _formulas(
    formula: str, responses: Sequence[Expr], source: Source, options: Options
) -> list[str]:
    """One for each response. A dot is written out, since it leaves out all of them."""
    sides, roles = Sides.of(formula), roles_of(options)
    if has_word(sides.right, "."):
        first = replace(sides, left=responses[0].text).text
        others = columns_named(f"~ {sides.left}")
        lagged = roles.with_lags(source, first)
        dot = specification_for(first, lagged, [*roles.named(source), *others], "shifted").dot
        labels = source.label_column
        sides = without_dot(formula, [name for name in dot if name != labels])
    return [replace(sides, left=each.text).text for each in responses]


def fit_responses(
    formula: str, responses: Sequence[Expr], source: Source, options: Options
) -> tuple[Result, ...]:
    """Each fit is the one that its response would get alone."""
    from betahat.models.linear.responses import fit_together

    if "by" in options:
        raise OptionError("by= goes with one response. Call ols() once for each.")
    formulas, together = _formulas(formula, responses, source, options), None
    # The rows that have every response may be too few. Any other fault recurs below.
    with suppress(DataError):
        together = fit_together(formulas, source, options)
    pairs = zip_longest(formulas, together or [])
    return tuple(fit_model(OLS, text, source, options, fitted) for text, fitted in pairs)
