"""Regression splines in the bases of R's `ns` (natural cubic) and `bs` (B-splines)."""

from functools import lru_cache
from typing import Any

import numpy as np

from betahat.design.variables.queries import Learner, Query, Spread, quantiles
from betahat.errors import DataError
from betahat.formula.syntax import Call
from betahat.linalg.arrays import Floats


def _width_without_knots(call: Call) -> int:
    options: Any = call.options
    if call.function == "ns":
        return 1
    return int(options.get("degree", 3) + options.get("intercept", False))


def spline_width(call: Call) -> int:
    """The number of columns that a spline makes. Each inner knot adds one."""
    options: Any = call.options
    least = _width_without_knots(call)
    return least + len(options["knots"]) if "knots" in options else int(options.get("df", least))


def learn_knots(call: Call) -> Learner[tuple[float, ...]]:
    """All knots in order. Inner ones default to quantiles of the values within the boundary."""
    options: Any = call.options
    low, high = options.get("Boundary.knots", (-np.inf, np.inf))

    def within(query: Query) -> Query:
        def summarise(values: Floats, counts: Floats | None) -> Any:
            inside = (values >= low) & (values <= high)
            return query.summarise(values[inside], None if counts is None else counts[inside])

        return Query(summarise, query.merge)

    spread: Spread = yield within(Query(Spread.of))
    inner = options.get("knots")
    if inner is None and spread.count:
        pieces = spline_width(call) - _width_without_knots(call) + 1
        search = quantiles(spread, [index / pieces for index in range(1, pieces)])
        try:
            query = next(search)
            while True:
                query = search.send((yield within(query)))
        except StopIteration as finished:
            inner = finished.value
    first, last = options.get("Boundary.knots", (spread.low, spread.high))
    knots = (first, *(inner or ()), last)
    if inner is None or not (np.diff(knots) > 0).all():
        raise DataError(
            f"The knots of {call.text} must be distinct and inside the range of the data, but are "
            f"{', '.join(f'{knot:g}' for knot in knots)}. Lower df, or give knots=c(...)."
        )
    return knots


@lru_cache(maxsize=32)
def _b_splines(knots: tuple[float, ...], degree: int, with_first: bool) -> Any:
    """B-splines in the distance from the first knot, which keeps the digits of large values."""
    from scipy.interpolate import BSpline

    padded = np.pad(knots, degree, mode="edge") - knots[0]
    every = np.eye(len(knots) + degree - 1)
    return BSpline(padded, every if with_first else every[:, 1:], degree)


@lru_cache(maxsize=32)
def _natural_splines(knots: tuple[float, ...]) -> Any:
    """The combinations of cubic B-splines that have no curvature at either end."""
    from scipy.interpolate import BSpline

    cubic = _b_splines(knots, 3, False)
    curvature = cubic(cubic.t[[0, -1]], nu=2)
    straight_at_ends = np.linalg.qr(curvature.T, mode="complete")[0][:, 2:]
    return BSpline(cubic.t, cubic.c @ straight_at_ends, 3)


def spline_columns(
    call: Call, values: Floats, knots: tuple[float, ...], derivative: int = 0
) -> list[Floats]:
    """The basis, or its slopes. Past the boundary `ns` is straight, and `bs` keeps its curve."""
    options: Any = call.options
    shifted = values - knots[0]
    if call.function == "bs":
        basis = _b_splines(knots, int(options.get("degree", 3)), options.get("intercept", False))
        return list(basis(shifted, nu=derivative).T)
    basis, inside = _natural_splines(knots), np.clip(shifted, 0, knots[-1] - knots[0])
    columns = basis(inside, nu=derivative)
    beyond = np.flatnonzero(inside != shifted)
    if len(beyond) and not derivative:
        columns[beyond] += (shifted - inside)[beyond, None] * basis(inside[beyond], nu=1)
    return list(columns.T)
