"""Differences between adjusted means: all pairs, or each against a control."""

import math
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import polars as pl

from betahat.design.variables.factors import level_label
from betahat.errors import OptionError, require_choice
from betahat.inference.margins import requests
from betahat.inference.margins.averages import stretches
from betahat.inference.margins.delta import Columns, errors_of, keyed_table, within_reach
from betahat.inference.margins.means import Means
from betahat.inference.margins.multiplicity import ADJUSTMENTS, adjusted
from betahat.inference.margins.original_scale import as_ratios, means_undone
from betahat.inference.margins.quantities import Quantities
from betahat.inference.margins.settings import shown_values, value_of
from betahat.inference.result import Result
from betahat.inference.summaries import inferred
from betahat.linalg.arrays import Floats, Indices

MOST_CONTRASTS = 200_000


def _pair_errors(
    result: Result, means: Quantities, earlier: Indices, later: Indices
) -> tuple[Floats, Floats, Floats]:
    """`errors_of` the differences, from the covariance of the means where that will do."""
    estimates, errors, df = np.full((3, len(later)), np.nan)
    covariance, bare = result.covariance, replace(means, gradients=means.gradients[:, :0])
    for some in stretches(len(later), bare.departures.shape[1]):
        estimates[some] = (bare[later[some]] - bare[earlier[some]]).estimates
    if covariance is None:
        return estimates, errors, df
    pending = np.isfinite(estimates)
    if covariance.clusters is None and covariance.unknowable is None:
        among = means.gradients @ covariance.matrix @ means.gradients.T
        own = among.diagonal()
        variances = own[later] + own[earlier] - 2 * among[later, earlier]
        # Below this a difference has lost digits, or may be zero by construction.
        floors = 1e-4 * own
        if covariance.rounding is not None:
            floors += 2 * np.square(means.gradients) @ covariance.rounding
        is_safe = pending & (variances > floors[later] + floors[earlier])
        errors[is_safe], df[is_safe] = np.sqrt(variances[is_safe]), covariance.df
        pending &= ~is_safe
    places = pending.nonzero()[0]
    for some in (places[each] for each in stretches(len(places), result.equation.rank)):
        _, errors[some], df[some] = errors_of(result, means[later[some]] - means[earlier[some]])
    return estimates, errors, df


def pairs_of(count: int, control: int | None) -> tuple[Indices, Indices]:
    """The places of the mean that each contrast subtracts, and of the one it subtracts from."""
    if control is None:
        earlier, later = np.triu_indices(count, 1)
        return earlier, later
    return np.full(count - 1, control), np.delete(np.arange(count), control)


def family_columns(
    result: Result, means: Quantities, control: int | None, adjust: str, level: float
) -> Columns:
    """The columns of `tidy` for the contrasts among some means, adjusted as one family."""
    estimates, errors, df = _pair_errors(result, means, *pairs_of(len(means), control))
    columns = inferred(result, estimates, errors, df, level)
    if (tested := (errors > 0) & (df > 0)).any():
        statistics = estimates[tested] / errors[tested]
        if adjust == "dunnett":
            from betahat.inference.margins.dunnett import dunnett

            earlier, later = pairs_of(len(means), control)
            rows = means.gradients[later[tested]] - means.gradients[earlier[tested]]
            assert result.covariance is not None
            among = rows @ result.covariance.matrix @ rows.T
            p_values, critical = dunnett(statistics, df[tested], among, level)
        else:
            p_values, critical = adjusted(
                adjust, statistics, df[tested], level, len(means), control is None
            )
        if "prob_positive" not in columns:
            columns["p_value"][tested] = p_values
        columns["conf_low"][tested] = estimates[tested] - critical * errors[tested]
        columns["conf_high"][tested] = estimates[tested] + critical * errors[tested]
    return columns


def _control(result: Result, means: Means, against: Any) -> int:
    if len(means.compared) > 1:
        raise OptionError("against= names a level of one variable. Put the others in by=.")
    ((variable, values),) = means.compared.items()
    if (value := value_of(result.design, variable, against)) not in values:
        raise OptionError(
            f"against={against!r} is not among the values of {variable.name} compared."
        )
    return values.index(value)


def contrasts_table(
    result: Result, means: Means, adjust: str, against: Any, level: float
) -> pl.DataFrame:
    """Later less earlier, or each less the control. Each subgroup and setting is one family."""
    require_choice("adjust", adjust, ADJUSTMENTS)
    if adjust == "dunnett" and against is None:
        raise OptionError("Dunnett's method compares levels with a control. Name it with against=.")
    count = math.prod(map(len, means.compared.values()))
    if count < 2:
        raise OptionError("A contrast needs a variable with two or more values to compare.")
    control = None if against is None else _control(result, means, against)
    families = len(means.quantities) // count
    total = families * (count * (count - 1) // 2 if control is None else count - 1)
    if total > MOST_CONTRASTS:
        raise OptionError(
            f"That is {total:,} contrasts, and the limit is {MOST_CONTRASTS:,}. Compare with one "
            "level by against=, or choose levels with at=."
        )
    undone, quantities, sign = means.undone, means.quantities, "-"
    if undone is not None and undone.is_log:
        sign = "/"
    elif undone is not None:
        quantities = means_undone(quantities, undone)
    parts = [
        family_columns(result, quantities[start : start + count], control, adjust, level)
        for start in range(0, len(means.quantities), count)
    ]
    shown = (shown_values(result.design, *axis) for axis in means.compared.items())
    names = [", ".join(map(level_label, values[::-1])) for values in product(*shown)]
    names = [f"({name})" if f" {sign} " in name else name for name in names]
    labels = [
        f"{names[b]} {sign} {names[a]}" for a, b in zip(*pairs_of(count, control), strict=True)
    ]
    columns = {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}
    if undone is not None and undone.is_log:
        columns = as_ratios(columns, undone)
    return keyed_table(
        result,
        requests.key_columns(means.by, means.subgroups, means.outer, len(labels)),
        {"contrast": pl.Series(labels * families), **within_reach(result, columns)},
    )
