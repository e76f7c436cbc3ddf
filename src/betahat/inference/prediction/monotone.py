"""Strictly monotone functions, each with its inverse and the log of the size of its slope."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from betahat.linalg.arrays import Floats

_HALVINGS = 55


class Step(ABC):
    """One function."""

    @property
    def is_increasing(self) -> bool:
        """Its direction."""
        return True

    @abstractmethod
    def apply(self, values: Floats) -> Floats:
        """Its values."""

    @abstractmethod
    def undo(self, values: Floats) -> Floats:
        """Its inverse. Beyond its range, the end of its domain."""

    @abstractmethod
    def log_slope(self, values: Floats) -> Floats:
        """The log of the absolute value of its derivative."""


@dataclass(frozen=True)
class Affine(Step):
    """scale x + shift."""

    scale: float
    shift: float = 0.0

    @property
    def is_increasing(self) -> bool:
        return self.scale > 0

    def apply(self, values: Floats) -> Floats:
        return values * self.scale + self.shift

    def undo(self, values: Floats) -> Floats:
        return (values - self.shift) / self.scale

    def log_slope(self, values: Floats) -> Floats:
        return np.full(np.shape(values), np.log(abs(self.scale)))


@dataclass(frozen=True)
class Log(Step):
    """log(x + added), where `added` is 0 or 1."""

    added: float = 0.0

    def apply(self, values: Floats) -> Floats:
        return np.log1p(values) if self.added else np.log(values)

    def undo(self, values: Floats) -> Floats:
        return np.expm1(values) if self.added else np.exp(values)

    def log_slope(self, values: Floats) -> Floats:
        return -self.apply(values)


class Exp(Step):
    """exp(x)."""

    def apply(self, values: Floats) -> Floats:
        return np.exp(values)

    def undo(self, values: Floats) -> Floats:
        return np.log(np.maximum(values, 0.0))

    def log_slope(self, values: Floats) -> Floats:
        return values


class Asinh(Step):
    """The inverse hyperbolic sine."""

    def apply(self, values: Floats) -> Floats:
        return np.arcsinh(values)

    def undo(self, values: Floats) -> Floats:
        return np.sinh(values)

    def log_slope(self, values: Floats) -> Floats:
        return -np.log(np.hypot(1.0, values))


@dataclass(frozen=True)
class Power(Step):
    """x^exponent, for x of zero or more; or for any x, if the exponent is positive and odd."""

    exponent: float

    @property
    def is_increasing(self) -> bool:
        return self.exponent > 0

    def apply(self, values: Floats) -> Floats:
        return np.power(values, self.exponent)

    def undo(self, values: Floats) -> Floats:
        if self.exponent > 0 and self.exponent % 2 == 1:
            return np.copysign(np.power(np.abs(values), 1 / self.exponent), values)
        return np.power(np.maximum(values, 0.0) + 0.0, 1 / self.exponent)

    def log_slope(self, values: Floats) -> Floats:
        return np.log(np.abs(self.exponent * np.power(values, self.exponent - 1)))


def _monotone_run(function: Callable[[Floats], Floats], points: Floats, direction: float) -> int:
    """How many of the points come before the function stops moving strictly that way."""
    values = function(points)
    with np.errstate(invalid="ignore"):
        moves = np.isfinite(values[1:]) & (np.diff(values) * direction > 0)
    return len(points) if moves.all() else int(moves.argmin()) + 1


def _extension(
    function: Callable[[Floats], Floats], start: float, width: float, direction: float
) -> Floats:
    """Points past `start`, up to a million widths away or to where the function ends or turns."""
    points = start + width * np.append(0, np.geomspace(1e-6, 1e6, 400))
    run = _monotone_run(function, points, direction)
    found = [points[1:run]]
    # Each round closes in on the end by a factor of 64.
    for _ in range(8):
        if run == len(points):
            break
        points = np.linspace(points[run - 1], points[run], 65)
        run = _monotone_run(function, points, direction)
        found.append(points[1:run])
    return np.concatenate(found)


@dataclass(frozen=True, eq=False)
class Tabulated(Step):
    """A function with no formula for its inverse, which bisection finds between `points`."""

    function: Callable[[Floats], Floats]
    points: Floats
    direction: float

    @staticmethod
    def of(function: Callable[[Floats], Floats], low: float, high: float) -> "Tabulated | None":
        """None unless the function is strictly monotone from `low` to `high`."""
        inside = np.linspace(low, high, 1_001)
        direction = float(np.sign(np.diff(function(inside[[0, -1]]))[0]))
        if _monotone_run(function, inside, direction) < len(inside):
            return None
        below = _extension(function, low, low - high, -direction)
        above = _extension(function, high, high - low, direction)
        return Tabulated(function, np.concatenate([below[::-1], inside, above]), direction)

    @property
    def is_increasing(self) -> bool:
        return self.direction > 0

    def apply(self, values: Floats) -> Floats:
        return self.function(values)

    def undo(self, values: Floats) -> Floats:
        targets, table = values * self.direction, self.function(self.points) * self.direction
        after = table.searchsorted(targets).clip(1, len(table) - 1)
        low, high = self.points[after - 1], self.points[after]
        for _ in range(_HALVINGS):
            middle = (low + high) / 2
            is_short = self.function(middle) * self.direction < targets
            low, high = np.where(is_short, middle, low), np.where(is_short, high, middle)
        return np.where(np.isnan(values), np.nan, high)

    def log_slope(self, values: Floats) -> Floats:
        after = self.points.searchsorted(values).clip(1, len(self.points) - 1)
        step = 1e-5 * (self.points[after] - self.points[after - 1])
        low = np.maximum(values - step, self.points[0])
        high = np.minimum(values + step, self.points[-1])
        slopes: Floats = (self.function(high) - self.function(low)) / (high - low)
        return np.log(np.abs(slopes))
