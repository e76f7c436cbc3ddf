"""Firth's penalty, whose objective is not concave: an outlier gives it a second peak."""

import math
from contextlib import suppress
from dataclasses import replace

import numpy as np

from betahat.errors import FitError
from betahat.linalg.arrays import Floats
from betahat.models.glm.likelihood import Likelihood
from betahat.models.glm.newton import Maximum, Point, Watch


def firth_maximum(plain: Likelihood, null_coef: Floats, watch: Watch) -> tuple[Maximum, Point]:
    """The better of the peaks reached from the null model and from the unpenalised fit.

    Also the penalised null model.
    """
    penalised = replace(plain, firth=True)
    free = np.eye(int(plain.sample.design.intercept), len(null_coef))
    null = penalised.maximum(penalised.at(null_coef), free).point
    reached = null.coef

    def follow(number: int, point: Point, step: Floats) -> None:
        nonlocal reached
        reached = point.coef
        watch(number, point, step)

    with suppress(FitError):
        plain.maximum(plain.at(null.coef), watch=follow)
    peaks = []
    for start in (penalised.at(reached), null):
        try:
            if start.objective < math.inf:
                peaks.append(penalised.maximum(start))
        except FitError:
            if start is null and not peaks:
                raise
    return min(peaks, key=lambda peak: peak.point.objective), null
