"""`simulate`: what BLUE means, and how it breaks."""

from typing import TYPE_CHECKING

import polars as pl

from betahat.api.options import strict
from betahat.api.printable import Printable
from betahat.api.result_frame import shown
from betahat.diagnostics import simulation
from betahat.present.document.document import Document
from betahat.present.prose.simulation import simulation_document

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class Simulation(Printable):
    """Several estimators of a known slope, over many samples."""

    def __init__(self, scenario: str | None, n: int, draws: int, seed: int) -> None:
        self._samples, self._n, self._draws = (
            simulation.simulate(scenario, n, draws, seed),
            n,
            draws,
        )

    def _document(self) -> Document:
        return simulation_document(self.tidy(), self._n, self._draws)

    @shown
    def tidy(self) -> pl.DataFrame:
        """One row for each scenario and estimator: bias, variance and interval coverage."""
        return simulation.performance(self._samples, self._n)

    def plot(self, ax: "Axes | None" = None) -> "Figure":
        """The spread of each estimator about the true slope."""
        from betahat.present.plots.sampling import draw_simulation

        return draw_simulation(self._samples, self.tidy(), ax)


@strict
def simulate(
    scenario: str | None = None, *, n: int = 100, draws: int = 2000, seed: int = 0
) -> Simulation:
    """Draw `draws` samples of `n` points, and see how estimators of the slope behave.

    The scenario is 'classical', 'heteroscedasticity', 'autocorrelation', 'omitted_variable',
    'measurement_error' or 'weak_instrument'; by default all are run.
    """
    return Simulation(scenario, n, draws, seed)
