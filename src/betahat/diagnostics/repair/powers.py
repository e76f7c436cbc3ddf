"""Tukey's ladder of powers, with a round shift where a variable reaches zero or goes below it."""

import math
from dataclasses import dataclass

import numpy as np

from betahat.formula.parser import parse
from betahat.formula.syntax import Name
from betahat.inference.prediction.transformation import Transformation, transformation_of
from betahat.linalg.arrays import Floats

# Over a narrower range than this ratio, every power is all but a straight line.
_NARROWEST = 1.2
# How each is written, and the evidence that it needs beyond a log, which reads most easily.
_LADDER = (("log({})", 0.0), ("sqrt({})", 1.0), ("I(1/{})", 3.0), ("I(1/sqrt({}))", 6.0))
_SHIFTED, _ASINH = 2.0, 4.0
_SKEWED = 0.75


@dataclass(frozen=True, eq=False)
class Power:
    """A monotone function of one column."""

    text: str
    transformation: Transformation
    awkwardness: float
    """In units of deviance."""

    @property
    def has_pole(self) -> bool:
        """Whether a finite prediction can stand for an infinite value."""
        return self.text.startswith("I(1/")


def _rounded_up(value: float, digits: int = 1) -> str:
    unit = 10.0 ** (math.floor(math.log10(value)) - digits + 1)
    return f"{math.ceil(value / unit - 1e-9) * unit:.12g}"


def smallest_step(values: Floats) -> float:
    """A small value for a variable with zeros: 1 for most counts, else a low positive one."""
    positive = values[values > 0]
    return float(np.quantile(positive, 0.05, method="lower")) if len(positive) else 1.0


def _forms(name: str, values: Floats, low: float, high: float) -> list[tuple[str, float]]:
    if low > 0:
        if high < _NARROWEST * low:
            return []
        return [(form.format(name), awkwardness) for form, awkwardness in _LADDER]
    if high < 0:
        return [(f"log(-{name})", 0.0)] if low <= _NARROWEST * high else []
    if low == 0:
        step = smallest_step(values)
        is_count = (values % 1 == 0).all() and step < 10
        shift = "1" if is_count else f"{10.0 ** round(math.log10(step)):.12g}"
        return [(f"sqrt({name})", 0.0), (f"log({name} + {shift})", _SHIFTED)]
    unit = _rounded_up(smallest_step(np.abs(values)))
    signed = f"asinh({name})" if 0.1 <= float(unit) <= 1 else f"asinh({name}/{unit})", _ASINH
    centred = values - values.mean()
    if np.mean((centred / (centred.std() or 1.0)) ** 3) < _SKEWED:
        # Without a long right tail, the least value is no floor from which to measure.
        return [signed]
    # A shift that only just clears zero would make an outlier of the least value.
    margin = 0.1 * (float(np.median(values)) - low) or 0.1 * (high - low)
    digits = 1 + max(0, math.floor(math.log10(margin - low)) - math.floor(math.log10(margin)))
    return [(f"log({name} + {_rounded_up(margin - low, digits)})", _ASINH), signed]


def ladder(column: Name, values: Floats, low: float, high: float) -> list[Power]:
    """The powers that are defined from `low` to `high`. Two values are a line on any scale."""
    if not ((values > low) & (values < high)).any():
        return []
    ranges = {column.name: (low, high)}
    return [
        Power(text, transformation_of(parse(f"~ {text}").right, {}, ranges), awkwardness)
        for text, awkwardness in _forms(column.text, values, low, high)
    ]
