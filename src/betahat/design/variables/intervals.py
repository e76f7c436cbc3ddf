"""R's `cut`: a number grouped into intervals, which are the levels of a factor."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from betahat.design.frame import Frame
from betahat.design.variables.queries import Learner, Query, Spread
from betahat.errors import DataError
from betahat.formula.syntax import Call
from betahat.linalg.arrays import Floats

_MOST_DIGITS = 17


def learn_breaks(label: str, intervals: int) -> Learner[tuple[float, ...]]:
    """Equal intervals over the range, whose two ends move out by a thousandth of it."""
    spread: Spread = yield Query(Spread.of)
    breaks = np.linspace(spread.low, spread.high, intervals + 1)
    if not (np.diff(breaks) > 0).all():
        raise DataError(f"{label} has no range to divide: every value is {spread.low:g}.")
    margin = (spread.high - spread.low) / 1000
    return (spread.low - margin, *breaks[1:-1].tolist(), spread.high + margin)


def _labels(breaks: Sequence[float], options: Mapping[str, Any]) -> list[str]:
    """Names such as (0,10], with as many digits as tell the breaks apart."""
    if "labels" in options:
        return list(options["labels"])
    for digits in range(int(options.get("dig.lab", 3)), _MOST_DIGITS + 1):
        ends = [f"{end + 0.0:.{digits}g}".replace("inf", "Inf") for end in breaks]
        if len(set(ends)) == len(ends):
            break
    closed_right = options.get("right", True)
    brackets = [["(", "]"] if closed_right else ["[", ")"] for _ in ends[1:]]
    if options.get("include.lowest"):
        brackets[0][0], brackets[-1][1] = "[", "]"
    return [
        f"{opens}{ends[at]},{ends[at + 1]}{closes}" for at, (opens, closes) in enumerate(brackets)
    ]


def intervals_of(
    call: Call, values: Floats, frame: Frame, learnt: tuple[float, ...] | None
) -> pl.Series:
    """Each value's interval. Where the breaks were learnt, the outer intervals have no end."""
    options: Any = call.options
    breaks, closed_right = learnt or options["breaks"], options.get("right", True)
    if learnt is None:
        outside = (values < breaks[0]) | (values > breaks[-1])
        if not options.get("include.lowest"):
            outside |= values == breaks[0 if closed_right else -1]
        if outside.any():
            raise frame.refuse(
                outside,
                f"{call.text} has no interval for {values[outside.argmax()]:g}",
                ". Widen the breaks, which may be -Inf and Inf, or close the open end with "
                "include.lowest=TRUE.",
            )
    labels = _labels(breaks, options)
    codes = np.searchsorted(breaks[1:-1], values, side="left" if closed_right else "right")
    return pl.Series(labels, dtype=pl.Enum(labels)).gather(codes)
