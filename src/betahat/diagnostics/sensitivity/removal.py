"""A small set of observations without which a coefficient changes sign or loses significance.

Influence scores predict how many of the top rows are needed (Broderick, Giordano and Meager, 2020).
Part of those are removed, the model is fitted again, and the rest are ranked afresh. Only a refit
can end the search, so the set found always does what is said, though a smaller one may exist.
"""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from betahat.design.frame import Frame, RequiredColumns
from betahat.diagnostics.sensitivity import subsets
from betahat.diagnostics.sensitivity.ranking import Candidates, ranked
from betahat.errors import BetahatError
from betahat.inference.covariance.options import covariance_options
from betahat.inference.distributions import t_critical, t_two_sided
from betahat.inference.result import Result
from betahat.linalg.arrays import Floats, Indices, Mask
from betahat.linalg.block import times

MOST_ROWS = 100_000
# Up to this many rows a refit is cheap, so the search takes short steps.
_FEW_ROWS = 5_000
# How many screened sets of each size are put to a refit.
_VERIFIED_SETS = 12
_MOST_FAILURES = 12


@dataclass(frozen=True, eq=False)
class Removal:
    """Rows by their place in the data, in the order of removal, and how many copies of each."""

    index: Indices = field(default_factory=lambda: np.zeros(0, dtype=np.intp))
    copies: Floats = field(default_factory=lambda: np.zeros(0))

    @property
    def size(self) -> int:
        """The number of observations."""
        return int(self.copies.sum())

    def and_first(self, candidates: Candidates, count: int) -> "Removal":
        """With the first `count` observations of the candidates too."""
        copies = np.diff(np.minimum(candidates.counts.cumsum(), count), prepend=0)
        index = np.append(self.index, candidates.index[copies > 0])
        return Removal(index, np.append(self.copies, copies[copies > 0]))

    def by_row(self) -> tuple[Indices, Floats]:
        """Each row once, in the order of the data, and its copies."""
        index, places = np.unique(self.index, return_inverse=True)
        return index, np.bincount(places, self.copies).astype(np.float64)

    def subset(self) -> RequiredColumns:
        """What a refit may use."""
        index, copies = self.by_row()

        def removed(frame: Frame) -> Floats:
            own = frame.index
            at = index.searchsorted(own).clip(max=len(index) - 1)
            return np.where(index[at] == own, copies[at], 0.0)

        def keep(frame: Frame) -> Mask:
            return removed(frame) < times(np.ones(frame.size), frame.counts)

        return RequiredColumns({}, keep=keep, uncounted=removed)


@dataclass(frozen=True)
class Outcome:
    """A coefficient, without some observations."""

    removal: Removal
    estimate: float
    p_value: float


@dataclass(frozen=True, eq=False)
class _Trial:
    """A refit, and how far it is from the goal."""

    outcome: Outcome
    result: Result
    place: int
    critical: float
    margin: float

    @property
    def removal(self) -> Removal:
        return self.outcome.removal


def _partners(result: Result, place: int) -> int:
    """How many aliased columns lean on a term. One more changes what its coefficient means."""
    return int(np.count_nonzero(result.equation.aliases[:, place]))


@dataclass(frozen=True, eq=False)
class Search:
    """For the kept term at `place`: a change of sign, or with a `level`, of significance."""

    result: Result
    place: int
    level: float | None
    limit: int
    """The most observations to remove."""

    @property
    def _sign(self) -> float:
        return math.copysign(1, self.result.equation.estimates[self.place])

    def _judged(self, removal: Removal, result: Result, place: int) -> _Trial:
        covariance, estimate = result.test_covariance, float(result.equation.estimates[place])
        error = covariance.term_errors[place]
        df = np.broadcast_to(covariance.degrees, result.equation.rank)[place]
        with np.errstate(divide="ignore", invalid="ignore"):
            p_value = float(t_two_sided(estimate / error, df))
        critical = 0.0 if self.level is None else float(t_critical(self.level, df))
        # An estimate of zero, up to rounding, has not changed sign.
        rounding = 1e-9 * abs(self.result.equation.estimates[self.place])
        margin = self._sign * estimate - (critical * error if critical else -rounding)
        return _Trial(Outcome(removal, estimate, p_value), result, place, critical, margin)

    def _refitted(self, removal: Removal) -> _Trial | None:
        """None if the other rows do not determine the coefficient, or any test that is needed."""
        original = self.result
        assert original.refit is not None
        try:
            result = original.refit(removal.subset(), covariance_options(original.options))
        except (BetahatError, np.linalg.LinAlgError):
            return None
        name, names = original.equation.names[self.place], result.equation.names
        if name not in names:
            return None
        place = names.index(name)
        if _partners(result, place) > _partners(original, self.place):
            return None
        trial = self._judged(removal, result, place)
        return None if math.isnan(trial.margin) else trial

    def _ranked(self, trial: _Trial, barred: list[int]) -> Candidates:
        most = min(self.limit - trial.removal.size, MOST_ROWS) + len(barred)
        found = ranked(trial.result, trial.place, self._sign, trial.critical, most)
        return replace(
            found, gains=np.where(np.isin(found.index, barred), np.nan, found.gains)
        ).best()

    def _step(self, trial: _Trial, candidates: Candidates) -> int:
        """How many observations to remove before ranking again."""
        helpful = candidates.gains > 0
        counts = np.append(0, candidates.counts[helpful].cumsum())
        gains = np.append(0, (candidates.gains * candidates.counts)[helpful].cumsum())
        needed = min(np.interp(trial.margin, gains, counts), self.limit - trial.removal.size)
        if self.result.estimate.tally.used <= _FEW_ROWS:
            return max(int(needed / 4), 1)
        # Where even all that may go will not do, one refit confirms it.
        return max(int(needed if gains[-1] < trial.margin / 2 else 0.85 * needed), 1)

    def _shortened(self, start: _Trial, candidates: Candidates, end: _Trial) -> _Trial:
        """The first refit that meets the goal, between one that does not and one that does."""
        low, above = start.removal.size, start.margin
        while (gap := end.removal.size - low) > 1:
            share = np.clip(above / (above - end.margin), 0.05, 0.95)
            size = low + int(np.clip(round(share * gap), 1, gap - 1))
            trial = self._refitted(start.removal.and_first(candidates, size - start.removal.size))
            if trial is not None and trial.margin <= 0:
                end = trial
            else:
                low, above = size, above if trial is None else trial.margin
        return end

    def _from(self, trial: _Trial) -> _Trial | None:
        barred, failures, least = list[int](), 0, 1
        while trial.margin > 0:
            if trial.removal.size >= self.limit or failures > _MOST_FAILURES:
                return None
            candidates = self._ranked(trial, barred)
            if not len(candidates.index):
                return None
            step = min(max(self._step(trial, candidates), least), self.limit - trial.removal.size)
            while not (after := self._refitted(trial.removal.and_first(candidates, step))):
                if step == 1:
                    barred.append(int(candidates.index[0]))
                    break
                step //= 2
            if after is None:
                failures += 1
            else:
                # Where rows keep doing far less than promised, single steps would take long.
                promised = candidates.gains[: len(after.removal.index) - len(trial.removal.index)]
                is_short = trial.margin - after.margin < promised.sum() / 4
                least = min(2 * step, after.removal.size // 4 + 1) if is_short else 1
                trial = after if after.margin > 0 else self._shortened(trial, candidates, after)
        return trial

    def _screened(self, start: _Trial, best: _Trial | None) -> _Trial | None:
        """On small data, go down in size for as long as some whole set meets the goal."""
        size = self.limit if best is None else best.removal.size - 1
        is_small = self.result.estimate.tally.nobs <= subsets.MOST_OBSERVATIONS
        if size < 1 or not is_small or self.result.equation.rank > subsets.MOST_COLUMNS:
            return best
        data = subsets.SmallData.of(self.result, self.place)
        for fewer in range(min(size, subsets.LARGEST_SET), 0, -1):
            sets = data.best_sets(fewer, self._sign, start.critical, _VERIFIED_SETS)
            trials = (self._refitted(Removal(rows, np.ones(fewer))) for rows in sets)
            if not (found := next((each for each in trials if each and each.margin <= 0), None)):
                break
            best = found
        return best

    def smallest(self, known: Outcome | None = None) -> Outcome | None:
        """The smallest set found, if any is within the limit. `known` may already meet the goal."""
        start = self._judged(Removal(), self.result, self.place)
        if math.isnan(start.margin):
            return None
        # A change of sign counts as a loss of significance, whatever the p-value then is.
        best = self._from(start)
        if known is not None and (best is None or known.removal.size < best.removal.size):
            best = self._refitted(known.removal) or best
        best = self._screened(start, best)
        return None if best is None else best.outcome
