"""Which candidate columns the residuals follow, by forward selection from one Gram matrix."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from betahat.design.sample import Rows, Sample
from betahat.diagnostics.added_terms import Added, classical_tests
from betahat.diagnostics.auxiliary import Auxiliary
from betahat.diagnostics.candidates import Candidate, Product, values_of
from betahat.diagnostics.reference import Reference
from betahat.diagnostics.sharing import rows_at
from betahat.diagnostics.within import Within, within
from betahat.linalg.arrays import Floats, Indices
from betahat.linalg.block import times
from betahat.linalg.grouped import scramble

# The chance of a false alarm that each kind of test gets. They overlap, and come to about 5%.
_LEVELS = {"reset": 0.025, "link_test": 0.025, "curvature": 0.02, "interaction": 0.015}
# In a small sample the second look withdraws more false alarms, and a cube can seldom be told from
# noise. So the searches get more of that chance, the cubes little, and RESET by itself less.
SMALL_SAMPLE = 20
_SMALL_LEVELS = {**_LEVELS, "curvature": 0.035, "interaction": 0.035}
_SHARE_OF_CUBE, _RESET_ALONE = 0.2, 0.005
_MOST_CHOSEN = 6
_SCREENED_ON, _SCREENED_FROM, _RUNNERS_UP = 60_000, 200_000, 2


@dataclass(frozen=True, eq=False)
class Candidates:
    """The candidates, and their columns' places after those of the reference fit."""

    reference: Reference
    all: Sequence[Candidate]
    screened_out: Sequence[Candidate] = ()
    """Those that a sample of the rows showed to be of no use. They still count as tried."""
    absorbing: Within | None = None

    @cached_property
    def products(self) -> list[Product]:
        """Each added column, once."""
        return [*dict.fromkeys(each for candidate in self.all for each in candidate.products)]

    @cached_property
    def places(self) -> list[Indices]:
        """The columns of each candidate."""
        place = {each: at for at, each in enumerate(self.products, self.reference.width)}
        return [np.array([place[each] for each in candidate.products]) for candidate in self.all]

    def values(self, places: Indices, rows: Rows) -> Floats:
        """The added columns at these places."""
        columns = places - self.reference.width
        values = values_of(self.reference, [self.products[at] for at in columns], rows)
        return values if self.absorbing is None else self.absorbing.apply(columns, values, rows)

    def _all_values(self, rows: Rows) -> Floats:
        return self.values(self.reference.width + np.arange(len(self.products)), rows)

    def gram(self, rows: Rows) -> Floats:
        """The kernel of the search."""
        return self.reference.gram_with(rows, self._all_values(rows))

    def less_effects(self, sample: Sample) -> "Candidates":
        """With any absorbed effects taken out of the columns."""
        found = within(self.reference, sample, self._all_values, len(self.products))
        return replace(self, absorbing=found)


@dataclass(frozen=True, eq=False)
class Trial:
    """The classical test of a candidate, and the level at which it counts."""

    candidate: Candidate
    added: Added
    statistic: float
    p_value: float
    level: float
    rivals: float
    """What its p-value is multiplied by, to allow for the others of its kind."""

    @property
    def is_clear(self) -> bool:
        """Whether it is significant, given how many were tried."""
        return self.p_value < self.level

    @property
    def merit(self) -> float:
        """The fall in BIC."""
        rows = self.added.df_residual + self.added.df
        return -rows * math.log(max(1 - self.added.share, 1e-14)) - self.added.df * math.log(rows)


@dataclass(frozen=True, eq=False)
class Search:
    """Each candidate on its own, and those that forward selection chose."""

    candidates: Candidates
    alone: list[Trial]
    chosen: list[Trial]
    settled: Auxiliary
    """The regression on the chosen ones."""


def _rivals(tried: Sequence[Candidate], is_small: bool) -> dict[Candidate, float]:
    """Bonferroni's multiplier for each candidate, among those of its test."""
    shares, totals = dict.fromkeys(tried, 1.0), defaultdict[str, float](float)
    for each in tried:
        if is_small and each.test == "curvature" and len(each.products) > 1:
            shares[each] = _SHARE_OF_CUBE
        totals[each.test] += shares[each]
    return {each: totals[each.test] / share for each, share in shares.items()}


def search(candidates: Candidates, gram: Floats, dispersion_known: bool) -> Search:
    """Choose the best clear candidate, and then the best given that, while any is clear."""
    reference = candidates.reference
    current = Auxiliary.of(gram).beyond(reference.width)

    def additions(before: Auxiliary) -> dict[Candidate, Added]:
        df = reference.df_residual - len(before.basis)
        pairs = zip(candidates.all, candidates.places, strict=True)
        return {each: Added.of(before, places, df) for each, places in pairs}

    first = {each: added for each, added in additions(current).items() if added.df}
    is_small = reference.df_residual < SMALL_SAMPLE
    rivals = _rivals([*first, *candidates.screened_out], is_small)

    def trials(tried: dict[Candidate, Added], levels: dict[str, float]) -> list[Trial]:
        tried = {
            each: added for each, added in tried.items() if each in first and added.is_testable
        }
        tests = classical_tests([*tried.values()], dispersion_known)
        return [
            Trial(each, added, *test, levels[each.test] / rivals[each], rivals[each])
            for (each, added), test in zip(tried.items(), tests, strict=True)
        ]

    alone = latest = trials(first, _SMALL_LEVELS if is_small else _LEVELS)
    chosen: list[Trial] = []
    while len(chosen) < _MOST_CHOSEN:
        clear = [trial for trial in latest if trial.is_clear and trial.candidate.name]
        if not clear:
            break
        chosen.append(
            max(clear, key=lambda trial: trial.merit - 2 * math.log(trial.rivals) * is_small)
        )
        current = current.taking(chosen[-1].added.columns)
        # What is left of an exact curve is rounding error. A first choice makes no second easier.
        latest = trials(additions(current), _LEVELS) if current.left > 1e-12 * gram[-1, -1] else []
    if is_small and not chosen:
        alone = [
            each if each.candidate.name else replace(each, level=_RESET_ALONE) for each in alone
        ]
    return Search(candidates, alone, chosen, current)


def screened(candidates: Candidates, sample: Sample) -> Candidates:
    """For many rows, only the candidates that do best on a seeded sample of them.

    A row's chance of being drawn grows with its squared residual, so that rare events all count.
    """
    reference, used = candidates.reference, sample.counted.used
    if used < _SCREENED_FROM or len(candidates.products) < 30:
        return candidates

    def work(rows: Rows) -> Floats:
        chances = np.minimum((1 + reference.pearson(rows) ** 2) * (_SCREENED_ON / 2 / used), 1.0)
        at = np.flatnonzero(scramble(rows.frame.index) < chances * 2.0**64)
        drawn = rows_at(rows, at)
        return candidates.gram(replace(drawn, weights=times(1 / chances[at], drawn.weights)))

    gram = sample.reduce(work, extra_width=len(candidates.products) // 2)
    found = search(
        replace(candidates, reference=replace(reference, df_residual=_SCREENED_ON)), gram, False
    )
    ranked = sorted(found.alone, key=lambda trial: -trial.merit)
    names = {"", *(trial.candidate.name for trial in found.chosen)}
    for test in ("curvature", "interaction"):
        names.update([t.candidate.name for t in ranked if t.candidate.test == test][:_RUNNERS_UP])
    rest = [trial.candidate for trial in found.alone if trial.candidate.name not in names]
    return Candidates(reference, [each for each in candidates.all if each.name in names], rest)
