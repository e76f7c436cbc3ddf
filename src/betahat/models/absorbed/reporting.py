"""Absorbed effects on the user's own terms, and which new rows they determine."""

from dataclasses import replace
from typing import Any

import numpy as np

from betahat.design.frame import Frame
from betahat.errors import listing
from betahat.formula.bars import INSTRUMENTS_FORM
from betahat.linalg.arrays import Floats, Mask
from betahat.linalg.block import Block
from betahat.models.absorbed.effects import AbsorbedEffects
from betahat.models.equation import Equation


def folded(equation: Equation) -> Equation:
    """The same predictions from one value for each level, without the effects on each column."""
    absorbed = equation.absorbed
    if absorbed is None or absorbed.projection is None:
        return equation
    values = [
        own - equation.basis.apply(Block(on_columns)).without_last().times(equation.coef)
        for own, on_columns in zip(absorbed.values, absorbed.projection.effects, strict=True)
    ]
    on_dependences = [_dependences(equation) @ own for own in absorbed.projection.effects]
    effects = replace(
        absorbed, values=values, on_dependences=on_dependences, projection=None, leverage=None
    )
    return replace(equation, absorbed=effects)


def _dependences(equation: Equation) -> Floats:
    """For each aliased column, the combination of a block's columns that the effects explain."""
    raw = equation.dependences(len(equation.design.names) + 1)
    return equation.design.shifts.inverse().undo(raw.T).T


def breaks_dependence(equation: Equation, frame: Frame) -> Mask:
    """The rows in which an absorbed term is not what its levels implied. For a folded equation."""
    absorbed = equation.absorbed
    assert absorbed is not None
    block, dependences = equation.design.block(frame, with_response=False), _dependences(equation)
    explained = [
        own.take(codes, axis=1)
        for own, codes in zip(absorbed.on_dependences, absorbed.codes(frame), strict=True)
    ]
    sizes = sum(np.abs(own).max(axis=1, keepdims=True) for own in absorbed.on_dependences)
    return np.asarray(
        (np.abs(block.times(dependences) - sum(explained)) > 1e-6 * sizes).any(axis=0)
    )


def _measurement_warnings(absorbed: AbsorbedEffects) -> list[str]:
    """AER's `y ~ e | z` reads here as absorbing z. Fractions that occur once give it away."""
    return [
        f"{part.variable.label} looks like a measurement, but after the bar each of its "
        f"{len(part.levels):,} values gets an effect of its own. {INSTRUMENTS_FORM}"
        for factor, used in zip(absorbed.factors, absorbed.level_counts, strict=True)
        for part in factor.parts
        if used < 0.9 * factor.size and part.levels.dtype.is_float() and (part.levels % 1).sum()
    ]


def absorbed_warnings(equation: Equation) -> list[str]:
    """What may surprise in a fit with absorbed effects."""
    assert equation.absorbed is not None
    return [*_measurement_warnings(equation.absorbed), *_alias_warnings(equation)]


def _alias_warnings(equation: Equation) -> list[str]:
    """Name each term that the effects absorb, alone or with other terms."""
    assert equation.absorbed is not None
    names, labels = equation.design.names, [each.label for each in equation.absorbed.factors]
    reasons, kept = [], np.array(equation.names)
    for column, weights in zip(equation.aliased, equation.aliases, strict=True):
        reasons.append(f"{names[column]} (absorbed by {listing([*labels, *kept[weights != 0]])})")
    if not reasons:
        return []
    return [
        f"No coefficient can be estimated for {listing(reasons)}. An aliased term varies in no way "
        "that the effects and earlier terms do not."
    ]


def _constant(equation: Equation) -> float:
    """What shifting the variables moved into the effects: the predictor where all are zero."""
    design = equation.design
    atoms: list[Any] = [np.zeros(1)] * len(design.centres)
    codes = [np.zeros(1, dtype=np.intp)] * len(design.factors)
    shifted, raw = (each.assemble(atoms, codes, None) for each in (design, design.unshifted()))
    on_shifted = equation.basis.apply(shifted).without_last().times(equation.coef)
    on_raw = raw.without_last().times(np.nan_to_num(equation.padded(equation.estimates)))
    return float(on_shifted[0] - on_raw[0]) + design.response_shift


def level_effects(equation: Equation) -> list[Floats]:
    """Each factor's effects, which add to the terms' estimates to give the linear predictor.

    The first factor carries the constant. Each later one has its first level at zero, in every
    set of levels that rows connect to the first factor.
    """
    absorbed = folded(equation).absorbed
    assert absorbed is not None
    values = [own.copy() for own in absorbed.values]
    values[0] += _constant(equation)
    later = zip(absorbed.factors[1:], values[1:], absorbed.components(), strict=True)
    for factor, own, (of_first, of_own) in later:
        used = (order := factor.order)[~np.isnan(own[order])]
        numbers, firsts = np.unique(of_own[used], return_index=True)
        references = np.zeros(max(of_first.max(), of_own.max()) + 1)
        references[numbers] = own[used[firsts]]
        own -= references[of_own]
        values[0] += references[of_first]
    return values
