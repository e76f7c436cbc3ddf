"""The saved form of absorbed effects: one value for each level, and no level's mean of a column."""

from betahat.design.variables.factors import Factor
from betahat.formula.syntax import column
from betahat.models.absorbed.effects import AbsorbedEffects
from betahat.models.absorbed.factors import AbsorbedFactor
from betahat.models.protocol import Saved


def saved_effects(effects: AbsorbedEffects) -> Saved:
    """Of a folded equation. Vectors as long as the levels are stored as one-row matrices."""
    factors = [
        {
            "levels": {part.variable.label: part.levels.to_list() for part in factor.parts},
            "columns": [part.variable.label for part in factor.parts],
            "cells": None if factor.cells is None else factor.cells[None],
            "values": values[None],
            "null": null[None],
            "on_dependences": on_dependences,
        }
        for factor, values, null, on_dependences in zip(
            effects.factors, effects.values, effects.null, effects.on_dependences, strict=True
        )
    ]
    return {
        "factors": factors,
        "components": [[first[None], own[None]] for first, own in effects.components()],
        "rank": effects.rank,
        "is_rank_exact": effects.is_rank_exact,
        "total_ss": effects.total_ss,
    }


def _factor(saved: Saved) -> AbsorbedFactor:
    parts = tuple(Factor.of(column(name), saved["levels"][name]) for name in saved["columns"])
    return AbsorbedFactor(parts, None if saved["cells"] is None else saved["cells"][0])


def restored_effects(saved: Saved) -> AbsorbedEffects:
    """The inverse of `saved_effects`."""
    factors, components = saved["factors"], [(a[0], b[0]) for a, b in saved["components"]]
    return AbsorbedEffects(
        factors=tuple(map(_factor, factors)),
        values=[each["values"][0] for each in factors],
        null=[each["null"][0] for each in factors],
        components=components.copy,
        rank=saved["rank"],
        is_rank_exact=saved["is_rank_exact"],
        total_ss=saved["total_ss"],
        projection=None,
        on_dependences=[each["on_dependences"] for each in factors],
    )
