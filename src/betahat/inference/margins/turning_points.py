"""Where a model that is quadratic in a variable, or in its log, reaches its peak or trough."""

import math
from collections.abc import Callable, Collection, Sequence

import numpy as np
import polars as pl

from betahat.design.matrix.design import Design
from betahat.inference.margins.averages import Measure, Slope, averages
from betahat.inference.margins.delta import delta_columns
from betahat.inference.margins.quantities import Quantities
from betahat.inference.margins.settings import Variable
from betahat.inference.margins.shapes import degrees_of
from betahat.inference.result import Result
from betahat.models.families.links import IDENTITY

_COLUMNS = pl.Schema(
    {
        "term": pl.String,
        **dict.fromkeys(("estimate", "std_error", "conf_low", "conf_high"), pl.Float64),
        "kind": pl.String,
        "within_range": pl.Boolean,
    }
)


def _quadratics(design: Design) -> dict[str, bool]:
    """The columns in which the model is quadratic, and whether that is in their logs."""
    return {
        name: in_logs
        for in_logs in (False, True)
        for name, degree in degrees_of(design, in_logs).items()
        if degree == 2
    }


def _vertex(low: float, high: float, first: Quantities, last: Quantities) -> Quantities | None:
    """Where a line with these values at `low` and `high` is zero; None if the formula fixes that.

    It does when the two values keep their ratio whatever the coefficients, as for x^2 without x.
    """
    a, b, da, db = first.estimates[0], last.estimates[0], first.gradients[0], last.gradients[0]
    longer, shorter = sorted((da, db), key=np.linalg.norm, reverse=True)
    with np.errstate(all="ignore"):
        across = shorter - longer * (shorter @ longer) / (longer @ longer)
        if (np.abs(across) <= 1e-9 * np.abs(longer)).all() and np.isfinite(b - a):
            return None
        gradient = (high - low) * (a * db - b * da) / (b - a) ** 2
        return Quantities.of(np.array([low - (high - low) * a / (b - a)]), gradient[None])


def turning_points(
    result: Result,
    level: float = 0.95,
    only: Collection[str] | None = None,
    average: Callable[[Result, Sequence[Measure]], list[Quantities]] = averages,
) -> pl.DataFrame:
    """Where the average slope is zero. It is linear, so its values at two places settle that."""
    quadratics, ranges = _quadratics(result.design), result.estimate.tally.ranges
    quadratics = {name: own for name, own in quadratics.items() if only is None or name in only}
    measures = [
        Slope(name, IDENTITY, {Variable(name): end}) for name in quadratics for end in ranges[name]
    ]
    slopes, points = iter(average(result, measures)), []
    for name, in_logs in quadratics.items():
        (low, high), first, last = ranges[name], next(slopes), next(slopes)
        if in_logs:
            low, high, first, last = math.log(low), math.log(high), first * low, last * high
        if (vertex := _vertex(low, high, first, last)) is None:
            continue
        found = {key: values[0] for key, values in delta_columns(result, vertex, level).items()}
        place, kind = found["estimate"], "minimum" if last.values > first.values else "maximum"
        if in_logs:
            with np.errstate(over="ignore"):
                found |= {key: np.exp(found[key]) for key in ("estimate", "conf_low", "conf_high")}
            found["std_error"] *= found["estimate"]
        if np.isfinite(place):
            points.append(
                found | {"term": name, "kind": kind, "within_range": bool(low <= place <= high)}
            )
        else:
            points.append({"term": name})
    return pl.DataFrame(points, schema=_COLUMNS).fill_nan(None)
