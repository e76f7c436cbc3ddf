"""Simulated fits whose truth is known, for the tests and the benchmark of `repair`."""

import numpy as np

import betahat as bh


def table(random, n):
    """Positive predictors, so that every power is a candidate, and what the options need."""
    return {
        "x": random.uniform(1, 10, n),
        "z": random.lognormal(0, 0.5, n),
        "g": random.choice(["a", "b", "c"], n),
        "w": random.uniform(0.2, 5, n),
        "unit": np.arange(n) % max(10, n // 10),
        "t": np.arange(n),
    }


def _autoregressive(random, n):
    errors = random.standard_normal(n)
    for at in range(1, n):
        errors[at] += 0.6 * errors[at - 1]
    return errors


def _linear(errors, **options):
    def case(random, n):
        data = table(random, n)
        y = 20 + 2 * data["x"] + 3 * data["z"] + 2 * (data["g"] == "b") + errors(random, data)
        return bh.ols("y ~ x + z + g", data | {"y": y}, **options)

    return case


def _normal(random, data):
    return 2 * random.standard_normal(len(data["x"]))


def _clustered(random, n):
    data = table(random, n)
    data["z"] = random.lognormal(0, 0.5, n)[data["unit"]]
    y = 20 + 2 * data["x"] + 3 * data["z"] + _normal(random, data)[data["unit"]]
    return bh.ols("y ~ x + z + g", data | {"y": y + _normal(random, data)}, cluster="unit")


def _events(random, log_odds):
    return random.logistic(size=len(log_odds)) < log_odds


def _binary(random, n):
    data = table(random, n)
    y = _events(random, 0.3 * data["x"] - 0.5 * data["z"] - 1)
    return bh.logit("y ~ x + z", data | {"y": y})


def _counts(spread):
    def case(random, n):
        data = table(random, n)
        means = np.exp(0.15 * data["x"] + 0.2 * data["z"] + spread * random.standard_normal(n))
        return bh.poisson("y ~ x + z + g", data | {"y": random.poisson(means)})

    return case


def _absorbed(random, n):
    data = table(random, n)
    effects = 2 * _normal(random, data)[data["unit"]]
    data["x"] = data["x"] + np.abs(effects)
    y = 40 + 2 * data["x"] + 3 * data["z"] + effects + _normal(random, data)
    return bh.ols("y ~ x + z | unit + g", data | {"y": y})


SOUND = {
    "normal errors": _linear(_normal),
    "heavy tails": _linear(lambda random, data: random.standard_t(4, len(data["x"]))),
    "weighted": _linear(lambda r, data: _normal(r, data) / np.sqrt(data["w"]), weights="w"),
    "sampling weights": _linear(_normal, sampling_weights="w"),
    "unequal variance, HC3": _linear(lambda r, data: _normal(r, data) * data["x"] / 4, vcov="HC3"),
    "clustered": _clustered,
    "absorbed effects": _absorbed,
    "in time order": _linear(_normal, order="t"),
    "serial, HAC": _linear(
        lambda r, data: _autoregressive(r, len(data["x"])), order="t", vcov="HAC"
    ),
    "binary": _binary,
    "counts": _counts(0),
    "overdispersed counts": _counts(0.6),
}


def is_left_alone(fit):
    """Whether `repair` changes neither the formula nor the standard errors."""
    repaired = fit.repair()
    return repaired.formula == fit.formula and repaired.se == fit.se


def predicted_means(fit, data):
    """The mean response in its own units, whether or not the formula transforms it."""
    if "(" in fit.formula.partition("~")[0]:
        return fit.predict(data, scale="original")["mean"]
    return fit.predict(data)["prediction"]


def _broken(model, response, right, **options):
    def case(random, n):
        data = table(random, n)
        y = response(random, random.standard_normal(n), **data)
        return model("y ~ x + z + g", data | {"y": y}, **options), right

    return case


BROKEN = {
    "log-log": _broken(
        bh.ols,
        lambda r, e, x, z, **_: x**1.5 * z * np.exp(0.3 * e),
        "log(y) ~ log(x) + log(z) + g",
    ),
    "root": _broken(
        bh.ols, lambda r, e, x, z, **_: (3 + x + z + e / 2) ** 2, "sqrt(y) ~ x + z + g"
    ),
    "square": _broken(
        bh.ols, lambda r, e, x, z, **_: z - (x - 5) ** 2 / 3 + e, "y ~ x + z + g + I(x^2)"
    ),
    "interaction": _broken(
        bh.ols, lambda r, e, x, z, g, **_: z + x * (g == "b") + e, "y ~ x + z + g + x:g"
    ),
    "log, weighted": _broken(
        bh.ols,
        lambda r, e, x, z, w, **_: 5 * np.log(x) + z + e / np.sqrt(w),
        "y ~ log(x) + z + g",
        weights="w",
    ),
    "log, clustered": _broken(
        bh.ols,
        lambda r, e, x, z, unit, **_: 8 * np.log(x) + z + e + e[unit],
        "y ~ log(x) + z + g",
        cluster="unit",
    ),
    "unequal variance only": _broken(
        bh.ols, lambda r, e, x, z, **_: 20 + 2 * x + 3 * z + x * e / 2, "y ~ x + z + g"
    ),
    "binary, square": _broken(
        bh.logit, lambda r, e, x, **_: _events(r, 2 - (x - 5) ** 2 / 3), "y ~ x + z + g + I(x^2)"
    ),
    "counts, log": _broken(
        bh.poisson, lambda r, e, x, z, **_: r.poisson(x**2 * np.exp(z / 4)), "y ~ log(x) + z + g"
    ),
}
