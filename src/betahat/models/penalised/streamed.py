"""A family's loss over a sample, for the full fit and the fits without each fold."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from betahat.design.sample import Rows, Sample
from betahat.linalg.arrays import Floats, Indices, Mask
from betahat.linalg.block import Block, times, total
from betahat.models.families.family import Family
from betahat.models.penalised.penalties import NullFit
from betahat.models.penalised.proximal import Assessment, Local
from betahat.models.penalised.standardising import Standardised, profiled
from betahat.models.tuning.folds import Folds

_CACHED_ENTRIES = 50_000


@dataclass(frozen=True, eq=False, slots=True)
class _Batch:
    """Rows in the order of their folds."""

    x: Block
    y: Floats
    offset: Floats | None
    weights: Floats | None
    folds: Indices

    def take(self, rows: slice | Indices) -> "_Batch":
        offset, weights = (
            None if own is None else own[rows] for own in (self.offset, self.weights)
        )
        return _Batch(self.x.take(rows), self.y[rows], offset, weights, self.folds[rows])

    def linear(self, coefs: Floats) -> Floats:
        linear = self.x.times(coefs)
        return linear if self.offset is None else linear + self.offset

    def spans(self, folds: Indices) -> Iterator[slice]:
        """The rows of each of these folds."""
        return map(slice, *(self.folds.searchsorted(own).tolist() for own in (folds, folds + 1)))

    def training(self, values: Floats, left_out: Indices) -> Floats:
        """Each fit's values times the weights, and zero in its own fold. It overwrites them."""
        for own, span in zip(values, self.spans(left_out), strict=True):
            own[span] = 0.0
        return times(values, self.weights)


@dataclass
class StreamedLoss:
    """A curvature is kept for as long as it converges fast. The link must be canonical."""

    sample: Sample
    family: Family
    columns: Standardised
    folds: Folds
    left_out: Indices
    """The fold that each fit leaves out; -1 for the full fit."""
    totals: Floats
    null: NullFit
    known: dict[int, Floats] = field(default_factory=dict)
    """Curvatures by fit."""
    ratios: Floats = field(init=False)
    """The root of each fit's last diagonal over the first fit's. Rare levels make them differ."""

    def __post_init__(self) -> None:
        self.ratios = np.ones((len(self.totals), len(self.columns.units)))
        start = np.zeros((1, len(self.columns.units)))
        start[0, 0] = self.null.intercept
        self.measure(np.zeros(1, dtype=np.intp), start)

    @cached_property
    def _reduce(self) -> Callable[[Callable[[_Batch], Any]], Any]:
        design, folds = self.sample.design, self.folds

        def prepare(rows: Rows) -> _Batch:
            codes, offset = folds.codes(rows.frame), design.remaining_offset(rows.frame)
            order = codes.astype(np.min_scalar_type(folds.count)).argsort(kind="stable")
            return _Batch(rows.x.with_joint_cells(), rows.y, offset, rows.weights, codes).take(
                order
            )

        width = design.dense_width + len(design.layout.crossings) + 3
        return self.sample.passes_over(prepare, width, 4 * len(self.left_out))

    def assess(self, fits: Indices, coefs: Floats) -> Assessment:
        block_coefs, family, left_out = (
            self.columns.block_coef(coefs),
            self.family,
            self.left_out[fits],
        )

        def work(rows: _Batch) -> tuple[Floats, Floats, Floats]:
            deviances, residuals, _ = family.assess(rows.y, rows.linear(block_coefs))
            whole = total(deviances, rows.weights)
            trained = rows.training(deviances, left_out).sum(axis=1)
            return whole, trained, rows.x.cross(rows.training(residuals, left_out))

        (whole, trained, products), totals = self._reduce(work), self.totals[fits]
        descents = self.columns.products(products) / totals[:, None]
        return Assessment(trained / (2 * totals), descents, whole - trained)

    def descents(self, fits: Indices, coefs: Floats) -> Floats:
        """As in `assess`, in half the time."""
        block_coefs, link = self.columns.block_coef(coefs), self.family.link
        left_out = self.left_out[fits]

        def work(rows: _Batch) -> Floats:
            means = link.mean(rows.linear(block_coefs))
            return rows.x.cross(rows.training(np.subtract(rows.y, means, out=means), left_out))

        return self.columns.products(self._reduce(work)) / self.totals[fits, None]

    def held_out(self, paths: Floats) -> Floats:
        """Each fit's deviance on its own fold, from fits x penalties x coefficients."""
        block_paths, family, left_out = self.columns.block_coef(paths), self.family, self.left_out

        def work(rows: _Batch) -> Floats:
            sums, step = np.zeros(paths.shape[:2]), max(_CACHED_ENTRIES // paths.shape[1], 1)
            for fit, span in enumerate(rows.spans(left_out)):
                for start in range(span.start, span.stop, step):
                    own = rows.take(slice(start, min(start + step, span.stop)))
                    sums[fit] += total(
                        family.assess(own.y, own.linear(block_paths[fit]))[0], own.weights
                    )
            return sums

        return np.asarray(self._reduce(work))

    def measure(self, fits: Indices, coefs: Floats) -> None:
        """Give these fits their own curvatures."""
        block_coefs, family, left_out = (
            self.columns.block_coef(coefs),
            self.family,
            self.left_out[fits],
        )

        def work(rows: _Batch) -> Floats:
            slopes = family.scores(rows.y, rows.linear(block_coefs))[1]
            assert slopes is not None
            return np.array([*map(rows.x.gram, rows.training(np.maximum(slopes, 1e-12), left_out))])

        if not len(fits):
            return
        grams = self.columns.gram(self._reduce(work)) / self.totals[fits, None, None]
        if fits[0] == 0:
            self.known.clear()
        self.known.update(zip(fits.tolist(), grams, strict=True))
        own, first = grams.diagonal(axis1=1, axis2=2), self.known[0].diagonal()
        self.ratios[fits] = np.sqrt(
            np.divide(own, first, out=np.ones(own.shape), where=own * first > 0)
        )

    def curvatures(self, fits: Indices) -> Floats:
        """Each fit's own, if it is no older than the first fit's; or else that one, rescaled."""
        ratios = self.ratios[fits]
        grams = self.known[0] * ratios[:, :, None] * ratios[:, None]
        for at, fit in enumerate(fits.tolist()):
            if fit in self.known:
                grams[at] = self.known[fit]
        return grams

    def approximate(self, fits: Indices, coefs: Floats, chosen: Indices, stalled: Mask) -> Local:
        self.measure(fits[stalled], coefs[stalled])
        grams = self.curvatures(fits)
        if chosen.shape[1] < coefs.shape[1] - 1:
            at = np.column_stack([0 * fits, 1 + chosen])
            grams = grams[np.arange(len(fits))[:, None, None], at[:, :, None], at[:, None]]
        return Local(*profiled(grams))
