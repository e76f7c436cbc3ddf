"""`Fit`: the front of a fitted model. It only delegates."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from betahat.api import saving
from betahat.api.options import strict, warn
from betahat.api.predicting import Predictor, deliver
from betahat.api.result_frame import noted, shown
from betahat.api.term_values import FirstStages, TermValues
from betahat.errors import OptionError
from betahat.inference import summaries
from betahat.inference.result import Result
from betahat.inference.tables import one_row
from betahat.linalg.arrays import Floats
from betahat.present.document.document import Document, Showable
from betahat.present.tables.summary import summary
from betahat.sources.opening import open_source
from betahat.sources.source import Source
from betahat.storage.files import PathLike, replacing

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from betahat.api.check import Check
    from betahat.api.event_study import EventStudy
    from betahat.api.sensitivity import Sensitivity
    from betahat.inference.margins.requests import At, Names
    from betahat.inference.prediction import new_rows as prediction
    from betahat.inference.prediction.ranking import Ranked


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Showable, Predictor):
    """A fitted model, which never changes. Print it for the summary."""

    _result: Result

    def _by_term(self, values: Floats) -> Mapping[str, float]:
        padded = self._result.equation.padded(values).tolist()
        return TermValues(zip(self._result.design.names, padded, strict=True))

    @property
    def _inputs(self) -> tuple[Path, ...]:
        return saving.inputs_of(self._result)

    @property
    def coef(self) -> Mapping[str, float]:
        """The estimate of each term, in design order. NaN for an aliased term."""
        return self._by_term(self._result.equation.estimates)

    @property
    def se(self) -> Mapping[str, float]:
        """The standard error of each term. NaN where there is none."""
        return self._by_term(summaries.term_errors(self._result))

    def vcov(self) -> Floats:
        """The covariance of the estimates, in the order of `coef`. NaN where there is none."""
        return summaries.term_covariance(self._result)

    @property
    def formula(self) -> str:
        """The formula that was fitted."""
        return self._result.formula

    @property
    def nobs(self) -> int:
        """The number of observations used."""
        return self._result.estimate.tally.nobs

    @cached_property
    def _per_row(self) -> Floats:
        from betahat.inference.prediction import new_rows as prediction

        values = prediction.fitted_and_residuals(self._result)
        values.flags.writeable = False
        return values

    @property
    def fitted(self) -> Floats:
        """The fitted value, or probability, of each row used."""
        return self._per_row[0, :]

    @property
    def residuals(self) -> Floats:
        """The response less the fitted value, for each row used."""
        return self._per_row[1, :]

    @strict
    def summary(self, level: float = 0.95, *, interval: str = "wald") -> Document:
        """What printing the fit shows, in a form that also renders as Markdown, HTML or LaTeX."""
        return summary(self._result, level, interval)

    @shown
    @strict
    def tidy(
        self, level: float = 0.95, *, interval: str = "wald", exponentiate: bool = False
    ) -> pl.DataFrame:
        """One row a term: estimate, standard error, test and interval.

        For a generalised fit, `interval="profile"` gives profile-likelihood intervals, and
        `exponentiate=True` gives odds ratios or rate ratios. With one endogenous term,
        `interval="anderson_rubin"` gives it limits that hold however weak the instruments are.
        """
        table = summaries.tidy(self._result, level, interval, exponentiate)
        if interval == "anderson_rubin":
            from betahat.present.prose.instruments import odd_set_warnings

            warn(odd_set_warnings(self._result, level))
        return table

    @shown
    def glance(self) -> pl.DataFrame:
        """One row of measures of the whole model."""
        return one_row(summaries.glance(self._result))

    @strict
    def augment(self, *, output: PathLike | None = None) -> pl.DataFrame:
        """Fitted values, residuals and influence for each input row; null where it was dropped.

        With `output`, the rows stream to that .csv or .parquet file and are not returned.
        Beside two large absorbed factors, leverage and the measures that need it are null.
        """
        return deliver(self.augment_batches(), output, self._inputs)

    def augment_batches(self) -> Iterator[pl.DataFrame]:
        """`augment`, as tables of consecutive rows that need not all be in memory at once."""
        from betahat.diagnostics import influence

        return influence.augment(self._result)

    def _predictions(self, source: Source, request: "prediction.Request") -> Iterator[pl.DataFrame]:
        from betahat.inference.prediction import new_rows as prediction

        return prediction.predict(self._result, source, request)

    @shown
    @strict
    def score(
        self,
        data: Any,
        *,
        scale: str = "response",
        unseen: str = "error",
        where: str | None = None,
        threads: int | None = None,
        scheduler: Any = None,
    ) -> pl.DataFrame:
        """One row on how well the fit predicts `data`, which must have the response.

        It has `nobs, rmse, mae, r_squared`; for a binomial fit `nobs, auc, log_loss, brier,
        accuracy`. `scale`, `unseen` and `where` are as in `predict`.
        """
        from betahat.inference.prediction.scoring import score

        measures, warnings = score(
            self._result, open_source(data, threads, scheduler), scale, unseen, where
        )
        warn(warnings)
        return one_row(measures)

    @shown
    @strict
    def confusion(
        self,
        data: Any,
        threshold: float = 0.5,
        *,
        unseen: str = "error",
        where: str | None = None,
        threads: int | None = None,
        scheduler: Any = None,
    ) -> pl.DataFrame:
        """Count the rows of `data` by outcome and prediction: the event from `threshold` up."""
        from betahat.inference.prediction.scoring import confusion

        source = open_source(data, threads, scheduler)
        table, warnings = confusion(self._result, source, threshold, unseen, where)
        warn(warnings)
        return table

    @shown
    @strict
    def anova(self, type: int = 2) -> pl.DataFrame:
        """Test each term in order (1), after those that do not contain it (2), or last (3)."""
        from betahat.inference.hypotheses import anova

        return anova.anova(self._result, type)

    @shown
    def test(self, *restrictions: str, level: float = 0.95) -> pl.DataFrame:
        """Test restrictions such as "x = 0" and "a = 2*b" jointly, with the fit's covariance.

        A factor's name tests all its levels. One inequality, as in "x > 1", states the alternative
        of a one-sided t test. Ratios, products, powers, exp, log and sqrt use the delta method.
        """
        from betahat.inference.hypotheses import restrictions as hypotheses

        return one_row(hypotheses.test(self._result, restrictions, level))

    @shown
    @strict
    def effects(self, level: float = 0.95, *, by: "Names" = None, at: "At" = None) -> pl.DataFrame:
        """The average marginal effect of each variable, through every term that uses it.

        `by` averages within subgroups, and `at={"age": [30, 50]}` sets variables in every row.
        """
        from betahat.inference.margins import effects

        return effects.effects(self._result, level, by, at)

    @shown
    @strict
    def means(
        self,
        variable: "Names" = None,
        level: float = 0.95,
        *,
        by: "Names" = None,
        at: "At" = None,
        average: str = "rows",
        scale: str = "response",
    ) -> pl.DataFrame:
        """Adjusted means: the average prediction with a variable, or several, set to each value.

        `average="rows"` averages over the data. `"equal"` counts the levels of other factors
        equally, with numbers at their means. `by` and `at` are as in `effects`.
        `scale="original"` transforms the means back, which after a log gives geometric means.
        """
        from betahat.inference.margins.means import adjusted_means, means_table
        from betahat.present.prose.averaging import means_note

        found = adjusted_means(self._result, variable, by, at, average, scale)
        table = means_table(self._result, found, level)
        return noted(table, means_note(self._result, found, average))

    @shown
    @strict
    def contrasts(
        self,
        variable: "Names",
        level: float = 0.95,
        *,
        by: "Names" = None,
        at: "At" = None,
        average: str = "rows",
        adjust: str = "tukey",
        against: Any = None,
        scale: str = "response",
    ) -> pl.DataFrame:
        """Differences between `means`: all pairs, or each level less the one named `against`.

        `adjust` allows for their number, in tests and intervals: 'tukey', 'holm' or 'none',
        or with `against` also 'dunnett'.
        With `scale="original"` they compare means transformed back: by ratios, after a log.
        """
        from betahat.inference.margins.contrasts import contrasts_table
        from betahat.inference.margins.means import adjusted_means
        from betahat.present.prose.averaging import contrasts_note

        found = adjusted_means(self._result, variable, by, at, average, scale)
        table = contrasts_table(self._result, found, adjust, against, level)
        return noted(table, contrasts_note(self._result, found, average, adjust, against is None))

    @shown
    @strict
    def turning_points(self, level: float = 0.95) -> pl.DataFrame:
        """Where each quadratic variable reaches its maximum or minimum."""
        from betahat.inference.margins.turning_points import turning_points

        return turning_points(self._result, level)

    @shown
    @strict
    def standardized(self, level: float = 0.95) -> pl.DataFrame:
        """The coefficients of the same model on standardised variables."""
        from betahat.inference.margins.standardized import standardized

        return standardized(self._result, level)

    @shown
    @strict
    def bootstrap(
        self, draws: int = 2000, level: float = 0.95, seed: int = 0, *, kind: str | None = None
    ) -> pl.DataFrame:
        """Standard errors and intervals from a seeded bootstrap.

        `kind="pairs"` resamples rows, or the fit's clusters. `"wild"` reweights the clusters'
        residuals, for least squares with few clusters, and also gives p-values. It is the default
        where absorbed effects cross clusters.
        """
        from betahat.inference.resampling import bootstrap

        table, warnings = bootstrap.bootstrap(self._result, draws, level, seed, kind)
        warn(warnings)
        return table

    @strict
    def event_study(self, term: str | None = None, level: float = 0.95) -> "EventStudy":
        """Each period of a factor of time against its reference, and a joint test of the leads.

        The formula has `factor(rel, ref=-1)` or `treated:factor(year, ref=2010)`. `term` names
        it, or its column of time, if several could be meant.
        """
        from betahat.api.event_study import EventStudy

        return EventStudy(self._result, term, level)

    @strict
    def draws(self, count: int = 4000, seed: int = 0) -> pl.DataFrame:
        """Independent draws from a Bayesian fit's posterior: each term, then sigma."""
        from betahat.inference import posterior

        return posterior.draws(self._result, count, seed)

    @shown
    def path(self) -> pl.DataFrame:
        """A penalised fit's estimates at each penalty, or a search's best subset of each size."""
        from betahat.inference.penalty_path import path_table

        return path_table(self._result)

    @shown
    def absorbed(self) -> pl.DataFrame:
        """The absorbed effects: one row for each factor and level."""
        from betahat.inference.stages import absorbed_table

        return absorbed_table(self._result)

    def first_stage(self) -> "dict[str, Fit]":
        """For each endogenous column, its regression on the instruments and the other terms."""
        from betahat.inference.stages import first_stages

        return FirstStages({name: Fit(own) for name, own in first_stages(self._result).items()})

    @shown
    def cross_validation(self) -> pl.DataFrame:
        """The held-out error of each penalty or degree that was tried."""
        return summaries.cross_validation(self._result)

    @strict
    def check(self, *, shell: tuple[str, ...] | None = None) -> "Check":
        """Whether the assumptions hold, and what to do if not.

        Remedies are Python calls; or commands, if `shell` gives the words that name the data.
        """
        from betahat.api.check import Check

        return Check(self._result, shell)

    def repair(self) -> "Fit":
        """The simplest fit that mends what `check` finds. Its summary lists each step.

        It tries powers and logs, then a square, a spline or an interaction, then robust errors.
        A sound fit is left as it is, and no row is ever deleted.
        """
        from betahat.diagnostics.repair.repairing import repair

        repaired = repair(self._result)
        warn(each for each in repaired.warnings if each not in self._result.warnings)
        return Fit(repaired)

    def repair_record(self) -> Mapping[str, Any] | None:
        """What `repair` did to give this fit, as plain data. None for any other fit."""
        return None if self._result.repair is None else self._result.repair.saved()

    def update(self, formula: str | None = None, **options: Any) -> "Fit":
        """A refit on the same data, with another formula or options: `update(". ~ . + wt^2")`.

        `.` stands for the old side of the formula, and None removes an option. `model="fwls"`
        changes the function that fits, and `data=` the data.
        """
        from betahat.api.updating import update

        return update(self._result, formula, options)

    @strict
    def explain(self, level: float = 0.95, *, term: str | None = None) -> Document:
        """What the fit finds, in plain language; or all about one `term`, with its sensitivity."""
        from betahat.present.prose.explanation import explanation

        document = explanation(self._result, level, term)
        if term is None:
            return document
        from betahat.present.prose.sensitivity import explained_sensitivity

        return Document([*document.parts, *explained_sensitivity(self._result, term, level)])

    @strict
    def sensitivity(self, term: str, level: float = 0.95, *, share: float = 0.5) -> "Sensitivity":
        """How strong an omitted variable, and how few rows, would overturn a term's coefficient.

        Up to `share` of the rows are removed. Each set that is reported was verified by a refit.
        """
        from betahat.api.sensitivity import Sensitivity

        return Sensitivity(self._result, term, level, share)

    def steps(self) -> Document:
        """The least-squares calculation by hand, with this data's numbers."""
        from betahat.present.prose.steps import steps

        return steps(self._result)

    @strict
    def plot(
        self,
        kind: str | None = None,
        *,
        variable: str | None = None,
        terms: "Names" = None,
        data: Any = None,
        unseen: str = "error",
        where: str | None = None,
        ax: "Axes | None" = None,
    ) -> "Figure":
        """A Matplotlib figure; by default the diagnostic panel.

        Kinds: 'fit', 'residuals', 'predictors', 'qq', 'scale_location', 'leverage',
        'added_variable', 'effects', 'coefficients' and 'diagnostics'; 'roc', 'precision_recall',
        'calibration' and 'binned' for a binary response, on new `data` if that is given (`unseen`
        and `where` are as in `predict`); 'path' and 'cv' when tuned; 'posterior' for Bayes; 'time'
        with `order`; 'event_study' with a factor of time; 'weights' for a robust fit.
        A kind with a panel for each variable draws only `variable` if that is given, and
        'coefficients' draws only `terms`.
        """
        from betahat.inference.prediction.scoring import ranked_outcomes
        from betahat.present.plots.catalogue import draw

        if where is not None and data is None:
            raise OptionError("where= picks rows of new data. Give that too, as data=.")

        def new_rows() -> "Ranked":
            ranked, warnings = ranked_outcomes(self._result, open_source(data), unseen, where)
            warn(warnings)
            return ranked

        return draw(self._result, kind, variable, ax, terms, None if data is None else new_rows)

    @strict
    def report(
        self, path: PathLike, *, term: str | None = None, shell: tuple[str, ...] | None = None
    ) -> None:
        """Write one self-contained HTML file: findings, verdicts, plots, repair and estimates.

        It shows the sensitivity of `term`, which by default is the first.
        """
        from betahat.present.report.page import report

        with replacing(path, self._inputs, "html") as file:
            file.write(report(self._result, shell, term).encode())

    def _completed(self) -> Result:
        """The result, once it remembers every measure that would need the rows later."""
        from betahat.inference.leads import remember_lead_tests
        from betahat.inference.prediction.smearing import remember_smearing

        result = self._result
        summaries.glance(result)
        remember_smearing(result)
        remember_lead_tests(result)
        return result

    def save(self, path: PathLike) -> None:
        """Write the model as versioned JSON, for `load`. The file holds no rows."""
        saving.write(self._completed(), path)

    def __reduce__(self) -> tuple[Any, ...]:
        from betahat.api.loading import unpickled

        return unpickled, (saving.contents(self._completed()),)

    def __copy__(self) -> "Fit":
        return self

    def __deepcopy__(self, _: object) -> "Fit":
        return self

    def _document(self) -> Document:
        return self.summary()
