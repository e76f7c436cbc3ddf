"""One group of a stack as an ordinary fit, made without its rows."""

from dataclasses import replace

import numpy as np

from betahat.design.frame import Tally
from betahat.design.matrix.design import Design
from betahat.design.matrix.layout import lay_out
from betahat.design.matrix.shifting import shifting_of
from betahat.inference.covariance.matrix import Covariance
from betahat.inference.covariance.sandwich import implied_covariance
from betahat.inference.groupwise.stack import NEGLIGIBLE, Stack
from betahat.inference.result import Result
from betahat.linalg.arrays import Floats, Indices
from betahat.linalg.basis import Basis
from betahat.linalg.block import Block
from betahat.models.equation import Equation
from betahat.models.families.gaussian import GAUSSIAN
from betahat.models.linear.grouped import GroupedEstimate
from betahat.models.linear.least_squares import LinearEstimate
from betahat.models.linear.references import main_effects
from betahat.models.options import Options
from betahat.models.registration import Model


def _without_levels(design: Design, absent: set[str]) -> Design:
    """The design less the levels whose columns are `absent`, so that they count as unseen."""
    factors = []
    for factor in design.factors:
        name = factor.variable.label
        present = [f"{name}[{label}]" not in absent for label in factor.labels]
        factors.append(replace(factor, levels=factor.levels.filter(present)))
    layout = lay_out(design.specification, factors, len(design.names) + 1)
    if len(layout.pieces) != len(design.layout.pieces):
        return design
    shifted = [
        {atom for atom, _, is_shifted in each if is_shifted}
        for each in design.shifting.factorisations
    ]
    shifting = shifting_of(layout, shifted)
    return replace(design, factors=tuple(factors), layout=layout, shifting=shifting)


def _aliases(dependences: Floats, kept: Indices) -> Floats:
    """Solve combinations of the user's columns that are zero, one a column, for those not kept."""
    dropped = np.delete(dependences, kept, axis=0)
    aliases = -np.linalg.solve(dropped.T, dependences[kept].T)
    is_rounding = np.abs(aliases) < 1e-9 * np.abs(aliases).max(axis=1, keepdims=True)
    return np.where(is_rounding, 0.0, aliases)


def _equation(estimate: GroupedEstimate, group: int) -> Equation:
    """The basis is the group's own orthonormal one, however far its rows lie from the others'."""
    shared, usable = estimate.design, estimate.usable[:, group]
    dependences = estimate.dependences[..., group]
    absent = {shared.names[at] for at in np.flatnonzero(estimate.absent[:, group])}
    for number, dummies in main_effects(shared).items():
        if estimate.reference[dummies, group].any():
            factor = shared.factors[number]
            absent.add(f"{factor.variable.label}[{factor.labels[0]}]")
    design = _without_levels(shared, absent) if absent else shared
    size = len(design.names)

    # Takes values for the shared columns to the group's own.
    picks = np.equal.outer(np.array(design.names), np.array(shared.names)).astype(np.float64)
    kept = np.flatnonzero(picks @ usable)
    root = picks @ estimate.root[..., group][:, usable]
    undo = design.shifts.undo(np.eye(size + 1))[:-1]
    own = picks @ np.triu(dependences, 1) @ picks.T + np.eye(size)
    return Equation(
        design=design,
        family=GAUSSIAN,
        basis=Basis(
            np.append(size + 1 + np.arange(len(kept)), size), np.pad(root.T, ((0, 0), (0, 1)))
        ),
        coef=estimate.sequential_roots[usable, group],
        kept=kept,
        estimates=(undo @ np.append(picks @ estimate.coef[:, group], -1))[kept],
        to_terms=(undo[:, :-1] @ root)[kept],
        aliases=_aliases(undo[:, :-1] @ np.delete(own, kept, axis=1), kept),
    )


def _covariance(stack: Stack, group: int, estimate: LinearEstimate) -> Covariance:
    if stack.meat is None:
        return implied_covariance(estimate)
    usable, unknowable = np.ix_(*[stack.estimate.usable[:, group]] * 2), None
    if stack.exact is not None and stack.exact[..., group].any():
        unknowable = stack.exact[..., group][usable] - NEGLIGIBLE * estimate.bread
    meat, description = stack.meat[..., group][usable], f"heteroscedasticity-robust ({stack.kind})"
    covariance = Covariance(
        stack.kind, description, meat, np.empty(0), estimate.test_df, unknowable=unknowable
    )
    errors = covariance.standard_errors(Block(estimate.equation.term_rows.T))
    return replace(covariance, term_errors=errors)


def unstacked(
    stack: Stack, group: int, model: Model, options: Options, notes: tuple[str, ...]
) -> Result:
    """A group's result. The group must have a fit in the stack."""
    shared, measures = stack.estimate, stack.measures
    equation, used = _equation(shared, group), int(shared.used[group])
    ranges = {
        name: (float(low[group]), float(high[group]))
        for name, (low, high) in measures.ranges.items()
    }
    log_weights, rows = float(shared.log_weights[group]), equation.term_rows
    estimate = LinearEstimate(
        equation=equation,
        tally=Tally(used, used, int(shared.nobs[group]), {}, 0, log_weights, ranges),
        deviance=float(shared.rss[group]),
        bread=np.eye(equation.rank),
        unscaled_variances=np.square(rows).sum(axis=1),
        sequential_roots=equation.coef,
    )
    factor = {}
    if measures.smearing is not None:
        factor["smearing factor"] = float(measures.smearing[group])
    return Result(
        model=model,
        options=options,
        estimate=estimate,
        covariance=_covariance(stack, group, estimate),
        notes=notes,
        warnings=tuple(estimate.warnings()),
        variance_model=None,
        validation=None,
        settings={},
        remembered=factor | stack.remembered.get(group, {}),
    )
