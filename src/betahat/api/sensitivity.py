"""`Sensitivity`: how easily one coefficient could be overturned."""

from dataclasses import astuple

import numpy as np
import polars as pl

from betahat.api.printable import Printable
from betahat.api.result_frame import shown
from betahat.api.saving import inputs_of
from betahat.diagnostics.sensitivity.analysis import analysis
from betahat.errors import OptionError
from betahat.inference.result import Result
from betahat.inference.tables import one_row
from betahat.present.document.document import Document
from betahat.present.prose.sensitivity import sensitivity_document


class Sensitivity(Printable):
    """One coefficient against omitted variables and the loss of rows. Print it for the words."""

    def __init__(self, result: Result, term: str, level: float, share: float) -> None:
        if not (isinstance(share, float) and 0 < share < 1):
            raise OptionError(f"share={share!r} must be between 0 and 1, such as 0.1 for 10%.")
        self._found, self._inputs = analysis(result, term, level, share), inputs_of(result)
        self._outcomes = {"flip": self._found.flip, "lose_significance": self._found.loss}

    def _document(self) -> Document:
        return sensitivity_document(self._found)

    @shown
    def tidy(self) -> pl.DataFrame:
        """One row. A count is null if no set was found, and a share if it does not apply."""
        values = self._found.confounding
        shares = {
            "partial_r_squared": values.partial_r_squared,
            "robustness_value": values.robustness_value,
            "robustness_value_alpha": values.robustness_value_alpha,
        }
        counts = [
            pl.Series(f"rows_to_{goal}", [outcome and outcome.removal.size], dtype=pl.Int64)
            for goal, outcome in self._outcomes.items()
        ]
        return one_row(shares).hstack(counts)

    @shown
    def controls(self) -> pl.DataFrame:
        """Each control's partial R-squareds, and the estimate after an omitted variable like it."""
        numbers = ("r_squared_with_term", "r_squared_with_response", "adjusted_estimate")
        schema = {"control": pl.String(), **dict.fromkeys(numbers, pl.Float64())}
        rows = [astuple(each) for each in self._found.confounding.controls]
        return pl.DataFrame(rows, schema, orient="row").fill_nan(None)

    @shown
    def rows(self) -> pl.DataFrame:
        """For each goal: the rows to remove, by `index` in the data from 0, and their `count`."""
        schema = {"goal": pl.String(), "index": pl.Int64(), "count": pl.Int64()}
        tables = [pl.DataFrame(schema=schema)]
        for goal, outcome in self._outcomes.items():
            if outcome is not None:
                index, copies = outcome.removal.by_row()
                columns = [[goal] * len(index), index, copies.astype(np.int64)]
                tables.append(pl.DataFrame(dict(zip(schema, columns, strict=True)), schema))
        return pl.concat(tables)
