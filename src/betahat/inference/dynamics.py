"""Earlier values of the response as terms, which are related to earlier errors.

So they are related to a unit's mean error, which its effect takes out (Nickell, 1981), and to the
present error if errors are autocorrelated.
"""

from betahat.errors import listing
from betahat.formula.syntax import Lagged, stored_columns
from betahat.formula.terms import Terms, term_label
from betahat.models.options import Options
from betahat.models.protocol import Estimate

# From this many periods a unit, the bias is under about 0.05.
_LONG_PANEL = 30


def lagged_responses(terms: Terms) -> list[str]:
    """The terms that hold an earlier value of the response, and have no instruments."""
    response = set() if terms.response is None else set(stored_columns(terms.response))
    return [
        term_label(term)
        for term in terms.terms
        if term not in terms.endogenous
        and any(
            isinstance(node, Lagged) and node.periods > 0 and response <= set(node.originals)
            for variable in term
            for node in variable.walk()
        )
    ]


def _units_with_effects(estimate: Estimate, unit: str) -> int:
    """How many units have an effect of their own, absorbed or as a dummy."""
    design, absorbed = estimate.equation.design, estimate.equation.absorbed
    terms = design.specification.terms
    if absorbed is not None and (unit,) in terms.absorbed:
        return absorbed.level_counts[terms.absorbed.index((unit,))]
    dummies = (each for each in design.factors if (each.variable,) in terms.terms)
    return next((len(each.levels) for each in dummies if each.variable.columns == (unit,)), 0)


def dynamic_panel_warnings(estimate: Estimate, options: Options) -> list[str]:
    """Whether a short panel has both a lagged response and effects of its units."""
    if "panel" not in options:
        return []
    lagged, unit = lagged_responses(estimate.equation.design.specification.terms), options["panel"]
    units = _units_with_effects(estimate, unit) if lagged else 0
    if not units or (periods := estimate.tally.used / units) >= _LONG_PANEL:
        return []
    return [
        f"With an effect for each {unit} and about {periods:.0f} periods each, the estimate of "
        f"{listing(lagged)} is biased, and so are those of related terms (Nickell's bias). More "
        "units do not help. Take differences, and use an earlier level as the instrument: "
        '"diff(y) ~ diff(x) | lag(diff(y)) ~ lag(y, 2)".'
    ]
