"""Whether a form predicts sensibly throughout the range of the data, and not only at its rows."""

import numpy as np

from betahat.diagnostics.repair.forms import Form
from betahat.diagnostics.repair.moments import Moments
from betahat.diagnostics.repair.subsample import Points
from betahat.inference.prediction.smearing import Smearing
from betahat.linalg.arrays import Floats

_GRID, _CORNERS, _ERROR_GROUPS = 33, 256, 16
# How far beyond the observed responses a prediction may go, as a share of their range.
_BELOW, _ABOVE = 0.15, 1.0


class Plausibility:
    """Judges forms at the rows, along each predictor's range, and in the corners of all ranges."""

    def __init__(self, moments: Moments) -> None:
        self._moments, rows = moments, moments.candidates.rows
        lows, highs = rows.lows[:-1], rows.highs[:-1]
        swept = [*moments.candidates.atoms.values()]
        size = max(_GRID * len(swept), 1)
        atoms = np.repeat(np.median(rows.points.atoms, axis=1)[:, None], size, axis=1)
        for place, at in enumerate(swept):
            atoms[at, place * _GRID : (place + 1) * _GRID] = np.linspace(lows[at], highs[at], _GRID)
        commonest = np.array([np.bincount(each).argmax() for each in rows.points.codes], np.intp)
        self._sweeps = Points(atoms, np.repeat(commonest[:, None], size, axis=1))

        random = np.random.default_rng(0)
        is_high = random.random((len(lows), _CORNERS)) < 0.5
        codes = rows.points.codes[:, random.integers(len(rows.response), size=_CORNERS)]
        self._corners = Points(np.where(is_high, highs[:, None], lows[:, None]), codes)

        low, high, own = rows.lows[-1], rows.highs[-1], self._means(Form())
        self._lowest = min(low - _BELOW * (high - low), own.min())
        self._highest = max(high + _ABOVE * (high - low), own.max())

    def _means(self, form: Form) -> Floats:
        moments, offset = self._moments, self._moments.candidates.rows.offset
        along = moments.predictions(form, self._sweeps) + np.median(offset)
        linear = np.append(moments.fitted(form) + offset, along)
        if form.response is not None:
            return form.response.transformation.undo(linear)
        with np.errstate(over="ignore"):
            return moments.family.link.mean(linear)

    def holds(self, form: Form) -> bool:
        """Whether no prediction is far outside the responses that were seen."""
        means = self._means(form)
        if not (self._lowest <= means.min() and means.max() <= self._highest):
            return False
        if form.response is None or not form.response.has_pole:
            return True
        # The mean of a reciprocal is infinite once a prediction plus an error can reach zero.
        moments, transformation = self._moments, form.response.transformation
        fitted = moments.fitted(form)
        errors = transformation.apply(moments.candidates.rows.response) - fitted
        least = min(fitted.min(), moments.predictions(form, self._corners).min())
        return bool(least + errors.min() > 0)


def squared_error(moments: Moments, form: Form) -> float:
    """The weighted sum of squared errors of a linear form's means, on the original scale."""
    rows = moments.candidates.rows
    means = fitted = moments.fitted(form)
    if form.response is not None:
        transformation = form.response.transformation
        residuals = np.sort(transformation.apply(rows.response) - fitted)
        groups = np.array_split(residuals, min(_ERROR_GROUPS, len(residuals)))
        errors = np.array([group.mean() for group in groups])
        shares = np.array([len(group) for group in groups]) / len(residuals)
        means = Smearing(transformation, errors, shares, len(residuals)).mean(fitted)
    # An exact fit must still have a log, and a mean that does not exist is the worst.
    total = rows.weights @ np.square(rows.response - means)
    return max(float(np.nan_to_num(total, nan=np.finfo(np.float64).max)), 1e-300)
