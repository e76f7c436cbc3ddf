"""Numbers as text: significant digits, and never a misleading 0.000 or 1.000."""

import math
from collections.abc import Sequence

UNDEFINED = "NA"
STAR_BOUNDS = (0.001, 0.01, 0.05)


def number(value: float | None, digits: int = 4) -> str:
    """A number to `digits` significant digits, in exponent form when very small or large."""
    if value is None or math.isnan(value):
        return UNDEFINED
    if math.isinf(value):
        return "Inf" if value > 0 else "-Inf"
    if value == 0:
        return "0"
    mantissa, _, exponent = f"{value:.{digits - 1}e}".partition("e")
    if -3 <= int(exponent) < max(digits, 9):
        return f"{value:.{max(digits - 1 - int(exponent), 0)}f}"
    return f"{mantissa}e{exponent}"


def plain(value: float | None, digits: int = 3) -> str:
    """A number for prose: no trailing zeros, and thousands separated."""
    text = number(value, digits)
    if value is None or not math.isfinite(value):
        return text
    mantissa, marker, exponent = text.partition("e")
    if "." in mantissa:
        mantissa = mantissa.rstrip("0").removesuffix(".")
    if abs(value) >= 10_000 and not marker:
        whole, point, fraction = mantissa.partition(".")
        mantissa = f"{int(whole):,}{point}{fraction}"
    return mantissa + marker + exponent


def digits_for(value: float | None, error: float | None, least: int) -> int:
    """Enough digits that a value shows two digits of its standard error."""
    if not value or not error or not math.isfinite(value / error):
        return least
    return min(max(least, math.floor(math.log10(abs(value / error))) + 3), 12)


def p_value(value: float | None) -> str:
    """A p-value. One too small for float64 is given as a bound."""
    return "<1e-300" if value is not None and value < 1e-300 else number(value, 3)


def p_phrase(value: float | None) -> str:
    """'p = 0.0126' or 'p < 1e-300'."""
    text = p_value(value)
    return f"p < {text[1:]}" if text.startswith("<") else f"p = {text}"


def share(value: float | None, digits: int = 4) -> str:
    """A proportion such as R-squared, with enough digits to tell it from 1."""
    if value is not None and 0.9 < value < 1:
        digits = min(max(digits, 1 - math.floor(math.log10(1 - value))), 15)
    return number(value, digits)


def ratio(value: float | None, digits: int) -> str:
    """A ratio, with enough digits to show how far it is from 1."""
    if value is not None and 0 < abs(value - 1) < 0.1:
        digits = min(max(digits, 2 - math.floor(math.log10(abs(value - 1)))), 15)
    return number(value, digits)


def probability(value: float | None) -> str:
    """A probability, which is never shown as certain."""
    return ">0.9999" if value is not None and value > 0.9999 else share(value, 3)


def stars(value: float | None, bounds: Sequence[float] = STAR_BOUNDS) -> str:
    """A star for each bound that a p-value is below."""
    return "" if value is None else "*" * sum(value < bound for bound in bounds)


def star_rule(bounds: Sequence[float] = STAR_BOUNDS) -> str:
    """The legend of `stars`, for rising bounds."""
    return ", ".join(f"{'*' * (len(bounds) - at)} p < {bound:g}" for at, bound in enumerate(bounds))


def percent(level: float) -> str:
    """A confidence level, as in '95%'."""
    return f"{100 * level:.10g}%"
