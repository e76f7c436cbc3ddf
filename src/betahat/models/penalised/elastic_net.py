"""Ridge, lasso and elastic net: paths, cross-validation and the chosen fit.

The loss is RSS/2n, or deviance/2n, with weights scaled to sum to n. Columns are standardised
with divisor n inside each fold, which amounts to weighting each one's penalty by its spread.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from betahat.design.frame import RequiredColumns, Tally
from betahat.design.preparation import MAX_COLUMNS, prepare
from betahat.design.sample import Sample
from betahat.errors import FitError, FormulaError, OptionError, require_choice
from betahat.linalg.basis import Basis
from betahat.models.equation import Equation
from betahat.models.families.binomial import Binomial
from betahat.models.families.family import Family
from betahat.models.families.gaussian import Gaussian
from betahat.models.families.poisson import Poisson
from betahat.models.glm.likelihood import Likelihood
from betahat.models.glm.responses import suited_to_response
from betahat.models.glm.starting import mean_response, null_model
from betahat.models.options import (
    BY,
    DEFAULT_FOLDS,
    ERRORS,
    EVENT,
    FAMILY,
    SAMPLING_WEIGHTS,
    TUNING,
    TUNING_HEADING,
    WEIGHTS,
    Option,
    Options,
    lone_or_list,
    roles_of,
)
from betahat.models.penalised.penalties import NullFit, Settings, Solved, read_penalties
from betahat.models.protocol import (
    HasBread,
    HasPath,
    Path,
    Saved,
)
from betahat.models.registration import Estimator, Fitted, Model, Titles
from betahat.models.tuning.folds import CrossValidation, Dependence, Folds, relearnt_folds
from betahat.sources.source import Source
from betahat.sources.threads import blas_for, serial_blas

MAX_WIDE_COLUMNS = 100_000
# A wide fit holds three copies of its cells, and some twenty of its folds x columns.
_MOST_HELD, _MOST_FOLD_COLUMNS = 50_000_000, 4_000_000
_FAMILIES: tuple[type[Family], ...] = (Gaussian, Binomial, Poisson)
_WHY_NO_ERRORS = (
    "A penalty shrinks the estimates on purpose and is tuned on the same data, so the usual "
    "standard errors, p-values and intervals would be wrong."
)


@dataclass(frozen=True, eq=False, kw_only=True)
class PenalisedEstimate(HasPath):
    """The fit at the chosen penalty."""

    null_deviance: float
    followed: Path | None = None
    """The path that led to it, which is not saved."""

    method = "penalised"

    def measures(self) -> dict[str, Any]:
        equation = self.equation
        explained = 1 - self.deviance / self.null_deviance if self.null_deviance else math.nan
        return {
            "penalty": self.penalty,
            "l1_ratio": self.l1_ratio,
            "nonzero": int(np.count_nonzero(equation.estimates[int(equation.design.intercept) :])),
            "deviance": self.deviance,
            "r_squared" if equation.family.is_linear else "pseudo_r_squared": explained,
        }

    def why_not(self, capability: type) -> str:
        return _WHY_NO_ERRORS if issubclass(capability, HasBread) else ""

    def path(self, sample: Callable[[], Sample]) -> Path:
        """The path that was cross-validated; or, for a fit at one penalty, the default path."""
        if self.followed is not None and len(self.followed.penalties) > 1:
            return self.followed
        rows = sample()
        # Any pass checks that the rows are still those of the fit.
        rows.reduce(lambda _: 0)
        settings = Settings(self.equation.family, self.l1_ratio, self.standardize, None, None)
        again = fit_penalised(replace(rows, signature=None), settings)[0]
        assert again.followed is not None
        return again.followed

    def saved(self) -> Saved:
        return {
            "deviance": self.deviance,
            "null_deviance": self.null_deviance,
            "penalty": self.penalty,
            "l1_ratio": self.l1_ratio,
            "standardize": self.standardize,
        }

    @classmethod
    def restore(cls, equation: Equation, tally: Tally, saved: Saved) -> Self:
        return cls(
            equation=equation,
            tally=tally,
            deviance=saved["deviance"],
            null_deviance=saved["null_deviance"],
            penalty=saved["penalty"],
            l1_ratio=saved["l1_ratio"],
            standardize=saved["standardize"],
        )


def _is_wide(sample: Sample) -> bool:
    """Whether to hold the rows, which is smaller than their moments when columns outnumber them."""
    width = len(sample.design.names)
    if width < 200:
        return False
    if sample.tally is not None:
        rows = sample.tally.used
    else:
        rows = sample.source.reduce(
            sample.used_columns.names[:1], lambda batch: batch.size, 1 << 20
        )
    if rows < width and rows * width <= _MOST_HELD:
        return True
    if width > MAX_COLUMNS:
        raise FormulaError(
            f"The model has {width:,} columns and {rows:,} rows. With over {MAX_COLUMNS:,} "
            f"columns, there must be fewer rows than columns and at most {_MOST_HELD:,} cells."
        )
    return False


def _null_fit(sample: Sample, family: Family) -> NullFit:
    """A count can be of any size, so its path starts from its own mean, once it is checked."""
    if family.is_linear or sample.design.event is not None:
        return NullFit()
    likelihood = Likelihood(sample, family, np.ones((1, 1)))
    mean = np.array([mean_response(likelihood)[0]])
    intercept = null_model(likelihood, float(family.link.predictor(mean[0]))).coef.sum()
    return NullFit(float(intercept), float(family.variance(mean)[0]))


def _solved_fold_by_fold(
    solve: Callable[[Sample, Settings, Folds], Solved],
    sample: Sample,
    settings: Settings,
    folds: Folds,
) -> Solved:
    """Where gaps are filled or levels pooled, each fold has columns of its own."""
    solved = solve(sample, settings, Folds(1))
    fixed = replace(settings, penalties=tuple(solved.penalties.tolist()))
    held_out, totals = [], []
    for rows, fold in relearnt_folds(sample, folds):
        own = solve(rows, fixed, fold)
        held_out.append(own.held_out[0, -len(solved.penalties) :])
        totals.append(own.totals[0])
    return replace(solved, held_out=np.array(held_out), totals=np.array(totals))


def fit_penalised(
    sample: Sample, settings: Settings
) -> tuple[PenalisedEstimate, Sample, CrossValidation | None]:
    """Follow the path, and keep the fit that cross-validation chooses, or else the last."""
    # Every command needs this module's types, and few need its solvers.
    from betahat.models.penalised.tall_paths import solve_tall
    from betahat.models.penalised.wide_paths import solve_wide

    design, width = sample.design, len(sample.design.names)
    if width == design.intercept:
        raise FormulaError("A penalised model needs a term besides the intercept.")
    folds = (
        Folds(1)
        if settings.folds is None
        else Folds.of(sample, settings.folds, settings.seed, settings.dependence)
    )
    is_wide = _is_wide(sample)
    settings = replace(settings, null=_null_fit(sample, settings.family))
    if is_wide and folds.count * width > _MOST_FOLD_COLUMNS:
        raise OptionError(
            f"With {width:,} columns and fewer rows, at most {_MOST_FOLD_COLUMNS // width:,} folds "
            "can be held. Use fewer."
        )
    # A path is many small solves, which BLAS threads only slow down.
    with serial_blas if folds.count > 1 else blas_for(min(width, 1_000), sample.source.threads):
        solve = solve_wide if is_wide else solve_tall
        if design.filling is not None and folds.count > 1:
            solved = _solved_fold_by_fold(solve, sample, settings, folds)
        else:
            solved = solve(sample, settings, folds)
    if not np.isfinite(solved.coefs).all():
        raise FitError("The penalised fit has no finite solution. Raise the penalty.")

    shown = slice(-len(settings.penalties or solved.penalties), None)
    penalties, coefs, losses = (
        solved.penalties[shown],
        solved.coefs[shown],
        solved.losses[1:][shown],
    )
    chosen, validation = len(penalties) - 1, None
    if settings.folds is not None:
        held_out = solved.held_out[:, shown]
        validation = CrossValidation.of(
            "penalty", penalties, held_out, solved.totals, settings.rule, folds.scheme
        )
        chosen = validation.chosen

    if solved.refined is not None:
        with blas_for(min(width, 1_000), sample.source.threads):
            coefs[chosen], losses[chosen] = solved.refined(chosen - len(penalties))

    block_coefs = solved.columns.block_coef(coefs)
    estimates = (coefs / solved.columns.units)[:, 1 - design.intercept :]
    if design.intercept and 0 in design.shifting.rows:
        constants = design.shifts.entries.high[0]
        estimates[:, 0] = block_coefs[:, 0] + block_coefs @ constants[:-1] - constants[-1]
    sample, null = solved.sample, float(solved.losses[0])
    equation = Equation(
        design,
        settings.family,
        Basis(np.arange(width + 1), np.empty((0, width + 1))),
        block_coefs[chosen].copy(),
        np.arange(width),
        estimates[chosen] + 0.0,
        None,
        np.empty((0, width)),
    )
    doubled_weight = 2 * float(solved.totals.sum())
    estimate = PenalisedEstimate(
        equation=equation,
        tally=sample.counted,
        deviance=float(losses[chosen]) * doubled_weight,
        null_deviance=null * doubled_weight,
        penalty=float(penalties[chosen]),
        l1_ratio=settings.l1_ratio,
        standardize=settings.standardize,
        followed=Path(penalties, estimates, 1 - losses / (null or math.nan), solved.spreads),
    )
    return estimate, sample, validation


def _settings(name: str, fixed_ratio: float | None, options: Options) -> Settings:
    families = {family.name: family(family.links[0]) for family in _FAMILIES}
    require_choice("family", family := options.get("family", "gaussian"), families)
    if "event" in options and families[family].coding != "event":
        raise OptionError("event= names an outcome, and so needs family='binomial'.")
    ratio = options.get("l1_ratio", 0.5 if fixed_ratio is None else fixed_ratio)
    if not 0 <= ratio <= 1:
        raise OptionError(f"l1_ratio={ratio!r} must lie between 0 (ridge) and 1 (lasso).")
    if fixed_ratio not in (None, ratio):
        raise OptionError(
            f"{name}() has l1_ratio={fixed_ratio:g}. For another mix, use elastic_net()."
        )
    penalties, rule = read_penalties(options.get("penalty")), options.get("rule", "min")
    require_choice("rule", rule, ("min", "1se"))
    folds = options.get("folds", DEFAULT_FOLDS) if len(penalties or ()) != 1 else None
    standardize, seed = options.get("standardize", True), options.get("seed", 0)
    return Settings(
        families[family],
        float(ratio),
        standardize,
        penalties,
        folds,
        rule,
        seed,
        Dependence.of(options),
    )


def _prepare(
    name: str, fixed_ratio: float | None, formula: str, source: Source, options: Options
) -> Estimator:
    settings = _settings(name, fixed_ratio, options)
    family, coding = suited_to_response(settings.family, formula, source, options)
    settings = replace(settings, family=family)
    sample = prepare(
        formula,
        source,
        roles_of(options),
        coding=coding,
        event=options.get("event"),
        max_columns=MAX_WIDE_COLUMNS,
    )

    def fit(subset: RequiredColumns | None) -> Fitted:
        estimate, used, curve = fit_penalised(sample.restricted(subset), settings)
        return Fitted(estimate, used, validation=curve)

    return fit


_OPTIONS = (
    Option(
        "penalty",
        list[float],
        "The penalty. By default, cross-validated.",
        TUNING_HEADING,
        lone_or_list,
    ),
    Option("l1_ratio", float, "elastic_net: from 0 (ridge) to 1 (lasso).", TUNING_HEADING),
    Option("standardize", bool, "Penalise standardised columns (the default).", TUNING_HEADING),
    *(FAMILY, WEIGHTS, SAMPLING_WEIGHTS, *TUNING, EVENT, BY),
    *(option for option in ERRORS if option.name == "cluster"),
)


def _model(name: str, fixed_ratio: float | None, title: str, short_title: str) -> Model:
    def titles(options: Options, family: Family) -> Titles:
        suffix = "" if family.is_linear else f" ({family.name})"
        return title + suffix, short_title + suffix

    estimator = partial(_prepare, name, fixed_ratio)
    return Model(name, _OPTIONS, estimator, titles, (PenalisedEstimate,), _FAMILIES)


RIDGE = _model("ridge", 0.0, "Ridge regression", "Ridge")
LASSO = _model("lasso", 1.0, "Lasso", "Lasso")
ELASTIC_NET = _model("elastic_net", None, "Elastic net", "Elastic net")
