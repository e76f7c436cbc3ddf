"""The choices that shape a table of fits, and how they write its numbers."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from numbers import Real
from typing import Any

from betahat.errors import OptionError, counted, listing, require_choice
from betahat.present.document.numbers import STAR_BOUNDS, digits_for, number, p_value, percent

_LEAST_PLAIN = 1e-6
_BENEATH = {
    "std_error": "Standard errors in parentheses",
    "interval": "{level} intervals in brackets",
    "statistic": "Test statistics in parentheses",
    "p_value": "p-values in parentheses",
    "effects": "Average marginal effects, with standard errors in parentheses",
}


def require_whole(name: str, value: Any, least: int) -> None:
    """Check a number of digits or decimals."""
    if type(value) is not int or not least <= value <= 15:
        raise OptionError(f"{name}={value!r} must be a whole number from {least} to 15.")


def star_bounds(stars: bool | Sequence[float]) -> tuple[float, ...]:
    """The p-values that earn a star, from the least."""
    if isinstance(stars, bool):
        return STAR_BOUNDS if stars else ()
    bounds = stars if isinstance(stars, Sequence) else [stars]
    if not all(isinstance(each, Real) and 0 < float(each) < 1 for each in bounds):
        raise OptionError(
            f"stars={stars!r} must be False, or p-values between 0 and 1, as in [0.1, 0.05, 0.01]."
        )
    return tuple(sorted(set(bounds)))


@dataclass(frozen=True)
class TableStyle:
    """The options of `table`."""

    digits: int
    decimals: int | None = None
    level: float = 0.95
    show: str = "std_error"
    exponentiate: bool = False
    stars: tuple[float, ...] = STAR_BOUNDS
    keep: str | Sequence[str] | None = None
    drop: str | Sequence[str] = ()
    order: str | Sequence[str] = ()
    rename: Mapping[str, str] = field(default_factory=dict)
    rows: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    labels: bool = False
    title: str | None = None
    note: str | None = None

    def __post_init__(self) -> None:
        require_whole("digits", self.digits, 1)
        if self.decimals is not None:
            require_whole("decimals", self.decimals, 0)
        require_choice("show", self.show, _BENEATH)
        if self.exponentiate and self.show == "effects":
            raise OptionError("Effects are differences, not logs. Leave out exponentiate.")
        for name, example in (("rename", '{"wt": "Weight"}'), ("rows", '{"Sample": ["All"]}')):
            if not isinstance(getattr(self, name), Mapping):
                raise OptionError(f"{name} must be a dictionary, as in {name}={example}.")
        for name in ("title", "note"):
            if not isinstance(getattr(self, name), str | None):
                raise OptionError(f"{name} must be text.")

    def written(self, value: float | None, digits: int | None = None) -> str:
        """To the fixed decimals if there are any, and otherwise to significant digits."""
        if self.decimals is not None and value is not None and math.isfinite(value):
            return f"{value:z.{self.decimals}f}"
        text = number(value, digits or self.digits)
        # Journals write 0.000504, not 5.04e-04.
        return f"{Decimal(text):f}" if value and _LEAST_PLAIN <= abs(value) < 1 else text

    def estimate(self, row: Mapping[str, Any], column: str = "estimate") -> str:
        """With enough digits to be told from values a standard error away."""
        digits = max(self.digits, digits_for(row[column], row["std_error"], 1) - 1)
        return self.written(row[column], digits)

    def beneath(self, row: Mapping[str, Any]) -> str:
        """The cell under an estimate."""
        match self.show:
            case "interval":
                return f"[{self.estimate(row, 'conf_low')}, {self.estimate(row, 'conf_high')}]"
            case "p_value":
                return f"({p_value(row['p_value'])})"
            case "statistic":
                return f"({self.written(row['statistic'])})"
        return f"({self.written(row['std_error'])})"

    @property
    def legend(self) -> str:
        """What the cells hold."""
        opening = "Exponentiated coefficients. " if self.exponentiate else ""
        return opening + _BENEATH[self.show].format(level=percent(self.level))

    def own_rows(self, columns: int) -> list[list[str]]:
        """The user's rows, each with its label first."""
        found = []
        for label, cells in self.rows.items():
            needs = f"The row {label!r} needs a list of {counted(columns, 'cell')}, one a fit"
            if isinstance(cells, str) or not hasattr(cells, "__len__"):
                raise OptionError(f"{needs}.")
            if len(cells) != columns:
                raise OptionError(
                    f"{needs}, and has {len(cells)}: {listing(map(repr, cells))}. On the command "
                    """line commas part the cells, so quote one that has any: --row 'N="1,234"'."""
                )
            found.append([str(label), *map(self._cell, cells)])
        return found

    def _cell(self, value: Any) -> str:
        if isinstance(value, bool):
            return "Yes" if value else "No"
        if isinstance(value, float):
            return self.written(value)
        return "" if value is None else str(value)
