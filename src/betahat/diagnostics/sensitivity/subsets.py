"""On small data, screen whole sets of rows, since two rows can each hide the other's influence.

With orthonormal columns Z and residuals e, leaving out the set S moves the coefficients by
-(I - Zs'Zs)^-1 Zs'es. That is exact for least squares, and one Newton step for other fits.
"""

import math
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from betahat.design.sample import Rows
from betahat.design.variables.keys import groups_in, groups_of
from betahat.inference.result import Result
from betahat.linalg.arrays import Floats, Indices
from betahat.linalg.block import times
from betahat.linalg.elimination import upper_root
from betahat.models.options import cluster_names
from betahat.models.protocol import HasScores

MOST_OBSERVATIONS, MOST_COLUMNS, LARGEST_SET = 200, 12, 8
# Sets x observations x columns.
_MOST_ENTRIES = 4_000_000
_LEVERAGE_POWERS = {"HC2": 0.5, "CR2": 0.5, "HC3": 1.0, "HCJ": 1.0}


@dataclass(frozen=True, eq=False)
class SmallData:
    """Every observation of a fit, weighted and in orthonormal coordinates."""

    result: Result
    place: int
    index: Indices
    columns: Floats
    residuals: Floats
    combination: Floats
    clusters: Floats
    """Which observations, by row, are in which cluster. Without clusters, each is its own."""

    @staticmethod
    def of(result: Result, place: int) -> "SmallData":
        """Gather the rows, each as often as its count."""
        estimate = result.estimate.require(HasScores, "This")
        root, names = upper_root(estimate.bread), cluster_names(result.options.get("cluster"))

        def work(rows: Rows) -> list[tuple[Indices, ...]]:
            scores, ones, frame = estimate.scores(rows), np.ones(len(rows.y)), rows.frame
            roots = np.sqrt(times(ones, estimate.equation.working_weights(rows)))
            keys, codes = groups_in(frame, names[0]) if names else groups_of(frame.index)
            residuals = scores.multipliers / np.where(roots > 0, roots, np.inf)
            parts = frame.index, (scores.block.times(root.T) * roots).T, residuals, keys[codes]
            copies = times(ones, frame.counts).astype(np.intp)
            return [tuple(np.repeat(each, copies, axis=0) for each in parts)]

        batches = result.rows("This").reduce(work)
        index, columns, residuals, keys = map(np.concatenate, zip(*batches, strict=True))
        clusters = np.equal.outer(keys, np.unique(keys)) if names else np.eye(len(index))
        combination = estimate.equation.term_rows[place] @ root
        return SmallData(result, place, index, columns, residuals, combination, clusters * 1.0)

    def _without(self, sets: Indices) -> tuple[Floats, Floats]:
        """The change in the estimate, and a variance that is right up to a constant."""
        size, rank = self.columns.shape
        left_out, kind = self.columns[sets], self.result.test_covariance.kind
        # The ridge keeps a set that leaves a column undetermined from stopping the others.
        breads = np.linalg.inv((1 + 1e-12) * np.eye(rank) - left_out.mT @ left_out)
        changes = -(breads @ (left_out.mT @ self.residuals[sets, None]))[..., 0]
        residuals, kept = self.residuals - changes @ self.columns.T, np.ones((len(sets), size))
        np.put_along_axis(kept, sets, 0.0, axis=1)
        directions, df = breads @ self.combination, size - rank - sets.shape[1]
        if kind == "classical":
            variances = directions @ self.combination
            if self.result.family.is_linear:
                variances *= (kept * residuals**2).sum(axis=1) / df
            return changes @ self.combination, variances
        pulls = kept * residuals * (directions @ self.columns.T)
        if power := _LEVERAGE_POWERS.get(kind):
            leverages = kept * (self.columns @ breads * self.columns).sum(axis=2)
            pulls /= np.maximum(1 - leverages, 1e-10) ** power
        return changes @ self.combination, np.square(pulls @ self.clusters).sum(axis=1)

    def best_sets(self, size: int, sign: float, critical: float, count: int) -> Indices:
        """The rows of the `count` sets that most lower `sign` x estimate - `critical` x error.

        Where there are too many sets, only rows with the most pull or leverage are combined.
        """
        leverages = np.square(self.columns).sum(axis=1)
        reach = np.abs(self.columns @ self.combination) / np.maximum(1 - leverages, 1e-10)
        promise = reach * (np.abs(self.residuals) + self.residuals.std() * np.sqrt(leverages))
        pool = len(promise)
        while math.comb(pool, size) * self.columns.size > _MOST_ENTRIES:
            pool -= 1
        sets = np.array([*combinations(np.argsort(-promise)[:pool].tolist(), size)])
        with np.errstate(all="ignore"):
            changes, variances = self._without(sets)
            margins = sign * changes
            if critical:
                error = self.result.test_covariance.term_errors[self.place]
                whole = self._without(sets[:1, :0])[1]
                margins -= critical * error * np.sqrt(variances / whole)
        best: Indices = self.index[sets[np.argsort(margins, kind="stable")[:count]]]
        return best
