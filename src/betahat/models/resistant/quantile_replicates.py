"""A quantile fit to many resamples, which share each pass and one band of rows near the fit."""

import numpy as np

from betahat.design.sample import Rows, Sample
from betahat.errors import OptionError
from betahat.linalg.arrays import Floats
from betahat.linalg.held import HeldRows
from betahat.linalg.simplex import Plane, lowest_vertex, pulls
from betahat.models.protocol import Multiplicities
from betahat.models.resistant.narrowing import MOST_ENTRIES, Band, Search, band_share
from betahat.models.resistant.pilot import held

# No pass checks that the other rows keep their sides, so the band is this many errors wide.
_REACH = 7.0
_TRIALS = 32
_ENTRIES_AT_ONCE = 400_000
# A resample has lost a direction if it keeps less than this share of its information.
_SINGULAR = 1e-9


def quantile_replicates(
    sample: Sample, plane: Plane, tau: float, multiplicities: Multiplicities, draws: int
) -> Floats:
    """The change in the coefficients, in each resample that determines them."""
    gram = sample.reduce(lambda rows: rows.x.gram(rows.weights))
    search, used = (
        Search.of(sample, np.asarray(np.linalg.inv(gram), np.float64)),
        sample.counted.used,
    )
    size = _effective_rows(sample, plane, tau, search.root, multiplicities)
    share = min(band_share(tau, len(gram), size, _REACH), 1.0)
    if share * used * draws > 2 * MOST_ENTRIES:
        most = int(2 * MOST_ENTRIES / (share * used))
        raise OptionError(f"So many resamples are too much to hold. Use at most draws={most}.")
    band, step = Band.around(plane, search.pilot, share), max(_ENTRIES_AT_ONCE // draws, 1)

    def work(rows: Rows) -> tuple[list[HeldRows], list[np.ndarray], Floats]:
        own, taken_in = held(rows), multiplicities(rows.frame)
        inside, forces = band.split(own, tau)
        kept, outside = [], np.zeros((draws, len(gram)))
        for part in (slice(start, start + step) for start in range(0, len(own), step)):
            taken = taken_in(part)
            kept.append(taken[inside[part]].astype(np.float32))
            outside += np.dot(taken.T, (own.x.take(part).transposed() * forces[part]).T)
        return [own.take(np.flatnonzero(inside))], kept, outside

    parts, kept, outside = sample.reduce(work)
    near, changes = HeldRows.joined(parts), []
    for draw in range(draws):
        rows = near.reweighted(np.concatenate([each[:, draw] for each in kept]))
        if (
            np.linalg.eigvalsh(search.root.T @ rows.x.gram(rows.weights) @ search.root)[0]
            < _SINGULAR
        ):
            continue
        if found := lowest_vertex(rows, tau, plane, search.root, outside[draw]):
            changes.append(found.coef - plane.coef)
    return np.reshape(changes, (len(changes), len(gram)))


def _effective_rows(
    sample: Sample, plane: Plane, tau: float, root: Floats, multiplicities: Multiplicities
) -> float:
    """How many independent rows would move the fit as far as resampling does, with any clusters."""

    def work(rows: Rows) -> tuple[Floats, float]:
        own, taken_in = held(rows), multiplicities(rows.frame)
        forces = pulls(plane.residuals(own), own.weights, tau)
        sums = [
            own.x.take(part).cross((taken_in(part)[:, :_TRIALS].T - 1) * forces[part])
            for part in (slice(start, start + 256) for start in range(0, max(len(own), 1), 256))
        ]
        return np.sum(sums, axis=0), float(own.weights.sum())

    sums, weight = sample.reduce(work)
    moves = float(np.square(sums @ root).mean()) / weight
    return min(tau * (1 - tau) / max(moves, 1e-300), sample.counted.used)
