"""The exact quantile fit of more rows than are worth holding (Portnoy and Koenker, 1997).

A row's part in the loss is linear for as long as it stays on one side of the fit. So a pilot fit
picks out a band of rows whose side is in doubt, and all others collapse into one vector of sums.
The best fit to the band is the best fit to all rows if no other row has changed sides. A last pass
checks that, and any row that has changed joins the band.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from betahat.design.sample import Rows, Sample
from betahat.errors import FitError
from betahat.linalg.arrays import Floats, Mask
from betahat.linalg.elimination import upper_root
from betahat.linalg.held import HeldRows, typical_size
from betahat.linalg.simplex import Plane, lowest_vertex, pulls
from betahat.models.resistant.pilot import Thinning, held
from betahat.models.resistant.sparsity import Window

_FEWEST_TO_THIN = 12_000
# The numbers that a pilot or a band should hold, and the most that a band may grow to.
_HELD_ENTRIES, MOST_ENTRIES = 4_000_000, 60_000_000
# Half the width of a band, in standard errors of the pilot's fitted values.
_REACH = 3.6
_WIDENING = 3
_MOST_REPAIRS = 4


def band_share(tau: float, width: int, size: float, reach: float = _REACH) -> float:
    """The share of rows whose side a fit to `size` rows leaves in doubt."""
    return 2 * reach * math.sqrt(tau * (1 - tau) * width / size) + 10 * width / size


@dataclass(frozen=True, eq=False)
class Band:
    """The rows near a fit, in units of its uncertainty at each row."""

    centre: Plane
    uncertainty: Floats
    reach: float
    tied_reach: float
    """Rows on the fit may be most of the data, so they have a band of their own, in jitter."""

    @staticmethod
    def around(centre: Plane, pilot: HeldRows, share: float) -> "Band":
        """The band that holds about this share of the rows, going by the pilot."""
        width = len(centre.coef)
        if share >= 1:
            return Band(centre, np.eye(width), math.inf, math.inf)
        residuals = centre.residuals(pilot)
        tied = centre.are_tied(residuals)
        # Weights of 1 / |r| follow the density at the fit, even where spreads differ vastly.
        floor = typical_size(residuals[~tied]) / 5
        gram = pilot.x.gram(pilot.weights / (np.abs(residuals) / floor + 1))
        scales = np.outer(*[np.sqrt(gram.diagonal())] * 2)
        bread = np.linalg.pinv(gram / scales, 1e-14, hermitian=True) / scales
        uncertainty = bread @ pilot.x.gram(np.square(pilot.weights)) @ bread
        distances = _distances(residuals, pilot, uncertainty)

        def reach(among: Mask) -> float:
            if among.sum() <= 2 * width or among.mean() <= share / 4:
                return math.inf
            return float(np.quantile(distances[among], share))

        return Band(centre, uncertainty, reach(~tied), reach(tied))

    def split(self, rows: HeldRows, tau: float) -> tuple[Mask, Floats]:
        """Which rows are inside, and the pulls of the others."""
        residuals = self.centre.residuals(rows)
        reaches = np.where(self.centre.are_tied(residuals), self.tied_reach, self.reach)
        inside = _distances(residuals, rows, self.uncertainty) <= reaches
        return inside, pulls(residuals, rows.weights, tau) * ~inside


def _distances(residuals: Floats, rows: HeldRows, uncertainty: Floats) -> Floats:
    return np.abs(residuals) / np.sqrt(np.maximum(rows.x.quadratic(uncertainty), 1e-300))


Measure = Callable[[Plane], Callable[[Rows], Any]]
"""From a fit: a kernel whose sums are wanted, if that fit proves to be the best."""


@dataclass(frozen=True, eq=False)
class Search:
    """The rows, with a pilot sample that serves every quantile."""

    sample: Sample
    thinning: Thinning
    pilot: HeldRows
    root: Floats

    @staticmethod
    def of(sample: Sample, inverse_gram: Floats) -> "Search":
        """Draw the pilot, which is all rows if they are few."""
        total, width = sample.counted.used, len(inverse_gram)
        size = max(min(width**0.5 * total ** (2 / 3), _rows_to_hold(sample)), 100 * width)
        size = total if total <= max(_FEWEST_TO_THIN, 3 * size) else size
        thinning = Thinning(size, total, inverse_gram)
        return Search(sample, thinning, thinning.draw(sample), upper_root(inverse_gram))

    def pilot_fit(self, tau: float, start: Floats) -> Plane:
        """The exact fit to the pilot."""
        pilot = self.pilot
        plane = lowest_vertex(pilot, tau, Plane.at(start, typical_size(pilot.y)), self.root)
        if plane is None:
            raise FitError(
                "The quantile fit did not converge: the terms are too close to collinear for the "
                "rows to determine it. Drop some, or use poly() for powers."
            )
        return plane

    def window(self, tau: float, centre: Plane) -> Window | None:
        """The fits to the pilot on either side of this quantile."""
        nobs, thinning = self.sample.counted.nobs, self.thinning
        # The pilot must have some rows beyond the quantile, as all rows are known to have.
        size = nobs if thinning.takes_all else max(thinning.size, 5 / min(tau, 1 - tau))
        return Window.around(centre, tau, self.pilot, thinning, size, self.root)

    def minimum(self, tau: float, plane: Plane, measure: Measure) -> tuple[Plane, Any]:
        """From the pilot's fit: the exact fit to all rows, and the sums that `measure` asks for."""
        pilot, total = self.pilot, self.thinning.total
        if self.thinning.takes_all:
            return plane, self.sample.reduce(measure(plane))
        plane, share = self._approach(tau, plane)
        while share <= 1 and share * total * (self.sample.design.dense_width + 3) <= MOST_ENTRIES:
            if found := self._settle(tau, Band.around(plane, pilot, share), measure):
                return found
            share = min(share * _WIDENING, 1.0) if share < 1 else math.inf
        raise FitError(
            "The quantile fit did not converge in bounded memory: too many rows stay in doubt, "
            "as when tau falls on a jump in a response of few values. Move tau a little, merge "
            "equal rows with counts=, or fit a sample of the rows."
        )

    def _approach(self, tau: float, plane: Plane) -> tuple[Plane, float]:
        """Fit ever larger samples, each through a band, until the band of all rows can be held."""
        size, total, most = self.thinning.size, self.thinning.total, _rows_to_hold(self.sample)
        while (share := band_share(tau, len(self.root), size)) * total > most > 2 * share * size:
            band = Band.around(plane, self.pilot, share)
            inside, outside = self._collapse(tau, band, self.thinning.resized(most / share))
            if (closer := lowest_vertex(inside, tau, plane, self.root, outside)) is None:
                break
            plane, size = closer, most / share
        return plane, min(share, 1.0)

    def _collapse(self, tau: float, band: Band, thinning: Thinning) -> tuple[HeldRows, Floats]:
        def work(rows: Rows) -> tuple[list[HeldRows], Floats]:
            own = held(rows).reweighted(thinning.factors(rows))
            inside, forces = band.split(own, tau)
            return [own.take(np.flatnonzero(inside))], own.x.cross(forces)

        parts, outside = self.sample.reduce(work)
        return HeldRows.joined(parts), outside

    def _settle(self, tau: float, band: Band, measure: Measure) -> tuple[Plane, Any] | None:
        """The exact fit, or None if the band is too narrow to find it."""
        inside, outside = self._collapse(tau, band, self.thinning.resized(math.inf))
        plane: Plane | None = band.centre
        for _ in range(_MOST_REPAIRS):
            assert plane is not None
            plane = lowest_vertex(inside, tau, plane, self.root, outside) if len(inside) else None
            if plane is None:
                return None
            crossed, sums = self._check(band.centre, plane, inside, measure(plane))
            if crossed is None:
                return None
            if not len(crossed):
                return plane, sums
            forces = pulls(band.centre.residuals(crossed), crossed.weights, tau)
            inside, outside = HeldRows.joined([inside, crossed]), outside - crossed.x.cross(forces)
        return None

    def _check(
        self, before: Plane, after: Plane, inside: HeldRows, kernel: Callable[[Rows], Any]
    ) -> tuple[HeldRows | None, Any]:
        """The other rows that changed sides, unless they outnumber the band; and the sums."""
        known, most = np.sort(inside.index), len(inside)

        def work(rows: Rows) -> tuple[_Crossed, Any]:
            own = held(rows)
            moved = np.flatnonzero((before.residuals(own) < 0) != (after.residuals(own) < 0))
            index = own.index[moved]
            moved = moved[known.take(known.searchsorted(index), mode="clip") != index]
            return _Crossed([own.take(moved)], len(moved), most), kernel(rows)

        crossed, sums = self.sample.reduce(work)
        return (HeldRows.joined(crossed.parts) if crossed.count <= most else None), sums


@dataclass(frozen=True, eq=False)
class _Crossed:
    """Rows that are gathered until there are too many to be of use."""

    parts: list[HeldRows]
    count: int
    most: int

    def __add__(self, other: "_Crossed") -> "_Crossed":
        count = self.count + other.count
        return _Crossed(self.parts + other.parts if count <= self.most else [], count, self.most)


def _rows_to_hold(sample: Sample) -> int:
    return _HELD_ENTRIES // (sample.design.dense_width + 3)
