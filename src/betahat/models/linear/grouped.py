"""One least-squares fit for each group, all solved at once. Groups are on the last axis."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from betahat.design.frame import Tally
from betahat.design.matrix.design import Design
from betahat.design.sample import Rows, Sample
from betahat.design.variables.factors import Factor
from betahat.errors import OptionError, counted, listing
from betahat.formula.editing import has_word
from betahat.linalg.arrays import EPSILON, Floats, Indices, Mask
from betahat.linalg.block import times
from betahat.linalg.columns import sums_by
from betahat.linalg.grouped import eliminate_within, grams_within
from betahat.models.linear.ols import OLS
from betahat.models.linear.references import main_effects, reference_columns
from betahat.models.options import Options
from betahat.models.registration import Model

MAX_ENTRIES = 50_000_000
_UNIT = 8 * EPSILON
_TOLERANCE = 1e-10
_MAX_STAGES = 4
_NOT_STACKED = ("|", "lag", "lead", "diff")
_STACKED_OPTIONS = {"by", "weights", "counts", "vcov"}
NO_ERRORS = "as many coefficients as observations, so no standard errors"


def can_stack(model: Model, formula: object, options: Options) -> bool:
    """Whether this is plain least squares, without absorbed effects, instruments or lags."""
    is_plain = isinstance(formula, str) and not any(
        has_word(formula, word) for word in _NOT_STACKED
    )
    return model is OLS and is_plain and options.keys() <= _STACKED_OPTIONS


def too_few_reason(nobs: float, needed: int) -> str:
    """Why a short group has no fit."""
    return f"{counted(nobs, 'observation')} cannot determine {counted(needed, 'coefficient')}"


def lacking_reason(lacking: Sequence[str], references: Sequence[str]) -> str:
    """The levels that a group lacks, and any reference levels that it has instead."""
    reason = f"no rows for {listing(lacking)}"
    return f"{reason}, so the reference is {listing(references)}" if references else reason


def aliased_reason(names: Iterable[str]) -> str:
    """Why some terms have no coefficient in a group."""
    return f"{listing(names)}: constant or aliased here"


@dataclass(frozen=True, eq=False)
class GroupedEstimate:
    """Coefficients on the design's shifted columns. NaN marks a group without a fit."""

    design: Design
    groups: Factor
    tally: Tally
    nobs: Floats
    used: Indices
    """The rows of each group, whatever their counts."""
    usable: Mask
    absent: Mask
    """The columns of levels that have no rows in the group."""
    reference: Mask
    """The columns of the level that is the group's reference, where the first has no rows."""
    coef: Floats
    root: Floats
    """R, where the inverse of X'WX is RR'."""
    dependences: Floats
    """For each aliased column, the combination of it and earlier ones that is zero."""
    sequential_roots: Floats
    """Signed roots of the sequential sums of squares."""
    rss: Floats
    log_weights: Floats

    @property
    def rank(self) -> Indices:
        """The number of coefficients in each group."""
        ranks: Indices = self.usable.sum(axis=0)
        return ranks

    @property
    def df_residual(self) -> Floats:
        """Observations less rank, or NaN where that leaves none."""
        df = self.nobs - self.rank
        return np.where((df > 0) & ~np.isnan(self.rss), df, np.nan)

    @property
    def model_ss(self) -> Floats:
        """The explained sum of squares of each group."""
        explained: Floats = np.square(self.sequential_roots[int(self.design.intercept) :]).sum(
            axis=0
        )
        return explained

    @property
    def aliased(self) -> Mask:
        """The columns that add nothing to those before them, though their levels have rows."""
        return ~(self.usable | self.absent | self.reference)

    @property
    def dispersion(self) -> Floats:
        """The residual variance of each group."""
        return self.rss / self.df_residual

    def without(self, groups: Mask) -> "GroupedEstimate":
        """The estimate with no trace of some groups' fits."""
        return replace(
            self,
            usable=self.usable & ~groups,
            absent=self.absent & ~groups,
            reference=self.reference & ~groups,
            coef=np.where(groups, np.nan, self.coef),
            root=np.where(groups, np.nan, self.root),
            dependences=np.where(groups, 0.0, self.dependences),
            sequential_roots=np.where(groups, np.nan, self.sequential_roots),
            rss=np.where(groups, np.nan, self.rss),
            log_weights=np.where(groups, 0.0, self.log_weights),
        )

    def needs_own_design(self) -> Mask:
        """The groups whose rows alone would give other columns than these.

        That may be so if a column is aliased whose factor has a named reference, sum coding or no
        main effect; and it is if the shift of a usable column brings in one that is not.
        """
        found = self.aliased[_of_factors(self.design, main_effects(self.design))].any(axis=0)
        to_terms = self.design.shifts.undo(np.eye(len(self.usable) + 1))[:-1, :-1]
        for lower, higher in zip(*np.triu(to_terms, 1).nonzero(), strict=True):
            found |= self.usable[higher] & ~self.usable[lower]
        own: Mask = found & ~np.isnan(self.rss)
        return own

    def _reason(self, group: int, dummies: Mapping[int, Indices]) -> str:
        names, nobs = np.array(self.design.names), self.nobs[group]
        usable, absent = self.usable[:, group], self.absent[:, group]
        reference = self.reference[:, group]
        aliased, is_exact = ~(usable | absent | reference), nobs <= usable.sum()
        if is_exact and aliased.any():
            return too_few_reason(nobs, (usable | aliased).sum())
        lacking, references = [], []
        for number, columns in dummies.items():
            if own := names[columns[reference[columns]]].tolist():
                factor = self.design.factors[number]
                lacking.append(f"{factor.variable.label}[{factor.labels[0]}]")
                references += own
        lacking += names[absent].tolist()
        found = [lacking_reason(lacking, references)] if lacking else []
        if aliased.any():
            found.append(aliased_reason(names[aliased]))
        return "; ".join([*found, NO_ERRORS] if is_exact else found)

    def reasons(self) -> tuple[str | None, ...]:
        """Why each group lacks some or all results. Groups that are alike share the work."""
        rank, dummies = self.rank, main_effects(self.design)
        lacking = np.flatnonzero((self.nobs <= rank) | (rank < len(self.usable)))
        states = (self.usable + 2 * self.absent + 4 * self.reference)[:, lacking].T
        exact_sizes = np.where(self.nobs <= rank, self.nobs, 0)[lacking].tolist()
        reasons: list[str | None] = [None] * len(rank)
        known: dict[tuple[bytes, float], str] = {}
        for group, state, size in zip(lacking.tolist(), states, exact_sizes, strict=True):
            if (key := (state.tobytes(), size)) not in known:
                known[key] = self._reason(group, dummies)
            reasons[group] = known[key]
        return tuple(reasons)


def _of_factors(design: Design, ignored: Collection[int] = ()) -> Mask:
    of_factors = np.zeros(len(design.names), dtype=bool)
    for piece in design.layout.pieces:
        of_factors[list(piece.columns)] = any(each not in ignored for each, _ in piece.codings)
    return of_factors


def mixed(weights: Floats, columns: Floats, codes: Indices) -> Floats:
    """Combine columns by the upper-triangular weights of each row's own group."""
    result = np.zeros(columns.shape)
    for target in range(len(columns)):
        for source in range(target + 1):
            result[target] += weights[source, target].take(codes) * columns[source]
    return result


def _factorise(
    sample: Sample, groups: Factor, grams: Floats, noise: Floats
) -> tuple[Floats, Floats, Mask]:
    """Weights that form each column's residual, its sum of squares, and whether it counts.

    As in the single fit, groups that would lose digits are measured again on their residuals.
    """
    size, _, count = grams.shape
    diagonal = (np.arange(size), np.arange(size))
    weights, pivots = np.zeros(grams.shape), np.zeros((size, count))
    weights[diagonal] = 1
    usable, open_groups = np.zeros((size, count), dtype=bool), np.arange(count)
    for stage in range(_MAX_STAGES):
        before, own_noise = weights[..., open_groups], np.square(noise[:, open_groups])
        squares = grams[diagonal]
        carried = np.einsum("ijg,ig->jg", np.square(before), own_noise) if stage else own_noise
        floors = np.maximum(1e-10 * squares, carried)
        step, found = eliminate_within(grams, floors)
        after = np.einsum("ijg,jkg->ikg", before, step) if stage else step
        doubt = _UNIT * np.einsum("ijg,ig->jg", np.square(step), squares)
        carried = np.einsum("ijg,ig->jg", np.square(after), own_noise)
        clear = (found > floors) & (found > carried)
        weights[..., open_groups], usable[:, open_groups] = after, clear
        pivots[:, open_groups] = np.where(found > carried / 1024, found, 0.0)
        settled = (clear & (doubt <= _TOLERANCE * found)) | (found + doubt <= carried)
        open_groups = open_groups[~settled.all(axis=0)]
        if not len(open_groups) or stage + 1 == _MAX_STAGES:
            break
        # A column that was zero, or was set to zero, must stay so.
        mix = weights[..., open_groups] * (noise[:, open_groups] > 0)
        grams = _remeasure(sample, groups, mix, open_groups)
    return weights, pivots, usable[:-1]


def _remeasure(sample: Sample, groups: Factor, weights: Floats, chosen: Indices) -> Floats:
    places = np.full(len(groups.levels), -1)
    places[chosen] = np.arange(len(chosen))

    def work(rows: Rows) -> Floats:
        codes = places.take(rows.codes(groups))
        wanted = np.flatnonzero(codes >= 0)
        columns = mixed(weights, rows.xy.take(wanted).transposed(), codes[wanted])
        own = None if rows.weights is None else rows.weights[wanted]
        return grams_within(columns, codes[wanted], len(chosen), own)

    return sample.reduce(work, extra_width=len(weights))


def _dependences(weights: Floats, norms: Floats, aliased: Mask) -> Floats:
    """The weights that form the aliased columns' residuals, without those that are rounding."""
    found = np.zeros(weights.shape)
    columns, groups = aliased.nonzero()
    own = weights[:, columns, groups]
    is_rounding = np.abs(own) * norms[:, groups] < 1e-9 * norms[columns, groups]
    found[:, columns, groups] = np.where(is_rounding, 0.0, own)
    return found


def fit_grouped(sample: Sample, by: str) -> tuple[GroupedEstimate, Sample]:
    """Fit each group. A level that a group lacks has no coefficient there."""
    design, groups = sample.design, sample.groupings[by]
    size, count = len(design.names) + 1, len(groups.levels)
    if size * size * count > MAX_ENTRIES:
        raise OptionError(
            f"by={by!r} makes {count:,} fits of {size - 1:,} coefficients, and groups times "
            f"coefficients squared may be {MAX_ENTRIES:,} at most. Fit fewer groups at a time."
        )

    def work(rows: Rows) -> tuple[Floats, Floats, Floats | None, Floats | None]:
        codes, counts = rows.codes(groups), rows.frame.counts
        logs = None if rows.precision is None else times(np.log(rows.precision), counts)
        return (
            grams_within(rows.xy.transposed(), codes, count, rows.weights),
            sums_by(codes, counts, count),
            None if counts is None else sums_by(codes, None, count),
            None if logs is None else sums_by(codes, logs, count),
        )

    (grams, nobs, used, log_weights), sample = sample.first_pass(work, size - design.dense_width)
    sample = sample.remembering(total := grams.sum(axis=-1))
    diagonal = np.arange(size), np.arange(size)
    reference = reference_columns(design, grams[diagonal])
    columns, within = reference.nonzero()
    grams[columns, :, within] = grams[:, columns, within] = 0
    norms = np.sqrt(grams[diagonal])
    shared = design.noise(np.sqrt(total.diagonal()))[:, None]
    mass = grams[0, 0] if design.intercept else nobs
    noise = np.where(norms > 0, shared * np.sqrt(mass / mass.sum()) + 32 * EPSILON * norms, 0.0)
    weights, pivots, usable = _factorise(sample, groups, grams, noise)

    absent = _of_factors(design)[:, None] & (norms[:-1] == 0) & ~reference
    aliased, rank = ~(usable | absent | reference), usable.sum(axis=0)
    failed = np.where((aliased.any(axis=0) & (nobs <= rank)) | (rank == 0), np.nan, 0.0)

    coef = -weights[:-1, -1]
    coordinates = coef.copy()
    for at in reversed(range(size - 1)):
        coordinates[:at] -= weights[:at, at] * coordinates[at]
    estimate = GroupedEstimate(
        design=design,
        groups=groups,
        tally=sample.counted,
        nobs=nobs,
        used=(nobs if used is None else used).astype(np.intp),
        usable=usable,
        absent=absent,
        reference=reference,
        coef=coef + failed,
        root=weights[:-1, :-1] / np.sqrt(np.where(usable, pivots[:-1], np.inf)) + failed,
        dependences=_dependences(weights[:-1, :-1], norms[:-1], aliased),
        sequential_roots=coordinates * np.sqrt(pivots[:-1] * usable) + failed,
        rss=pivots[-1] + failed,
        log_weights=np.zeros(count) if log_weights is None else log_weights,
    )
    return estimate, sample
