"""How often 95% intervals cover with few clusters: python scripts/simulate_few_clusters.py.

A difference in differences over 8 periods. Clusters differ fivefold in size, and each has a random
walk in its errors.
"""

import warnings

import numpy as np

import betahat as bh

RUNS, PERIODS, EFFECT = 1000, 8, 1.0


def covered(clusters: int, treated: int, rng: np.random.Generator) -> list[bool]:
    """For one sample: whether the CR1, CR2 and wild intervals hold the effect."""
    sizes = rng.permutation(np.geomspace(2, 10, clusters).round().astype(int))
    g = np.repeat(np.arange(clusters), sizes * PERIODS)
    t = np.arange(len(g)) % PERIODS
    d = 1.0 * ((g < treated) & (t >= PERIODS // 2))
    errors = rng.normal(size=(clusters, PERIODS)).cumsum(axis=1)[g, t] + rng.normal(size=len(g))
    data = {"g": g, "t": t, "d": d, "y": EFFECT * d + errors}
    cr1, cr2 = (bh.ols("y ~ d | g + t", data, cluster="g", vcov=each) for each in ("CR1", "CR2"))
    wild = cr1.bootstrap(399, seed=int(rng.integers(2**31)), kind="wild")
    return [e["conf_low"][0] <= EFFECT <= e["conf_high"][0] for e in (cr1.tidy(), cr2.tidy(), wild)]


if __name__ == "__main__":
    warnings.simplefilter("ignore", bh.BetahatWarning)
    print("| Clusters | Treated | CR1 | CR2 | Wild |\n|---|---|---|---|---|")
    for clusters, treated in ((6, 3), (10, 5), (20, 5), (10, 1)):
        rng = np.random.default_rng(0)
        shares = np.mean([covered(clusters, treated, rng) for _ in range(RUNS)], axis=0)
        print(f"| {clusters} | {treated} |", *(f"{each:.0%} |" for each in shares), flush=True)
