"""Seeded error rates of the defaults: `python scripts/simulate_defaults.py bayes|fwls|folds`."""

import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy.signal import lfilter

import betahat as bh

Data = dict[str, Any]


def rates(label: str, runs: int, trial: Callable[..., Sequence[float]], *setting: Any) -> None:
    """Print the mean of each outcome of a trial."""
    rng = np.random.default_rng(0)
    means = np.nanmean([trial(rng, *setting) for _ in range(runs)], axis=0)
    print(label, setting, *(f"{mean:.3f}" for mean in means), flush=True)


def regression(rng: np.random.Generator, n: int, k: int, tie: float, spread: float) -> Data:
    """Slopes of 1, predictors with correlation `tie`, and an error sd of exp(spread x0)."""
    x = (1 - tie) ** 0.5 * rng.normal(size=(k, n)) + tie**0.5 * rng.normal(size=n)
    y = x.sum(axis=0) + np.exp(spread * x[0]) * rng.normal(size=n)
    return {"y": y, **{f"x{at}": column for at, column in enumerate(x)}}


def covered(fit: bh.Fit) -> float:
    """The share of the slopes' intervals that hold 1."""
    table = fit.tidy()[1:]
    return float(np.mean((table["conf_low"].to_numpy() < 1) & (table["conf_high"].to_numpy() > 1)))


def bayes(rng: np.random.Generator, n: int, k: int, tie: float) -> Sequence[float]:
    """Coverage, and sigma squared for a true 1."""
    fit = bh.bayes("y ~ .", regression(rng, n, k, tie, 0))
    return covered(fit), fit.glance()["sigma"][0] ** 2


def fwls(rng: np.random.Generator, n: int, k: int, spread: float) -> Sequence[float]:
    """Coverage of slopes, of new rows, and of the noisiest sixth of them."""
    fit, new = bh.fwls("y ~ .", regression(rng, n, k, 0, spread)), regression(rng, 99, k, 0, spread)
    table = fit.predict(new, "prediction")
    inside = (table["lower"].to_numpy() < new["y"]) & (new["y"] < table["upper"].to_numpy())
    return covered(fit), inside.mean(), inside[new["x0"] > 1].mean()


def dependent(rng: np.random.Generator, kind: str, n: int, strength: float) -> Data:
    """Errors and twelve junk columns that share clusters of 10, or are autoregressive."""
    noise, t = rng.normal(size=(13, n)), np.arange(n)
    if kind == "cluster":
        shared = rng.normal(size=(13, n // 10))[:, t // 10]
        noise = np.vstack(
            [strength**0.5 * shared[0] + (1 - strength) ** 0.5 * noise[0], shared[1:]]
        )
    else:
        noise = lfilter([(1 - strength**2) ** 0.5], [1, -strength], noise)
    junk = {f"j{at}": column for at, column in enumerate(noise[1:])}
    x = rng.normal(size=n)
    columns = {"cluster": t // 10, "order": t, "x": x, "trend": 3 * t / n + noise[0]}
    return columns | junk | {"y": x + noise[0], "both": noise[0] + noise[1] + noise[2]}


def folds(rng: np.random.Generator, kind: str, n: int, strength: float) -> Sequence[float]:
    """How often junk is best, one of two equal models is worse, and a line gets a curve."""
    data = dependent(rng, kind, n, strength)

    def ranking(**formulas: str) -> Any:
        fits = {name: bh.ols(text, data, **{kind: kind}) for name, text in formulas.items()}
        return bh.compare(fits).tidy()

    junk = ranking(true="y ~ x", junk="y ~ x + " + " + ".join(f"j{at}" for at in range(12)))
    equal = ranking(first="both ~ j0", second="both ~ j1")
    curve = bh.polynomial("trend ~ t", data | {"t": data["order"]}, **{kind: kind})
    return junk["model"][0] == "junk", equal["verdict"][1] == "worse", len(curve.coef) > 2


if __name__ == "__main__":
    warnings.simplefilter("ignore", bh.BetahatWarning)
    if "bayes" in sys.argv:
        for n, k in ((4, 2), (8, 2), (13, 10), (20, 10), (50, 40), (200, 5)):
            for tie in (0, 0.9):
                rates("n, k, correlation", 1_000, bayes, n, k, tie)
    if "fwls" in sys.argv:
        for n, k in ((30, 2), (30, 5), (100, 5), (100, 15), (1_000, 5)):
            for spread in (0, 0.5, 1):
                rates("n, k, spread", 500, fwls, n, k, spread)
    if "folds" in sys.argv:
        for kind in ("cluster", "order"):
            for n in (100, 400):
                for strength in (0.3, 0.8):
                    rates("kind, n, dependence", 100, folds, kind, n, strength)
