"""Repeated sampling from a known line, to show what BLUE means and how it breaks.

Every sample is one group of a group-wise fit, so the estimators are the library's own.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from betahat.design.preparation import Roles, prepare
from betahat.errors import OptionError, require_choice
from betahat.inference.covariance import cosines
from betahat.inference.distributions import t_critical
from betahat.inference.groupwise.stack import coefficients, stack_of
from betahat.linalg.arrays import Floats, Mask
from betahat.models.linear.grouped import fit_grouped
from betahat.models.tuning.folds import require_seed
from betahat.sources.tables.memory import from_mapping

SCENARIOS = (
    "classical",
    "heteroscedasticity",
    "autocorrelation",
    "omitted_variable",
    "measurement_error",
    "weak_instrument",
)
TRUE_SLOPE = 2.0
AUTOCORRELATION = 0.7
ENDOGENEITY = 0.95
"""The correlation of the error with what the instrument leaves of x."""
FIRST_STAGE_F = 2.0
"""On average."""
_MOST_ROWS = 20_000_000


@dataclass(frozen=True, eq=False)
class Sampled:
    """One estimator's slope and standard error in every sample of one scenario."""

    scenario: str
    estimator: str
    slopes: Floats
    errors: Floats
    df: Floats | None = None
    """Of each sample's interval, where they are not the residual ones."""
    covers: Mask | None = None
    """Whether each sample's set holds the truth, where it does not come from a standard error."""


def _draw(
    scenario: str, n: int, draws: int, rng: np.random.Generator
) -> tuple[Floats, Floats, Floats]:
    """The observed x and y, one sample a row, and the true error variance of each position."""
    x, variances = np.linspace(0, 10, n), np.ones(n)
    errors, other = rng.normal(size=(2, draws, n))
    if scenario == "heteroscedasticity":
        variances = np.exp(0.6 * x) / np.exp(0.6 * x).mean()
    elif scenario == "autocorrelation":
        for time in range(1, n):
            errors[:, time] *= (1 - AUTOCORRELATION**2) ** 0.5
            errors[:, time] += AUTOCORRELATION * errors[:, time - 1]
    y = 1 + TRUE_SLOPE * x + 3 * np.sqrt(variances) * errors
    if scenario == "omitted_variable":
        y += 0.3 * x + other
    return x + other * (scenario == "measurement_error"), y, variances


def _fit(formula: str, columns: dict[str, Floats], *kinds: str) -> list[tuple[Floats, Floats]]:
    """The last coefficient and its standard error in each sample, for each covariance."""
    shape = columns["y"].shape
    data = {name: np.broadcast_to(values, shape).ravel() for name, values in columns.items()}
    source = from_mapping(data | {"sample": np.arange(shape[0]).repeat(shape[1])})
    roles = Roles(weights="w" if "w" in columns else None, by="sample")
    estimate, sample = fit_grouped(prepare(formula, source, roles), "sample")
    found = (coefficients(stack_of(estimate, sample, kind)) for kind in kinds)
    return [(estimates[-1], errors[-1]) for estimates, errors in found]


def _hac(x: Floats, y: Floats, slopes: Floats) -> tuple[Floats, Floats]:
    """The default HAC error of each sample's slope, and its degrees of freedom. They share x."""
    n, centred = len(x), x - x.mean()
    columns = np.vstack([np.ones(n), centred])
    residuals = y - y.mean(axis=1, keepdims=True) - slopes[:, None] * centred
    if n <= cosines.SHORT:
        meats, count = cosines.short_series_meats(columns, residuals)
        counts = [count] * len(y)
    else:
        found = [cosines.long_series_meat(columns * each, each, n) for each in residuals]
        meats = np.array([meat for meat, _ in found]) * (n / (n - 2))
        counts = [count for _, count in found]
    degrees = np.array([cosines.cosine_df(count) for count in counts], dtype=np.float64)
    return np.sqrt(meats[:, 1, 1]) / (centred @ centred), degrees


def _estimators(scenario: str, x: Floats, y: Floats, variances: Floats) -> Iterator[Sampled]:
    plain, robust = _fit("y ~ x", {"x": x, "y": y}, "classical", "HC3")
    yield Sampled(scenario, "OLS", *plain)
    yield Sampled(scenario, "OLS, HC3 errors", *robust)
    if scenario == "autocorrelation":
        yield Sampled(scenario, "OLS, HAC errors", plain[0], *_hac(x[0], y, plain[0]))

    # The slope between the mean of the lower half of x and that of the upper half.
    sides = np.where(x > np.median(x, axis=1, keepdims=True), 1.0, 0.0)
    sides -= sides.mean(axis=1, keepdims=True)
    weights = sides / (sides * x).sum(axis=1, keepdims=True)
    ratios = np.sqrt(np.square(weights).sum(axis=1) * x.var(axis=1) * x.shape[1])
    yield Sampled(scenario, "Two means (rival)", (weights * y).sum(axis=1), plain[1] * ratios)

    (weighted,) = _fit("y ~ x", {"x": x, "y": y, "w": 1 / variances}, "classical")
    yield Sampled(scenario, "WLS, true weights", *weighted)
    if scenario == "autocorrelation":
        columns = {"one": np.ones(x.shape), "x": x.copy(), "y": y.copy()}
        for values in columns.values():
            values[:, 1:] -= AUTOCORRELATION * values[:, :-1]
            values[:, 0] *= (1 - AUTOCORRELATION**2) ** 0.5
        yield Sampled(
            scenario, "GLS, true correlation", *_fit("y ~ 0 + one + x", columns, "classical")[0]
        )


def _instrumented(n: int, draws: int, rng: np.random.Generator) -> Iterator[Sampled]:
    """With one instrument z, two-stage least squares is the ratio of two slopes on z."""
    z, (errors, other) = np.linspace(-1, 1, n), rng.normal(size=(2, draws, n))
    x = z * np.sqrt((FIRST_STAGE_F - 1) / (z @ z)) + ENDOGENEITY * errors
    x += (1 - ENDOGENEITY**2) ** 0.5 * other
    y, scenario = 1 + TRUE_SLOPE * x + errors, "weak_instrument"
    yield Sampled(scenario, "OLS", *_fit("y ~ x", {"x": x, "y": y}, "classical")[0])
    first, reduced = (_fit("y ~ z", {"z": z, "y": each}, "classical")[0][0] for each in (x, y))
    slopes = reduced / first
    sigmas = (y - slopes[:, None] * x).std(axis=1, ddof=2)
    yield Sampled(scenario, "2SLS, Wald interval", slopes, sigmas / np.abs(first) / (z @ z) ** 0.5)
    # The set holds a slope if the instrument does not predict the residuals that it leaves.
    ((left, error),) = _fit("y ~ z", {"z": z, "y": y - TRUE_SLOPE * x}, "classical")
    covers = np.abs(left) <= t_critical(0.95, n - 2) * error
    yield Sampled(scenario, "2SLS, Anderson-Rubin set", slopes, np.nan * slopes, covers=covers)


def _scenario(name: str, n: int, draws: int, seed: int) -> Iterator[Sampled]:
    rng = np.random.default_rng(require_seed(seed))
    if name == "weak_instrument":
        return _instrumented(n, draws, rng)
    return _estimators(name, *_draw(name, n, draws, rng))


def simulate(scenario: str | None, n: int, draws: int, seed: int) -> list[Sampled]:
    """Every estimator in one scenario, or in all. Each scenario starts from the seed."""
    if scenario is not None:
        require_choice("scenario", scenario, SCENARIOS)
    whole = all(isinstance(value, int | np.integer) for value in (n, draws))
    if not whole or n < 5 or draws < 10 or n * draws > _MOST_ROWS:
        raise OptionError(
            f"n must be at least 5 and draws at least 10, and their product at most {_MOST_ROWS:,}."
        )
    names = [scenario] if scenario else SCENARIOS
    return [sampled for name in names for sampled in _scenario(name, n, draws, seed)]


def performance(samples: list[Sampled], n: int) -> pl.DataFrame:
    """Bias, variance, the mean reported standard error, and the coverage of 95% intervals."""

    def coverage(each: Sampled) -> float:
        if each.covers is not None:
            return float(each.covers.mean())
        critical = t_critical(0.95, n - 2 if each.df is None else each.df)
        return float(np.mean(np.abs(each.slopes - TRUE_SLOPE) <= critical * each.errors))

    return pl.DataFrame(
        {
            "scenario": each.scenario,
            "estimator": each.estimator,
            "bias": float(each.slopes.mean() - TRUE_SLOPE),
            "variance": float(each.slopes.var(ddof=1)),
            "mean_std_error": float(each.errors.mean()),
            "coverage": coverage(each),
        }
        for each in samples
    ).fill_nan(None)
