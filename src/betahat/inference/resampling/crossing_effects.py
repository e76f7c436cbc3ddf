"""What refitting absorbed effects takes from each cluster's score in a wild bootstrap.

A cluster's weight multiplies all its residuals, so they still sum to zero in every level that
lies within it. Only levels that cross clusters, such as years, get new effects.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from betahat.design.sample import Rows, Sample
from betahat.linalg.arrays import Floats, Indices
from betahat.linalg.block import times
from betahat.linalg.columns import Columns
from betahat.models.protocol import Estimate

if TYPE_CHECKING:
    from betahat.linalg.absorbing.normal_equations import NormalEquations

_EFFECTS_AT_ONCE = 5_000_000


@dataclass(frozen=True, eq=False)
class CrossingEffects:
    """The normal equations of all absorbed factors, and sums for those that cross clusters."""

    equations: "NormalEquations"
    tables: dict[int, list[Any]]
    """For each such factor and each column: its weighted sums, as clusters x levels."""

    @staticmethod
    def of(
        estimate: Estimate,
        sample: Sample,
        name: str,
        count: int,
        clusters_of: Callable[[Rows], Indices],
        columns_of: Callable[[Rows], Floats],
    ) -> "CrossingEffects | None":
        """None if the `count` clusters of the column `name` nest every absorbed factor."""
        if (absorbed := estimate.equation.absorbed) is None:
            return None
        from betahat.inference.covariance.nesting import nested_factors
        from betahat.linalg.absorbing.tables import PairWeights
        from betahat.models.absorbed.moments import moments_kernel

        nested = nested_factors(estimate, sample, [name])
        crossing = {at: each for at, each in enumerate(absorbed.factors) if each not in nested}
        if not crossing:
            return None

        def work(rows: Rows) -> tuple[tuple[PairWeights, ...], ...]:
            clusters, columns = clusters_of(rows), times(columns_of(rows), rows.weights)
            levels = [(each.find(rows.frame), each.size) for each in crossing.values()]
            return tuple(
                tuple(PairWeights.of(clusters, codes, own, (count, size)) for own in columns)
                for codes, size in levels
            )

        sums = sample.reduce(work, extra_width=3 * estimate.equation.rank)
        moments = sample.reduce(
            moments_kernel(absorbed.factors, lambda rows: Columns(rows.y[None]))
        )
        tables = [[each.matrix() for each in own] for own in sums]
        return CrossingEffects(
            moments.equations(moments.totals()[0]), dict(zip(crossing, tables, strict=True))
        )

    def _combined(self, combination: Floats) -> dict[int, Any]:
        from scipy.sparse import csr_array

        return {
            at: csr_array(sum(each * own for each, own in zip(combination, tables, strict=True)))
            for at, tables in self.tables.items()
        }

    def fitted(self, sides: Floats, direction: Floats) -> Floats:
        """For each side s and clusters g and h: s_g' W D (D'WD)^- D' W d_h, with D the dummies.

        The sides and the direction d are combinations of the columns.
        """
        sizes, own = self.equations.sizes, self._combined(direction)
        count, others = next(iter(own.values())).shape[0], [*map(self._combined, sides)]
        step, parts = max(1, _EFFECTS_AT_ONCE // sum(map(len, sizes))), []
        for start in range(0, count, step):
            stop = min(start + step, count)
            sums = [np.zeros((stop - start, len(each))) for each in sizes]
            squares = np.zeros(stop - start)
            for at, table in own.items():
                sums[at] = table[start:stop].toarray()
                squares += np.square(sums[at]) @ (1 / np.where(sizes[at] > 0, sizes[at], np.inf))
            effects = self.equations.solve(sums, np.sqrt(squares + 1e-6 * squares.max()))
            parts.append([sum(side[at] @ effects[at].T for at in own) for side in others])
        return np.concatenate(parts, axis=2)
