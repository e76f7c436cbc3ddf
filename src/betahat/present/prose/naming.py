"""What to call a fit, its rows and its options."""

import math
from typing import TYPE_CHECKING

from betahat.design.frame import Tally
from betahat.design.trials import is_cbind
from betahat.errors import counted, listing
from betahat.inference.result import Result
from betahat.models.absorbed.effects import AbsorbedEffects
from betahat.models.protocol import HasInstruments
from betahat.present.document.numbers import plain

if TYPE_CHECKING:
    from betahat.models.tuning.selection import Selection

_LONGEST_FORMULA = 300


def estimator(result: Result, short: bool = False) -> str:
    """The name of the method."""
    title, short_title = result.model.titles(result.options, result.family)
    if isinstance(result.estimate, HasInstruments):
        title, short_title = "Two-stage least squares", "2SLS"
    return short_title if short else title


def shortened(formula: str, most: int = _LONGEST_FORMULA) -> str:
    """A formula on one line."""
    text = " ".join(formula.split())
    return text if len(text) <= most else text[:most] + " ..."


def title(result: Result) -> str:
    """The method and the formula."""
    return f"{estimator(result)}: {shortened(result.formula)}"


def event(result: Result) -> str:
    """The outcome whose probability a binary model gives, as in 'low = 1'."""
    assert result.design.event is not None
    return f"{result.design.response.label} = {result.design.event.labels[1]}"


def successes(result: Result) -> str:
    """What is counted, where each row has several trials."""
    response = result.design.response
    if not is_cbind(response):
        return f"{response.label} is the share of successes"
    return (
        f"{response.operands[0].label} counts successes and {response.operands[1].label} failures"
    )


def outcome(result: Result) -> str:
    """The event, or else the response."""
    if result.has_trials:
        return "success"
    return event(result) if result.has_event else result.design.response.label


def rows_used(tally: Tally) -> str:
    """How many rows were used, and why the others were not."""
    text = counted(tally.nobs, "observation")
    if tally.nobs != tally.used:
        text += f" in {counted(tally.used, 'row')}"
    if dropped := tally.total - tally.used - tally.zero_weight - sum(tally.set_aside.values()):
        by_column = listing(f"{name}: {count:,}" for name, count in tally.missing.items())
        text += f"; {counted(dropped, 'row')} dropped for missing values ({by_column})"
    if tally.zero_weight:
        text += f"; {counted(tally.zero_weight, 'row')} dropped for zero weight"
    for reason, count in tally.set_aside.items():
        text += f"; {counted(count, 'row')} left out as {reason}"
    return text


def absorbed_effects(absorbed: AbsorbedEffects) -> str:
    """The factors, with their numbers of levels."""
    pairs = zip(absorbed.factors, absorbed.level_counts, strict=True)
    text = listing(f"{factor.label} ({counted(count, 'level')})" for factor, count in pairs)
    bound = "" if absorbed.is_rank_exact else "at most "
    return f"{text}, which take {bound}{counted(absorbed.rank, 'degree')} of freedom"


def search(selection: "Selection") -> str:
    """How the terms were chosen, and which were not."""
    kept = selection.subsets[selection.chosen]
    method = "best subsets" if selection.method == "best" else f"{selection.method} search"
    how = (
        "at the given size"
        if selection.criterion == "size"
        else f"and {selection.criterion.upper()}"
    )
    text = f"{len(kept):,} of {counted(len(selection.offered), 'term')} chosen by {method} {how}"
    others = [term for at, term in enumerate(selection.offered) if at not in kept]
    return f"{text}; left out: {listing(others)}" if others else text


def typical_row(result: Result) -> tuple[str, float]:
    """A row to describe, and its standard deviation as a multiple of that at weight 1.

    Weights such as populations are far from 1, so it has their geometric mean.
    """
    tally = result.estimate.tally
    if not result.weighted or (result.sampling_column is not None and not tally.log_weights):
        return "row", 1.0
    weight = math.exp(tally.log_weights / tally.nobs)
    return f"row of typical weight ({plain(weight)})", weight**-0.5
