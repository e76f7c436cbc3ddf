"""Coverage of gamma, negative binomial and robust intervals where the spread follows a predictor.

Run `python -m benchmarks.unequal_spread [samples]`. Every sample has 100 rows.
"""

import sys
import warnings

import numpy as np

import betahat as bh
from tests.inference.test_jackknife import SLOPE, errors_of, fitted, noisy_at_the_far_end


def measured(kind, growth, samples):
    """Coverage by default and with classical errors, and how often the default is HCJ."""
    rng, found = np.random.default_rng(0), []
    for _ in range(samples):
        data = noisy_at_the_far_end(kind, rng, growth=growth)
        fits = [fitted(kind, data, vcov=vcov) for vcov in (None, "classical")]
        limits = [fit.tidy()["conf_low", "conf_high"].row(1) for fit in fits]
        found.append([*(low <= SLOPE <= high for low, high in limits), errors_of(fits[0]) == "HCJ"])
    return np.mean(found, axis=0)


if __name__ == "__main__":
    warnings.simplefilter("ignore", bh.BetahatWarning)
    samples = int(sys.argv[1]) if len(sys.argv) > 1 else 600
    for kind in ("gamma", "negative_binomial", "robust"):
        for growth in (0, 0.3, 0.6):
            shares = " | ".join(f"{each:.1%}" for each in measured(kind, growth, samples))
            print(f"| {kind} | {growth} | {shares} |", flush=True)
