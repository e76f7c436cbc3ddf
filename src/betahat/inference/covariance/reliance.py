"""How many clusters an estimate rests on.

An estimate is a sum over clusters. With s the shares of its model-based variance, it rests on
1 / sum(s^2) of them. Where one cluster holds nearly all, as when it alone is treated, the fit
absorbs that cluster's error, and no residual can show it.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from betahat.design.sample import Rows, Sample
from betahat.design.variables.keys import groups_in
from betahat.errors import listing
from betahat.inference.covariance.matrix import Covariance
from betahat.linalg.arrays import Floats, Indices, Mask
from betahat.linalg.block import Block, times
from betahat.linalg.columns import sums_by
from betahat.linalg.grouped import GroupSums, Keys, number_keys
from betahat.models.equation import Equation
from betahat.models.protocol import HasScores

_MOST_TERMS = 100
_SCREENED_ROWS = 20_000
_FEW, _SURELY_ENOUGH = 5, 12
_NEARLY_ALL = 0.8
# With unequal clusters that count as fewer, CR1's 95% intervals can cover under 92%.
_FEW_EQUAL = 38

Screened = list[tuple[Keys, Floats]]
"""For each batch, some rows' clusters and their shares in each term."""


def _watched(equation: Equation) -> Indices:
    """The kept columns but the intercept, from the narrowest term on, so that dummies come last."""
    spans = sorted(equation.design.layout.term_columns.values(), key=len)
    places = np.concatenate([np.empty(0, dtype=np.intp), *map(equation.positions, spans)])
    return np.asarray(places[equation.kept[places] >= equation.design.intercept][:_MOST_TERMS])


def _marks_groups(estimate: HasScores) -> Mask:
    """For each kept column, whether its term has a factor or a code such as a treatment's."""
    design, ranges = estimate.equation.design, estimate.tally.ranges
    factors = {factor.variable for factor in design.factors}
    codes = {name for name, (low, high) in ranges.items() if high - low == 1}
    marks = np.zeros(len(design.names), dtype=bool)
    for term, columns in design.layout.term_columns.items():
        marks[columns] = any(each in factors or codes & {*each.columns} for each in term)
    return marks[estimate.equation.kept]


def _as_equal(sizes: Floats) -> Any:
    """How many equal clusters these count as, along the last axis: sum(s)^2 / sum(s^2)."""
    return np.square(sizes.sum(axis=-1)) / np.maximum(np.vecdot(sizes, sizes), 1e-300)


def _directions(estimate: HasScores, rows: Floats) -> Floats:
    directions = rows @ estimate.bread
    return np.asarray(directions / np.sqrt((directions * rows).sum(axis=1, keepdims=True)))


@dataclass(frozen=True, eq=False)
class Reliance:
    """Measures each cluster's share in some terms, from every `step`th row."""

    estimate: HasScores
    terms: Indices
    directions: Floats
    """For each term, the combination of columns whose weighted squares sum to 1."""
    step: int

    @staticmethod
    def of(estimate: HasScores, terms: Indices, step: int) -> "Reliance":
        """For the kept columns at these places."""
        directions = _directions(estimate, estimate.equation.term_rows[terms])
        return Reliance(estimate, terms, directions, step)

    @staticmethod
    def screening(estimate: HasScores) -> "Reliance":
        """On so few rows that it adds little to the pass that sums the scores."""
        step = (estimate.tally.used // _SCREENED_ROWS) | 1
        return Reliance.of(estimate, _watched(estimate.equation), step)

    def _row_shares(self, rows: Rows, block: Block) -> Floats:
        """Of every `step`th row, with a row for each term. `block` is that of their scores."""
        some = slice(None, None, self.step)
        weights = times(self.estimate.working_weights(rows), rows.frame.counts)
        squares: Floats = np.square(block.take(some).times(self.directions)) * self.step
        return times(squares, None if weights is None else weights[some])

    def screened(self, rows: Rows, block: Block, clusters: tuple[Keys, Indices]) -> Screened:
        """One batch's screened rows, which are few enough to keep."""
        keys, codes = clusters
        return [(keys.take(codes[:: self.step]), self._row_shares(rows, block))]

    def measured(self, sample: Sample, name: str) -> tuple[Floats, Floats]:
        """`_concentration` of all rows, from a pass of its own."""

        def work(rows: Rows) -> GroupSums:
            keys, codes = groups_in(rows.frame, name)
            shares = self._row_shares(rows, self.estimate.scores(rows).block)
            return GroupSums.of(keys, codes, sums_by(codes, shares, len(keys)).T, rows.frame.loops)

        sums = sample.reduce(work, extra_width=len(self.directions)).pooled()[1]
        return self._concentration(sums.T, sample, name)

    def _concentration(self, sums: Floats, sample: Sample, name: str) -> tuple[Floats, Floats]:
        """For each term, the clusters that it rests on and the largest share of one."""
        totals, effective = sums.sum(axis=1), _as_equal(sums)
        largest = sums.max(axis=1, initial=0.0) / np.maximum(totals, 1e-300)
        # Shares that fall short of 1 show that the screen missed rows that matter.
        doubtful = (effective < _SURELY_ENOUGH) | (totals < 0.65)
        if self.step > 1 and doubtful.any():
            exact = Reliance.of(self.estimate, self.terms[doubtful], 1)
            effective[doubtful], largest[doubtful] = exact.measured(sample, name)
        return effective, largest

    def warnings(
        self, screened: Screened, sample: Sample, name: str, count: int, covariance: Covariance
    ) -> list[str]:
        """Name the terms that have a standard error, but rest on few of the `count` clusters."""
        keys, shares = (np.concatenate(each, axis=-1) for each in zip(*screened, strict=True))
        distinct, codes = (
            sample.loops.distinct(keys) if sample.loops.is_compiled else number_keys(keys)
        )
        sums = sums_by(codes, shares, len(distinct))
        effective, largest = self._concentration(sums, sample, name)
        # Where clusters are few every term rests on few, which the degrees of freedom allow for.
        few = (effective < min(_FEW, 1.5 + count / 10)) | (largest > max(0.5, 2.5 / count))
        if covariance.kind == "CR2":
            # Its correction and degrees of freedom allow for a measurement with extreme values.
            # They cannot if it varies in one cluster only, whose share is then about 1 - 1 / count.
            is_alone = largest > min(_NEARLY_ALL, 1 - 1.5 / count)
            few &= is_alone | _marks_groups(self.estimate)[self.terms]
        few &= np.isfinite(covariance.term_errors[self.terms])
        if not few.any():
            return []
        names, most = self.estimate.equation.names, round(effective[few].max())
        first, *others = (names[at] for at in self.terms[few])
        subject = f"{first}, like that of {listing(others)}," if others else first
        share = "one" if most == 1 else f"no more than about {most}"
        return [
            f"The estimate of {subject} rests on {share} of the {count:,} clusters of {name}, as "
            "when few are treated or have extreme values. Residuals cannot show the errors of so "
            "few clusters, so its standard error may be far too small. Do not rely on its p-value."
        ]


def cluster_sizes(sample: Sample, name: str) -> tuple[Keys, Floats]:
    """The clusters, and how many rows each has."""

    def sizes(rows: Rows) -> GroupSums:
        own, codes = groups_in(rows.frame, name)
        return GroupSums.of(own, codes, sums_by(codes, None, len(own)))

    return sample.reduce(sizes).pooled()


def few_equal_clusters(screened: Screened, sample: Sample, name: str) -> float | None:
    """What unequal clusters count as, if that is few."""
    distinct, codes = number_keys(np.concatenate([keys for keys, _ in screened]))
    equal = _as_equal(sums_by(codes, None, len(distinct)))
    # Every so many rows of a panel may meet only some of its units.
    if equal < _FEW_EQUAL and len(codes) < sample.counted.used:
        equal = _as_equal(cluster_sizes(sample, name)[1])
    return float(equal) if equal < _FEW_EQUAL else None


def effective_clusters(estimate: HasScores, sample: Sample, name: str, weights: Floats) -> Floats:
    """How many clusters each combination of the kept terms rests on."""
    directions = _directions(estimate, weights @ estimate.equation.term_rows)
    return Reliance(estimate, np.empty(0, dtype=np.intp), directions, 1).measured(sample, name)[0]
