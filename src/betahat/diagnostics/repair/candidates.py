"""Which of a fit's variables can be reshaped, and the columns that each change would make."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np

from betahat.design.matrix.design import Design
from betahat.diagnostics.repair.forms import Addition, Form
from betahat.diagnostics.repair.powers import Power, ladder
from betahat.diagnostics.repair.subsample import Points, Subsample
from betahat.formula.editing import Sides
from betahat.formula.functions import BASES
from betahat.formula.parser import parse
from betahat.formula.syntax import Call, Expr, Name, unwrap
from betahat.formula.terms import Term
from betahat.inference.result import Result
from betahat.linalg.arrays import Floats, Indices
from betahat.linalg.block import Block

_MOST_RESHAPED, _MOST_CROSSED = 40, 12
_WIDEST_TERM, _WIDEST_INTERACTION, _HIGHEST_POWER = 12, 6, 3
_SPLINE_SIZES = (3, 4, 6, 9)
_ROWS_FOR_EACH_KNOT, _BINS = 8, 12

Part = tuple[Term | Addition, tuple[Power | None, ...]]
"""A term or an addition, with the power of each of its variables. It makes some columns."""


def _quantiles(ordered: Floats, groups: int) -> Floats:
    """The edges of equal groups of sorted values: `np.quantile`, without its cost for each call."""
    places = np.arange(groups + 1) * (len(ordered) - 1) / groups
    return np.interp(places, np.arange(len(ordered)), ordered)


def _natural_spline(values: Floats, knots: Floats) -> Floats:
    """The columns that, with the variable and a constant, span its natural cubic splines."""
    width = knots[-1] - knots[0]
    excess = np.maximum(values - knots[:, None], 0) / width
    cubes = excess * excess * excess
    differences = (cubes[:-1] - cubes[-1]) * width / (knots[-1] - knots[:-1, None])
    columns: Floats = differences[:-1] - differences[-1]
    return columns


@dataclass(frozen=True, eq=False)
class Candidates:
    """All that a repair may do to one formula."""

    rows: Subsample
    atoms: Mapping[Expr, int]
    """The numeric variables that may be bent or crossed, and the atom that each is."""
    responses: tuple[Power, ...]
    powers: Mapping[Expr, list[Power]]
    splined: tuple[Expr, ...]
    """The variables that a spline could replace."""
    additions: tuple[Addition, ...]
    terms: tuple[Term, ...]
    """The terms that change with the powers. All others are fixed."""
    has_constant: bool

    def parts(self, form: Form) -> list[Part]:
        """What a form has besides the fixed terms."""
        power_of = dict(form.powers).get
        return [
            *((term, tuple(map(power_of, term))) for term in self.terms),
            *((each, tuple(map(power_of, each.variables))) for each in form.additions),
        ]

    def fixed_columns(self, points: Points) -> Block:
        """The columns that every form has."""
        design = self.rows.design
        terms = (*self.terms, *design.specification.terms.endogenous)
        others = [at for term in terms for at in design.layout.term_columns[term]]
        kept = np.delete(np.arange(len(design.names)), others)
        return _columns(design, points.atoms, points, kept.tolist())

    def values(self, variable: Expr, power: Power | None, points: Points) -> Floats:
        """A numeric variable on some scale."""
        values: Floats = points.atoms[self.atoms[variable]]
        return values if power is None else power.transformation.apply(values)

    @cached_property
    def bins(self) -> Mapping[Expr, Indices]:
        """For each variable that a spline could replace, its rows cut into equal groups."""
        own = {each: self.values(each, None, self.rows.points) for each in self.splined}
        return {
            each: _quantiles(np.sort(x), _BINS)[1:-1].searchsorted(x) for each, x in own.items()
        }

    def knots(self, variable: Expr, power: Power | None, size: int) -> Floats:
        """Those that `ns` would choose."""
        return _quantiles(np.sort(self.values(variable, power, self.rows.points)), size)

    def splines(self, variable: Expr, power: Power | None) -> list[Addition]:
        """The splines of a variable for which there are enough rows and distinct values."""
        ordered = np.sort(self.values(variable, power, self.rows.points))
        distinct = 1 + np.count_nonzero(np.diff(ordered))
        return [
            Addition("spline", (variable,), size)
            for size in _SPLINE_SIZES
            if distinct > size + 1
            and len(ordered) >= _ROWS_FOR_EACH_KNOT * size
            and np.diff(_quantiles(ordered, size)).all()
        ]

    def columns(self, part: Part, points: Points) -> Floats:
        """The columns of a part at some points, one in each row."""
        what, powers = part
        if not isinstance(what, Addition):
            return self._term_columns(what, powers, points)
        if what.kind == "spline":
            values = self.values(what.variables[0], powers[0], points)
            return _natural_spline(values, self.knots(what.variables[0], powers[0], what.size))
        columns = np.ones((1, points.atoms.shape[1]))
        for variable, power in zip(what.variables, powers, strict=True):
            own = self._main_effect(variable, power, points)
            columns = (columns[:, None] * own).reshape(-1, own.shape[1])
        return math.prod([columns] * (what.size - 1), start=columns)

    def _main_effect(self, variable: Expr, power: Power | None, points: Points) -> Floats:
        """Indicators of levels, or a number. Centring keeps the digits of a year's square."""
        design = self.rows.design
        if variable not in self.atoms:
            at = design.specification.factors.index(variable)
            levels = np.arange(1, len(design.factors[at].levels))
            return np.asarray(points.codes[at] == levels[:, None], dtype=np.float64)
        centre = design.centres[self.atoms[variable]][None] * self.has_constant
        if power is not None:
            centre = power.transformation.apply(centre)
        centred: Floats = self.values(variable, power, points) - centre
        return centred[None]

    def _term_columns(self, term: Term, powers: tuple[Power | None, ...], points: Points) -> Floats:
        if len(term) == 1:
            return self.values(term[0], powers[0], points)[None]
        design, atoms = self.rows.design, list(points.atoms)
        for variable, power in zip(term, powers, strict=True):
            if power is not None:
                atoms[self.atoms[variable]] = self.values(variable, power, points)
        own = [*design.layout.term_columns[term]]
        return _columns(design.unshifted(), atoms, points, own).transposed()


def _columns(
    design: Design, atoms: Floats | list[Floats], points: Points, wanted: list[int]
) -> Block:
    size = points.atoms.shape[1]
    block = design.assemble([*atoms, np.zeros(size)], list(points.codes), None)
    return block.rearranged(np.empty((0, size)), np.array(wanted, dtype=np.intp))


def _likeliest_first(result: Result, rows: Subsample, variables: list[Expr]) -> list[Expr]:
    """In turn, those that move the fit most and those whose squares the residuals follow most."""
    if len(variables) <= _MOST_CROSSED:
        return variables
    layout = result.design.layout
    slopes = np.abs(np.nan_to_num(result.equation.padded(result.equation.estimates)))
    residuals = rows.weights * result.family.scores(rows.response, rows.linear)[0]
    values = dict(zip(layout.atoms, rows.points.atoms, strict=True))

    def strength(variable: Expr) -> float:
        own = values.get((unwrap(variable), 0))
        return float(
            slopes[layout.term_columns[variable,]].mean() * (0.5 if own is None else own.std())
        )

    def bend(variable: Expr) -> float:
        if (own := values.get((unwrap(variable), 0))) is None:
            return 0.0
        squares = np.square(own - own.mean())
        return float(abs(residuals @ (squares - squares.mean())) / (squares.std() or 1.0))

    orders = (sorted(variables, key=key, reverse=True) for key in (strength, bend))
    return [*dict.fromkeys(variable for pair in zip(*orders, strict=True) for variable in pair)]


def _additions(rows: Subsample, main: list[Expr], atoms: Mapping[Expr, int]) -> Iterator[Addition]:
    layout = rows.design.layout
    for variable, atom in atoms.items():
        alone = [piece.monomial for piece in layout.pieces if not piece.codings]
        power = 1 + max(own[0][1] for own in alone if len(own) == 1 and own[0][0] == atom)
        if power <= _HIGHEST_POWER:
            yield Addition("power", (variable,), power)
    present = {frozenset(term) for term in layout.term_columns}
    for pair in combinations(main[:_MOST_CROSSED], 2):
        width = math.prod(len(layout.term_columns[variable,]) for variable in pair)
        are_apart = not {*pair[0].columns} & {*pair[1].columns}
        if frozenset(pair) not in present and are_apart and width <= _WIDEST_INTERACTION:
            yield Addition("interaction", pair)


def _response_powers(result: Result, rows: Subsample) -> list[Power]:
    """None where an offset, instruments or a variance model tie the response to its scale."""
    design = result.design
    response, terms = design.response, design.specification.terms
    is_tied = terms.offsets or terms.endogenous or result.variance_model
    if not result.family.is_linear or is_tied or not _is_plain_number(design, response):
        return []
    assert isinstance(response, Name)
    return ladder(response, rows.response, rows.lows[-1], rows.highs[-1])


def _is_plain_number(design: Design, variable: Expr) -> bool:
    kinds = design.specification.kinds
    return isinstance(variable, Name) and kinds[variable.name] in ("number", "float32")


def candidates_for(result: Result, rows: Subsample, formula: Sides) -> Candidates:
    """Only main effects on the formula's own right side are reshaped, bent or crossed."""
    design = result.design
    specification, layout = design.specification, design.layout
    terms = specification.terms
    place = {expr: at for at, (expr, _) in enumerate(layout.atoms)}
    written = {*parse(f"~ {formula.right}").right.walk()}
    written -= {variable for term in terms.endogenous for variable in term}
    main = [
        variable
        for variable in terms.variables
        if (variable,) in layout.term_columns
        and variable in written
        and not (isinstance(variable, Call) and variable.function in BASES)
        and (variable in specification.factors or unwrap(variable) in place)
    ]
    main = _likeliest_first(result, rows, main)[:_MOST_RESHAPED]
    atoms = {each: place[unwrap(each)] for each in main if each not in specification.factors}
    has_constant = terms.has_constant or any(each in specification.factors for each in main)
    uses = Counter(name for variable in terms.variables for name in variable.columns)
    powers, splined = dict[Expr, list[Power]](), list[Expr]()
    for variable, at in atoms.items():
        own = [term for term in terms.terms if variable in term]
        if not has_constant or any(uses[name] > 1 for name in variable.columns):
            continue
        if len(own) == 1:
            splined.append(variable)
        is_narrow = all(len(layout.term_columns[term]) <= _WIDEST_TERM for term in own)
        if is_narrow and _is_plain_number(design, variable):
            assert isinstance(variable, Name)
            if steps := ladder(variable, rows.points.atoms[at], rows.lows[at], rows.highs[at]):
                powers[variable] = steps
    additions = [*_additions(rows, main, atoms), *([] if has_constant else [Addition("intercept")])]
    return Candidates(
        rows,
        atoms,
        tuple(_response_powers(result, rows)) if has_constant else (),
        powers,
        tuple(splined),
        tuple(additions),
        tuple(term for term in terms.terms if not powers.keys().isdisjoint(term)),
        has_constant,
    )
