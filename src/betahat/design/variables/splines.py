"""Natural cubic splines in the basis of R's `ns`."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from betahat.design.variables.queries import Learner, Query, Spread, quantiles
from betahat.errors import DataError
from betahat.linalg.arrays import Floats


def spline_width(options: Mapping[str, Any]) -> int:
    """The number of columns that `ns` makes."""
    return len(options["knots"]) + 1 if "knots" in options else int(options.get("df", 1))


def learn_knots(label: str, options: Mapping[str, Any]) -> Learner[tuple[float, ...]]:
    """All knots in order. Inner ones default to quantiles of the values within the boundary."""
    low, high = options.get("Boundary.knots", (-np.inf, np.inf))

    def within(query: Query) -> Query:
        def summarise(values: Floats, counts: Floats | None) -> Any:
            inside = (values >= low) & (values <= high)
            return query.summarise(values[inside], None if counts is None else counts[inside])

        return Query(summarise, query.merge)

    spread: Spread = yield within(Query(Spread.of))
    inner, width = options.get("knots"), spline_width(options)
    if inner is None and spread.count:
        search = quantiles(spread, [index / width for index in range(1, width)])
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
            f"The knots of {label} must be distinct and inside the range of the data, but are "
            f"{', '.join(f'{knot:g}' for knot in knots)}. Lower df, or give knots=c(...)."
        )
    return knots


@lru_cache(maxsize=32)
def _natural_basis(knots: tuple[float, ...]) -> Any:
    from scipy.interpolate import BSpline

    padded = np.array([*[knots[0]] * 3, *knots, *[knots[-1]] * 3]) - knots[0]
    without_first = np.eye(len(knots) + 2)[:, 1:]
    curvature = BSpline(padded, without_first, 3)(padded[[0, -1]], nu=2)
    straight_at_ends = np.linalg.qr(curvature.T, mode="complete")[0][:, 2:]
    return BSpline(padded, without_first @ straight_at_ends, 3)


def spline_columns(values: Floats, knots: tuple[float, ...]) -> list[Floats]:
    """The basis, continued as straight lines beyond the boundary knots."""
    basis, shifted = _natural_basis(knots), values - knots[0]
    inside = np.clip(shifted, 0, knots[-1] - knots[0])
    columns = basis(inside)
    beyond = np.flatnonzero(inside != shifted)
    if len(beyond):
        columns[beyond] += (shifted - inside)[beyond, None] * basis(inside[beyond], nu=1)
    return list(columns.T)


def spline_slopes(values: Floats, knots: tuple[float, ...]) -> list[Floats]:
    """The first derivatives of the basis."""
    inside = np.clip(values - knots[0], 0, knots[-1] - knots[0])
    return list(_natural_basis(knots)(inside, nu=1).T)
