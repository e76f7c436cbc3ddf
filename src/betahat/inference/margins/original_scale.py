"""Adjusted means with the response's transformation undone, as by emmeans' type="response"."""

from dataclasses import replace

import numpy as np

from betahat.inference.margins.delta import Columns
from betahat.inference.margins.quantities import Quantities
from betahat.inference.prediction.monotone import Affine, Log
from betahat.inference.prediction.transformation import Transformation
from betahat.linalg.arrays import Floats


def _with_slopes(values: Floats, transformation: Transformation) -> tuple[Floats, Floats]:
    """The originals, and their derivatives in the values."""
    originals = transformation.undo(values)
    sizes = np.exp(-transformation.log_jacobian(originals))
    return originals, sizes if transformation.is_increasing else -sizes


def means_undone(means: Quantities, transformation: Transformation) -> Quantities:
    """The means transformed back, with their gradients."""
    originals, slopes = _with_slopes(means.estimates, transformation)
    return Quantities.of(originals, means.gradients * np.nan_to_num(slopes)[:, None])


def columns_undone(columns: Columns, transformation: Transformation) -> Columns:
    """Estimates and limits transformed back, with errors by the delta method."""
    originals, slopes = _with_slopes(columns["estimate"], transformation)
    ends = [transformation.undo(columns[key]) for key in ("conf_low", "conf_high")]
    low, high = ends if transformation.is_increasing else ends[::-1]
    errors = columns["std_error"] * np.abs(slopes)
    return columns | {
        "estimate": originals,
        "std_error": errors,
        "conf_low": low,
        "conf_high": high,
    }


def as_ratios(differences: Columns, log: Transformation) -> Columns:
    """Differences of logs as ratios. Any constant in the transformation has cancelled."""
    assert log.log_scale is not None
    ratios = columns_undone(differences, replace(log, steps=(Log(0.0), Affine(1 / log.log_scale))))
    if not log.is_increasing:
        for key, total in (("statistic", 0), ("prob_positive", 1)):
            if key in ratios:
                ratios[key] = total - ratios[key]
    return ratios
