"""The regressions of Breusch-Pagan and White, for any measure of a residual's size."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from betahat.design.sample import Rows, Sample
from betahat.diagnostics.added_terms import Added
from betahat.diagnostics.auxiliary import Auxiliary, extended
from betahat.diagnostics.fourth_moments import gram_with_products
from betahat.diagnostics.reference import Reference
from betahat.linalg.arrays import Floats
from betahat.linalg.block import Block, times
from betahat.models.equation import Equation

_MOST_PRODUCTS = 300
# Taking some rows from a sum loses digits if they hold more than this share of it.
_MOST_REMOVED = 0.99

Sizes = Callable[[Rows], tuple[Floats, Floats]]
"""How large each residual is; and 1 for the rows where that is known, or else 0."""


def tempered_sizes(reference: Reference, rows: Rows) -> tuple[Floats, Floats]:
    """|e|^(2/3), which is nearly normal where e^2 has a long tail; and the rows that have one."""
    standardised = reference.standardised(rows)
    known = np.isfinite(standardised)
    return np.cbrt(np.square(np.where(known, standardised, 0.0))), known.astype(np.float64)


@dataclass(frozen=True, eq=False)
class VarianceColumns:
    """The regressors, a constant, and their products; or, with many, the fitted values squared."""

    reference: Reference
    given: Equation | None = None
    """A model of the variance. The tests are then of what its terms leave."""

    @property
    def _given(self) -> int:
        return 0 if self.given is None else self.given.rank

    @property
    def _first(self) -> int:
        return int(self.reference.equation.design.intercept)

    @property
    def _pairs(self) -> int:
        slopes = self.reference.width - self._first
        return slopes * (slopes + 1) // 2

    @property
    def in_full(self) -> bool:
        """Whether White's test has every product."""
        width, nobs = self.reference.width, self.reference.nobs
        return self._pairs <= _MOST_PRODUCTS and width + self._pairs < nobs - 1

    @property
    def extra_width(self) -> int:
        """About how many more columns the kernel holds."""
        return 8 + 2 * (self._given + (self.reference.width if self.in_full else 0))

    def _last_columns(self, rows: Rows, response: Floats) -> Floats:
        """The given terms and the response."""
        if self.given is None:
            return response[None]
        return np.vstack([self.given.x(rows.frame).times(np.eye(self._given)), response])

    def _on_fitted(self, rows: Rows, response: Floats) -> Block:
        fitted = self.reference.fitted(rows) / self.reference.scale
        powers = np.array([np.ones(len(fitted)), fitted, np.square(fitted)])
        return extended(self.reference.columns(rows), powers, self._last_columns(rows, response))

    def _full_gram(self, x: Block, last: Floats, weights: Floats | None) -> Floats:
        first, width = self._first, self.reference.width
        slopes, end = width - first, 1 + width + len(last)
        # Only the slopes are multiplied together, so they go first.
        columns = np.vstack([x.times(np.roll(np.eye(width), -first, axis=0)), last])
        gram = gram_with_products(columns, slopes, weights)
        order = np.r_[1 + slopes : 1 + width, 1 : 1 + slopes, 0, end : len(gram), 1 + width : end]
        return np.asarray(gram[np.ix_(order, order)])

    def gram(self, rows: Rows, response: Floats, weights: Floats | None) -> Floats:
        """The kernel: of the columns, then the response."""
        with np.errstate(over="ignore", invalid="ignore"):
            if not self.in_full:
                return self._on_fitted(rows, response).gram(weights)
            last = self._last_columns(rows, response)
            return self._full_gram(self.reference.columns(rows), last, weights)

    def combined(self, rows: Rows, response: Floats, mixes: Floats) -> Floats:
        """Some combinations of those columns."""
        if not self.in_full:
            return self._on_fitted(rows, response).times(mixes)
        x, width = self.reference.columns(rows), self.reference.width
        linear, constants, products, last = np.split(mixes, np.cumsum([width, 1, self._pairs]), 1)
        values = x.times(linear)
        values += constants + np.dot(last, self._last_columns(rows, response))
        for own, coef in zip(values, products, strict=True):
            if coef.any():
                form = np.zeros((width, width))
                form[self._first :, self._first :][np.triu_indices(width - self._first)] = coef / 2
                own += x.quadratic(form + form.T)
        return values

    def _border(self, rows: Rows, response: Floats, known: Floats) -> tuple[Floats, Floats]:
        """The last row of the full `gram` over the `known` rows, and what the others add to it all.

        The response must not be negative. Its products with all pairs are then one small matrix.
        """
        x, counts = self.reference.columns(rows), rows.frame.counts
        weights, unknown = times(response * known, counts), np.flatnonzero(known == 0)
        pairs = x.gram(weights)[self._first :, self._first :]
        products = pairs[np.triu_indices(len(pairs))]
        last = np.hstack([x.cross(weights), weights.sum(), products, np.dot(weights, response)])
        if not len(unknown):
            return last, np.zeros((len(last), len(last)))
        counts = None if counts is None else counts[unknown]
        return last, self._full_gram(x.take(unknown), np.zeros((1, len(unknown))), counts)

    def measured(self, sample: Sample, sizes: Sizes, earlier: Floats | None = None) -> Floats:
        """`gram` of the known sizes. An `earlier` one of all rows needs only a new border."""
        if earlier is not None and self.in_full and self.given is None:
            with np.errstate(over="ignore", invalid="ignore"):
                last, unknown = sample.reduce(
                    lambda rows: self._border(rows, *sizes(rows)), extra_width=self.reference.width
                )
            if (unknown.diagonal() <= _MOST_REMOVED * earlier.diagonal()).all():
                gram = earlier - unknown
                gram[-1] = gram[:, -1] = last
                return gram

        def work(rows: Rows) -> Floats:
            own, known = sizes(rows)
            return self.gram(rows, own, times(known, rows.frame.counts))

        return sample.reduce(work, extra_width=self.extra_width)

    def regressions(self, gram: Floats) -> dict[str, Added]:
        """What the columns of each test add to a constant, and to any given terms."""
        width, end = self.reference.width, len(gram) - 1 - self._given
        about_mean = Auxiliary.of(gram).taking(np.r_[width, end : end + self._given])
        linear, products = np.arange(self._first, width), np.arange(width + 1, end)
        quadratic = np.concatenate([linear, products]) if self.in_full else products
        df = round(gram[width, width]) - len(about_mean.basis)
        return {
            "breusch_pagan": Added.of(about_mean, linear, df),
            "white": Added.of(about_mean, quadratic, df),
        }
