"""Two-stage least squares, as two uses of the least-squares solver on one joint block.

The joint block holds the design's columns, then the excluded instruments, then the response. Any
absorbed effects are taken out of all of it at once.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from betahat.design.matrix.design import Design
from betahat.design.sample import Rows, Sample
from betahat.errors import FitError, counted, listing
from betahat.linalg.arrays import Floats, Indices
from betahat.linalg.basis import Shifts
from betahat.linalg.block import Block, times
from betahat.linalg.columns import Extra
from betahat.linalg.elimination import eliminate, least_eigenvalue, upper_root
from betahat.linalg.extended import Extended
from betahat.linalg.least_squares.solver import Problem
from betahat.models.absorbed.absorbing import absorb
from betahat.models.absorbed.effects import Projection
from betahat.models.absorbed.linear import require_variation
from betahat.models.equation import Equation
from betahat.models.families.gaussian import GAUSSIAN
from betahat.models.instruments.estimate import TwoStageEstimate
from betahat.models.linear.least_squares import least_squares_from, solved
from betahat.models.protocol import FirstStage

# A column whose projection adds less than this share of its norm has no instrument.
_UNEXPLAINED = 1e-11
# The products of combined columns follow from the Gram matrix, and lose the square of the factor
# by which the columns cancel. Beyond these factors the rows are read again: the first for products
# that will be solved with, and the second for those that are only reported.
_CANCELLING_IF_SOLVED, _CANCELLING_IF_REPORTED = 4, 100
_WELL_CONDITIONED = 1e-3


@dataclass(frozen=True, eq=False)
class _Places:
    """Where each kind of column is in the joint block."""

    exogenous: Indices
    endogenous: Indices
    instruments: Indices

    @property
    def structural(self) -> Indices:
        """The design's columns and the response."""
        width = len(self.exogenous) + len(self.endogenous)
        return np.append(np.arange(width), width + len(self.instruments))


def _picked(columns: Indices, rows: Rows, extra: Extra = ()) -> Rows:
    """The rows with these columns, from their own and then the `extra` ones."""
    block = rows.xy.rearranged(extra, columns)
    if rows.xy.low is not None:
        cells = tuple(
            replace(part, low=None if part.values is None else 0 * part.values)
            for part in block.cells
        )
        block = replace(block, cells=cells, low=np.zeros(block.dense.shape))
    return replace(rows, xy=block)


def _with_instruments(design: Design, excluded: Indices, rows: Rows) -> Rows:
    block = design.block(rows.frame, with_response=False)
    is_dense = not block.cells and block.order is None
    instruments = (
        block.columns.picked(excluded) if is_dense else block.times(np.eye(block.width)[excluded])
    )
    last = rows.xy.width - 1
    return _picked(np.r_[:last, last + 1 : last + 1 + len(excluded), last], rows, instruments)


def _with_fitted_endogenous(places: _Places, fitted: Floats, rows: Rows) -> Rows:
    columns = places.structural
    columns[places.endogenous] = rows.xy.width + np.arange(len(fitted))
    return _picked(columns, rows, rows.xy.times(fitted))


def _with_first_stage(places: _Places, combinations: Floats, rows: Rows) -> Rows:
    return replace(_picked(places.structural, rows), auxiliary=rows.xy.times(combinations))


def _products(gram: Floats, combinations: Floats, most_cancelling: float) -> Floats | None:
    """The Gram matrix of some combinations of the columns, unless they cancel too much."""
    products = combinations @ gram @ combinations.T
    uncancelled = np.abs(combinations) @ np.sqrt(gram.diagonal())
    is_accurate = np.square(uncancelled / most_cancelling) <= products.diagonal()
    return (products + products.T) / 2 if is_accurate.all() else None


def _orthonormal_instruments(
    joint: Sample, gram: Floats, places: _Places, noise: Floats
) -> tuple[Floats, Indices]:
    """Orthonormal combinations that span the exogenous terms, then the instruments; and places."""
    chosen = np.r_[places.exogenous, places.instruments, len(gram) - 1]
    unshifted = Shifts(np.empty(0, np.intp), Extended.of(np.empty((0, len(chosen)))))
    problem = Problem(
        gram[chosen[:, None], chosen],
        joint.counted.used,
        unshifted,
        noise[chosen],
        np.ones(len(chosen)),
    )
    solution = solved(joint.transformed(partial(_picked, chosen)), problem)
    in_joint = solution.basis.apply(Block(np.eye(len(gram))[chosen])).transposed()[:-1]
    return upper_root(solution.inverse).T @ in_joint, chosen[solution.kept]


def _require_instruments(
    endogenous: list[str], instruments: list[str], unusable: list[str]
) -> None:
    if len(instruments) < len(endogenous):
        lost = f" The other terms or effects determine {listing(unusable)}." if unusable else ""
        raise FitError(
            f"The model is not identified: it has {counted(len(endogenous), 'endogenous column')} "
            f"({listing(endogenous)}) but {counted(len(instruments), 'instrument')}.{lost} Give at "
            'least one instrument for each, as in "y ~ x | e1 + e2 ~ z1 + z2".'
        )


def _rank(gram: Floats, noise: Floats) -> int:
    floors = np.maximum(1e-13 * gram.diagonal(), noise * noise)
    return int(np.count_nonzero(eliminate(gram, floors)[1] > floors))


def fit_two_stage(sample: Sample, of_instruments: Design) -> tuple[TwoStageEstimate, Sample]:
    """`of_instruments` is the design of the exogenous terms and the instruments."""
    design, terms = sample.design, sample.design.specification.terms
    columns, width = design.layout.term_columns, len(design.names)
    endogenous = np.array(
        [at for term in terms.terms if term in terms.endogenous for at in columns[term]]
    )
    excluded = np.array(
        [
            at
            for term, own in of_instruments.layout.term_columns.items()
            if term not in columns
            for at in own
        ],
        dtype=np.intp,
    )
    places = _Places(
        np.delete(np.arange(width), endogenous), endogenous, width + np.arange(len(excluded))
    )
    joint = sample.transformed(partial(_with_instruments, of_instruments, excluded))
    rounding = np.insert(design.rounding, width, of_instruments.rounding[excluded])
    absorption = absorb(joint, rounding) if terms.absorbed else None
    if absorption is not None:
        require_variation(absorption, list(design.names))
    gram, joint = (joint if absorption is None else absorption).measured()
    norms = np.sqrt(gram.diagonal())
    noise = (
        1e-14 * norms + rounding * norms[0] * design.intercept
        if absorption is None
        else absorption.noise
    )

    orthonormal, usable = _orthonormal_instruments(joint, gram, places, noise)
    names = [*design.names, *(of_instruments.names[at] for at in excluded)]
    instruments = [names[at] for at in usable if at >= width]
    unusable = [name for name in names[width:] if name not in instruments]
    _require_instruments([names[at] for at in endogenous], instruments, unusable)
    coordinates = orthonormal @ gram[:, endogenous]
    fitted = coordinates.T @ orthonormal
    second_noise = noise.copy()
    second_noise[endogenous] += _UNEXPLAINED * norms[endogenous]
    second = joint.transformed(partial(_with_fitted_endogenous, places, fitted))
    structural = np.eye(len(gram))[places.structural]
    with_fitted = structural.copy()
    with_fitted[endogenous] = fitted
    second_gram = _products(gram, with_fitted, _CANCELLING_IF_SOLVED)
    if second_gram is None or least_eigenvalue(second_gram) < _WELL_CONDITIONED:
        second_gram, second = second.measured()
    solution, _ = least_squares_from(second_gram, second, second_noise[places.structural])
    if len(solution.kept) < _rank(gram[:width, :width], noise[:width]):
        raise FitError(
            f"The model is not identified: {listing(instruments)} cannot move "
            f"{listing(names[at] for at in endogenous)} apart from the other terms. Find "
            "instruments that predict each endogenous term in its own way."
        )
    if lost := np.setdiff1d(endogenous, solution.kept).tolist():
        raise FitError(
            f"{listing(names[at] for at in lost)} is endogenous, but other terms or the absorbed "
            "effects determine it, so it has no estimate. Remove it or them."
        )

    count = len(instruments)
    combinations = np.vstack([orthonormal[-count:], np.eye(len(gram))[endogenous] - fitted])
    final = joint.transformed(partial(_with_first_stage, places, combinations))
    final = final.remembering(gram[np.ix_(places.structural, places.structural)])
    final = final.with_basis(solution.basis)
    equation = Equation.of(design, solution, GAUSSIAN)
    if absorption is not None:
        effects = [own[places.structural] for own in absorption.projection.effects]
        projection = Projection(absorption.projection.factors, effects)
        equation = replace(
            equation, absorbed=absorption.effects([own[-1] for own in effects], projection)
        )

    def work(rows: Rows) -> Floats:
        assert rows.auxiliary is not None
        columns = np.vstack([rows.auxiliary, equation.residuals(rows)])
        return np.asarray(np.dot(times(columns[count:], rows.weights), columns.T))

    in_basis = solution.basis.apply(Block(np.eye(width + 1))).transposed()
    residual = (in_basis[-1] - equation.coef @ in_basis[:-1]) @ structural
    known = _products(gram, np.vstack([combinations, residual]), _CANCELLING_IF_REPORTED)
    products: Floats = (
        final.reduce(work, extra_width=2 * len(combinations)) if known is None else known[count:]
    )
    error_coef, residual_products = products[-1, :count], products[:, count:].copy()
    residual_products[-1, -1] -= error_coef @ error_coef
    absorbed_rank = 0 if equation.absorbed is None else equation.absorbed.rank
    first_stage = FirstStage(
        endogenous=tuple(names[at] for at in endogenous),
        instruments=tuple(instruments),
        coef=coordinates[-count:],
        error_coef=error_coef,
        residual_products=residual_products,
        df_residual=final.counted.nobs - len(usable) - absorbed_rank,
    )
    about_mean = gram[0, -1] ** 2 / gram[0, 0] if design.intercept else 0.0
    estimate = TwoStageEstimate(
        equation=equation,
        tally=final.counted,
        deviance=float(products[-1, -1]),
        bread=solution.inverse,
        unscaled_variances=solution.variances,
        total_ss=float(gram[-1, -1] - about_mean),
        in_basis=in_basis[:-1, endogenous],
        first_stage=first_stage,
    )
    if unusable:
        warning = f"As an instrument, {listing(unusable)} adds nothing to the other columns."
        final = replace(final, warnings=(*final.warnings, warning))
    return estimate, final
