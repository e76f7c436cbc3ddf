"""The columns of a design: their names, their order, and how each is made.

Every column is a product of powers of numeric atoms (`x`, `log(z)`), times a factor contrast.
Knowing that structure lets atoms be shifted before they are multiplied, which keeps raw
polynomials and interactions well conditioned.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, reduce
from itertools import product
from typing import Any

import numpy as np
import polars as pl

from betahat.design.variables.factors import Factor, Level
from betahat.design.variables.specification import Specification
from betahat.design.variables.splines import spline_width
from betahat.errors import FormulaError
from betahat.formula.functions import BASES
from betahat.formula.syntax import Call, Chain, Expr, Matrix, Name, number, unwrap
from betahat.formula.terms import Term, Terms, term_label
from betahat.linalg.arrays import Floats, Indices

INTERCEPT = "(Intercept)"
# Up to this width, a few rows in the block's buffer are cheaper than sums by level.
_WIDEST_DENSE = 8

Atom = tuple[Expr, int]
"""A numeric expression, and which of its columns."""
Monomial = tuple[tuple[int, int], ...]
"""Pairs of an atom's number and its power."""
Codings = tuple[tuple[int, bool], ...]
"""Pairs of a factor's number and whether every level has a column."""


@dataclass(frozen=True, eq=False)
class Crossing:
    """How the cells of some crossed factors map to columns. The first factor varies fastest."""

    factors: tuple[int, ...]
    sizes: tuple[int, ...]
    width: int
    lookup: Indices | None
    """Each cell's column, or `width` for none."""
    contrast: Floats | None
    """Each cell's row of columns, where a lookup cannot say it or the columns are dense."""

    @property
    def dense(self) -> bool:
        """Whether the columns are written out."""
        return self.width <= _WIDEST_DENSE

    @cached_property
    def reference(self) -> int | None:
        """The only cell without a column, or one past the last if all have one. Else None."""
        assert self.lookup is not None
        without = np.flatnonzero(self.lookup == self.width)
        return None if len(without) > 1 else int(np.append(without, self.width)[0])


@dataclass(frozen=True, slots=True)
class Piece:
    """The columns of a term that share one monomial."""

    monomial: Monomial
    codings: Codings
    columns: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Layout:
    """The design's columns."""

    names: tuple[str, ...]
    term_columns: Mapping[Term, range]
    """The columns of each term, in order. The intercept is the empty term."""
    atoms: tuple[Atom, ...]
    pieces: tuple[Piece, ...]
    crossings: Mapping[Codings, Crossing]
    absorbs_constant: bool = False
    """Whether absorbed effects stand in for an intercept, so that shifts can go to them."""

    @cached_property
    def origins(self) -> tuple[list[str], list[int]]:
        """The data column that each atom is; and the atoms that are computed instead."""
        names = [expr.name if isinstance(expr, Name) else "" for expr, _ in self.atoms]
        return names, [at for at, (expr, _) in enumerate(self.atoms) if not isinstance(expr, Name)]


def _powers(expr: Expr) -> Counter[Atom]:
    match unwrap(expr):
        case Chain(operators=("^",), operands=(base, exponent)):
            power = number(exponent)
            if power is not None and power >= 1 and power.is_integer() and base.columns:
                inner = _powers(base)
                if power * inner.total() <= 64:
                    return Counter({atom: int(power) * own for atom, own in inner.items()})
        case Chain(operators=operators, operands=operands) if set(operators) == {"*"}:
            if all(operand.columns for operand in operands):
                return sum(map(_powers, operands), Counter())
    return Counter({(unwrap(expr), 0): 1})


def _numeric_columns(variable: Expr) -> Sequence[Mapping[Atom, int]]:
    if isinstance(variable, Name):
        return [{(variable, 0): 1}]
    if isinstance(variable, Matrix):
        return [{(each, 0): 1} for each in variable.operands]
    if not isinstance(variable, Call) or variable.function not in BASES:
        return [_powers(variable)]
    degree = variable.options.get("degree", 1.0)
    assert isinstance(degree, float)
    if variable.options.get("raw"):
        atom = (unwrap(variable.operands[0]), 0)
        return [{atom: power + 1} for power in range(int(degree))]
    width = int(degree) if variable.function == "poly" else spline_width(variable)
    return [{(variable, index): 1} for index in range(width)]


def _is_event(terms: Terms, term: Term) -> bool:
    """As in `treated:factor(year, ref=2010) | id + year`, whose main effects are both absorbed."""
    if len(term) != 2 or len(terms.absorbed) < 2:
        return False
    stated = (each for each in term if isinstance(each, Call) and "ref" in each.options)
    return any(each.columns in terms.absorbed for each in stated)


def _full_codings(terms: Terms, factors: Mapping[Expr, Factor]) -> list[dict[Expr, bool]]:
    """R's rule: a factor drops a level if an earlier term contains the rest of its term."""
    holders: dict[Expr, set[int]] = {}
    codings = []
    for index, term in enumerate(terms.terms):
        full = {}
        for variable in term:
            if variable in factors:
                rest = sorted(
                    (holders.get(other, set()) for other in term if other != variable), key=len
                )
                covered = not rest or bool(set.intersection(*rest)) or _is_event(terms, term)
                # A lone level keeps its column, and is then reported as aliased.
                full[variable] = not covered or len(factors[variable].levels) == 1
        codings.append(full)
        for variable in term:
            holders.setdefault(variable, set()).add(index)
    if not terms.has_constant and (first := next(filter(None, codings), None)):
        first[next(iter(first))] = True
    return codings


def _crossing(codings: Codings, factors: Sequence[Factor]) -> Crossing:
    sizes = tuple(len(factors[index].levels) for index, _ in codings)
    width = math.prod(size - (not full) for size, (_, full) in zip(sizes, codings, strict=True))
    numbers = tuple(index for index, _ in codings)
    if width <= _WIDEST_DENSE or any(factors[at].sum_coded and not full for at, full in codings):
        matrices: list[Any] = [factors[index].coding(full) for index, full in codings]
        return Crossing(numbers, sizes, width, None, reduce(np.kron, reversed(matrices)))
    has_column = np.ones(sizes[::-1], dtype=bool)
    for axis, (index, full) in enumerate(reversed(codings)):
        if not full:
            np.moveaxis(has_column, axis, 0)[factors[index].reference] = False
    lookup = np.where(has_column.ravel(), has_column.cumsum() - 1, width)
    return Crossing(numbers, sizes, width, lookup, None)


def _suffixes(variable: Expr, width: int, factor: Factor | None, full: bool) -> list[str]:
    if factor is not None:
        reference = factor.reference
        return [f"[{label}]" for at, label in enumerate(factor.labels) if full or at != reference]
    several = isinstance(variable, Call) and variable.function in (*BASES, "matrix")
    return [f"[{index + 1}]" for index in range(width)] if several else [""]


def _require_width(terms: Terms, widths: Sequence[Sequence[int]], most: int) -> None:
    counts = [math.prod(axes) for axes in widths]
    if (total := sum(counts) + terms.intercept) > most:
        widest = max(counts)
        culprit = term_label(terms.terms[counts.index(widest)])
        detail = f", {widest:,} of them for {culprit}" if widest > 1 else ""
        raise FormulaError(
            f"The model has {total:,} columns{detail}, and the limit is {most:,}. "
            "Remove terms, or group the levels of large factors."
        )
    if not total:
        if terms.absorbed:
            raise FormulaError("The formula has only absorbed effects. Add a term before the bar.")
        raise FormulaError("The formula has no terms to estimate. Add one, or keep the intercept.")


def lay_out(specification: Specification, factors: Sequence[Factor], most: int) -> Layout:
    """Give each term its columns, as R's `model.matrix` orders them."""
    levels = tuple((factor.values, tuple(factor.value_codes.items())) for factor in factors)
    return _cached_layout(specification, levels, most)


@lru_cache(maxsize=16)
def _cached_layout(
    specification: Specification,
    levels: tuple[tuple[tuple[Level, ...], tuple[tuple[str, float], ...]], ...],
    most: int,
) -> Layout:
    terms = specification.terms
    factors = [
        Factor(variable, pl.Series(list(values)), dict(codes))
        for variable, (values, codes) in zip(specification.factors, levels, strict=True)
    ]
    factor_of = {factor.variable: factor for factor in factors}
    factor_number = {variable: index for index, variable in enumerate(factor_of)}
    numeric = {each: _numeric_columns(each) for each in terms.variables if each not in factor_of}
    fullness = _full_codings(terms, factor_of) if factors else [{}] * len(terms.terms)
    widths = [
        [
            len(numeric[each])
            if each in numeric
            else len(factor_of[each].levels) - (not full[each])
            for each in term
        ]
        for term, full in zip(terms.terms, fullness, strict=True)
    ]
    _require_width(terms, widths, most)

    names, unambiguous = [INTERCEPT] * terms.intercept, [INTERCEPT] * terms.intercept
    pieces = [Piece((), (), (0,))] * terms.intercept
    term_columns: dict[Term, range] = {(): range(1)} if terms.intercept else {}
    atoms: dict[Atom, int] = {}
    for term, full, axes in zip(terms.terms, fullness, widths, strict=True):
        start = len(names)
        suffixes = [
            _suffixes(each, width, factor_of.get(each), full.get(each, False))
            for each, width in zip(term, axes, strict=True)
        ]
        grouped: dict[tuple[int, ...], list[int]] = {}
        for backwards in product(*map(range, reversed(axes))):
            chosen = list(zip(term, suffixes, reversed(backwards), strict=True))
            key = tuple(at for each, _, at in chosen if each in numeric)
            grouped.setdefault(key, []).append(len(names))
            names.append(":".join(each.label + ends[at] for each, ends, at in chosen))
            unambiguous.append(":".join(each.text + ends[at] for each, ends, at in chosen))
        term_columns[term] = range(start, len(names))
        codings = tuple((factor_number[each], full[each]) for each in term if each in full)
        for key, columns in grouped.items():
            powers: dict[int, int] = {}
            for each, at in zip((each for each in term if each in numeric), key, strict=True):
                for atom, power in numeric[each][at].items():
                    index = atoms.setdefault(atom, len(atoms))
                    powers[index] = powers.get(index, 0) + power
            pieces.append(Piece(tuple(sorted(powers.items())), codings, tuple(columns)))

    if len(set(names)) < len(names):
        repeats = Counter(names)
        names = [name if repeats[name] == 1 else unambiguous[at] for at, name in enumerate(names)]
    crossings = {
        codings: _crossing(codings, factors)
        for codings in dict.fromkeys(piece.codings for piece in pieces)
        if codings
    }
    return Layout(
        tuple(names), term_columns, tuple(atoms), tuple(pieces), crossings, bool(terms.absorbed)
    )
