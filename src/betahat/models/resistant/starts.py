"""The search for the S-estimate: the coefficients whose residuals have the least robust scale.

That scale has many local minima, so many starts are tried (Salibian-Barrera and Yohai, 2006). Fits
through as many random rows as there are columns find a clean set by chance, while columns are few.
Median regressions, and fits to central halves of the rows, serve for many columns and for factors.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from betahat.linalg.arrays import Floats
from betahat.linalg.held import HeldRows, typical_size
from betahat.linalg.simplex import Plane, lowest_vertex
from betahat.models.resistant.bisquare import S_TUNING, loss, m_scales, nearness
from betahat.models.resistant.bulk import Bulk

# Up to this width, the products of all pairs of columns are cheap, and random sets can be clean.
_NARROW = 30
_QUICK_DRAWS, _FEWEST_DRAWS, _MOST_DRAWS = 100, 500, 3_000
_SCREENED_ROWS, _SHORTLIST, _FINALISTS = 400, 60, 6
_MOST_TRIMMED_COLUMNS = 40
_FIRST_STEPS, _MOST_STEPS, _SETTLED = 2, 40, 1e-4
# Rows that are set aside keep this much weight, so that every coefficient stays determined.
_TRACE = 1e-7
_RIDGE = 1e-13


def ridged(grams: Floats) -> Floats:
    """Gram matrices that are just not singular, so that what no row determines stays as it is."""
    diagonals = np.einsum("...ii->...i", grams)
    return grams + np.where(diagonals > 0, _RIDGE * diagonals, 1.0)[..., None] * np.eye(
        grams.shape[-1]
    )


def _solved(grams: Floats, targets: Floats) -> Floats:
    return np.asarray(np.linalg.solve(ridged(grams), targets[..., None])[..., 0])


@dataclass(frozen=True, eq=False)
class _Refiner:
    """Improves many candidates at once, which are the rows of a matrix."""

    rows: HeldRows
    target_share: float
    floor: float

    @cached_property
    def _pairs(self) -> Floats:
        columns = self.rows.x.transposed()
        upper, lower = np.triu_indices(len(columns))
        return columns[upper] * columns[lower]

    def residuals(self, coefs: Floats) -> Floats:
        return self.rows.y - self.rows.x.times(coefs)

    def reweighted(self, coefs: Floats, residuals: Floats, factors: Floats) -> Floats:
        """Weighted least squares, with a row of `factors` for each candidate."""
        x, weights = self.rows.x, factors * self.rows.weights
        if x.width > _NARROW or len(coefs) < x.width:
            grams = np.array([x.gram(each) for each in weights])
        else:
            upper, lower = np.triu_indices(x.width)
            grams = np.empty((len(coefs), x.width, x.width))
            grams[:, upper, lower] = grams[:, lower, upper] = weights @ self._pairs.T
        return coefs + _solved(grams, x.cross(weights * residuals))

    def scales(self, residuals: Floats, start: Floats | None = None) -> Floats:
        weights = self.rows.weights
        target = self.target_share * float(weights.sum())
        return m_scales(
            residuals, weights, target, self.floor, start, 1e-3 if start is None else 0.02
        )

    def improved(self, coefs: Floats, steps: int) -> tuple[Floats, Floats]:
        """The candidates and their scales, best first, after steps that each lower the scale."""
        residuals = self.residuals(coefs)
        scales = self.scales(residuals)
        for _ in range(steps):
            near = nearness(residuals, S_TUNING * scales[:, None])
            coefs = self.reweighted(coefs, residuals, near * near)
            residuals = self.residuals(coefs)
            before, scales = scales, self.scales(residuals, scales)
            if (scales > before * (1 - _SETTLED)).all():
                break
        order = scales.argsort(kind="stable")
        return coefs[order], scales[order]


def _central_halves(rows: HeldRows) -> Floats:
    """Marks for halves of the rows: central in all continuous columns, and then in each one."""
    values = np.vstack([rows.x.dense, rows.y])
    centred = values - np.median(values, axis=1, keepdims=True)
    spreads = np.median(np.abs(centred), axis=1, keepdims=True)
    # A column of few values, such as a dummy, has no central half.
    continuous = (centred == 0).mean(axis=1) < 0.3
    scaled = np.clip(centred[continuous] / spreads[continuous], -1e50, 1e50)
    distances = np.square(scaled).sum(axis=0)
    halves = [distances]
    for _ in range(3 if 0 < len(scaled) < len(rows) / 4 else 0):
        inside = scaled[:, distances <= np.median(distances)]
        away = scaled - inside.mean(axis=1, keepdims=True)
        precision = np.linalg.inv(ridged(np.atleast_2d(np.cov(inside))))
        distances = np.einsum("ij,ij->j", precision @ away, away)
    halves = [distances, *halves, *np.abs(scaled[-_MOST_TRIMMED_COLUMNS:])]
    return np.where(halves <= np.median(halves, axis=1, keepdims=True), 1.0, 0.0)


def _median_fit(rows: HeldRows, factors: Floats, start: Floats, root: Floats) -> Floats:
    rows = rows.reweighted(factors + _TRACE / Bulk.of(rows.x).remoteness(rows.x))
    plane = lowest_vertex(rows, 0.5, Plane.at(start, typical_size(rows.y)), root)
    return start if plane is None else plane.coef


def _draws_needed(width: int) -> int:
    """Enough that one is all but sure to miss every bad row, if 40% are bad."""
    needed = math.log(1e-3) / math.log1p(-(0.6**width))
    return int(min(max(needed, _FEWEST_DRAWS), _MOST_DRAWS))


def _through_random_rows(
    rows: HeldRows, base: Floats, draws: int, random: np.random.Generator
) -> Floats:
    columns, width = rows.x.transposed().T, len(base)
    picks = random.integers(len(rows), size=(draws, width))
    # A row that is drawn twice gives way to another, since small samples would repeat most.
    for _ in range(3):
        picks.sort(axis=1)
        repeats = np.diff(picks, axis=1, prepend=-1) == 0
        picks[repeats] = random.integers(len(rows), size=int(repeats.sum()))
    sets, residuals = columns[picks], (rows.y - rows.x.times(base))[picks]
    return base + _solved(sets.mT @ sets, np.einsum("dij,di->dj", sets, residuals))


def _distinct(refiner: _Refiner, coefs: Floats, scales: Floats, count: int) -> Floats:
    """The best few that are not just one fit found again."""
    residuals, kept = refiner.residuals(coefs), [0]
    for place in range(1, len(coefs)):
        apart = np.abs(residuals[kept] - residuals[place]).mean(axis=1).min()
        if apart > 0.2 * scales[0] and len(kept) < count:
            kept.append(place)
    return coefs[kept]


def s_start(
    rows: HeldRows, target_share: float, floor: float, root: Floats, seed: int
) -> tuple[Floats, float]:
    """Coefficients near the S-estimate of these rows, and their scale.

    The losses must sum to `target_share` of the weight. No scale is taken to be under `floor`.
    """
    random, width = np.random.default_rng(seed), len(root)
    whole = screen = _Refiner(rows, target_share, floor)
    if len(rows) > (count := max(_SCREENED_ROWS, 20 * width)) * 1.5 and not rows.x.cells:
        screen = replace(whole, rows=rows.take(np.sort(random.choice(len(rows), count, False))))
    some, halves = screen.rows, _central_halves(screen.rows)
    base = _median_fit(some, np.ones(len(some)), np.zeros(width), root)
    bases = np.tile(base, (len(halves), 1))
    central = screen.reweighted(bases, screen.residuals(bases), halves)
    coefs = np.vstack([base, _median_fit(some, halves[0], base, root), central])
    coefs, scales = screen.improved(coefs, _FIRST_STEPS)
    if width <= _NARROW and scales[0] > floor:
        drawn = _through_random_rows(some, coefs[0], _draws_needed(width), random)
        few = replace(screen, rows=some.take(random.permutation(len(some))[: 2 * _SCREENED_ROWS]))
        losses = loss(nearness(few.residuals(drawn), S_TUNING * scales[0])) @ few.rows.weights
        coefs = np.vstack([coefs, drawn[losses.argsort(kind="stable")[:_SHORTLIST]]])
        coefs, scales = screen.improved(coefs, _FIRST_STEPS)
    # Small samples have the most local minima, and cost the least.
    finalists = _distinct(screen, coefs, scales, _FINALISTS * (1 if len(some) > 200 else 4))
    coefs, scales = whole.improved(finalists, _MOST_STEPS if screen is whole else 2 * _FIRST_STEPS)
    near = nearness(whole.residuals(coefs[0]), S_TUNING * scales[0])
    if _abandons_rows(rows, near, root):
        # A median fit brings a level whose rows are all out of reach back to one of them.
        mended = _median_fit(rows, near * near, coefs[0], root)
        coefs, scales = whole.improved(np.array([mended, coefs[0]]), _MOST_STEPS)
    return coefs[0], float(scales[0])


def quick_s_start(rows: HeldRows, target_share: float, floor: float) -> tuple[Floats, float]:
    """A rougher `s_start` at a fraction of the cost, for rows whose response is a residual."""
    refiner, halves = _Refiner(rows, target_share, floor), _central_halves(rows)
    zeros = np.zeros((len(halves), rows.x.width))
    coefs = np.vstack([zeros[0], refiner.reweighted(zeros, refiner.residuals(zeros), halves)])
    if rows.x.width <= _NARROW:
        drawn = _through_random_rows(rows, zeros[0], _QUICK_DRAWS, np.random.default_rng(0))
        coefs = np.vstack([coefs, drawn])
    middles = np.partition(np.abs(refiner.residuals(coefs)), len(rows) // 2)[:, len(rows) // 2]
    coefs, scales = refiner.improved(coefs[middles.argsort()[:_FINALISTS]], 2 * _FIRST_STEPS)
    return coefs[0], float(scales[0])


def _abandons_rows(rows: HeldRows, near: Floats, root: Floats) -> bool:
    kept = root.T @ rows.x.gram(rows.weights * near * near) @ root
    return bool(np.linalg.eigvalsh(kept)[0] < 1e-6)
