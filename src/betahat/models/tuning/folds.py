"""Cross-validation folds, and the rules that choose from a curve of errors.

A held-out row must be independent of the rows that predict it. So folds keep a cluster together,
and are blocks of consecutive times for a series.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from betahat.design.frame import Frame, RequiredColumns, naming_rows
from betahat.design.held_frames import FrameReader
from betahat.design.preparation import relearnt
from betahat.design.sample import Sample, batch_rows
from betahat.design.variables.factors import Factor
from betahat.design.variables.imputation import gaps_in
from betahat.design.variables.keys import keys_in
from betahat.design.variables.queries import Spread, quantiles
from betahat.errors import DataError, OptionError, require_choice
from betahat.linalg.arrays import Floats, Indices, Mask
from betahat.linalg.columns import sums_by
from betahat.linalg.grouped import Keys, scramble
from betahat.models.options import Options, cluster_names
from betahat.sources.source import add

T = TypeVar("T")

MAX_FOLDS = 10_000
# Up to this many clusters, or rows of the rarer outcome, are dealt out in turn. With more, chance
# alone balances the folds.
_MOST_DEALT = 20_000
# A panel with fewer units has too few to hold out, and is treated as a series.
_FEWEST_UNITS = 10


def require_seed(seed: object) -> int:
    """Check a seed."""
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise OptionError(f"seed={seed!r} must be a whole number, zero or more.")
    return int(seed)


@dataclass(frozen=True)
class Dependence:
    """The columns that say which rows may share their errors."""

    clusters: tuple[str, ...] = ()
    order: str | None = None
    panel: str | None = None

    @staticmethod
    def of(*options: Options) -> "Dependence":
        """From the options of one fit, or of several."""
        clusters = {name for each in options for name in cluster_names(each.get("cluster"))}
        orders = [each["order"] for each in options if "order" in each]
        # Driscoll-Kraay errors say that units share shocks, so only times are independent.
        panels = [each["panel"] for each in options if "panel" in each and each.get("vcov") != "DK"]
        return Dependence(
            tuple(sorted(clusters)), min(orders, default=None), min(panels, default=None)
        )

    def given(self, sample: Sample) -> "Dependence":
        """With a panel's units as the clusters, if there are no others and it has enough."""
        if self.clusters or self.panel is None:
            return self
        units = _units_by_outcome(Folds(2, cluster=self.panel), sample)
        is_wide = len(np.unique(np.concatenate(units))) >= _FEWEST_UNITS
        return replace(self, clusters=(self.panel,)) if is_wide else self


INDEPENDENT = Dependence()


def over_frames(
    sample: Sample, kernel: Callable[[Frame], T], merge: Callable[[T, T], T] = add
) -> T:
    """`sample.reduce` for a kernel that needs no design matrix."""
    columns = sample.used_columns
    read = FrameReader(columns, None, sample.loops)
    with naming_rows(sample.source):
        return sample.source.reduce(
            columns.names,
            lambda batch: kernel(read(batch)),
            batch_rows(sample.design, 0, sample.loops),
            merge,
        )


@dataclass(frozen=True, eq=False)
class Folds:
    """Each row's fold: from a column, from its time, or from its cluster or number and a seed."""

    count: int
    seed: int = 0
    column: Factor | None = None
    cluster: str | None = None
    order: str | None = None
    boundaries: Floats | None = None
    """The last time of each block but the last."""
    dealt: tuple[Keys, Indices] | None = None
    """Sorted clusters or row numbers whose folds are set, and those folds."""

    @staticmethod
    def of(
        sample: Sample,
        folds: int | str,
        seed: int,
        dependence: Dependence = INDEPENDENT,
        factors: Sequence[Sequence[Factor]] | None = None,
    ) -> "Folds":
        """Folds from the option: a count, or the name of a column.

        `factors` are those of each model to be judged; by default, the sample's.
        """
        if isinstance(folds, str):
            column = sample.groupings[folds]
            if not 2 <= len(column.levels) <= MAX_FOLDS:
                raise OptionError(
                    f"folds={folds!r} needs at least two values, and at most {MAX_FOLDS:,}."
                )
            made = Folds(len(column.levels), 0, column)
        elif not isinstance(folds, int | np.integer) or not 2 <= folds <= MAX_FOLDS:
            raise OptionError(
                f"folds={folds!r} must be a count from 2 to {MAX_FOLDS:,}, or a column name."
            )
        else:
            plain = Folds(int(folds), require_seed(seed))
            made = _following(
                plain, sample, dependence.given(sample), factors or [sample.design.factors]
            )
        _require_both_outcomes(made, sample)
        return made

    @property
    def scheme(self) -> str:
        """What the folds keep together, in words; nothing for single rows."""
        if self.cluster is not None:
            return f"whole clusters of {self.cluster}"
        return "" if self.order is None else f"blocks of {self.order}"

    def units(self, frame: Frame) -> Keys:
        """What is held out whole: each row's cluster, or its own number."""
        return frame.index if self.cluster is None else keys_in(frame, self.cluster)

    def codes(self, frame: Frame) -> Indices:
        """The fold of each row."""
        if self.column is not None:
            return self.column.codes(frame, {})
        if self.count == 1:
            return np.zeros(frame.size, dtype=np.intp)
        if self.order is not None and self.boundaries is not None:
            return self.boundaries.searchsorted(frame.floats(self.order))
        # Every run of `count` units is dealt out from a random fold on, so folds are balanced.
        units = self.units(frame)
        runs, places = np.divmod(units, self.count)
        turns = scramble(runs, self.seed) % np.uint64(self.count)
        codes: Indices = (places + turns.astype(np.intp)) % self.count
        if self.dealt is None:
            return codes
        keys, folds = self.dealt
        at = keys.searchsorted(units).clip(max=len(keys) - 1)
        return np.where(keys[at] == units, folds[at], codes)

    def trains(self, fold: int, frame: Frame) -> Mask:
        """The rows outside a fold."""
        picked: Mask = self.codes(frame) != fold
        return picked

    def dealing(self, *hands: Keys) -> "Folds":
        """With these units shuffled and dealt to the folds in turn, one array after another."""
        keys = np.concatenate([own[scramble(own, self.seed).argsort()] for own in hands])
        order = keys.argsort()
        return replace(self, dealt=(keys[order], order % self.count)) if len(keys) else self

    def filled(self, totals: Floats) -> Indices:
        """The folds that have rows."""
        filled = totals.nonzero()[0]
        if len(filled) < min(self.count, 2):
            raise OptionError("Cross-validation needs rows in at least two folds. Use more rows.")
        return filled

    def left_out(self, filled: Indices) -> Indices:
        """The fold that each fit leaves out: -1 for the full fit, which comes first."""
        return np.append(-1, filled if self.count > 1 else filled[:0])


@dataclass(frozen=True, eq=False, kw_only=True)
class _OneFold(Folds):
    """One fold of several as the first of two, and the only one that is left out."""

    whole: Folds
    fold: int

    def codes(self, frame: Frame) -> Indices:
        return self.whole.trains(self.fold, frame).astype(np.intp)

    def left_out(self, filled: Indices) -> Indices:
        return np.array([-1, 0])


def relearnt_folds(sample: Sample, folds: Folds) -> Iterator[tuple[Sample, Folds]]:
    """For each fold: all rows, filled and pooled as the other folds teach, and that fold alone."""
    filling = sample.design.filling
    assert filling is not None
    names = sorted(filling.medians.keys() & sample.used_columns.numbers.keys())

    def count(frame: Frame) -> tuple[Floats, Floats]:
        gaps = [np.count_nonzero(gaps_in(frame, name)) for name in names]
        return sums_by(folds.codes(frame), None, folds.count), np.array(gaps)

    sizes, gaps = over_frames(sample, count)
    # A median that fills no gap need not be learnt again.
    complete = {name for name, own in zip(names, gaps, strict=True) if not own}
    filling = replace(filling, columns=filling.columns - complete)
    sample = replace(sample, design=replace(sample.design, filling=filling))
    for fold in folds.filled(sizes).tolist():
        training = RequiredColumns({}, keep=partial(folds.trains, fold))
        yield relearnt(sample, training), _OneFold(2, whole=folds, fold=fold)


def _union(first: tuple[Keys, ...], second: tuple[Keys, ...]) -> tuple[Keys, ...]:
    """Distinct keys, gathered until there are too many to deal."""
    return tuple(
        own if len(own) > _MOST_DEALT else np.union1d(own, more)
        for own, more in zip(first, second, strict=True)
    )


def _units_by_outcome(folds: Folds, sample: Sample) -> list[Keys]:
    """The units that have each outcome of an event, the fewer first; or else all units."""
    event, constants = sample.design.event, sample.design.constants

    def work(frame: Frame) -> tuple[Keys, ...]:
        units = folds.units(frame)
        if event is None:
            return (np.unique(units),)
        outcomes = event.codes(frame, constants)
        return np.unique(units[outcomes == 0]), np.unique(units[outcomes == 1])

    # How far a long list runs depends on the batches, so it is cut to one length.
    return sorted((own[: _MOST_DEALT + 1] for own in over_frames(sample, work, _union)), key=len)


def _dealt(folds: Folds, sample: Sample) -> Folds:
    """Spread the clusters, and the rarer outcome of an event, evenly over the folds."""
    if folds.cluster is None and sample.design.event is None:
        return folds
    hands = [own for own in _units_by_outcome(folds, sample) if len(own) <= _MOST_DEALT]
    if len(hands) == 2:
        hands[1] = np.setdiff1d(hands[1], hands[0])
    return folds.dealing(*hands) if hands else folds


def in_blocks(folds: Folds, sample: Sample, order: str) -> Folds:
    """Stretches of time with equally many rows, as far as ties allow."""
    spread = over_frames(sample, lambda frame: Spread.of(frame.floats(order), None))
    if not spread.count:
        return folds

    def summary(summarise: Callable[[Floats, None], Any], frame: Frame) -> Any:
        return summarise(frame.floats(order), None)

    learner = quantiles(spread, (np.arange(1, folds.count) / folds.count).tolist())
    try:
        query = next(learner)
        while True:
            query = learner.send(over_frames(sample, partial(summary, query.summarise)))
    except StopIteration as finished:
        return replace(folds, order=order, boundaries=np.array(finished.value))


def _hides_levels(folds: Folds, sample: Sample, factor: Factor) -> bool:
    """Whether most rows have a level that occurs in their own fold only."""
    count, constants = len(factor.levels), sample.design.constants

    def work(frame: Frame) -> Floats:
        levels, codes = factor.codes(frame, constants), folds.codes(frame).astype(np.float64)
        return np.array([sums_by(levels, codes**power, count) for power in range(3)])

    sizes, sums, squares = over_frames(sample, work)
    # A level's folds have no variance if they are all the same.
    return bool(2 * sizes[sizes * squares == sums * sums].sum() > sizes.sum())


def _following(
    plain: Folds, sample: Sample, dependence: Dependence, factors: Sequence[Sequence[Factor]]
) -> Folds:
    """Folds that follow the dependence. Of two sets of clusters, the one with fewer."""

    def suits(made: Folds) -> bool:
        # Models with an effect for each cluster or period cannot predict a new one. They speak of
        # those that they have seen, and their effects take up what the rows there share.
        return not all(any(_hides_levels(made, sample, each) for each in own) for own in factors)

    if dependence.clusters:
        choices = [_dealt(replace(plain, cluster=name), sample) for name in dependence.clusters]
        made = min(choices, key=lambda own: len(own.dealt[0]) if own.dealt else np.inf)
        if suits(made):
            return made
    if dependence.order is not None and suits(made := in_blocks(plain, sample, dependence.order)):
        return made
    return _dealt(plain, sample)


def _require_both_outcomes(folds: Folds, sample: Sample) -> None:
    """Refuse a fold that has every row of one outcome, since nothing can be fitted without it."""
    event, constants = sample.design.event, sample.design.constants
    if event is None:
        return

    def work(frame: Frame) -> Floats:
        return sums_by(
            2 * folds.codes(frame) + event.codes(frame, constants), None, 2 * folds.count
        )

    for label, sizes in zip(event.labels, over_frames(sample, work).reshape(-1, 2).T, strict=True):
        if np.count_nonzero(sizes) == 1:
            fold = int(sizes.argmax())
            name = fold + 1 if folds.column is None else folds.column.labels[fold]
            remedy = "Cross-validation needs each outcome in at least two folds"
            if folds.column is not None:
                remedy += ": leave out folds= to have them spread evenly"
            elif folds.scheme:
                remedy += f", and these are {folds.scheme}"
            raise DataError(
                f"Every row where {event.variable.label} is {label} lies in fold {name}, so the "
                f"other folds have only one class. {remedy}."
            )


@dataclass(frozen=True, eq=False)
class CrossValidation:
    """Held-out error for candidates that run from the simplest model to the most flexible."""

    parameter: str
    candidates: Floats
    errors: Floats
    standard_errors: Floats
    folds: int
    rule: str
    scheme: str = ""
    """What the folds kept together, if anything."""

    @staticmethod
    def of(
        parameter: str,
        candidates: Floats,
        losses: Floats,
        totals: Floats,
        rule: str,
        scheme: str = "",
    ) -> "CrossValidation":
        """From each fold's summed loss and weight. Standard errors are glmnet's."""
        require_choice("rule", rule, ("min", "1se"))
        means = losses / totals[:, None]
        errors = np.average(means, axis=0, weights=totals)
        # Relative to the errors, whose squares could overflow.
        scales = np.where(errors > 0, errors, 1.0)
        variances = np.average(np.square((means - errors) / scales), axis=0, weights=totals)
        spreads = scales * np.sqrt(variances / (len(totals) - 1))
        return CrossValidation(parameter, candidates, errors, spreads, len(totals), rule, scheme)

    @property
    def best(self) -> int:
        """The candidate with the least error."""
        return int(self.errors.argmin())

    @property
    def simplest(self) -> int:
        """The simplest candidate within one standard error of the best."""
        bound = self.errors[self.best] + self.standard_errors[self.best]
        return int((self.errors <= bound + 1e-13 * self.errors[0]).argmax())

    @property
    def chosen(self) -> int:
        """The candidate that the rule picks."""
        return self.best if self.rule == "min" else self.simplest
