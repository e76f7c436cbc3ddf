"""Errors whose quantiles are known, for the coverage of quantile and robust intervals."""

import warnings

import numpy as np
from scipy.special import ndtri, stdtrit

import betahat as bh

ERRORS = (
    "normal",
    "t, 2 df",
    "spread exp(0.6 x)",
    "t, 3 df, spread 0.2 + abs(x)",
    "noisy quarter",
    "clustered",
)


def draw(name, tau, rows, random):
    """Data in which quantile `tau` of y is zero whatever x and z, and the options for its fit."""
    x, z, normal = random.normal(size=(3, rows))
    y, cluster, options = normal - ndtri(tau), np.arange(rows) // 5, {}
    if name == "t, 2 df":
        y = random.standard_t(2, rows) - stdtrit(2, tau)
    elif name == "spread exp(0.6 x)":
        y *= np.exp(0.6 * x)
    elif name == "t, 3 df, spread 0.2 + abs(x)":
        y = (random.standard_t(3, rows) - stdtrit(3, tau)) * (0.2 + np.abs(x))
    elif name == "noisy quarter":
        x = 1.0 * (np.arange(rows) < rows / 4)
        y *= 1 + x
    elif name == "clustered":
        shared = random.normal(size=(2, rows))[:, cluster]
        x, y = x + shared[0], (normal + shared[1]) / np.sqrt(2) - ndtri(tau)
        options = {"cluster": "cluster"}
    return {"y": y, "x": x, "z": z, "cluster": cluster}, options


def coverage(name, tau, rows, draws):
    """For each coefficient. Without `tau`, of a robust fit. A null interval is a miss."""
    random, hits = np.random.default_rng(0), np.zeros(3)
    for _ in range(draws):
        data, options = draw(name, tau or 0.5, rows, random)
        with warnings.catch_warnings(action="ignore", category=bh.BetahatWarning):
            fit = (
                bh.quantile("y ~ x + z", data, tau, **options)
                if tau
                else bh.robust("y ~ x + z", data, **options)
            )
        hits += fit.tidy()["p_value"].to_numpy() > 0.05
    return hits / draws
