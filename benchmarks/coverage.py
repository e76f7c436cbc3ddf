"""How often each family's default interval covers a slope, and its own checks cry wolf.

Run `python -m benchmarks.coverage [samples]`. Every sample has 100 rows and three predictors.
"""

import sys
import warnings

import numpy as np
from scipy.special import expit, ndtr

import betahat as bh
from betahat.diagnostics.checks import run_checks

ROWS, SLOPE = 100, 0.4


def counts(theta):
    return lambda rng, linear, _: rng.negative_binomial(theta, theta / (theta + np.exp(1 + linear)))


def sizes(shape):
    return lambda rng, linear, _: rng.gamma(shape, np.exp(linear))


def events(mean):
    return lambda rng, linear, trials: rng.binomial(trials, mean(linear))


def risks(linear):
    return np.exp(linear - 1.8)


CASES = {
    "Poisson": ("poisson", "log", counts(1e9)),
    "Poisson, variance = mean + mean^2": ("poisson", "log", counts(1)),
    "negative binomial, theta 0.5": ("negative_binomial", "log", counts(0.5)),
    "negative binomial, theta 5": ("negative_binomial", "log", counts(5)),
    "gamma, shape 0.5": ("gamma", "log", sizes(0.5)),
    "gamma, shape 5": ("gamma", "log", sizes(5)),
    "logit": ("binomial", "logit", events(expit)),
    "probit": ("binomial", "probit", events(ndtr)),
    "cloglog": ("binomial", "cloglog", events(lambda linear: -np.expm1(-np.exp(linear - 0.5)))),
    "log-binomial": ("binomial", "log", events(risks)),
    "logit, 1 to 20 trials": ("binomial", "logit", events(expit)),
}


def one_sample(rng, name):
    """Whether the interval covers, and whether each check alarms; None if the fit is refused."""
    family, link, draw = CASES[name]
    x = rng.uniform(-1.7, 1.7, ROWS) if name == "log-binomial" else rng.normal(size=ROWS)
    data = {"x": x, "z": rng.normal(size=ROWS), "d": rng.integers(0, 2, ROWS)}
    data["m"] = rng.integers(1, 21 if "trials" in name else 2, ROWS)
    data["y"] = draw(rng, SLOPE * x + 0.3 * data["d"], data["m"])
    response = "cbind(y, m - y)" if "trials" in name else "y"
    try:
        fit = bh.glm(f"{response} ~ x + z + d", data, family, link=link)
    except bh.FitError:
        return None
    low, high = fit.tidy().select("conf_low", "conf_high").row(1)
    findings = run_checks(fit._result, ["dispersion", "zeros"])
    return {"covers": low <= SLOPE <= high} | {each.test: each.is_concern for each in findings}


if __name__ == "__main__":
    warnings.simplefilter("ignore", bh.BetahatWarning)
    samples = int(sys.argv[1]) if len(sys.argv) > 1 else 1000
    for name in CASES:
        rng = np.random.default_rng(0)
        fitted = [*filter(None, (one_sample(rng, name) for _ in range(samples)))]
        shares = [f"{key} {np.mean([each[key] for each in fitted]):.1%}" for key in fitted[0]]
        print(f"{name}: {', '.join(shares)}; refused {1 - len(fitted) / samples:.1%}", flush=True)
