"""`EventStudy`: how an outcome moved before and after treatment."""

from typing import TYPE_CHECKING

import polars as pl

from betahat.api.printable import Printable
from betahat.api.result_frame import shown
from betahat.api.saving import inputs_of
from betahat.errors import OptionError
from betahat.inference.event_study import period_table, periods_of
from betahat.inference.hypotheses.restrictions import joint_columns
from betahat.inference.leads import lead_test
from betahat.inference.result import Result
from betahat.inference.tables import one_row
from betahat.present.document.document import Document
from betahat.present.prose.event_study import event_study_document, lead_sentence

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class EventStudy(Printable):
    """Each period against a reference. Print it for the table and the test of the leads."""

    def __init__(self, result: Result, term: str | None, level: float) -> None:
        self._result, self._term, self._level = result, term, level
        self._periods, self._inputs = periods_of(result, term), inputs_of(result)
        self._table = period_table(result, self._periods, level)

    def _document(self) -> Document:
        return event_study_document(self._result, self._periods, self._level)

    @shown
    def tidy(self) -> pl.DataFrame:
        """One row a period, in order. The reference has an estimate of 0 and no error."""
        return self._table.clone()

    @shown
    def leads(self) -> pl.DataFrame:
        """The joint test that all periods before treatment equal the reference, as one row."""
        test = lead_test(self._result, self._periods)
        if test is None:
            raise OptionError(lead_sentence(None))
        return one_row(joint_columns(test.joint))

    def plot(self, ax: "Axes | None" = None) -> "Figure":
        """The estimates and their intervals over time."""
        from betahat.present.plots.canvas import new_axes
        from betahat.present.plots.catalogue import figure_of
        from betahat.present.plots.event_study import event_study

        if ax is None:
            (ax,) = new_axes(1, None)
        event_study(ax, self._result, self._term, self._level)
        return figure_of(ax)
