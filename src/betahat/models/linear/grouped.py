"""One least-squares fit for each group, all solved at once. Groups are on the last axis."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from betahat.design.frame import Tally
from betahat.design.matrix.design import Design
from betahat.design.sample import Rows, Sample
from betahat.design.variables.factors import Factor
from betahat.errors import OptionError, counted, listing
from betahat.linalg.arrays import EPSILON, Floats, Indices, Mask
from betahat.linalg.block import sums_by, times
from betahat.linalg.grouped import eliminate_within, grams_within

MAX_ENTRIES = 50_000_000
_UNIT = 8 * EPSILON
_TOLERANCE = 1e-10
_MAX_STAGES = 4


@dataclass(frozen=True, eq=False)
class GroupedEstimate:
    """Coefficients on the design's shifted columns. NaN marks a group without a fit."""

    design: Design
    groups: Factor
    tally: Tally
    nobs: Floats
    usable: Mask
    coef: Floats
    root: Floats
    """R, where the inverse of X'WX is RR'."""
    sequential_roots: Floats
    """Signed roots of the sequential sums of squares."""
    rss: Floats
    log_weights: Floats
    reasons: tuple[str | None, ...]

    @property
    def rank(self) -> Indices:
        """The number of coefficients in each group."""
        ranks: Indices = self.usable.sum(axis=0)
        return ranks

    @property
    def df_residual(self) -> Floats:
        """Observations less rank, or NaN where that leaves none."""
        df = self.nobs - self.rank
        return np.where((df > 0) & ~np.isnan(self.rss), df, np.nan)

    @property
    def model_ss(self) -> Floats:
        """The explained sum of squares of each group."""
        explained: Floats = np.square(self.sequential_roots[int(self.design.intercept) :]).sum(
            axis=0
        )
        return explained

    @property
    def keys(self) -> pl.Series:
        """The groups, named after their column."""
        return self.groups.levels.alias(self.groups.variable.label)


def mixed(weights: Floats, columns: Floats, codes: Indices) -> Floats:
    """Combine columns by the upper-triangular weights of each row's own group."""
    result = np.zeros(columns.shape)
    for target in range(len(columns)):
        for source in range(target + 1):
            result[target] += weights[source, target].take(codes) * columns[source]
    return result


def _factorise(
    sample: Sample, groups: Factor, grams: Floats, noise: Floats
) -> tuple[Floats, Floats, Mask]:
    """Weights that form each column's residual, its sum of squares, and whether it counts.

    As in the single fit, groups that would lose digits are measured again on their residuals.
    """
    size, _, count = grams.shape
    diagonal = (np.arange(size), np.arange(size))
    weights, pivots = np.zeros(grams.shape), np.zeros((size, count))
    weights[diagonal] = 1
    usable, open_groups = np.zeros((size, count), dtype=bool), np.arange(count)
    for stage in range(_MAX_STAGES):
        before, own_noise = weights[..., open_groups], np.square(noise[:, open_groups])
        squares = grams[diagonal]
        carried = np.einsum("ijg,ig->jg", np.square(before), own_noise) if stage else own_noise
        floors = np.maximum(1e-10 * squares, carried)
        step, found = eliminate_within(grams, floors)
        after = np.einsum("ijg,jkg->ikg", before, step) if stage else step
        doubt = _UNIT * np.einsum("ijg,ig->jg", np.square(step), squares)
        carried = np.einsum("ijg,ig->jg", np.square(after), own_noise)
        clear = (found > floors) & (found > carried)
        weights[..., open_groups], usable[:, open_groups] = after, clear
        pivots[:, open_groups] = np.where(found > carried / 1024, found, 0.0)
        settled = (clear & (doubt <= _TOLERANCE * found)) | (found + doubt <= carried)
        open_groups = open_groups[~settled.all(axis=0)]
        if not len(open_groups) or stage + 1 == _MAX_STAGES:
            break
        grams = _remeasure(sample, groups, weights[..., open_groups], open_groups)
    return weights, pivots, usable[:-1]


def _remeasure(sample: Sample, groups: Factor, weights: Floats, chosen: Indices) -> Floats:
    places = np.full(len(groups.levels), -1)
    places[chosen] = np.arange(len(chosen))

    def work(rows: Rows) -> Floats:
        codes = places.take(rows.codes(groups))
        wanted = np.flatnonzero(codes >= 0)
        columns = mixed(weights, rows.xy.take(wanted).transposed(), codes[wanted])
        own = None if rows.weights is None else rows.weights[wanted]
        return grams_within(columns, codes[wanted], len(chosen), own)

    return sample.reduce(work, extra_width=len(weights))


def _reasons(
    design: Design, nobs: Floats, needed: Indices, absent: Mask, aliased: Mask
) -> tuple[str | None, ...]:
    reasons: list[str | None] = [None] * len(nobs)
    names = np.array(design.names)
    for group in np.flatnonzero((nobs <= needed) | (absent | aliased).any(axis=0)).tolist():
        if nobs[group] < needed[group]:
            size = counted(nobs[group], "observation")
            reasons[group] = f"{size} cannot determine {counted(needed[group], 'coefficient')}"
        elif aliased[:, group].any():
            reasons[group] = f"{listing(names[aliased[:, group]])}: constant or aliased here"
        elif nobs[group] == needed[group]:
            reasons[group] = "as many coefficients as observations, so no standard errors"
        else:
            reasons[group] = f"no rows for {listing(names[absent[:, group]])}"
    return tuple(reasons)


def fit_grouped(sample: Sample, by: str) -> tuple[GroupedEstimate, Sample]:
    """Fit each group. A level that a group lacks has no coefficient there."""
    design, groups = sample.design, sample.groupings[by]
    size, count = len(design.names) + 1, len(groups.levels)
    if size * size * count > MAX_ENTRIES:
        raise OptionError(
            f"by={by!r} makes {count:,} fits of {size - 1:,} coefficients, and groups times "
            f"coefficients squared may be {MAX_ENTRIES:,} at most. Fit fewer groups at a time."
        )

    def work(rows: Rows) -> tuple[Floats, Floats, Floats | None]:
        codes, counts = rows.codes(groups), rows.frame.counts
        logs = None if rows.precision is None else times(np.log(rows.precision), counts)
        return (
            grams_within(rows.xy.transposed(), codes, count, rows.weights),
            sums_by(codes, counts, count),
            None if logs is None else sums_by(codes, logs, count),
        )

    (grams, nobs, log_weights), sample = sample.first_pass(work, size - design.dense_width)
    sample = sample.remembering(total := grams.sum(axis=-1))
    norms = np.sqrt(grams[np.arange(size), np.arange(size)])
    shared = design.noise(np.sqrt(total.diagonal()))[:, None]
    mass = grams[0, 0] if design.intercept else nobs
    noise = np.where(norms > 0, shared * np.sqrt(mass / mass.sum()) + 32 * EPSILON * norms, 0.0)
    weights, pivots, usable = _factorise(sample, groups, grams, noise)

    of_factor = np.zeros(size - 1, dtype=bool)
    for piece in design.layout.pieces:
        of_factor[list(piece.columns)] = bool(piece.codings)
    absent = of_factor[:, None] & (norms[:-1] == 0)
    aliased = ~usable & ~absent
    failed = np.where(aliased.any(axis=0) | ~usable.any(axis=0), np.nan, 0.0)

    coef = -weights[:-1, -1]
    coordinates = coef.copy()
    for at in reversed(range(size - 1)):
        coordinates[:at] -= weights[:at, at] * coordinates[at]
    estimate = GroupedEstimate(
        design,
        groups,
        sample.counted,
        nobs,
        usable,
        coef + failed,
        weights[:-1, :-1] / np.sqrt(np.where(usable, pivots[:-1], np.inf)) + failed,
        coordinates * np.sqrt(pivots[:-1] * usable) + failed,
        pivots[-1] + failed,
        np.zeros(count) if log_weights is None else log_weights,
        _reasons(design, nobs, (~absent).sum(axis=0), absent, aliased),
    )
    return estimate, sample
