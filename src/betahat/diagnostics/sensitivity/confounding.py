"""How strong an omitted variable must be to overturn a least-squares coefficient.

Cinelli and Hazlett (2020), "Making sense of sensitivity". If it has the partial R-squared Rd with
the term and Ry with the response, adding it moves the estimate by se sqrt(df Ry Rd / (1 - Rd)),
where se is the classical standard error. That is algebra, and holds whatever the errors are like.
"""

import math
from dataclasses import dataclass

import numpy as np

from betahat.inference.distributions import t_critical
from betahat.inference.result import Result
from betahat.linalg.elimination import upper_root
from betahat.models.protocol import HasSumsOfSquares


@dataclass(frozen=True)
class Control:
    """Another term of the model, as a yardstick."""

    name: str
    with_term: float
    """Its partial R-squared with the term, given the other controls."""
    with_response: float
    adjusted_estimate: float
    """The estimate after the worst omitted variable that is as strong; NaN if none can be."""


@dataclass(frozen=True)
class Confounding:
    """Shares of residual variation. NaN where the fit is not by least squares, or is exact."""

    partial_r_squared: float = math.nan
    robustness_value: float = math.nan
    robustness_value_alpha: float = math.nan
    controls: tuple[Control, ...] = ()
    """Strongest first."""


def robustness_value(f: float, critical: float = 0.0) -> float:
    """The least bound on both partial R-squareds that lets Cohen's `f` fall to `critical`."""
    if f <= critical:
        return 0.0
    # The worst variable then explains less of the response than it may, to keep the error large.
    if f * critical > 1:
        return (f * f - critical * critical) / (1 + f * f)
    return 2 / (1 + math.sqrt(1 + 4 / (f - critical) ** 2))


def _bias_factor(with_term: float, with_response: float) -> float:
    """sqrt(Ry Rd / (1 - Rd)) at their bounds, for a variable as strong as a control."""
    if with_term >= 0.5 or with_response >= 1:
        return math.nan
    of_term = with_term / (1 - with_term)
    of_response = (1 + of_term) / (1 - of_term) * with_response / (1 - with_response)
    return math.sqrt(min(of_response, 1.0) * of_term / (1 - of_term))


def _controls(estimate: HasSumsOfSquares, place: int) -> tuple[Control, ...]:
    """Each term that shares no variable with the one at `place`. A factor counts whole."""
    equation = estimate.equation
    terms, column = equation.design.layout.term_columns, equation.kept[place]
    (own,) = (term for term, columns in terms.items() if column in columns)
    own_columns = {name for variable in own for name in variable.columns}
    # Rows of unit length, whose products are the correlations of the estimates.
    roots = equation.term_rows @ upper_root(estimate.bread)
    lengths = np.linalg.norm(roots, axis=1)
    roots, scaled = roots / lengths[:, None], equation.estimates / lengths
    value = float(equation.estimates[place])
    unit_bias = math.copysign(lengths[place] * math.sqrt(estimate.deviance), value)
    controls = []
    for term, columns in terms.items():
        at = equation.positions(columns)
        if not (term and len(at)) or any(own_columns & set(each.columns) for each in term):
            continue
        span, triangle = np.linalg.qr(roots[at].T)
        explained = float(np.square(np.linalg.solve(triangle.T, scaled[at])).sum())
        with_response = explained / (explained + estimate.deviance)
        with_term = float(np.square(roots[place] @ span).sum())
        adjusted = value - unit_bias * _bias_factor(with_term, with_response)
        name = ":".join(variable.label for variable in term)
        controls.append(Control(name, with_term, with_response, adjusted))
    biases = np.abs([each.adjusted_estimate - value for each in controls])
    return tuple(
        controls[at] for at in np.argsort(-np.nan_to_num(biases, nan=np.inf), kind="stable")
    )


def confounding(result: Result, place: int, level: float, controls: bool = True) -> Confounding:
    """For the kept term at `place`.

    Significance follows the fit's covariance, by taking its standard error to stay in proportion
    to the classical one.
    """
    estimate, covariance = result.estimate, result.test_covariance
    df = estimate.df_residual
    if not isinstance(estimate, HasSumsOfSquares) or df < 1 or not estimate.deviance > 0:
        return Confounding()
    if result.design.intercept and result.equation.kept[place] == 0:
        return Confounding()
    classical = math.sqrt(estimate.dispersion * estimate.unscaled_variances[place])
    f = abs(float(result.equation.estimates[place])) / classical / math.sqrt(df)
    inflation, at_level = covariance.term_errors[place] / classical, math.nan
    if df > 1 and math.isfinite(inflation):
        # The omitted variable would take one degree of freedom.
        own_df = min(np.broadcast_to(covariance.degrees, result.equation.rank)[place], df - 1)
        critical = float(t_critical(level, own_df) * inflation) / math.sqrt(df - 1)
        at_level = robustness_value(f, critical)
    yardsticks = _controls(estimate, place) if controls else ()
    return Confounding(f * f / (1 + f * f), robustness_value(f), at_level, yardsticks)
