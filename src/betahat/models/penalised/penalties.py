"""What a penalised fit is asked for, the penalties that it solves at, and what it finds."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from betahat.design.sample import Sample
from betahat.errors import OptionError
from betahat.linalg.arrays import Floats
from betahat.models.families.family import Family
from betahat.models.penalised.standardising import Standardised
from betahat.models.tuning.folds import INDEPENDENT, Dependence

_PATH_LENGTH = 100
_STEPS = np.geomspace(1, 1e-4, 14)[1:]
# The active-set method takes in this many columns at a time, so needs no steps for fewer.
_FEW_COLUMNS = 10


@dataclass(frozen=True)
class NullFit:
    """Where a path starts, and the mean working weight there, which sets the units of the loss."""

    intercept: float = 0.0
    weight: float = 1.0


@dataclass(frozen=True)
class Settings:
    """What to fit. With one penalty there is no cross-validation."""

    family: Family
    l1_ratio: float
    standardize: bool
    penalties: tuple[float, ...] | None
    folds: int | str | None
    """None to follow the whole path without cross-validating."""
    rule: str = "min"
    seed: int = 0
    dependence: Dependence = INDEPENDENT
    null: NullFit = NullFit()

    def grid(self, scales: Floats, rows: int, descent: Floats) -> Floats:
        """The penalties to solve at, given the null model's descent."""
        if self.penalties is not None and (not self.l1_ratio or len(scales) <= _FEW_COLUMNS):
            return np.array(self.penalties)
        free = scales > 0
        if not self.l1_ratio:
            typical = float(np.mean(scales[free] ** -2.0)) if free.any() else 1.0
            typical *= self.null.weight
            return np.geomspace(1e3, 1e-5, _PATH_LENGTH) * typical * max(1.0, len(scales) / rows)
        pull = float((np.abs(descent[free]) / scales[free]).max(initial=0.0))
        top = (pull or 1.0) * (1 + 1e-9) / max(self.l1_ratio, 1e-3)
        if self.penalties is None:
            return np.geomspace(top, top * (1e-4 if rows > len(scales) else 1e-2), _PATH_LENGTH)
        # Approaching a small penalty in steps is faster than starting there.
        steps = top * _STEPS
        return np.concatenate([steps[steps > 1.3 * self.penalties[0]], self.penalties])


@dataclass(frozen=True, eq=False)
class Solved:
    """The full fit along a path, and each fold's held-out deviance there."""

    sample: Sample
    columns: Standardised
    spreads: Floats
    totals: Floats
    """The weight of each fold that has rows."""
    penalties: Floats
    coefs: Floats
    losses: Floats
    """Mean half-deviance: of the null model, then at each penalty."""
    held_out: Floats
    refined: Callable[[int], tuple[Floats, float]] | None = None
    """The coefficients and loss at one place on the path, if those above may be rougher."""


def read_penalties(penalty: object) -> tuple[float, ...] | None:
    """The option as decreasing numbers, or None for the default grid."""
    if penalty is None:
        return None
    values: list[Any] = list(penalty) if isinstance(penalty, Sequence | np.ndarray) else [penalty]
    numeric = int | float | np.integer | np.floating
    if not values or not all(isinstance(v, numeric) and 0 <= v < math.inf for v in values):
        raise OptionError(f"penalty={penalty!r} must be a number, zero or more, or a list of them.")
    return tuple(sorted(set(map(float, values)), reverse=True))
