"""Everything known about the fits of all groups."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from betahat.design.frame import Tally
from betahat.design.matrix.design import Design
from betahat.design.variables.factors import Factor
from betahat.inference.groupwise.stack import Stack
from betahat.inference.groupwise.unstacking import unstacked
from betahat.inference.prediction.smearing import remember_smearing
from betahat.inference.prediction.transformation import response_transformation
from betahat.inference.result import Result
from betahat.linalg.arrays import Indices, Mask
from betahat.models.options import Options
from betahat.models.registration import Model
from betahat.sources.source import Source

# Each takes a fit of its own. Beyond this, a saved stack has only the smearing factor of a log.
_MOST_SUMMARISED = 1_000


@dataclass(frozen=True, eq=False, kw_only=True)
class GroupedResult:
    """Each group's fit is in the `stack`, or was made `alone`, or could not be made.

    Groups are numbered by their place in `groups`.
    """

    model: Model
    options: Options
    formula: str
    groups: Factor
    tally: Tally
    sizes: Indices
    """Each group's rows: those used if they were counted, and otherwise all."""
    stack: Stack | None
    alone: Mapping[int, Result]
    reasons: tuple[str | None, ...]
    """Why each group lacks some or all results."""
    notes: tuple[str, ...]
    warnings: tuple[str, ...]
    keys: pl.DataFrame | None = None
    """Where the groups combine several columns: each one's values in them."""
    source: Source | None = None
    fit_alone: Callable[[int], Result | None] | None = None
    """Fits a group of the stack on its own rows, unless the data has changed or gone."""

    @cached_property
    def is_stacked(self) -> Mask:
        """Which groups have their fit in the stack."""
        if self.stack is None:
            return np.zeros(len(self.reasons), dtype=bool)
        return ~np.isnan(self.stack.estimate.rss)

    @cached_property
    def is_fitted(self) -> Mask:
        """Which groups have a fit."""
        fitted = self.is_stacked.copy()
        fitted[list(self.alone)] = True
        return fitted

    @property
    def designs(self) -> list[Design]:
        """The design of the stack, and of each group that was fitted alone."""
        shared = [] if self.stack is None else [self.stack.estimate.design]
        return [*shared, *(each.design for each in self.alone.values())]

    @cached_property
    def terms(self) -> list[str]:
        """The columns of every group's design. A new one goes after the one that it follows."""
        terms: list[str] = []
        for names in sorted(dict.fromkeys(each.names for each in self.designs), key=len)[::-1]:
            if not terms or set(names) <= set(terms):
                terms = terms or list(names)
                continue
            place = 0
            for name in names:
                if name not in terms:
                    terms.insert(place, name)
                place = terms.index(name) + 1
        return terms

    def without_rows(self, group: int) -> Result:
        """The fit of a group that has one, as a saved file would give it."""
        if group in self.alone:
            return self.alone[group]
        assert self.stack is not None
        options = {name: value for name, value in self.options.items() if name != "by"}
        return unstacked(self.stack, group, self.model, options, self.notes)

    def of(self, group: int) -> Result:
        """The fit of a group that has one, with its rows if they are at hand."""
        if group in self.alone or self.fit_alone is None:
            return self.without_rows(group)
        return self.fit_alone(group) or self.without_rows(group)

    def remember_smearing(self) -> None:
        """Summarise the residuals of the stack's groups, if undoing the response needs them."""
        stacked = np.flatnonzero(self.is_stacked).tolist()
        if self.stack is None or self.fit_alone is None or not 0 < len(stacked) <= _MOST_SUMMARISED:
            return
        transformation = response_transformation(self.without_rows(stacked[0]))
        for group in stacked if transformation.steps and not transformation.is_affine else ():
            remember_smearing(own := self.of(group))
            self.stack.remembered[group] = own.remembered
