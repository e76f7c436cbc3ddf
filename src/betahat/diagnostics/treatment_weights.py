"""Negative weights in a two-way fixed-effects estimate (de Chaisemartin and D'Haultfoeuille, 2020).

The coefficient of a 0/1 treatment is a weighted sum of its effects in the treated rows. A row's
weight is proportional to what the other columns leave of the treatment there, and they add up to
1. When units start at different times, the late rows of early starters can get negative weights.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import permutations
from typing import Any

import numpy as np

from betahat.design.frame import Frame
from betahat.design.sample import Rows, Sample
from betahat.diagnostics.findings import Finding, Verdict
from betahat.inference.result import Result
from betahat.linalg.arrays import Floats, Indices
from betahat.linalg.block import times, total
from betahat.models.protocol import HasSumsOfSquares

ASSUMPTION = "treatment weights"
# Controls alone give a few rows slightly negative weights, as does any 0/1 term that varies freely.
_MATTERS_IF_STAGGERED, _MATTERS_OTHERWISE = 0.001, 0.1
_MOST_GROUPINGS = 4


@dataclass(frozen=True)
class _Grouping:
    """A factor that could be the units or the periods."""

    size: int
    codes: Callable[[Frame], Indices]


def _groupings(result: Result) -> list[_Grouping]:
    """Absorbed factors; and those among the terms, if anything marks the data as a panel."""
    design, absorbed = result.design, result.equation.absorbed
    if absorbed is None and not {"cluster", "panel"} & set(result.options):
        return []
    found = [_Grouping(each.size, each.find) for each in absorbed.factors] if absorbed else []
    return found + [
        _Grouping(len(each.levels), partial(each.codes, constants=design.constants))
        for each in design.factors
        if (each.variable,) in design.layout.term_columns and len(each.levels) > 2
    ]


def _is_staggered(
    sample: Sample, treated_of: Callable[[Rows], Floats], units: _Grouping, periods: _Grouping
) -> bool:
    """Whether units start at several times, and none stops."""
    from scipy.sparse import coo_array

    from betahat.linalg.absorbing.tables import PairWeights

    def work(rows: Rows) -> tuple[PairWeights, ...]:
        treated, codes = treated_of(rows), (units.codes(rows.frame), periods.codes(rows.frame))
        shape = (units.size, periods.size)
        return tuple(PairWeights.of(*codes, own, shape) for own in (treated, 1 - treated))

    on, off = (coo_array(each.matrix()) for each in sample.reduce(work))
    starts, last_untreated = np.full(units.size, periods.size), np.full(units.size, -1)
    np.minimum.at(starts, on.row[on.data > 0], on.col[on.data > 0])
    np.maximum.at(last_untreated, off.row[off.data > 0], off.col[off.data > 0])
    has_several = len(np.unique(starts[starts < periods.size])) > 1
    return has_several and bool((last_untreated < starts).all())


def _finding(name: str, sums: Sequence[Any], is_staggered: bool) -> Finding:
    treated, negative, weight = sums
    matters_from = _MATTERS_IF_STAGGERED if is_staggered else _MATTERS_OTHERWISE
    verdict: Verdict = "warning" if -weight >= matters_from else "pass"
    details = {
        "terms": [name] if verdict == "warning" else [],
        "staggered": is_staggered,
        "treated": round(treated),
        "negative": round(negative),
    }
    return Finding(ASSUMPTION, "negative_weights", verdict, weight, size=-weight, details=details)


def negative_weights(result: Result, sample: Sample) -> list[Finding]:
    """For each 0/1 term of a two-way fit that is staggered, or whose negative weights are large."""
    estimate, equation, groupings = result.estimate, result.equation, _groupings(result)
    if not isinstance(estimate, HasSumsOfSquares) or len(groupings) < 2:
        return []
    design = result.design.unshifted()
    spans = [own for term, own in design.layout.term_columns.items() if term and len(own) == 1]
    places = np.array([at for own in spans for at in equation.positions(own)], dtype=np.intp)
    picks = np.eye(len(design.names) + 1)[equation.kept[places]]

    def values_of(chosen: Any, rows: Rows) -> Floats:
        return design.block(rows.frame, with_response=False).times(picks[chosen])

    could_be = sample.on_head(lambda rows: np.isin(values_of(..., rows), (0, 1)).all(axis=1))
    if not could_be.any():
        return []
    places, picks = places[could_be], picks[could_be]
    directions = equation.term_rows[places] @ estimate.bread

    def work(rows: Rows) -> Floats:
        values, counts = values_of(..., rows), rows.frame.counts
        shares = times(rows.x.times(directions), rows.precision) * values
        is_negative = shares < -1e-9 / estimate.tally.nobs
        parts = [values * (1 - values) != 0, values, is_negative, shares * is_negative]
        return np.asarray(total(np.array(parts, dtype=np.float64), counts))

    findings = []
    for at, (others, *sums) in enumerate(sample.reduce(work, extra_width=6 * len(places)).T):
        if others:
            continue
        pairs = permutations(groupings[:_MOST_GROUPINGS], 2)
        is_staggered = any(_is_staggered(sample, partial(values_of, at), *each) for each in pairs)
        finding = _finding(equation.names[places[at]], sums, is_staggered)
        if is_staggered or finding.is_concern:
            findings.append(finding)
    return findings
