"""Columns that a model may lack: powers and logs of each predictor, and products of two."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, product
from typing import Literal, NamedTuple

import numpy as np

from betahat.design.matrix.layout import INTERCEPT
from betahat.design.sample import Rows, Sample
from betahat.diagnostics.reference import Reference
from betahat.formula.syntax import Call, Expr, Name
from betahat.linalg.arrays import Floats
from betahat.models.equation import Equation

_MOST_PREDICTORS = 100
_HIGHEST_POWER = 7
# Products get as many columns as this many multiplications allow, within the bounds below.
_WORK = 4e9
_FEWEST_PRODUCTS, _MOST_PRODUCTS = 60, 450
_WIDEST_PRODUCT = 100


class Ingredient(NamedTuple):
    """The fitted values, an atom less `centre` over `unit`, its log or root, or a level's dummy."""

    kind: Literal["fitted", "atom", "log", "root", "level"]
    place: int = 0
    centre: float = 0.0
    unit: float = 1.0
    level: int = 0


Product = tuple[Ingredient, ...]


@dataclass(frozen=True)
class Predictor:
    """A numeric variable or a factor of the formula."""

    expr: Expr
    ingredients: tuple[Ingredient, ...]
    powers: frozenset[int] = frozenset()
    """The powers of it that the model has; none for a factor."""

    @property
    def name(self) -> str:
        """As a formula writes it."""
        return self.expr.text


@dataclass(frozen=True, eq=False)
class Candidate:
    """Columns that are tested together."""

    test: str
    name: str
    """The predictor or the interaction."""
    term: str
    """What a formula would add."""
    products: tuple[Product, ...]


def values_of(reference: Reference, products: Sequence[Product], rows: Rows) -> Floats:
    """A row of values for each product."""
    design, frame = reference.equation.design, rows.frame
    needed = {each for factors in products for each in factors}
    atoms = design.atoms(frame, with_response=False)
    codes = design.codes(frame) if any(each.kind == "level" for each in needed) else []

    def single(each: Ingredient) -> Floats:
        if each.kind == "level":
            return np.asarray(codes[each.place] == each.level, dtype=np.float64)
        raw = reference.fitted(rows) if each.kind == "fitted" else atoms[each.place]
        scaled = np.subtract(raw, each.centre, dtype=np.float64)
        scaled *= 1 / each.unit
        if each.kind == "root":
            return np.sqrt(scaled)
        return np.log(scaled) if each.kind == "log" else scaled

    singles, result = {each: single(each) for each in needed}, np.empty((len(products), frame.size))
    with np.errstate(over="ignore", invalid="ignore"):
        for out, factors in zip(result, products, strict=True):
            if len(factors) < 2:
                out[:] = singles[factors[0]] if factors else 1.0
                continue
            np.multiply(singles[factors[0]], singles[factors[1]], out=out)
            for each in factors[2:]:
                out *= singles[each]
    return result


def _standard(values: Floats, centred: bool) -> tuple[float, float]:
    """A centre and a unit that keep powers in range. What the powers span ignores both."""
    if not len(values):
        return 0.0, 1.0
    values = np.asarray(values, dtype=np.float64)
    centre = float(values.mean()) if centred else 0.0
    reach = float(np.abs(values - centre).max())
    return centre, reach if reach > 1e-13 * abs(centre) else abs(centre) or 1.0


def predictors_of(equation: Equation, sample: Sample) -> tuple[Ingredient, list[Predictor]]:
    """The fitted values, and the predictors from the strongest to the weakest."""
    design, layout = equation.design, equation.design.layout
    centred = design.intercept or bool(design.factors) or equation.absorbed is not None
    coef = np.abs(np.nan_to_num(equation.padded(equation.estimates)))
    powers: dict[int, set[int]] = {}
    sizes: dict[int, float] = {}
    for piece in layout.pieces:
        for atom, power in piece.monomial:
            own = powers.setdefault(atom, set())
            if len(piece.monomial) == 1:
                own.add(power)
            sizes[atom] = max(sizes.get(atom, 0.0), coef[piece.columns[0]])

    def scales(head: Rows) -> list[tuple[float, float]]:
        atoms = design.atoms(head.frame, with_response=False)[:-1]
        fitted = equation.x(head.frame).times(equation.coef)
        return [_standard(values, centred) for values in (*atoms, fitted)]

    *standards, fitted = sample.on_head(scales)
    numeric = []
    for atom in sorted(powers, key=lambda atom: -sizes[atom] * standards[atom][1]):
        (expr, column), has = layout.atoms[atom], frozenset(powers[atom])
        if column:
            continue
        if isinstance(expr, Call) and expr.function == "poly":
            degree = sum(other == expr for other, _ in layout.atoms)
            expr, has = expr.operands[0], frozenset(range(1, degree + 1))
        elif isinstance(expr, Call) and (expr, 1) in layout.atoms:
            continue
        numeric.append(Predictor(expr, (Ingredient("atom", atom, *standards[atom]),), has))
    factors = [
        Predictor(
            factor.variable,
            tuple(Ingredient("level", at, level=level) for level in range(1, len(factor.levels))),
        )
        for at, factor in enumerate(design.factors)
    ]
    # A variable is endogenous if only endogenous terms use it.
    terms = design.specification.terms
    exogenous = {
        name
        for term in terms.terms
        if term not in terms.endogenous
        for each in term
        for name in each.columns
    }
    usable = [
        each
        for each in numeric[:_MOST_PREDICTORS] + factors
        if exogenous.issuperset(each.expr.columns)
    ]
    return Ingredient("fitted", 0, *fitted), usable


def _curves(predictor: Predictor, span: tuple[float, float] | None) -> Iterator[Candidate]:
    (atom,), name = predictor.ingredients, predictor.name
    highest = max(predictor.powers, default=1)
    for top in range(highest + 1, min(highest + 2, _HIGHEST_POWER) + 1):
        lacking = [power for power in range(1, top + 1) if power not in predictor.powers]
        term = " + ".join(f"I({name}^{power})" if power > 1 else name for power in lacking)
        yield Candidate("curvature", name, term, tuple((atom,) * power for power in lacking))
    # Powers of a long-tailed predictor rest on its few largest rows, and its log does not.
    if span is not None and span[0] >= 0 and span[1] > 10 * span[0]:
        shift = 0.0 if span[0] else min(1.0, float(f"{span[1] / 100:.0e}"))
        term = f"log({name} + {shift:g})" if shift else f"log({name})"
        yield Candidate(
            "curvature", name, term, ((Ingredient("log", atom.place, -shift, span[1]),),)
        )


def roots_beside_logs(candidates: Sequence[Candidate]) -> Iterator[Candidate]:
    """For weighted rows, where a log rests on the smallest few and a square on the largest."""
    for each in candidates:
        first = next(iter(each.products[0]), None)
        if first is not None and first.kind == "log":
            root = first._replace(kind="root", centre=0.0)
            yield Candidate("curvature", each.name, f"sqrt({each.name})", ((root,),))


def _room_for_interactions(nobs: int) -> float:
    return min(max(math.sqrt(_WORK / nobs), _FEWEST_PRODUCTS), _MOST_PRODUCTS)


def most_columns(sample: Sample) -> int:
    """About how many columns the candidates can have, with three for each curve."""
    curves = 3 * min(len(sample.design.layout.atoms), _MOST_PREDICTORS)
    return curves + int(_room_for_interactions(sample.counted.used))


def _interactions(
    equation: Equation, predictors: Sequence[Predictor], nobs: int
) -> Iterator[Candidate]:
    room = _room_for_interactions(nobs)
    order = [
        name for each in equation.design.specification.terms.variables for name in each.columns
    ]
    places = {name: at for at, name in reversed([*enumerate(order)])}
    # Pairs of strong predictors come first, and pairs with many columns last.
    pairs = sorted(
        combinations(range(len(predictors)), 2),
        key=lambda pair: (
            len(predictors[pair[0]].ingredients) * len(predictors[pair[1]].ingredients) > 12,
            sum(at for at in pair if predictors[at].powers),
        ),
    )
    for pair in pairs:
        first, second = (predictors[at] for at in pair)
        width = len(first.ingredients) * len(second.ingredients)
        if set(first.expr.columns) & set(second.expr.columns) or not 0 < width <= min(
            room, _WIDEST_PRODUCT
        ):
            continue
        room -= width
        both = sorted((first, second), key=lambda each: [places[n] for n in each.expr.columns])
        name = ":".join(map(_as_variable, both))
        products = tuple(product(first.ingredients, second.ingredients))
        yield Candidate("interaction", name, name, products)


def _as_variable(predictor: Predictor) -> str:
    return predictor.name if isinstance(predictor.expr, Name | Call) else f"I({predictor.name})"


def candidates_of(
    equation: Equation, sample: Sample, fitted: Ingredient, predictors: Sequence[Predictor]
) -> list[Candidate]:
    """RESET's powers of the fitted values, then a curve in each predictor, then interactions."""
    name = "reset" if equation.family.is_linear else "link_test"
    found = [Candidate(name, "", "", ((fitted,) * 2, (fitted,) * 3))]
    if not equation.design.intercept and equation.absorbed is None:
        found.append(Candidate("curvature", INTERCEPT, "1", ((),)))
    for predictor in predictors:
        expr = predictor.expr
        if predictor.powers and isinstance(expr, Name | Call):
            is_plain = isinstance(expr, Name) and (expr, 0) in equation.design.layout.atoms
            span = sample.counted.ranges.get(expr.name) if isinstance(expr, Name) else None
            found += _curves(predictor, span if is_plain else None)
    return [*found, *_interactions(equation, predictors, sample.counted.used)]
