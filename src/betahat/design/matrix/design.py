"""A learnt design, which turns the rows of any batch into a numeric block."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby
from typing import Any

import numpy as np

from betahat.design.filling import Filling
from betahat.design.frame import Frame
from betahat.design.matrix.layout import Crossing, Layout, Piece
from betahat.design.matrix.shifting import FLOAT32_EPSILON, Factorisation, Shifting
from betahat.design.variables.expressions import Constants, evaluate, evaluate_columns
from betahat.design.variables.factors import Factor
from betahat.design.variables.specification import Specification
from betahat.formula.syntax import Expr, Name
from betahat.linalg.arrays import EPSILON, Floats, Indices, Mask
from betahat.linalg.basis import Shifts
from betahat.linalg.block import Block, Cells
from betahat.linalg.columns import ones
from betahat.linalg.extended import exact_sum
from betahat.linalg.kernels.loops import NUMPY_LOOPS, Loops
from betahat.records import changed, record

Lift = Callable[[int, Floats, float], Any]
"""Makes a shifted atom into a number of two parts, `high` and `low`, that can multiply."""


def _exactly(_: int, values: Floats, centre: float) -> Any:
    return exact_sum(values, -centre)


@record
class Design:
    """Everything learnt from the data, frozen so that new rows are coded the same way."""

    specification: Specification
    constants: Constants
    factors: tuple[Factor, ...]
    layout: Layout
    shifting: Shifting
    """Which atoms are shifted in which columns."""
    centres: Floats
    """The shift of each atom, then of the response: a typical value, not an exact mean."""
    event: Factor | None = None
    """For a binary response: its two levels, the event second."""
    filling: Filling | None = None

    @property
    def names(self) -> tuple[str, ...]:
        """The name of each column."""
        return self.layout.names

    @property
    def intercept(self) -> bool:
        """Whether the first column is the intercept."""
        return self.specification.terms.intercept

    @property
    def response(self) -> Expr:
        """The left side of the formula."""
        assert self.specification.terms.response is not None
        return self.specification.terms.response

    @property
    def shifts(self) -> Shifts:
        """The change from the block's columns to the user's."""
        return self.shifting.shifts(self.centres)

    @property
    def response_shift(self) -> float:
        """What was subtracted from the response."""
        return float(self.centres[-1]) if self.shifting.factorisations[-1][0][2] else 0.0

    @property
    def dense_width(self) -> int:
        """How many columns a block writes out."""
        return _storage(self.shifting, self.layout)[0]

    @property
    def is_plain(self) -> bool:
        """Whether each column but the intercept is a column of the data."""
        steps = _steps(self.shifting, True)
        others = [step for step in steps if not isinstance(step, _Run)]
        is_computed = any(piece.codings or factorisation for piece, factorisation in others)
        return not is_computed and not self.layout.origins[1]

    def centred_at(self, centres: Floats) -> "Design":
        """The same columns, with these shifts."""
        return changed(self, centres=centres)

    def unshifted(self) -> "Design":
        """The design whose blocks hold the user's own columns."""
        return self.centred_at(np.zeros(len(self.centres)))

    def noise(self, norms: Floats) -> Floats:
        """The rounding error that the data carries into columns with these norms."""
        kinds = self.specification.kinds
        coarse = frozenset(
            index
            for index, (expr, _) in enumerate(
                self.layout.atoms if "float32" in kinds.values() else ()
            )
            if isinstance(expr, Name) and kinds[expr.name] == "float32"
        )
        return self.shifting.noise(self.centres, coarse, norms)

    @property
    def rounding(self) -> Floats:
        """The rounding error in one row of each column, from its variable's distance to zero."""
        kinds, errors = self.specification.kinds, np.zeros(len(self.names) + 1)
        is_coarse = [
            any(kinds[name] == "float32" for name in expr.columns) for expr, _ in self.layout.atoms
        ]
        units = np.where([*is_coarse, False], FLOAT32_EPSILON, EPSILON) * np.abs(self.centres)
        for piece in self.shifting.pieces:
            if len(piece.monomial) == 1 == piece.monomial[0][1] and not piece.codings:
                errors[piece.columns[0]] = units[piece.monomial[0][0]]
        return errors

    def offset(self, frame: Frame) -> Floats | None:
        """The sum of the formula's offsets."""
        values = [
            evaluate(expr, frame, self.constants) for expr in self.specification.terms.offsets
        ]
        return sum(values[1:], values[0]) if values else None

    def remaining_offset(self, frame: Frame) -> Floats | None:
        """The offset, unless a block's response has had it taken away already."""
        return None if self.specification.coding == "shifted" else self.offset(frame)

    def atoms(self, frame: Frame, with_response: bool = True) -> list[Any]:
        """The values of each atom, then of the response in its coding."""
        return self._atoms(frame, frame.numbers, with_response)

    def _atoms(self, frame: Frame, numbers: Mapping[str, Any], with_response: bool) -> list[Any]:
        names, computed = self.layout.origins
        values: list[Any] = list(map(numbers.get, names))
        columns: dict[Expr, list[Floats]] = {}
        for at in computed:
            expr, index = self.layout.atoms[at]
            if expr not in columns:
                columns[expr] = evaluate_columns(expr, frame, self.constants)
            values[at] = columns[expr][index]
        if not with_response or self.specification.terms.response is None:
            return [*values, np.zeros(frame.size)]
        if self.event is not None:
            return [*values, self.event.codes(frame, self.constants)]
        (response,) = (
            [numbers[self.response.name]]
            if isinstance(self.response, Name)
            else evaluate_columns(self.response, frame, self.constants)
        )
        offset = self.offset(frame) if self.specification.coding == "shifted" else None
        return [*values, response if offset is None else np.subtract(response, offset)]

    def codes(self, frame: Frame) -> list[Indices]:
        """Each factor's codes."""
        return [factor.codes(frame, self.constants) for factor in self.factors]

    def block(self, frame: Frame, with_response: bool = True, precise: bool = False) -> Block:
        """The shifted columns, then the shifted response. `precise` keeps rounding errors."""
        lift = _exactly if precise else None
        atoms = self._atoms(frame, frame.stored, with_response)
        return self.assemble(atoms, self.codes(frame), lift, frame.loops)

    def assemble(
        self,
        atoms: Sequence[Any],
        codes: Sequence[Indices],
        lift: Lift | None,
        loops: Loops = NUMPY_LOOPS,
    ) -> Block:
        """The block for given values of the atoms and codes of the factors."""
        shifting, size = self.shifting, len(atoms[-1])
        width, order = _storage(shifting, self.layout)
        sources: list[Any] = []
        shifts, low = np.zeros(width), None if lift is None else np.zeros((width, size))
        monomials, parts = _Monomials(atoms, self.centres, lift), []
        for step in _steps(shifting, lift is None):
            row = len(sources)
            if isinstance(step, _Run):
                shifts[row : row + len(step.atoms)] = self.centres[step.atoms] * step.shifted
                sources += map(atoms.__getitem__, step.atoms.tolist())
                continue
            piece, factorisation = step
            values, errors = monomials.product(factorisation)
            contrasts: Any = 1.0
            if piece.codings:
                crossing = self.layout.crossings[piece.codings]
                cells = _cells(crossing, codes)
                if crossing.lookup is not None:
                    if (reference := crossing.reference) is None:
                        cells, reference = loops.look_up(crossing.lookup, 0, cells), -1
                    parts.append(Cells(cells, crossing.width + 1, values, None, errors, reference))
                    continue
                assert crossing.contrast is not None
                if not crossing.dense:
                    count = len(crossing.contrast)
                    parts.append(Cells(cells, count, values, crossing.contrast, errors))
                    continue
                contrasts = crossing.contrast.T.take(cells, axis=1)
                sources += [*(contrasts if values is None else contrasts * values)]
            else:
                sources.append(ones(size) if values is None else values)
            if low is not None and errors is not None:
                low[row : len(sources)] = contrasts * errors
        return Block(loops.columns(sources, shifts, size), tuple(parts), order, low)


@dataclass(frozen=True, eq=False, slots=True)
class _Run:
    """Neighbouring columns, each of which is just an atom."""

    atoms: Indices
    shifted: Mask


@lru_cache(maxsize=16)
def _steps(shifting: Shifting, in_runs: bool) -> list[_Run | tuple[Piece, Factorisation]]:
    """The pieces of a block, with those that need no multiplication joined if `in_runs`."""

    def is_atom(step: tuple[Piece, Factorisation]) -> bool:
        return in_runs and not step[0].codings and len(step[1]) == 1 == step[1][0][1]

    steps: list[_Run | tuple[Piece, Factorisation]] = []
    for joined, some in groupby(
        zip(shifting.pieces, shifting.factorisations, strict=True), is_atom
    ):
        if joined:
            atoms, _, shifted = np.array([factorisation[0] for _, factorisation in some]).T
            steps.append(_Run(atoms, shifted > 0))
        else:
            steps += some
    return steps


@lru_cache(maxsize=16)
def _storage(shifting: Shifting, layout: Layout) -> tuple[int, Indices | None]:
    """The number of dense columns, and where a block stores each column."""
    coded, dense = list[int](), list[int]()
    for piece in shifting.pieces:
        is_dense = not piece.codings or layout.crossings[piece.codings].dense
        (dense if is_dense else coded).extend(piece.columns)
    in_order = not coded and dense == sorted(dense)
    return len(dense), None if in_order else np.argsort(coded + dense)


def _cells(crossing: Crossing, codes: Sequence[Indices]) -> Indices:
    cells = codes[crossing.factors[-1]]
    for factor, size in zip(crossing.factors[-2::-1], crossing.sizes[-2::-1], strict=True):
        cells = cells * size + codes[factor]
    return cells


class _Monomials:
    """Products of powers of atoms, sharing the powers."""

    def __init__(self, atoms: Sequence[Any], centres: Floats, lift: Lift | None) -> None:
        self.atoms, self.centres, self.lift = atoms, centres, lift
        self.powers: dict[tuple[int, bool], list[Any]] = {}

    def power(self, atom: int, power: int, shifted: bool) -> Any:
        if (atom, shifted) not in self.powers:
            values = np.asarray(self.atoms[atom], dtype=np.float64)
            centre = self.centres[atom] if shifted else 0.0
            first = values - centre if self.lift is None else self.lift(atom, values, centre)
            self.powers[atom, shifted] = [first]
        known = self.powers[atom, shifted]
        while len(known) < power:
            known.append(known[-1] * known[0])
        return known[power - 1]

    def product(self, factorisation: Factorisation) -> tuple[Floats | None, Floats | None]:
        """The values, and their second part if lifted. None stands for all ones."""
        result = None
        for triple in factorisation:
            result = self.power(*triple) if result is None else result * self.power(*triple)
        return (result, None) if result is None or self.lift is None else (result.high, result.low)
