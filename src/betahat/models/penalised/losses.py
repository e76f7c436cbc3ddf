"""A family's loss over a matrix in memory, for data with more columns than rows."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from betahat.linalg.arrays import Floats, Indices, Mask
from betahat.linalg.paths.active_set import Curvature, DataCurvature, GramCurvature
from betahat.linalg.paths.quadratic import ridge_path
from betahat.models.families.family import Family
from betahat.models.penalised.penalties import NullFit
from betahat.models.penalised.proximal import Assessment, Local, follow_path
from betahat.sources.threads import map_in_order

_FEWEST_FOR_THREADS = 100


@dataclass(frozen=True, eq=False)
class HeldLoss:
    """Either loss, on columns held in memory because there are more of them than rows."""

    columns: Floats
    y: Floats
    offset: Floats
    family: Family
    intercept: bool
    training: Floats
    """Each fit's weight on each row, summing to 1."""
    testing: Floats
    threads: int | None
    null: NullFit

    def only(self, fit: int, columns: Floats) -> "HeldLoss":
        """One of the fits, on other columns."""
        own = slice(fit, fit + 1)
        return replace(
            self, columns=columns, training=self.training[own], testing=self.testing[own]
        )

    def ridge_path(self, penalties: Floats) -> tuple[Floats, Floats, Floats]:
        """For a lone fit with equal penalties: its coefficients, losses and held-out deviance."""
        ones = np.ones(len(self.columns))
        if not self.family.is_linear:
            _, coefs, losses, _ = follow_path(self, ones[None], 0.0, lambda _: penalties, False)
            return coefs, losses, self.assess(np.zeros(len(coefs), dtype=np.intp), coefs).held_out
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

    def approximate(self, fits: Indices, coefs: Floats, chosen: Indices, stalled: Mask) -> Local:
        slopes = self.family.scores(self.y, self._linear(coefs))[1]
        weights = self.training[fits] * (1.0 if slopes is None else np.maximum(slopes, 1e-12))
        totals = weights.sum(axis=1)
        sums = [self.columns[some] @ own for some, own in zip(chosen, weights, strict=True)]
        means = np.array(sums) * (self.intercept / totals[:, None])

        def curvature(at: int) -> Curvature:
            rows = self.columns[chosen[at]]
            rows -= means[at, :, None]
            rows *= np.sqrt(weights[at])
            is_few = len(rows) <= 2.5 * rows.shape[1]
            return GramCurvature(rows @ rows.T) if is_few else DataCurvature(rows)

        threads = self.threads if chosen.shape[1] >= _FEWEST_FOR_THREADS else 1
        return Local(totals, means, curvature, partial(map_in_order, threads=threads))
