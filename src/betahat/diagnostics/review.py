"""What the checks of one fit share. Each part is worked out only if an alarm calls for it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from betahat.design.sample import Rows, Sample
from betahat.diagnostics.added_terms import Added, Robust, robust_tests
from betahat.diagnostics.auxiliary import extended
from betahat.diagnostics.candidates import (
    Ingredient,
    Predictor,
    candidates_of,
    predictors_of,
    roots_beside_logs,
)
from betahat.diagnostics.dependence import Dependence, autocorrelation
from betahat.diagnostics.extremes import (
    Leaders,
    isolated,
    leaders_of,
)
from betahat.diagnostics.full_fits import by_deviance, by_likelihood_ratio, needs_one_count
from betahat.diagnostics.reference import (
    EASILY_BENT,
    Reference,
    pearson_statistic,
    refitted,
    with_dummies,
)
from betahat.diagnostics.scedasticity import VarianceColumns, tempered_sizes
from betahat.diagnostics.search import SMALL_SAMPLE, Candidates, Search, Trial, screened, search
from betahat.diagnostics.spread import Spread, evened, settled_spread, spread_of
from betahat.diagnostics.unknown_spread import MOST_COLUMNS, UnknownSpread
from betahat.inference.covariance.options import covariance_options
from betahat.inference.result import Result
from betahat.linalg.arrays import Floats, Indices
from betahat.linalg.block import Block
from betahat.models.protocol import HasInstruments, HasSerialErrors

# A departure matters from this share of the residual variance; or from this size, in standard
# deviations or log units, among the rows that it affects; or, in log units, over all rows.
SHARE_MATTERS, LOCAL_MATTERS, TYPICAL_MATTERS = 0.005, 0.3, 0.1
_MOST_CONFIRMED = 8
_OVERDISPERSED = 1.2
# An estimated spread may be too small by this factor. Overdispersed counts have a long tail too.
_SPREAD_MARGIN, _COUNT_MARGIN = 1.2, 1.6
# Past this many rows a robust test needs no help from weights.
_MOST_REWEIGHTED = 50_000
# A test under estimated weights is a second chance of a false alarm, so it gets less of one.
_REWEIGHTED_LEVEL = 0.2
# A robust p-value under this share of its level rests on too many rows for their spread to matter.
_BEYOND_DOUBT = 1e-3


@dataclass(frozen=True, eq=False)
class Tested:
    """A trial with its robust test, if one was needed, and whether it shows a real departure."""

    trial: Trial
    robust: Robust | None = None
    fails: bool = False
    doubted: bool = False
    """Whether only the robust test stood between it and failing."""
    by_likelihood: bool = False
    """Whether the trial's statistic is a likelihood ratio."""


@dataclass(frozen=True, eq=False)
class Review:
    """One fit under review. Kernels must not capture it."""

    result: Result
    sample: Sample
    reference: Reference
    sums: dict[str, Any] = field(default_factory=dict)
    """Sums that the shared pass has already made."""
    _size_regressions: dict[Reference, dict[str, Added]] = field(default_factory=dict)

    @property
    def errors(self) -> str:
        """What the fit's standard errors allow for: 'nothing', 'variance', 'time' or 'clusters'."""
        covariance = self.result.covariance
        if (
            isinstance(self.result.estimate, HasSerialErrors)
            and "cluster" not in self.result.options
        ):
            return "time"
        if covariance is None or covariance.kind in ("classical", "posterior"):
            return "nothing"
        if covariance.allows_for_time:
            return "time"
        return "clusters" if covariance.kind.startswith("CR") else "variance"

    @property
    def is_reweighted(self) -> bool:
        """Whether this is another review's `reweighted`."""
        return self.reference.precisions is not None

    @property
    def dispersion_known(self) -> bool:
        """Whether the fit takes the variance to follow from the mean."""
        family = self.result.family
        is_estimated = family.is_linear or family.has_dispersion
        return not is_estimated and self.result.sampling_column is None

    @cached_property
    def predictors(self) -> tuple[Ingredient, list[Predictor]]:
        """The fitted values, and the formula's variables."""
        return predictors_of(self.result.equation, self.sample)

    @cached_property
    def candidates(self) -> Candidates:
        """What the model may lack."""
        found = candidates_of(self.result.equation, self.sample, *self.predictors)
        if self.is_reweighted:
            found += [*roots_beside_logs(found)]
        return screened(Candidates(self.reference, found), self.sample).less_effects(self.sample)

    @cached_property
    def _search_gram(self) -> Floats:
        candidates, gram = self.candidates, self.sums.get("search")
        if gram is None:
            gram = self.sample.reduce(candidates.gram, extra_width=2 * len(candidates.products))
        return np.asarray(gram)

    @cached_property
    def search(self) -> Search:
        """The classical tests of the candidates."""
        known = self.dispersion_known and not self.result.family.may_be_overdispersed
        return search(self.candidates, self._search_gram, known)

    @cached_property
    def flexible(self) -> Reference:
        """The fit with every curve that it may have missed."""
        found, reference = self.search, self.reference
        if not any(trial.is_clear for trial in found.alone):
            return reference
        names = {trial.candidate.name for trial in found.chosen}
        # Chance alone would let further columns soak up real outliers in a small sample.
        roomy = reference.df_residual >= 60 or not names
        wanted = [trial for trial in found.alone if roomy and trial.candidate.name in {"", *names}]
        trials = (*found.chosen, *wanted)
        return self.with_columns(np.unique(np.concatenate([t.added.columns for t in trials])))

    def with_columns(self, places: Indices) -> Reference:
        """The fit with some of the candidates' columns."""
        reference, candidates = self.reference, self.candidates

        def columns(rows: Rows) -> Block:
            return extended(reference.columns(rows), candidates.values(places, rows))

        own = np.r_[: reference.width, places, -1]
        gram = self._search_gram[np.ix_(own, own)]
        return refitted(reference, self.sample, columns, len(own) - 1, gram)

    @cached_property
    def dependence(self) -> Dependence | None:
        """The fit's clusters; or its time order, if its errors or its residuals call for that."""
        options = replace(covariance_options(self.result.options), lags=None)
        if options.cluster:
            return Dependence(self.sample, replace(options, kind="CR1"))
        if options.order is None:
            return None
        if self.errors != "time":
            correlation, _ = autocorrelation(self.flexible, self.sample, options.order)
            needed = 1.65 if self.reference.df_residual < SMALL_SAMPLE else 1.3
            if correlation * math.sqrt(self.reference.nobs) < needed:
                return None
        return Dependence(
            self.sample, replace(options, kind="DK" if options.kind == "DK" else "HAC")
        )

    def size_regressions(self, fit: Reference) -> dict[str, Added]:
        """The regressions of Breusch-Pagan and White, of the tempered sizes of some residuals."""
        if fit not in self._size_regressions:
            columns, sizes = VarianceColumns(self.reference), partial(tempered_sizes, fit)
            gram = columns.measured(self.sample, sizes, self.sums.get("variance"))
            self._size_regressions[fit] = columns.regressions(gram)
        return self._size_regressions[fit]

    def has_uneven_spread(self, fit: Reference, level: float) -> bool:
        """Whether either of those regressions is significant."""
        regressions = self.size_regressions(fit).values()
        return any(each.is_testable and each.classical(False)[1] < level for each in regressions)

    def is_overdispersed(self, fit: Reference) -> bool:
        """Whether counts vary noticeably more than their family allows."""
        if not self.result.family.may_be_overdispersed:
            return False
        return pearson_statistic(fit, self.sample) > _OVERDISPERSED * fit.df_residual

    @cached_property
    def trusts_classical(self) -> bool:
        """Whether the fit has classical errors, and nothing in its residuals tells against them."""
        if self.errors != "nothing" or self.is_reweighted or self.dependence is not None:
            return False
        if self.result.family.is_linear:
            return not self.has_uneven_spread(self.flexible, 0.1)
        return self.dispersion_known and not self.is_overdispersed(self.flexible)

    @cached_property
    def unknown_spread(self) -> UnknownSpread | None:
        """For a least-squares fit that is small enough to repeat under many weights."""
        fit = self.reference
        if not self._is_easily_bent or fit.width > MOST_COLUMNS or self.is_reweighted:
            return None
        return UnknownSpread.of(fit, self.sample, self.predictors[1])

    def _survives_any_spread(self, trial: Trial) -> bool:
        if (unknown := self.unknown_spread) is None:
            return True
        chosen, values = self.search.chosen, self.candidates.values
        earlier = chosen[: chosen.index(trial)] if trial in chosen else []
        places = np.concatenate([each.added.columns for each in (*earlier, trial)])
        added, last = unknown.held(partial(values, places)), len(trial.added.columns)
        given = np.vstack([unknown.columns_of(self.reference), added[:-last]])
        return unknown.p_value(given, added[-last:]) < trial.level

    def confirms(self, trial: Trial, robust: Robust) -> bool:
        """Whether a classical alarm stands: on more than one row, and whatever the spread."""
        level = trial.level * (_REWEIGHTED_LEVEL if self.is_reweighted else 1.0)
        if robust.rests_on_one_row or not (robust.p_value < level or self.trusts_classical):
            return False
        return robust.p_value < level * _BEYOND_DOUBT or self._survives_any_spread(trial)

    def _matters(self, added: Added, robust: Robust) -> bool:
        typical = 0.0 if self.result.family.is_linear else robust.typical
        return (
            added.share >= SHARE_MATTERS
            or robust.local >= LOCAL_MATTERS
            or typical >= TYPICAL_MATTERS
        )

    def _robust_tests(self, trials: Sequence[Trial]) -> list[Robust]:
        added, values = [trial.added for trial in trials], self.candidates.values
        return robust_tests(
            self.reference, self.sample, values, added, self.search.settled, self.dependence
        )

    def _by_likelihood(self, trial: Trial) -> Tested:
        if (refit := by_likelihood_ratio(self, trial)) is None:
            return Tested(trial)
        (robust,) = self._robust_tests([trial])
        if robust.share_kept < 0.5 or not self._matters(trial.added, robust):
            return Tested(trial)
        return Tested(refit, robust, fails=True, by_likelihood=True)

    @cached_property
    def tested(self) -> list[Tested]:
        """The chosen candidates, the best of each kind, and the runners-up, each with a verdict."""
        found = self.search
        by_p_value = sorted(found.alone, key=lambda trial: (trial.p_value, -trial.merit))
        leaders = {trial.candidate.test: trial for trial in reversed(by_p_value)}
        names = {trial.candidate.name for trial in found.chosen}
        others = [t for t in by_p_value if t.is_clear and t.candidate.name in names]
        trials = [*dict.fromkeys([*found.chosen, *leaders.values(), *others[:_MOST_CONFIRMED]])]
        if not trials or (self.errors == "nothing" and not any(t.is_clear for t in trials)):
            return [*map(self._by_likelihood, trials)]
        tested = []
        for trial, own in zip(trials, self._robust_tests(trials), strict=True):
            suspect = trial.is_clear and self._matters(trial.added, own)
            fails = suspect and self.confirms(trial, own)
            if fails and needs_one_count(self, trial):
                own, fails = replace(own, rests_on_one_row=True), False
            tested.append(Tested(trial, own, fails, suspect and not fails))
        if any(each.fails for each in tested):
            return tested
        refits = filter(None, (by_deviance(self, trial) for trial in trials))
        best = min(refits, key=lambda trial: trial.p_value, default=None)
        return [
            Tested(best, each.robust, fails=True, by_likelihood=True)
            if best is not None and each.trial.added is best.added
            else each
            for each in tested
        ]

    @property
    def shows_curve(self) -> bool:
        """Whether any trial fails."""
        return any(each.fails for each in self.tested)

    @property
    def _can_reweight(self) -> bool:
        is_plain = self.result.family.is_linear and self.reference.equation.absorbed is None
        return is_plain and not isinstance(self.result.estimate, HasInstruments)

    @property
    def _is_easily_bent(self) -> bool:
        return self._can_reweight and self.reference.nobs <= EASILY_BENT

    def _spread_of(self, fit: Reference) -> Spread:
        learn = settled_spread if self._is_easily_bent else spread_of
        return learn(fit, self.sample, *self.predictors)

    @cached_property
    def reweighted(self) -> "Review | None":
        """The review under weights that even out the spread, if only that shows a curve.

        The noise of a few rows can hide from an unweighted test a curve that all the others follow.
        A mean that is right is right under any weights that depend on the predictors alone.
        """
        fit = self.reference
        if self.shows_curve or not self._can_reweight or fit.nobs > _MOST_REWEIGHTED:
            return None
        if not any(each.is_clear for each in self.search.alone):
            return None
        if not self.has_uneven_spread(fit, 0.01):
            return None
        other = Review(self.result, self.sample, evened(fit, self.sample, self._spread_of(fit).of))
        return other if other.shows_curve else None

    @property
    def is_curved(self) -> bool:
        """Whether the mean is wrong."""
        return self.shows_curve or self.reweighted is not None

    @cached_property
    def mended(self) -> Reference:
        """The fit with any missed curve taken out."""
        refit = next((each.trial for each in self.tested if each.by_likelihood), None)
        if refit is not None and not self.search.chosen:
            return self.with_columns(refit.added.columns)
        return self.flexible if self.is_curved else self.reference

    @property
    def is_exact_curve(self) -> bool:
        """Whether the missed curve is all that the residuals hold."""
        return self.mended.deviance <= 1e-12 * self.reference.deviance

    @cached_property
    def leaders(self) -> tuple[Leaders, ...]:
        """The most extreme rows of the mended fit."""
        fit = self.mended
        known: tuple[Leaders, ...] | None = None if self.is_curved else self.sums.get("leaders")
        return known or leaders_of(fit, self.sample)

    @cached_property
    def isolated_rows(self) -> list[int]:
        """The outliers of the mended fit that stand apart from the rest."""
        fit = self.mended
        indices = [index for _, index in isolated(fit, self.leaders)]
        return [] if self.is_exact_curve or fit.df_residual < len(indices) + 3 else indices

    @cached_property
    def trimmed(self) -> Reference:
        """The mended fit, with a dummy for each of those."""
        if not self.isolated_rows:
            return self.mended
        return with_dummies(self.mended, self.sample, np.array(self.isolated_rows))

    @property
    def taken_out(self) -> list[str]:
        """The problems that the trimmed fit is rid of."""
        present = {
            "linearity": self.is_curved,
            "outliers and influence": self.trimmed is not self.mended,
        }
        return [name for name, found in present.items() if found]

    @cached_property
    def spread(self) -> Spread:
        """How the spread of the trimmed fit's residuals changes."""
        return self._spread_of(self.trimmed)

    @cached_property
    def evened(self) -> Reference:
        """The trimmed fit; in a small sample, with weights that even out its spread."""
        fit = self.trimmed
        return evened(fit, self.sample, self.spread.of) if self._is_easily_bent else fit

    @cached_property
    def scaled_leaders(self) -> tuple[Leaders, ...]:
        """The most extreme rows of the mended fit, each measured against its own spread."""
        fit, spread = self.mended, self.spread.of
        if self._is_easily_bent:
            fit = evened(fit, self.sample, spread)
        margin = _COUNT_MARGIN if self.result.family.may_be_overdispersed else _SPREAD_MARGIN
        factor = margin * self.evened.scale / fit.scale
        return leaders_of(fit, self.sample, lambda rows: spread(rows) * factor)

    @cached_property
    def is_uneven(self) -> bool:
        """Whether a test of the errors' shape must first allow for their spread."""
        if self.result.variance_model is not None:
            # Estimated weights always leave some.
            return True
        # A small sample seldom proves unequal variance, which distorts its shape all the same.
        level = 0.025 if self.reference.nobs > 100 else 0.2
        return self.result.family.is_linear and self.has_uneven_spread(self.trimmed, level)
