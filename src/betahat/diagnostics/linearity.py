"""Ramsey's RESET: do the square and cube of the fitted values explain the residuals?

For other families, the same regression with the model's own weights is the score test of
those two terms, known as the link test.
"""

import math

import numpy as np

from betahat.design.matrix.design import Design
from betahat.design.sample import Rows, Sample
from betahat.diagnostics.auxiliary import extended, regressor_count, regressors, sequential
from betahat.diagnostics.findings import Finding, judge
from betahat.diagnostics.sharing import Checking
from betahat.formula.functions import BASES
from betahat.formula.syntax import Call, Name
from betahat.inference.distributions import chi_squared_upper_tail, f_upper_tail
from betahat.inference.result import Result
from betahat.linalg.arrays import Floats
from betahat.linalg.block import times

# The share of the residual variance that the curvature must explain to matter.
MATTERS_FROM = 0.005
_MOST_CANDIDATES = 30


def _next_powers(design: Design) -> dict[int, int]:
    """For each atom that is a term by itself, the lowest power that the model lacks."""
    highest: dict[int, int] = {}
    for piece in design.layout.pieces:
        if len(piece.monomial) == 1 and not piece.codings:
            ((atom, power),) = piece.monomial
            expr = design.layout.atoms[atom][0]
            if isinstance(expr, Name | Call) and getattr(expr, "function", "") not in BASES:
                highest[atom] = max(highest.get(atom, 0), power)
    return {
        atom: power + 1 for atom, power in list(highest.items())[:_MOST_CANDIDATES] if power < 6
    }


def reset(result: Result, sample: Sample) -> Checking:
    """The test, with the one further power of a predictor that would help most."""
    equation, design = result.equation, result.design
    candidates, width = _next_powers(design), regressor_count(equation)

    def scale(head: Rows) -> tuple[float, float]:
        typical = equation.x(head.frame).times(equation.coef) if head.frame.size else np.ones(1)
        centre = float(typical.mean()) * design.intercept
        return centre, float(np.abs(typical - centre).max()) or 1.0

    centre, unit = sample.on_head(scale)

    def work(rows: Rows) -> Floats:
        residuals, slopes = equation.scores(rows)
        if slopes is not None:
            residuals = residuals / (slopes := np.maximum(slopes, 1e-12))
        fitted = (rows.x.times(equation.coef) - centre) / unit
        squared, atoms = fitted * fitted, design.atoms(rows.frame, with_response=False)
        powers = [
            math.prod([atoms[atom] - design.centres[atom]] * power)
            for atom, power in candidates.items()
        ]
        extra = np.array([*powers, squared, squared * fitted, residuals])
        with np.errstate(over="ignore", invalid="ignore"):
            return extended(regressors(equation, rows), extra).gram(times(slopes, rows.weights))

    gram = yield work, design.dense_width + 2 * len(candidates)

    def gains(added: list[int]) -> tuple[Floats, float]:
        chosen = np.array([*range(width), *added, -1])
        explained, left = sequential(np.nan_to_num(gram[chosen[:, None], chosen]))
        return explained[width:], left

    explained, left = gains([-3, -2])
    df, gain, nobs = (
        int(np.isfinite(explained).sum()),
        float(np.nansum(explained)),
        sample.counted.nobs,
    )
    name, df_residual = "reset" if result.family.is_linear else "link_test", nobs - width - df
    if not df or df_residual < 1:
        return [Finding("linearity", name, "skipped", details={"saturated": not df})]
    if not result.family.is_linear:
        statistic, p_value, size = gain, chi_squared_upper_tail(gain, df), gain / nobs
    else:
        statistic = gain / df / (left / df_residual) if left else math.inf
        p_value, size = f_upper_tail(statistic, df, df_residual), gain / (gain + left)
    verdict, details = judge(p_value, size, MATTERS_FROM), {}
    if verdict == "fail" and candidates:
        helps = [np.nansum(gains([width + index])[0]) for index in range(len(candidates))]
        if max(helps) > gain / 4:
            atom, power = list(candidates.items())[int(np.argmax(helps))]
            details["term"] = f"I({design.layout.atoms[atom][0].text}^{power})"
    return [Finding("linearity", name, verdict, statistic, df, float(p_value), size, details)]
