"""What a held-out row costs a fit: the fit's own loss, or that of a metric.

Every metric is the mean of a loss over rows, or a function of that mean, so that all get the same
paired standard errors.
"""

from dataclasses import dataclass

import numpy as np

from betahat.design.frame import Frame
from betahat.design.variables.expressions import evaluate
from betahat.inference.prediction.noise import Precision
from betahat.inference.prediction.smearing import Smearing
from betahat.linalg.arrays import Floats
from betahat.models.equation import Equation

WayBack = tuple[Smearing | None, Precision]
"""To the mean of the original response. Only a linear fit needs smearing."""

OF_EVENTS = {
    "auc": "shortfall of the AUC from 1",
    "log_loss": "mean log loss",
    "brier": "Brier score",
    "accuracy": "share misclassified at a probability of 0.5",
}
METRICS = {
    "mse": "mean squared error",
    "rmse": "root mean squared error",
    "mae": "mean absolute error",
    **OF_EVENTS,
}


@dataclass(frozen=True, eq=False)
class HeldOut:
    """Rows with a fit's linear predictor. With a way back, they are judged in original units."""

    equation: Equation
    link: Floats
    frame: Frame
    way_back: WayBack | None = None

    @property
    def _smearing(self) -> Smearing | None:
        return None if self.way_back is None else self.way_back[0]

    def observed(self) -> Floats:
        """The response: 1 for an event, or a share of trials."""
        design, smearing = self.equation.design, self._smearing
        if design.event is not None:
            return design.event.codes(self.frame, design.constants).astype(np.float64)
        response = design.response if smearing is None else smearing.transformation.original
        return evaluate(response, self.frame, design.constants)

    def prediction(self) -> Floats:
        """The predicted response. Where a transformation is undone, this is a median."""
        if self._smearing is not None:
            return self._smearing.transformation.undo(self.link)
        link = self.equation.family.link
        return np.asarray(np.clip(link.mean(self.link), *link.mean_range))

    def mean(self) -> Floats:
        """The predicted mean; or the prediction, where there is no mean."""
        if self.way_back is None or self._smearing is None:
            return self.prediction()
        means = self._smearing.mean(self.link, self.way_back[1](self.frame))
        return np.where(np.isnan(means), self.prediction(), means)

    def own_losses(self, tau: float | None = None) -> Floats:
        """The loss at `tau`; else deviance, or squared error where the fits share no deviance."""
        if tau is not None:
            errors = self.observed() - self.prediction()
            return np.abs(errors) if tau == 0.5 else errors * (tau - (errors < 0))
        if self.way_back is None:
            return self.equation.family.losses(self.observed(), self.link)
        return self.losses("mse")

    def losses(self, metric: str) -> Floats:
        """For the metrics of events, a row of several trials has the mean loss of those trials."""
        observed = self.observed()
        match metric:
            case "mae":
                return np.abs(observed - self.prediction())
            case "brier":
                return np.square(observed - self.mean()) + observed * (1 - observed)
            case "accuracy":
                return np.where(self.mean() >= 0.5, 1 - observed, observed)
            case "log_loss":
                total = np.zeros(len(observed))
                for outcome, shares in ((1.0, observed), (0.0, 1 - observed)):
                    at = shares > 0
                    deviance = self.equation.family.losses(
                        np.full(at.sum(), outcome), self.link[at]
                    )
                    total[at] += shares[at] * deviance / 2
                return total
        return np.square(observed - self.mean())
