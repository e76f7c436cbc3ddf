"""An absorbed factor: one column, or the combinations of several that occur."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from betahat.design.frame import Frame
from betahat.design.sample import Rows, Sample
from betahat.design.variables.factors import Factor
from betahat.errors import FormulaError
from betahat.linalg.arrays import Indices
from betahat.linalg.kernels.loops import NUMPY_LOOPS, Loops


@dataclass(frozen=True, eq=False)
class AbsorbedFactor:
    """`cells` numbers the combinations of the parts' levels, with the last part varying fastest."""

    parts: tuple[Factor, ...]
    cells: Indices | None = None
    loops: Loops = NUMPY_LOOPS
    """Those that suit the size of the fit."""

    @property
    def label(self) -> str:
        """As in 'region:year'."""
        return ":".join(part.variable.label for part in self.parts)

    @property
    def size(self) -> int:
        """The number of levels."""
        return len(self.parts[0].levels if self.cells is None else self.cells)

    def cells_of(self, frame: Frame) -> Indices:
        """Each row's combination, or a negative number if some part's level is unknown."""
        cells = self.parts[0].find(frame, {})
        for part in self.parts[1:]:
            codes = part.find(frame, {})
            cells = np.where(codes < 0, -1, cells * len(part.levels) + codes)
        return cells

    def find(self, frame: Frame) -> Indices:
        """Each row's level, or -1 where it is unknown."""
        cells = self.cells_of(frame)
        if self.cells is None:
            return cells
        places = self.cells.searchsorted(cells)
        return np.where(self.cells.take(places, mode="clip") == cells, places, -1)

    @property
    def order(self) -> Indices:
        """The levels in the order in which they are shown."""
        levels = self.parts[0].levels
        is_as_met = self.cells is None and levels.dtype.is_signed_integer()
        return levels.to_numpy().argsort() if is_as_met else np.arange(self.size)

    def level_names(self) -> pl.Series:
        """The levels as text."""
        names = [pl.Series(part.labels, dtype=pl.String) for part in self.parts]
        if self.cells is None:
            return names[0]
        codes = np.unravel_index(self.cells, [len(own) for own in names])
        columns = [own.gather(at) for own, at in zip(names, codes, strict=True)]
        return pl.select(pl.concat_str(columns, separator=":")).to_series()


def _combined(sample: Sample, every: AbsorbedFactor) -> AbsorbedFactor:
    """The factor with only the combinations that occur."""
    if np.prod([float(len(part.levels)) for part in every.parts]) >= 2.0**63:
        raise FormulaError(f"{every.label} has too many combinations. Make it one column first.")

    def work(rows: Rows) -> list[Indices]:
        return [np.unique(every.cells_of(rows.frame))]

    def merge(first: list[Indices], second: list[Indices]) -> list[Indices]:
        runs = first + second
        is_piled = sum(map(len, runs)) > 4 * len(runs[0])
        return [np.unique(np.concatenate(runs))] if is_piled else runs

    return replace(every, cells=np.unique(np.concatenate(sample.reduce(work, merge))))


def _as_met(factor: AbsorbedFactor) -> AbsorbedFactor:
    """So that a batch of a panel meets a short range of levels, even with random identifiers."""
    (part,) = factor.parts
    if part.as_met is None:
        return factor
    return replace(factor, parts=(replace(part, levels=part.as_met, as_met=None),))


def absorbed_factors(sample: Sample) -> tuple[AbsorbedFactor, ...]:
    """The factors after the formula's bar. Each combination of columns takes a pass."""
    groups = [
        tuple(sample.groupings[name] for name in names)
        for names in sample.design.specification.terms.absorbed
    ]
    factors = (AbsorbedFactor(parts, None, sample.loops) for parts in groups)
    return tuple(
        _as_met(each) if len(each.parts) == 1 else _combined(sample, each) for each in factors
    )
