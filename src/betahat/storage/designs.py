"""The saved form of a design: all that turns a new row into the columns that were fitted.

The shifts are stored, not planned again, so a change to the planner cannot change what an old
file predicts. The columns are rebuilt from the formula, and must have the stored names.
"""

from dataclasses import replace
from typing import Any

import polars as pl

from betahat.design.filling import Filling
from betahat.design.matrix.design import Design
from betahat.design.matrix.layout import Layout, lay_out
from betahat.design.matrix.shifting import pieces_of, shifting_of
from betahat.design.variables.factors import Factor, Pooling
from betahat.design.variables.specification import Specification, indicating, restore
from betahat.formula.syntax import Expr
from betahat.models.penalised.elastic_net import MAX_WIDE_COLUMNS
from betahat.models.protocol import Saved


def variable_names(layout: Layout) -> list[list[Any]]:
    """Each numeric variable's text, with which of its columns is meant."""
    return [[expr.text, index] for expr, index in layout.atoms]


def _kept(factor: Factor) -> Factor:
    return factor if factor.pooling is None else factor.pooling.kept


def _saved_pooling(pooling: Pooling) -> dict[str, Any]:
    return {
        "kept": pooling.kept.values,
        "is_text": pooling.kept.levels.dtype == pl.String,
        "missing": pooling.missing,
        "unseen": pooling.unseen,
        "checksums": sorted(pooling.checksums),
    }


def _saved_filling(design: Design) -> dict[str, Any]:
    if design.filling is None:
        return {}
    pools = {
        each.variable.text: _saved_pooling(own) for each in design.factors if (own := each.pooling)
    }
    filling = {
        "columns": sorted(design.filling.columns),
        "medians": design.filling.medians,
        "indicated": design.specification.indicated,
        "pools": pools,
    }
    return {"filling": filling}


def saved_design(design: Design) -> Saved:
    """`shifted` lists, for each column and then the response, the variables centred in it."""
    specification, shifting = design.specification, design.shifting
    shifted: list[list[int]] = [[]] * (len(design.names) + 1)
    for piece, factorisation in zip(shifting.pieces, shifting.factorisations, strict=True):
        for column in piece.columns:
            shifted[column] = [atom for atom, _, is_shifted in factorisation if is_shifted]
    codes = {
        each.variable.text: [each.value_codes[str(level)] for level in _kept(each).values]
        for each in design.factors
        if each.value_codes
    }
    optional = {
        "value_codes": codes,
        "matrices": specification.matrices,
        "variable_labels": specification.variable_labels,
    }
    return (
        {
            "formula": specification.formula.text,
            "dot": specification.dot,
            "kinds": specification.kinds,
            "response_coding": specification.coding,
            "constants": design.constants,
            "levels": [factor.values for factor in design.factors],
            "event": None if design.event is None else design.event.values,
            "columns": design.names,
            "variables": variable_names(design.layout),
            "centres": design.centres,
            "shifted": shifted,
        }
        | {key: value for key, value in optional.items() if value}
        | _saved_filling(design)
    )


def _factor(variable: Expr, levels: list[Any], saved: Saved) -> Factor:
    pool = saved.get("filling", {}).get("pools", {}).get(variable.text)
    if pool is None:
        return _plain_factor(variable, levels, saved)
    kept = _plain_factor(variable, pool["kept"], saved)
    if not pool["kept"]:
        # Without a level, nothing else shows what kind of values the factor has.
        kept = replace(kept, levels=pl.Series(dtype=pl.String if pool["is_text"] else pl.Float64))
    checksums = frozenset(map(int, pool["checksums"]))
    pooling = Pooling(kept, pool["missing"], pool["unseen"], checksums)
    return replace(Factor.of(variable, levels), value_codes=kept.value_codes, pooling=pooling)


def _plain_factor(variable: Expr, levels: list[Any], saved: Saved) -> Factor:
    factor, codes = Factor.of(variable, levels), saved.get("value_codes", {}).get(variable.text)
    if codes is None:
        return factor
    return replace(factor, value_codes=dict(zip(levels, map(float, codes), strict=True)))


def laid_out(saved: Saved) -> tuple[Specification, tuple[Factor, ...], Layout]:
    """What follows from a saved formula, kinds of column and levels."""
    specification = restore(
        saved["formula"],
        tuple(saved["dot"]),
        saved["kinds"],
        saved["response_coding"],
        saved.get("matrices", {}),
    )
    specification = indicating(specification, saved.get("filling", {}).get("indicated", ()))
    labels = {name: str(label) for name, label in saved.get("variable_labels", {}).items()}
    specification = replace(specification, variable_labels=labels)
    pairs = zip(specification.factors, saved["levels"], strict=True)
    factors = tuple(_factor(variable, levels, saved) for variable, levels in pairs)
    return specification, factors, lay_out(specification, factors, MAX_WIDE_COLUMNS)


def restored_design(saved: Saved) -> Design:
    """The inverse of `saved_design`."""
    specification, factors, layout = laid_out(saved)
    if list(layout.names) != saved["columns"] or variable_names(layout) != saved["variables"]:
        raise ValueError("its formula does not give the columns that it names")
    shifted = [set(saved["shifted"][piece.columns[0]]) for piece in pieces_of(layout)]
    response, event = specification.terms.response, saved["event"]
    filling = saved.get("filling")
    return Design(
        specification,
        {call: tuple(values) for call, values in saved["constants"].items()},
        factors,
        layout,
        shifting_of(layout, shifted),
        saved["centres"].reshape(len(layout.atoms) + 1),
        None if event is None or response is None else Factor.of(response, event),
        filling and Filling(frozenset(filling["columns"]), filling["medians"]),
    )
