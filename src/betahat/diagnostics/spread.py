"""How the spread of the errors changes with the predictors, learnt from a sample of rows.

The log of the mean absolute residual is fitted by forward selection among a few shapes of each
predictor. It names what the spread follows, and lets other checks allow for it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from betahat.design.sample import Rows, Sample
from betahat.diagnostics.auxiliary import Auxiliary
from betahat.diagnostics.candidates import Ingredient, Predictor, values_of
from betahat.diagnostics.reference import Reference, Values, refitted
from betahat.diagnostics.sharing import once, rows_at
from betahat.diagnostics.thinning import sampled
from betahat.linalg.arrays import Floats
from betahat.linalg.block import total

_SAMPLED, _MOST_INGREDIENTS, _STEPS = 5_000, 40, 10
_SHAPES = range(7)
_TREND, _DISTANCE, _SQUARE, _LOG_DISTANCE, _LOG_ABOVE, _LOG_BELOW, _LOG = _SHAPES
# The quantiles that shapes start from. A log is flat below the second, where the fit's own error
# outweighs the rows', and where it would excuse any row near zero.
_MARKS = (0, 0.1, 0.5, 1)
# No residual counts for more than this many times the mean, so an outlier cannot excuse itself.
_CAP = 4.0
# The mean change in the log of the spread that ends the rounds.
_SETTLED, _MOST_ROUNDS = 0.15, 8


@dataclass(frozen=True, eq=False)
class Spread:
    """Each row's standard deviation, in the units of Pearson residuals, and what it follows."""

    of: Values
    terms: list[str]


def _shape(kind: int, values: Floats, marks: Floats) -> Floats:
    """One of the shapes of each row of values, given its `_MARKS`, its spread and its zero."""
    low, floor, middle, high, unit, zero = marks[..., None]
    if kind == _LOG:
        # Only a positive variable has a log. For any other this shape is flat.
        ratios = np.ones_like(values)
        np.divide(np.maximum(values, floor) - zero, middle - zero, out=ratios, where=low > zero)
        return np.asarray(np.log(ratios))
    if kind == _LOG_ABOVE:
        # A power law may be followed past the greatest value, and its lower half sets its unit.
        own_unit = np.where(middle > low, np.minimum(middle - low, unit), unit)
        return np.asarray(np.log(np.maximum(values - low, 0) / own_unit + 0.05))
    values = np.clip(values, low, high)
    if kind == _LOG_BELOW:
        return np.asarray(np.log((high - values) / unit + 0.05))
    centred: Floats = (values - middle) / unit
    if kind == _LOG_DISTANCE:
        return np.log(np.abs(centred) + 0.05)
    return centred if kind == _TREND else np.abs(centred) if kind == _DISTANCE else centred**2


def spread_of(
    reference: Reference, sample: Sample, fitted: Ingredient, predictors: Sequence[Predictor]
) -> Spread:
    """Fit the spread of the reference fit's residuals, as they are before any `precisions`."""
    used = sample.counted.used
    named = [(each, p.name) for p in predictors for each in p.ingredients][:_MOST_INGREDIENTS]
    named.append((fitted, ""))
    products = [(each,) for each, _ in named]

    def gather(rows: Rows) -> list[Floats]:
        rows = rows_at(rows, sampled(rows.frame, _SAMPLED, used))
        counts = np.ones(rows.frame.size) if rows.frame.counts is None else rows.frame.counts
        sizes = np.abs(reference.standardised(rows))
        if reference.precisions is not None:
            sizes /= np.sqrt(reference.precisions(rows))
        return [np.vstack([values_of(reference, products, rows), counts, sizes])]

    held = np.hstack(sample.reduce(gather))
    held = held[:, np.isfinite(held).all(axis=0)]
    values, counts, sizes = held[:-2], held[-2], held[-1]
    if not sizes.any():
        return Spread(lambda rows: np.ones(rows.frame.size), [])
    units = values.std(axis=1)
    # The fitted values are shifted, so their zero is not known.
    zeros = [*(-each.centre / each.unit for each, _ in named[:-1]), math.inf]
    quantiles = np.quantile(values, _MARKS, axis=1)
    marks = np.vstack([quantiles, np.where(units > 0, units, 1.0), zeros])
    shapes = np.vstack([*(_shape(kind, values, marks) for kind in _SHAPES), np.ones(len(sizes))])
    weighted, nobs = shapes * counts, counts.sum()
    gram = np.pad(weighted @ shapes.T, (0, 1))
    chosen, coef = [len(shapes) - 1], np.zeros(len(shapes))
    coef[-1] = math.log(np.average(sizes, weights=counts))
    for _ in range(_STEPS):
        logs = coef @ shapes
        working = logs + np.minimum(sizes * np.exp(-logs), _CAP) - 1
        gram[-1] = gram[:, -1] = np.append(weighted @ working, counts @ working**2)
        fit = Auxiliary.of(gram).taking(np.array(chosen))
        pivots = fit.gram.diagonal()[:-1]
        gains = fit.gram[-1, :-1] ** 2 / np.where(pivots > 1e-8, pivots, np.inf)
        # The fitted values have no name to give, so a predictor that does nearly as well wins.
        gains[len(products) - 1 :: len(products)] *= 0.9
        best = int(np.argmax(gains))
        if len(chosen) == 1 or gains[best] * nobs > fit.left * max(math.log(nobs), 5):
            chosen.append(best)
            fit = fit.taking(np.array([best]))
        coef = -fit.combinations[-1, :-1]
    # The mean absolute value of a normal variable is sqrt(2 / pi) of its standard deviation.
    coef[-1] += math.log(math.pi / 2) / 2

    def spreads(rows: Rows) -> Floats:
        kinds, places = np.divmod(chosen[1:], len(products))
        values = values_of(reference, [products[at] for at in places], rows)
        logs = np.full(rows.frame.size, coef[-1])
        for slope, kind, own, at in zip(coef[chosen[1:]], kinds, values, places, strict=True):
            logs += slope * _shape(kind, own, marks[:, at])
        return np.asarray(np.exp(logs))

    def of(rows: Rows) -> Floats:
        return once(rows, spreads, lambda: spreads(rows))

    first = named[chosen[1] % len(products)][1]
    return Spread(of, [first] if first else [p.name for p in predictors if len(predictors) == 1])


def evened(fit: Reference, sample: Sample, spread: Values) -> Reference:
    """The same columns, fitted with weights that even out a spread."""
    weighted = replace(fit, precisions=lambda rows: spread(rows) ** -2)
    return refitted(weighted, sample, fit.columns, fit.width)


def settled_spread(
    fit: Reference, sample: Sample, fitted: Ingredient, predictors: Sequence[Predictor]
) -> Spread:
    """`spread_of` the fit under its own weights, repeated until it settles.

    The errors of the noisiest rows spill into the residuals of the others, until they weigh less.
    """
    spread = spread_of(fit, sample, fitted, predictors)
    for _ in range(_MOST_ROUNDS):
        before, spread = (
            spread,
            spread_of(evened(fit, sample, spread.of), sample, fitted, predictors),
        )
        if sample.reduce(partial(_change, before.of, spread.of)) < _SETTLED * fit.nobs:
            break
    return spread


def _change(before: Values, after: Values, rows: Rows) -> float:
    return float(total(np.abs(np.log(after(rows) / before(rows))), rows.frame.counts))
