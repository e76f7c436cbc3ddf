"""What to tell the user about columns that are combinations of others.

The solver drops the last column of each dependence. When that is one dummy of a large factor, the
dummy is not the cause: some earlier term does not vary within the factor's levels.
"""

from collections import Counter

import numpy as np

from betahat.design.matrix.design import Design
from betahat.errors import listing
from betahat.formula.terms import Term, term_label
from betahat.linalg.arrays import Floats, Indices

_MOST_REASONS = 3


def _traits(design: Design, dropped: Term, partners: list[Term]) -> list[Term]:
    """The terms among a dependence's `partners` that the factor `dropped` leaves no room for."""
    factors, columns = set(design.specification.factors), design.layout.term_columns
    if len(columns[dropped]) < 2 or not factors.issuperset(dropped):
        return []
    others = [term for term in partners if not {*term} <= {*dropped}]
    numeric = [term for term in others if not factors.issuperset(term)]
    # Two interactions that share a factor are aliased by empty cells, not by a trait.
    return numeric or [
        term
        for term in others
        if len(columns[term]) < len(columns[dropped]) and {*term}.isdisjoint(dropped)
    ]


def alias_warnings(design: Design, kept: Indices, aliases: Floats) -> list[str]:
    """One warning for each factor that swallows other terms, and one for all else."""
    names, reasons = design.names, list[str]()
    term_of = [term for term, columns in design.layout.term_columns.items() for _ in columns]
    swallowed: dict[Term, tuple[dict[Term, None], list[str]]] = {}
    dependences = [
        (
            column,
            partners := kept[weights.nonzero()[0]],
            [*dict.fromkeys(term_of[at] for at in partners)],
        )
        for column, weights in zip(np.delete(np.arange(len(names)), kept), aliases, strict=True)
    ]
    shared = Counter((term_of[column], term) for column, _, terms in dependences for term in terms)
    for column, partners, terms in dependences:
        # Two factors may share a level, such as "no garage", and differ in all others.
        traits = [
            term
            for term in _traits(design, term_of[column], terms)
            if shared[term_of[column], term] >= len(design.layout.term_columns[term])
        ]
        if traits:
            known, dropped = swallowed.setdefault(term_of[column], ({}, []))
            known |= dict.fromkeys(traits)
            dropped.append(names[column])
        elif len(reasons) >= _MOST_REASONS:
            reasons.append(names[column])
        elif len(partners):
            equals = listing(names[at] for at in partners)
            reasons.append(f"{names[column]} (aliased with {equals})")
        else:
            reasons.append(f"{names[column]} (aliased: always zero)")
    warnings = [
        f"The effect of {listing(map(term_label, traits))} cannot be estimated: it is aliased with "
        f"{term_label(factor)}, as happens to whatever is constant within each level. What the "
        f"table shows for it only stands in for {listing(dropped)}. Remove one or the other."
        for factor, (traits, dropped) in swallowed.items()
    ]
    if reasons:
        warnings.append(
            f"No coefficient can be estimated for {listing(reasons)}. An aliased term adds "
            "nothing to the terms before it, which absorb its effect."
        )
    return warnings
