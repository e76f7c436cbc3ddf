"""How often `check` raises a false alarm, and how often it finds and names a real departure.

    python -m benchmarks.verdicts [--only TEXT] [--scale 0.2] [--seed 1] [--size 5]

Each cell draws seeded samples of `y ~ x + z + g` from a known truth: a model, a number of rows, a
structure of errors and a departure from the mean. Every assumption that holds in a cell should
raise an alarm at most 10% of the time. Every departure should be found, and named, at least 80%.
A cell with a rate near or past its bound gets fresh samples, and is judged on them all.
"""

import argparse
import re
import warnings
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np
from scipy.signal import lfilter
from scipy.special import expit, ndtr

import betahat as bh
from betahat.diagnostics.checks import run_checks

MOST_FALSE, LEAST_FOUND = 0.1, 0.8
# In many rows, a departure of a few standard errors would be too small to matter.
LEAST_COEFFICIENT = 0.3
OUTLIERS = "outliers and influence"
LINEAR = ("linearity", "constant variance", "independence", "normality", "collinearity", OUTLIERS)
SCORED = (*LINEAR, "calibration", "dispersion")
DEPARTURES = ("none", "curve", "interaction", "outlier")
# An outlier that also lies this many standard deviations out in x. It is tried with clean errors.
REMOTE, REMOTE_X = "remote outlier", 6.0
# Each model's structures of errors. After a slash come standard errors that allow for them.
STRUCTURES = {
    "ols": (
        *("clean", "heteroscedastic", "heteroscedastic/HC3", "clustered/CR"),
        *("serial", "serial/HAC", "heavy-tailed", "discrete", "sampling weights"),
        *("proportional", "bow tie"),
    ),
    "weighted": ("weighted",),
    "fwls": ("heteroscedastic",),
    "bayes": ("clean", "heteroscedastic"),
    "lasso": ("clean", "heteroscedastic"),
    "logit": ("clean", "clustered/CR", "serial/HAC", "sampling weights", "rare events"),
    "poisson": ("clean", "overdispersed", "clustered/CR"),
}
REPLICATIONS = {15: 40, 50: 40, 200: 40, 2_000: 20, 50_000: 2, 1_000_000: 1}
# In standard errors: how far inside its bound, or past it, a rate needs no more samples.
SAFE_MARGIN, SURE_MISS = 1.5, 4.0
FEWEST_FOR_A_MISS, ORACLE_SAMPLES = 40, 4_000
MOST_SAMPLES = {**dict.fromkeys(REPLICATIONS, 320), 50_000: 128, 1_000_000: 16}


@dataclass(frozen=True)
class Cell:
    model: str
    structure: str
    departure: str
    n: int
    size: float = 8.0
    """A curve or an interaction, in standard errors."""

    def __str__(self) -> str:
        return f"{self.model}, {self.structure}, {self.departure}, n={self.n}"

    @property
    def errors(self) -> str:
        return self.structure.partition("/")[0]

    @property
    def kind(self) -> str:
        """One of `DEPARTURES`."""
        return self.departure.removeprefix("remote ")

    @property
    def is_linear(self) -> bool:
        return self.model not in ("logit", "poisson")


def _series(rng: np.random.Generator, n: int) -> Any:
    """AR(1) with autocorrelation 0.7 and variance 1."""
    return lfilter([0.51**0.5], [1, -0.7], rng.normal(size=n + 50))[50:]


def _spreads(cell: Cell, x: Any, w: Any) -> Any:
    """The standard deviation of each row's error, in a linear model."""
    if cell.errors == "heteroscedastic":
        return np.exp(0.5 * x - 0.25)
    if cell.errors == "proportional":
        return x / np.e
    if cell.errors == "bow tie":
        return (0.25 + np.abs(x)) / 1.2
    return np.sqrt(90 / w) if cell.errors == "weighted" else np.ones(cell.n)


def standard_error(cell: Cell, data: dict[str, Any], shape: Any, linear: Any) -> float:
    """The true standard error of the coefficient of `shape`, if the fit had it and it were zero.

    It is the sandwich for this sample's predictors and weights, with the errors' true covariance.
    For events and counts it holds to first order. `linear` is the true linear predictor.
    """
    x, errors = data["x"], cell.errors
    weights = data["w"] if "weight" in errors else np.ones(cell.n)
    # An error has a part of its own, and a multiple of a part of variance 1 that rows share.
    if cell.model == "logit":
        slopes = expit(linear) * expit(-linear)
        own, shared = slopes, slopes * {"clustered": 0.5**0.5, "serial": 0.7}.get(errors, 0.0)
    elif cell.model == "poisson":
        slopes = np.exp(linear + (0.25 if errors == "clustered" else 0.0))
        own = slopes + (slopes**2 / 1.5 if errors == "overdispersed" else 0.0)
        shared = slopes * (np.expm1(0.5) ** 0.5 if errors == "clustered" else 0.0)
    else:
        slopes, share = 1.0, {"clustered": 0.5, "serial": 1.0}.get(errors, 0.0)
        own, shared = (1 - share) * _spreads(cell, x, data["w"]) ** 2, share**0.5
    columns = np.array([x**0, x, data["z"], data["g"] == "b"])
    weighted = columns * (weights * slopes)
    left = shape - np.linalg.solve(weighted @ columns.T, weighted @ shape) @ columns
    pulls = weights * left * shared
    if errors == "serial":
        variance = pulls @ (2 * lfilter([1], [1, -0.7], pulls) - pulls)
    else:
        variance = np.square(np.bincount(data["c"], pulls)).sum()
    variance += np.square(weights * left) @ own
    return float(variance**0.5 / (weights * slopes).dot(left**2))


def draw(cell: Cell, rng: np.random.Generator) -> dict[str, Any]:
    n, errors = cell.n, cell.errors
    x, z, e = rng.normal(size=(3, n))
    clusters = np.arange(n) % max(min(n // 5, 40), n // 50)
    shared = np.zeros(n)
    if errors == "clustered":
        x_part, z_part, shared = rng.normal(size=(3, clusters.max() + 1))[:, clusters] * 0.5**0.5
        x, z, e = x * 0.5**0.5 + x_part, z * 0.5**0.5 + z_part, e * 0.5**0.5 + shared
    elif errors == "serial":
        x, z, e = (_series(rng, n) for _ in range(3))
        shared = 0.7 * e
    if cell.model == "poisson":
        # The exponential of a product of normal predictors has no mean.
        x, z = (12**0.5 * (ndtr(each) - 0.5) for each in (x, z))
    z = 0.3 * x + 0.91**0.5 * z
    g, w = rng.permutation(n) % 2, rng.lognormal(4.5, 0.6, n)
    if cell.departure == REMOTE:
        x[0] = REMOTE_X
    if errors == "proportional":
        x = np.exp(x)
    elif errors == "heavy-tailed":
        e = rng.standard_t(3, n) / 3**0.5
    elif errors == "discrete":
        e = rng.integers(-1, 2, n) * 1.5**0.5
    data = {"x": x, "z": z, "g": np.array(["a", "b"])[g], "w": w, "c": clusters, "t": np.arange(n)}
    intercepts = {"logit": -5 if errors == "rare events" else -0.5, "poisson": 0.5}
    mean = intercepts.get(cell.model, 0) + 0.5 * x + 0.3 * z + 0.4 * g
    shape = {"curve": -(z * z - 1) / 2**0.5, "interaction": x * z - 0.3}.get(cell.departure)
    if shape is not None:
        mean += shape * max(cell.size * standard_error(cell, data, shape, mean), LEAST_COEFFICIENT)
    spreads = _spreads(cell, x, w)
    if cell.model == "logit":
        y = rng.random(n) < expit(mean + shared)
    elif cell.model == "poisson":
        frailty = rng.gamma(1.5, 1 / 1.5, n) if errors == "overdispersed" else np.exp(shared)
        y = rng.poisson(np.exp(mean) * frailty).astype(float)
    else:
        y = mean + e * spreads
    if cell.kind == "outlier":
        y[0] += 15 * max(spreads[0], 1) if cell.is_linear else 30 * y.max()
    return data | {"y": y}


def fit(cell: Cell, data: dict[str, Any]) -> Any:
    options: dict[str, Any] = {
        "HC3": {"vcov": "HC3"},
        "CR": {"cluster": "c"},
        "HAC": {"vcov": "HAC"},
        "": {},
    }[cell.structure.partition("/")[2]]
    if cell.model in ("ols", "logit", "poisson") and cell.errors in (
        "clean",
        "serial",
        "heavy-tailed",
    ):
        options["order"] = "t"
    if cell.errors == "sampling weights":
        options["sampling_weights"] = "w"
    if cell.model == "weighted":
        return bh.ols("y ~ x + z + g", data, weights="w")
    if cell.model == "lasso":
        options["penalty"] = 0.1
    return getattr(bh, cell.model)("y ~ x + z + g", data, **options)


def truth(cell: Cell) -> tuple[set[str], set[str]]:
    """The assumptions that are broken enough to be found, and those that are not scored."""
    broken, unscored = set[str](), set[str]()
    of_errors = {
        **dict.fromkeys(("heteroscedastic", "proportional", "bow tie"), "constant variance"),
        "serial": "independence",
        "heavy-tailed": "normality",
        "discrete": "normality",
        "overdispersed": "dispersion",
    }.get(cell.errors)
    if cell.model == "fwls":
        # Weights that are estimated around a wrong mean or an outlier are wrong in earnest.
        unscored |= set() if cell.departure == "none" else {"constant variance", "normality"}
    elif of_errors is not None:
        # Under 200 rows, or in a 0/1 response, these are too faint for any test.
        is_plain = cell.n >= 200 and cell.departure == "none" and cell.model != "logit"
        (broken if is_plain else unscored).add(of_errors)
    if cell.errors == "heavy-tailed":
        unscored.add(OUTLIERS)
    if cell.model == "poisson" and (cell.errors == "clustered" or cell.departure == "outlier"):
        unscored.add("dispersion")
    if cell.departure in ("curve", "interaction"):
        broken.add("linearity")
        unscored.add("calibration")
    if cell.kind == "outlier":
        broken.add(OUTLIERS)
    return broken, unscored - broken


def _generator(cell: Cell, *seeds: int) -> np.random.Generator:
    return np.random.default_rng([zlib.crc32(str(cell).encode()), *seeds])


def _outcomes(cell: Cell, rng: np.random.Generator, count: int) -> Iterator[dict[str, bool]]:
    """For each sample and each assumption tested: whether it raised an alarm, rightly named."""
    broken, unscored = truth(cell)
    named = {"curve": "z", "interaction": "x:z", "outlier": "row 1"}.get(cell.kind)
    for _ in range(count):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", bh.BetahatWarning)
            try:
                findings = run_checks(fit(cell, draw(cell, rng))._result)
            except bh.FitError:
                continue
        tested = broken | {each.assumption for each in findings if each.verdict != "skipped"}
        alarms = set()
        for each in findings:
            blamed = [*each.details.get("terms", ()), *(n for n, _ in each.details.get("rows", ()))]
            must_name = each.assumption in broken & {"linearity", OUTLIERS}
            if each.is_concern and (
                not must_name or named in (blamed if each.assumption == OUTLIERS else blamed[:1])
            ):
                alarms.add(each.assumption)
        yield {name: name in alarms for name in tested - unscored}


def _rates(outcomes: Sequence[dict[str, bool]]) -> dict[str, float]:
    return {
        name: sum(each.get(name, False) for each in outcomes) / len(outcomes)
        for name in SCORED
        if any(name in each for each in outcomes)
    }


def run(cell: Cell, replications: int, seed: int = 1) -> dict[str, float]:
    """For each assumption tested: how often it is found and named if broken, else its alarms."""
    return _rates([*_outcomes(cell, _generator(cell, seed), replications)])


def is_in_doubt(cell: Cell, rates: dict[str, float], count: int) -> bool:
    """Whether some verdict was wrong, at a rate that chance could put on the wrong side."""
    broken = truth(cell)[0]
    for name, rate in rates.items():
        wrong, bound = (1 - rate, 1 - LEAST_FOUND) if name in broken else (rate, MOST_FALSE)
        excess = (wrong - bound) / (bound * (1 - bound) / count) ** 0.5
        if wrong and excess > -SAFE_MARGIN and (excess < SURE_MISS or count < FEWEST_FOR_A_MISS):
            return True
    return False


def settled(cell: Cell, first: int, seed: int) -> tuple[int, dict[str, float]]:
    """The number of samples and their pooled rates. Fresh ones double them while in doubt."""
    rng = _generator(cell, seed)
    outcomes = [*_outcomes(cell, rng, first)]
    drawn = first
    while drawn < MOST_SAMPLES[cell.n] and is_in_doubt(cell, _rates(outcomes), len(outcomes)):
        outcomes += _outcomes(cell, rng, drawn)
        drawn *= 2
    return len(outcomes), _rates(outcomes)


def _shares_explained(cell: Cell, seed: int) -> Any:
    """For each sample, the share of the residual sum of squares of each second-order term."""
    rng, shares = _generator(cell, seed, 1), []
    for _ in range(ORACLE_SAMPLES):
        data = draw(cell, rng)
        x, z, g = data["x"], data["z"], data["g"] == "b"
        roots = np.sqrt(data["w"]) if "weight" in cell.errors else 1.0
        columns = np.array([x**0, x, z, g, z * z, x * z, x * x, x * g, z * g, data["y"]]) * roots
        left = np.linalg.qr(columns.T, mode="r")[4:, 4:]
        left /= np.linalg.norm(left, axis=0)
        shares.append(np.square(left[:, -1] @ left[:, :-1]))
    return np.array(shares)


def oracles(cell: Cell, false_alarms: float, seed: int) -> tuple[float, float]:
    """The power of least squares when told the missed term, and when told that it is one of five.

    Both take their critical values from the cell's true errors, which no real test knows.
    """
    null, shares = (_shares_explained(c, seed) for c in (replace(cell, departure="none"), cell))
    true = ("curve", "interaction").index(cell.departure)
    is_clear = shares[:, true] > np.quantile(null[:, true], 1 - false_alarms)
    is_best = shares[:, true] > np.quantile(null.max(axis=1), 1 - false_alarms)
    return is_clear.mean(), (is_best & (shares.argmax(axis=1) == true)).mean()


def cells() -> Iterator[Cell]:
    for model, structures in STRUCTURES.items():
        for structure, departure, n in product(structures, DEPARTURES, REPLICATIONS):
            cell = Cell(model, structure, departure, n)
            least = {"logit": 200, "poisson": 50}.get(model, 15)
            if cell.errors in ("clustered", "serial"):
                least = max(least, 50)
            if cell.errors == "rare events":
                least = 2_000
            # A departure of 8 standard errors in a small sample of events or counts is absurd.
            is_noisy = cell.errors in ("clustered", "serial", "overdispersed")
            if departure != "none" and not cell.is_linear and is_noisy and n == least:
                continue
            is_costly = departure != "none" and (
                departure != "curve"
                or model in ("bayes", "lasso")
                or structure not in ("clean", "clustered/CR", "rare events")
            )
            if n == 1_000_000 and is_costly:
                continue
            if n >= least and (model, departure) != ("logit", "outlier"):
                yield cell
    yield from (Cell("ols", "clean", REMOTE, n) for n in REPLICATIONS if n < 1_000_000)


def misses(cell: Cell, rates: dict[str, float]) -> list[str]:
    broken = truth(cell)[0]
    return [
        f"{name} {'found' if name in broken else 'false'} {rate:.1%}"
        for name, rate in rates.items()
        if (rate < LEAST_FOUND if name in broken else rate > MOST_FALSE)
    ]


def _table(results: Sequence[tuple[Cell, int, dict[str, float]]]) -> Iterator[str]:
    """A row for each model and structure. A cell counts by its first number of samples."""
    yield "| Model | Errors | False alarms | Worst | Errors found | Curve | Interaction | Outlier |"
    yield "|---|---|--:|---|--:|--:|--:|--:|"
    for key in dict.fromkeys((cell.model, cell.structure) for cell, _, _ in results):
        pools: dict[str, list[tuple[float, int]]] = {}
        for cell, _, rates in results:
            for name, rate in rates.items() if (cell.model, cell.structure) == key else ():
                for pool in [cell.kind] if name in truth(cell)[0] else ["false", name]:
                    pools.setdefault(pool, []).append((rate, REPLICATIONS[cell.n]))
        mean = {
            pool: sum(r * c for r, c in own) / sum(c for _, c in own) for pool, own in pools.items()
        }
        worst = max((name for name in SCORED if name in mean), key=mean.__getitem__)
        found = " | ".join(f"{mean[each]:.0%}" if each in mean else "" for each in DEPARTURES)
        false = f"{mean['false']:.1%} | {worst.split(' and ')[0]} {mean[worst]:.0%}"
        yield f"| {' | '.join(key)} | {false} | {found} |"


def _beside_oracles(
    results: Sequence[tuple[Cell, int, dict[str, float]]], seed: int
) -> Iterator[str]:
    """Each missed term of a linear model, beside oracles with as many false alarms as `check`."""
    linearity = {cell: rates.get("linearity", 0.0) for cell, _, rates in results}
    for cell, found in linearity.items():
        if cell.is_linear and "linearity" in truth(cell)[0] and found < LEAST_FOUND:
            false = run(replace(cell, departure="none"), 10 * REPLICATIONS[cell.n], seed)[
                "linearity"
            ]
            told, searching = oracles(cell, false, seed)
            yield (
                f"{cell}: at {false:.1%} false alarms, found {found:.0%}; "
                f"told the term, {told:.0%}; told that it is one of five, {searching:.0%}"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="A regular expression for the cells to run.")
    parser.add_argument("--scale", type=float, default=1.0, help="Multiplies the replications.")
    parser.add_argument("--seed", type=int, default=30, help="Tune on others: 30 is published.")
    parser.add_argument("--size", type=float, default=Cell.size, help="In standard errors.")
    arguments = parser.parse_args()
    results = []
    for cell in (replace(each, size=arguments.size) for each in cells()):
        if re.search(arguments.only, str(cell)):
            first = max(round(REPLICATIONS[cell.n] * arguments.scale), 1)
            count, rates = settled(cell, first, arguments.seed)
            results.append((cell, count, rates))
            if missed := misses(cell, rates):
                print(f"{cell} ({count} runs): {', '.join(missed)}", flush=True)
    print("\n".join(_beside_oracles(results, arguments.seed)))
    samples = sum(count for _, count, _ in results)
    print(f"\n{len(results)} cells, {sum(len(r) for *_, r in results)} rates, {samples} samples\n")
    print("\n".join(_table(results)))
    for n in REPLICATIONS:
        own = [(cell, count, rates) for cell, count, rates in results if cell.n == n]
        rates_of: dict[bool, list[float]] = {True: [], False: []}
        for cell, _, rates in own:
            for name, rate in rates.items():
                rates_of[name in truth(cell)[0]].append(rate)
        if all(rates_of.values()):
            false, found = np.mean(rates_of[False]), np.mean(rates_of[True])
            missed = sum(len(misses(cell, rates)) for cell, _, rates in own)
            tested = sum(map(len, rates_of.values()))
            print(f"n={n:,}: false {false:.1%}, found {found:.1%}, {missed} of {tested} rates miss")


if __name__ == "__main__":
    main()
