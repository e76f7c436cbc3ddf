"""Single tail areas of F, and so of t, whose square is F with one degree of freedom above.

Importing SciPy's takes a quarter of a small command's time. P(F > f) is the incomplete beta
function I_x(a, b), with a = df2 / 2, b = df1 / 2 and x = df2 / (df2 + df1 f). Its continued
fraction, in the form of DiDonato and Morris, takes y = 1 - x as given, and so keeps its digits
however large df2 is.
"""

import math

_STIRLING_FROM = 100


def _stirling_rest(z: float) -> float:
    return (1 / 12 - (1 / 360 - 1 / (1260 * z * z)) / (z * z)) / z


def _leading_factor(a: float, b: float, odds: float) -> float:
    """x^a y^b / B(a, b), where the odds are y / x."""
    y, log_power = odds / (1 + odds), -a * math.log1p(odds)
    if a < _STIRLING_FROM:
        ratio = math.gamma(a + b) / math.gamma(a) * y**b
    else:
        rest = (a - 0.5) * math.log1p(b / a) - b + _stirling_rest(a + b) - _stirling_rest(a)
        ratio = math.exp(rest) * (y * (a + b)) ** b
    # In halves, since the whole power may underflow where the product does not.
    half = math.exp(log_power / 2)
    return float(ratio / math.gamma(b) * half * half)


def _fraction(a: float, b: float, x: float, y: float) -> float:
    """The leading factor over I_x(a, b), by Lentz's method. It is quick for x below its mean."""
    offset = a * y - b * x + 1
    value = upper = a * offset / (a + 1)
    lower = change = step = 0.0
    while abs(change - 1.0) > 5e-16:
        span = a + step + step + 1.0
        growth, step = (a + step) * (a + b + step) * x / span, step + 1.0
        share = step * (b - step) * x / span
        numerator = growth * share
        denominator = step + share + (a + step) * (offset + step + step * y) / (span + 2.0)
        lower, upper = 1.0 / (denominator + numerator * lower), denominator + numerator / upper
        change = upper * lower
        value *= change
    return value


def covers(statistic: float, df1: float, df2: float) -> bool:
    """Whether `f_tail` takes these. Within such limits nothing overflows."""
    return 1e-50 < statistic < 1e50 and 1 <= df1 <= 40 and 1 <= df2 <= 1e12


def f_tail(statistic: float, df1: float, df2: float) -> float:
    """P(F > statistic)."""
    a, b, odds = df2 / 2, df1 / 2, df1 * statistic / df2
    x, y, leading = 1 / (1 + odds), odds / (1 + odds), _leading_factor(a, b, odds)
    if (a + b + 2) * y > b + 0.75:
        return leading / _fraction(a, b, x, y)
    return 1 - leading / _fraction(b, a, y, x)


def t_beyond(tails: float, df: float) -> float:
    """The size that t exceeds with this probability, which is at most a half."""
    # The tails' logarithm is concave in that of t, so Newton's method on those converges.
    size, step = math.sqrt(-2 * math.log(tails)), 1.0
    while abs(step) > 1e-9:
        found = f_tail(size * size, 1, df)
        step = (
            math.log(found / tails) * found / (2 * _leading_factor(df / 2, 0.5, size * size / df))
        )
        size *= math.exp(step)
    return size
