"""Both kinds of sensitivity, for one coefficient."""

from collections.abc import Mapping
from dataclasses import dataclass

from betahat.diagnostics.row_labels import row_names
from betahat.diagnostics.sensitivity.confounding import Confounding, confounding
from betahat.diagnostics.sensitivity.removal import MOST_ROWS, Outcome, Search
from betahat.errors import OptionError, listing, suggestion
from betahat.formula.terms import term_label
from betahat.inference import summaries
from betahat.inference.distributions import require_level
from betahat.inference.result import Result
from betahat.inference.updating import Update, updated
from betahat.models.protocol import HasScores, HasSerialErrors, HasSumsOfSquares

DEFAULT_SHARE = 0.5
MOST_NAMED = 5


@dataclass(frozen=True, kw_only=True)
class Analysis:
    """All that is said of a coefficient's sensitivity. It holds no rows."""

    term: str
    response: str
    estimate: float
    p_value: float | None
    level: float
    errors: str
    """The kind of covariance."""
    is_least_squares: bool
    relatives: tuple[str, ...]
    """The other terms that share a variable with this one."""
    confounding: Confounding
    nobs: int
    unit: str
    """'row', or with counts 'observation'."""
    limit: int | None
    """The most observations that the search could remove. None if there was no search."""
    flip: Outcome | None
    loss: Outcome | None
    names: Mapping[int, str]


def columns_of(result: Result, term: object) -> list[str]:
    """The column of this name, or else the columns that use this variable."""
    design = result.design
    if not isinstance(term, str):
        raise OptionError(f"The term must be a name, such as {design.names[-1]!r}, not {term!r}.")
    wanted = "".join(term.replace("`", "").split())
    found = [name for name in design.names if "".join(name.replace("`", "").split()) == wanted]
    found = [term] if term in design.names else found
    found = found or [
        design.names[at]
        for variables, columns in design.layout.term_columns.items()
        if any(term in (each.label, *each.columns) for each in variables)
        or (variables and term == term_label(variables))
        for at in columns
    ]
    if not found:
        raise OptionError(f"There is no term {term!r}. {suggestion(term, design.names, 'terms')}")
    return found


def place_of(result: Result, term: object) -> int:
    """Where a term is among those kept. A variable names its column, if it has only one."""
    found = columns_of(result, term)
    if len(found) > 1:
        raise OptionError(
            f"{term} has several coefficients. Choose one of {listing(map(repr, found))}."
        )
    if found[0] not in result.equation.names:
        raise OptionError(f"{found[0]} is aliased, so it has no estimate to overturn.")
    return result.equation.names.index(found[0])


def _relatives(result: Result, place: int) -> tuple[str, ...]:
    terms, column = result.design.layout.term_columns, result.equation.kept[place]
    (own,) = (term for term, columns in terms.items() if column in columns)
    shared = {name for variable in own for name in variable.columns}
    return tuple(
        ":".join(variable.label for variable in term)
        for term in terms
        if term != own and any(shared & set(variable.columns) for variable in term)
    )


def _limit(result: Result, share: float) -> int:
    tally = result.estimate.tally
    limit = min(int(share * tally.nobs + 1e-9), max(result.estimate.df_residual - 1, 0))
    return limit if tally.used <= MOST_ROWS else min(limit, MOST_ROWS)


def _with_terms_fixed(result: Result) -> Result:
    """A model that chooses its terms must not choose again, or the coefficient would be another."""
    plain = result.model.refit_as
    return result if plain is None else updated(result, Update(result.formula, plain))


def why_not(result: Result) -> str | None:
    """Why a fit has no sensitivity analysis, if it has none."""
    if not isinstance(result.estimate, HasScores):
        return "Sensitivity analysis needs significance tests, which this fit does not have."
    if isinstance(result.estimate, HasSerialErrors):
        return (
            "Sensitivity analysis needs each row's own influence, and this fit ties each row to "
            "the one before. Use ols() with vcov='HAC'."
        )
    return None


def analysis(
    result: Result, term: str, level: float = 0.95, share: float | None = DEFAULT_SHARE
) -> Analysis:
    """Up to `share` of the observations may be removed. Without it, or the rows, none are tried."""
    if (reason := why_not(result)) is not None:
        raise OptionError(reason)
    require_level(level)
    place, limit, flip, loss, names = place_of(result, term), None, None, None, {}
    if share is not None and result.refit is not None:
        limit = _limit(result, share)
        fixed = _with_terms_fixed(result)
        at = fixed.equation.names.index(result.equation.names[place])
        if result.equation.estimates[place]:
            flip = Search(fixed, at, None, limit).smallest()
        loss = Search(fixed, at, level, limit).smallest(flip)
        named = [each.removal.index[:MOST_NAMED].tolist() for each in (flip, loss) if each]
        names = row_names(result.rows("This").source, [at for own in named for at in own])
    row = summaries.tidy(result, level).row(int(result.equation.kept[place]), named=True)
    tally = result.estimate.tally
    return Analysis(
        term=row["term"],
        response=result.design.response.label,
        estimate=row["estimate"],
        p_value=row["p_value"],
        level=level,
        errors=result.test_covariance.kind,
        is_least_squares=isinstance(result.estimate, HasSumsOfSquares),
        relatives=_relatives(result, place),
        confounding=confounding(result, place, level),
        nobs=tally.nobs,
        unit="row" if tally.nobs == tally.used else "observation",
        limit=limit,
        flip=flip,
        loss=loss,
        names=names,
    )
