"""The leverage that absorbed effects give a row, where all but the largest factor are small.

For a row in level g of the largest factor, with dummies d in the others whose mean in g is m, it
is the row's weight times 1 / size(g) + (d - m)' S^+ (d - m), with S what is left of those others.
"""

from collections.abc import Sequence
from functools import cached_property

from scipy import sparse

from betahat.linalg.absorbing.normal_equations import NormalEquations
from betahat.linalg.arrays import Floats, Indices

MOST_OTHER_LEVELS = 1_500
_MOST_ENTRIES = 20_000_000


class EffectLeverage:
    """Its tables are made when they are first needed."""

    def __init__(self, equations: NormalEquations) -> None:
        self._equations = equations

    @staticmethod
    def of(equations: NormalEquations) -> "EffectLeverage | None":
        """None where the tables would be too large."""
        others = equations.starts[-1]
        if others > MOST_OTHER_LEVELS or others * len(equations.inverse_sizes) > _MOST_ENTRIES:
            return None
        return EffectLeverage(equations)

    @cached_property
    def _tables(self) -> tuple[Floats, Floats, Floats]:
        """S^+, then m' S^+ and m' S^+ m for each level of the largest factor."""
        equations = self._equations
        inverse = equations.pseudo_inverse()
        means = (
            sparse.hstack([*map(sparse.csr_array, equations.links)], "csr")
            .multiply(equations.inverse_sizes[:, None])
            .tocsr()
        )
        carried = means @ inverse
        return inverse, carried, means.multiply(carried).sum(axis=1)

    def per_unit_weight(self, codes: Sequence[Indices]) -> Floats:
        """The leverage of rows of weight 1 with these levels."""
        equations = self._equations
        groups = codes[equations.largest]
        leverages: Floats = equations.inverse_sizes[groups]
        if not equations.rest:
            return leverages
        inverse, carried, of_means = self._tables
        others = [
            codes[at] + start for at, start in zip(equations.rest, equations.starts, strict=False)
        ]
        leverages += of_means[groups]
        for one in others:
            leverages += sum(inverse[one, other] for other in others) - 2 * carried[groups, one]
        return leverages
