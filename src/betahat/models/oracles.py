"""Two views of the data for the proximal solver: passes over a sample, and a matrix in memory."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from betahat.design.sample import Rows, Sample
from betahat.linalg.active_set import DataCurvature, GramCurvature
from betahat.linalg.arrays import Floats, Indices
from betahat.linalg.basis import Shifts
from betahat.linalg.paths import ridge_path
from betahat.models.families import BINOMIAL, Family, predictor, total
from betahat.models.folds import Folds
from betahat.models.proximal import Assessment, Local, follow_path


@dataclass(frozen=True)
class Standardised:
    """The user's columns, moved by a constant and divided by `units`, after an intercept.

    The penalty is on these, whereas blocks hold columns built from shifted variables.
    """

    to_block: Shifts
    units: Floats
    intercept: bool

    def block_coef(self, coefs: Floats) -> Floats:
        """Rows of coefficients on these columns as rows on a block's."""
        plain = coefs / np.append(1.0, self.units)
        padded = np.column_stack([plain[:, 1 - self.intercept :], np.zeros(len(coefs))])
        return self.to_block.undo(padded.T).T[:, :-1]

    def products(self, of_block: Floats) -> Floats:
        """Products with a block's columns, on the first axis, as products with these."""
        padded = np.concatenate([of_block, np.zeros((1, *of_block.shape[1:]))])
        plain = self.to_block.pull(padded)[:-1]
        if not self.intercept:
            plain = np.concatenate([np.zeros((1, *plain.shape[1:])), plain])
        result: Floats = (plain.T / np.append(1.0, self.units)).T
        return result

    def gram(self, of_block: Floats) -> Floats:
        """A block's Gram matrix as that of these columns."""
        return self.products(self.products(of_block).T)


def profiled(gram: Floats) -> tuple[float, Floats, Floats]:
    """The intercept's weight, the column means and the centred Gram matrix."""
    weight = float(gram[0, 0]) or 1.0
    means = gram[0, 1:] / weight
    return weight, means, gram[1:, 1:] - weight * np.outer(means, means)


def _training(codes: Indices, left_out: Indices, weights: Floats | None) -> Floats:
    """Each fit's weight on each row."""
    result: Floats = (codes != left_out[:, None]) * (1.0 if weights is None else weights)
    return result


@dataclass
class PassOracle:
    """The binomial loss over a sample. A curvature is kept for as long as it converges fast."""

    sample: Sample
    columns: Standardised
    folds: Folds
    left_out: Indices
    """The fold that each fit leaves out; -1 for the full fit."""
    totals: Floats
    known: dict[int, tuple[float, Floats, Floats]] = field(default_factory=dict)

    def assess(self, fits: Indices, coefs: Floats) -> Assessment:
        design, folds, left_out = self.sample.design, self.folds, self.left_out[fits]
        block_coefs = self.columns.block_coef(coefs)

        def work(rows: Rows) -> tuple[Floats, Floats, Floats]:
            deviances, residuals, _ = BINOMIAL.assess(rows.y, predictor(design, rows, block_coefs))
            weights = _training(folds.codes(rows.frame), left_out, rows.weights)
            trained = np.einsum("ij,ij->i", deviances, weights)
            return (
                trained,
                rows.x.cross(residuals * weights),
                total(deviances, rows.weights) - trained,
            )

        trained, descents, held_out = self.sample.reduce(work, extra_width=6 * len(fits))
        totals = self.totals[fits]
        descents = self.columns.products(descents.T).T / totals[:, None]
        return Assessment(trained / (2 * totals), descents, held_out)

    def approximate(
        self, fits: Indices, coefs: Floats, slow: Indices
    ) -> Callable[[int, Indices], Local]:
        stale = np.array(
            [fit for fit in fits if fit in slow or fit not in self.known], dtype=np.intp
        )
        design, folds, left_out = self.sample.design, self.folds, self.left_out[stale]
        block_coefs = self.columns.block_coef(coefs[stale])

        def work(rows: Rows) -> Floats:
            slopes = BINOMIAL.mean_and_slope(predictor(design, rows, block_coefs))[1]
            weights = _training(folds.codes(rows.frame), left_out, rows.weights)
            return np.array([rows.x.gram(own) for own in np.maximum(slopes, 1e-12) * weights])

        if len(stale):
            grams = self.sample.reduce(work, extra_width=design.dense_width + 4 * len(stale))
            for fit, gram in zip(stale.tolist(), grams, strict=True):
                self.known[fit] = profiled(self.columns.gram(gram) / self.totals[fit])

        def local(fit: int, chosen: Indices) -> Local:
            weight, means, gram = self.known[fit]
            return Local(weight, means[chosen], GramCurvature(gram).within(chosen))

        return local


@dataclass(frozen=True)
class MatrixOracle:
    """Either loss, on columns held in memory because there are more of them than rows."""

    columns: Floats
    y: Floats
    offset: Floats
    family: Family
    intercept: bool
    training: Floats
    """Each fit's weight on each row, summing to 1."""
    testing: Floats

    def only(self, fit: int, columns: Floats) -> "MatrixOracle":
        """One of the fits, on other columns."""
        own = slice(fit, fit + 1)
        return replace(
            self, columns=columns, training=self.training[own], testing=self.testing[own]
        )

    def ridge_path(self, penalties: Floats) -> tuple[Floats, Floats, Floats]:
        """For a lone fit with equal penalties: its coefficients, losses and held-out deviance."""
        ones = np.ones(len(self.columns))
        if self.family is BINOMIAL:
            _, coefs, losses, held_out = follow_path(
                self, ones[None], 0.0, lambda _: penalties, False
            )
            return coefs, losses, held_out[0]
        (weights,) = self.training
        means, mean = (self.intercept * (values @ weights) for values in (self.columns, self.y))
        centred = self.columns - means[:, None]
        weighted = centred * weights
        slopes = ridge_path(weighted @ centred.T, weighted @ self.y, ones, penalties)
        slopes = np.vstack([0 * ones, slopes])
        coefs = np.column_stack([mean - slopes @ means, slopes])
        found = self.assess(np.zeros(len(coefs), dtype=np.intp), coefs)
        return coefs[1:], found.losses, found.held_out[1:]

    def _linear(self, coefs: Floats) -> Floats:
        used = np.flatnonzero(coefs[:, 1:].any(axis=0))
        columns = self.columns if len(used) == len(self.columns) else self.columns[used]
        linear: Floats = coefs[:, :1] + self.offset + coefs[:, 1 + used] @ columns
        return linear

    def assess(self, fits: Indices, coefs: Floats) -> Assessment:
        deviances, residuals, _ = self.family.assess(self.y, self._linear(coefs))
        residuals = residuals * self.training[fits]
        return Assessment(
            (deviances * self.training[fits]).sum(axis=1) / 2,
            np.column_stack([residuals.sum(axis=1) * self.intercept, residuals @ self.columns.T]),
            (deviances * self.testing[fits]).sum(axis=1),
        )

    def approximate(
        self, fits: Indices, coefs: Floats, slow: Indices
    ) -> Callable[[int, Indices], Local]:
        slopes = self.family.mean_and_slope(self._linear(coefs))[1]
        weights = self.training if slopes is None else self.training * np.maximum(slopes, 1e-12)

        def local(fit: int, chosen: Indices) -> Local:
            columns, weight = self.columns[chosen], float(weights[fit].sum())
            means = columns @ weights[fit] * (self.intercept / weight)
            rows = (columns - means[:, None]) * np.sqrt(weights[fit])
            few = len(rows) <= 2.5 * rows.shape[1]
            return Local(
                weight, means, GramCurvature(rows @ rows.T) if few else DataCurvature(rows)
            )

        return local
