"""Tests of added columns that allow for every spread of the errors that the rows leave plausible.

A few rows cannot prove unequal variance, which distorts a classical test all the same; and HC3
knows a remote row's variance only from that row. So the weighted F test is made under each of many
models of the spread, and its p-values are averaged by each model's posterior probability, from the
restricted likelihood of the fit with the added columns.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from betahat.design.sample import Rows, Sample
from betahat.diagnostics.auxiliary import Auxiliary
from betahat.diagnostics.candidates import Predictor, values_of
from betahat.diagnostics.reference import Reference, Values
from betahat.linalg.arrays import Floats

MOST_COLUMNS = 40
_MOST_VARIABLES = 12
# The prior chance that the spread is constant.
_CONSTANT = 0.3
# Otherwise it is a power of one shape of one variable. Each power has a share of the prior.
_POWERS: dict[str, dict[float, float]] = {
    "trend": {-1.0: 0.5, -0.6: 1, -0.3: 1, 0.3: 1, 0.6: 1, 1.0: 0.5},
    "distance": {0.5: 2, 1.0: 5, 1.5: 1},
    "value": {-1.0: 0.5, -0.5: 0.5, 0.5: 2, 0.75: 1, 1.0: 6, 1.25: 0.5},
}
# Trends and distances level off this many standard deviations out, or would excuse any remote row.
_FARTHEST = 3.0
# No row's standard deviation is over this many times the typical one, or under its inverse.
_WIDEST = 1e3
_EXACT, _RIDGE = 1e-12, 1e-11


def _shapes(variables: Floats) -> dict[str, Floats]:
    """Logs of what the spread may follow, with a row for each variable that has the shape."""
    ordered = np.sort(variables)
    places = np.rint(np.array([0, 0.16, 0.5, 0.84, 1]) * (ordered.shape[1] - 1)).astype(np.intp)
    least, low, middle, high, most = ordered.T[places, :, None]
    units = np.where(high > low, (high - low) / 2, np.where(most > least, most - least, 1.0))
    centred = np.clip((variables - middle) / units, -_FARTHEST, _FARTHEST)
    distinct = 1 + np.count_nonzero(np.diff(ordered), axis=1)
    sizes = variables[(distinct > 2) & (least[:, 0] >= 0)]
    # A zero counts as the least positive value.
    floors = sizes.min(axis=1, keepdims=True, where=sizes > 0, initial=np.inf)
    logs = np.log(np.maximum(sizes, floors))
    return {
        "trend": np.arcsinh(centred[distinct > 1]),
        "distance": np.log(0.25 + np.abs(centred[distinct > 2])),
        "value": logs - logs.mean(axis=1, keepdims=True),
    }


def _models(variables: Floats) -> tuple[Floats, Floats]:
    """For each model: the log of every row's standard deviation, and its prior probability."""
    logs, shares = [np.zeros((1, variables.shape[1]))], list[float]()
    for name, shapes in _shapes(variables).items():
        for power, share in _POWERS[name].items():
            logs.append(power * shapes)
            shares += [share] * len(shapes)
    priors = np.append(_CONSTANT, (1 - _CONSTANT) * np.array(shares) / sum(shares))
    return np.clip(np.vstack(logs), -np.log(_WIDEST), np.log(_WIDEST)), priors


def _held(sample: Sample, values: Values) -> Floats:
    return np.hstack(sample.reduce(lambda rows: [values(rows)]))


@dataclass(frozen=True, eq=False)
class UnknownSpread:
    """The rows of a least-squares fit, and their weights under each model of the spread."""

    sample: Sample
    index: Floats
    counts: Floats
    roots: Floats
    """The roots of the fit's own precision weights."""
    residuals: Floats
    weights: Floats
    """A row for each model."""
    log_priors: Floats
    """With the determinant of the model's weights."""

    @staticmethod
    def of(fit: Reference, sample: Sample, predictors: Sequence[Predictor]) -> "UnknownSpread":
        """The spread may follow the fitted values, or any one of the strongest predictors."""
        ingredients = [each for p in predictors for each in p.ingredients][:_MOST_VARIABLES]
        uncentred = [(each._replace(centre=0.0),) for each in ingredients]

        def gather(rows: Rows) -> Floats:
            own = (rows.frame.counts, rows.inverse_variances)
            weights = [np.ones(rows.frame.size) if each is None else each for each in own]
            variables = (fit.equation.fitted(rows), values_of(fit, uncentred, rows))
            residuals = fit.working(rows)[0] / fit.scale
            return np.vstack([rows.frame.index, *weights, residuals, *variables])

        held = _held(sample, gather)
        index, counts, precisions, residuals = held[:4]
        logs, priors = _models(held[4:])
        weights, log_priors = np.exp(-2 * logs) * counts, np.log(priors) - logs @ counts
        return UnknownSpread(sample, index, counts, precisions**0.5, residuals, weights, log_priors)

    def held(self, values: Values) -> Floats:
        """Some columns, for all rows."""
        return _held(self.sample, values)

    def columns_of(self, fit: Reference) -> Floats:
        """Those of a fit."""
        return self.held(lambda rows: fit.columns(rows).transposed())

    def dummies(self, indices: Sequence[int]) -> Floats:
        """A column for each of some rows."""
        return np.asarray(self.index == np.array(indices)[:, None], dtype=np.float64)

    def _fits(self, columns: Floats, plain: Auxiliary) -> tuple[Floats, Floats]:
        """For each model: the Cholesky factor of its Gram matrix, and its posterior probability."""
        # Orthonormal columns and their residuals keep those matrices well conditioned.
        z, width = np.vstack([plain.basis, plain.combinations[-1]]) @ columns, len(plain.basis)
        grams = np.zeros((len(self.weights), width + 1, width + 1))
        for at, column in enumerate(z):
            grams[:, at, : at + 1] = self.weights @ (z[: at + 1] * column).T
        factors = np.linalg.cholesky(grams * (1 + _RIDGE * np.eye(width + 1)))
        powers = np.append(np.ones(width), self.counts.sum() - width)
        likelihoods = -np.log(factors.diagonal(axis1=1, axis2=2)) @ powers
        return np.asarray(factors, np.float64), special.softmax(self.log_priors + likelihoods)

    def p_value(self, given: Floats, added: Floats) -> float:
        """The evidence for some columns, beside those `given`, which span the fit's own."""
        columns = np.vstack([given, added, self.residuals]) * self.roots
        before = Auxiliary.of((columns * self.counts) @ columns.T).taking(np.arange(len(given)))
        after = before.taking(len(given) + np.arange(len(added)))
        first, count = len(before.basis), len(after.basis) - len(before.basis)
        df = self.counts.sum() - first - count
        if not count or df < 1:
            return 1.0
        if after.left <= _EXACT * before.left:
            return 0.0
        factors, posterior = self._fits(columns, after)
        # The response is these multiples of the added columns, plus the plain fit's residuals.
        effects = np.append(after.basis[first:] @ columns @ (columns[-1] * self.counts), 1.0)
        gains = np.square(effects @ factors[:, first:, first:-1]).sum(axis=1)
        statistics = gains / count / (factors[:, -1, -1] ** 2 / df)
        return float(posterior @ special.fdtrc(count, df, statistics))

    def p_values_of_rows(
        self, fit: Reference, indices: Sequence[int], set_aside: Sequence[int]
    ) -> list[float]:
        """The evidence for each row's own dummy, in a fit without the other rows `set_aside`."""
        columns = self.columns_of(fit)
        others = (self.dummies([each for each in set_aside if each != own]) for own in indices)
        return [
            self.p_value(np.vstack([columns, dummies]), self.dummies([own]))
            for own, dummies in zip(indices, others, strict=True)
        ]
