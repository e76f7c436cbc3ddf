"""Cross-validation folds, their moments, and the rules that choose from a curve of errors."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from betahat.design.frame import Frame
from betahat.design.sample import Rows, Sample
from betahat.design.variables.factors import Factor
from betahat.errors import OptionError, require_choice
from betahat.linalg.arrays import Floats, Indices
from betahat.linalg.block import times
from betahat.linalg.grouped import scramble

_MOST_ENTRIES = 200_000_000


def require_seed(seed: object) -> int:
    """Check a seed."""
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise OptionError(f"seed={seed!r} must be a whole number, zero or more.")
    return int(seed)


@dataclass(frozen=True)
class Folds:
    """Each row's fold, from a column or from the row's number and a seed alone."""

    count: int
    seed: int = 0
    column: Factor | None = None

    @staticmethod
    def of(sample: Sample, folds: int | str, seed: int) -> "Folds":
        """Folds from the option: a count, or the name of a column."""
        if isinstance(folds, str):
            column = sample.groupings[folds]
            if len(column.levels) < 2:
                raise OptionError(f"folds={folds!r} has one value, and needs at least two.")
            return Folds(len(column.levels), 0, column)
        if not isinstance(folds, int | np.integer) or folds < 2:
            raise OptionError(f"folds={folds!r} must be a count of at least 2, or a column name.")
        return Folds(int(folds), require_seed(seed))

    def codes(self, frame: Frame) -> Indices:
        """Every run of `count` rows is dealt out from a random fold on, so folds are balanced."""
        if self.column is not None:
            return self.column.codes(frame, {})
        if self.count == 1:
            return np.zeros(frame.size, dtype=np.intp)
        runs, places = np.divmod(frame.index, self.count)
        turns = scramble(runs, self.seed) % np.uint64(self.count)
        return np.asarray((places + turns.astype(np.intp)) % self.count)

    def filled(self, totals: Floats) -> Indices:
        """The folds that have rows."""
        filled = totals.nonzero()[0]
        if len(filled) < min(self.count, 2):
            raise OptionError("Cross-validation needs rows in at least two folds. Use more rows.")
        return filled

    def left_out(self, filled: Indices) -> Indices:
        """The fold that each fit leaves out: -1 for the full fit, which comes first."""
        return np.append(-1, filled if self.count > 1 else filled[:0])


def fold_moments(sample: Sample, folds: Folds) -> tuple[Floats, Floats, Floats, Sample]:
    """In one pass, each fold's Gram matrix, column sums and weight. Folds may be empty."""
    size, intercept = len(sample.design.names) + 1, sample.design.intercept
    if folds.count * size * size > _MOST_ENTRIES:
        raise OptionError(
            f"{folds.count:,} folds of {size - 1:,} columns are too much to hold. Use fewer folds."
        )

    def work(rows: Rows) -> tuple[Floats, Floats, Floats]:
        grams, sums = np.zeros((folds.count, size, size)), np.zeros((folds.count, size))
        totals, xy, weights = np.zeros(folds.count), rows.xy, rows.weights
        ends = [0, xy.rows]
        if folds.count > 1:
            codes = folds.codes(rows.frame)
            order = codes.astype(np.min_scalar_type(folds.count)).argsort(kind="stable")
            xy, weights = xy.take(order), None if weights is None else weights[order]
            ends = [0, *np.bincount(codes).cumsum().tolist()]
        for fold, (start, stop) in enumerate(pairwise(ends)):
            block = xy.take(slice(start, stop))
            own = None if weights is None else weights[start:stop]
            grams[fold], totals[fold] = block.gram(own), block.rows if own is None else own.sum()
            sums[fold] = (
                grams[fold, 0] if intercept else block.cross(times(np.ones(block.rows), own))
            )
        return grams, sums, totals

    (grams, sums, totals), sample = sample.first_pass(work)
    return grams, sums, totals, sample.remembering(grams.sum(axis=0))


@dataclass(frozen=True, eq=False)
class CrossValidation:
    """Held-out error for candidates that run from the simplest model to the most flexible."""

    parameter: str
    candidates: Floats
    errors: Floats
    standard_errors: Floats
    folds: int
    rule: str

    @staticmethod
    def of(
        parameter: str, candidates: Floats, losses: Floats, totals: Floats, rule: str
    ) -> "CrossValidation":
        """From each fold's summed loss and weight. Standard errors are glmnet's."""
        require_choice("rule", rule, ("min", "1se"))
        means = losses / totals[:, None]
        errors = np.average(means, axis=0, weights=totals)
        variances = np.average(np.square(means - errors), axis=0, weights=totals)
        spreads = np.sqrt(variances / (len(totals) - 1))
        return CrossValidation(parameter, candidates, errors, spreads, len(totals), rule)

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
