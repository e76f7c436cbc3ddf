"""`Check`: whether a fit's assumptions hold."""

import polars as pl

from betahat.api.printable import Printable
from betahat.diagnostics.checks import run_checks
from betahat.diagnostics.collinearity import vif_table
from betahat.inference.result import Result
from betahat.present.document.document import Document
from betahat.present.prose.checks import check_document, check_frame
from betahat.present.prose.remedies import Advice


class Check(Printable):
    """The checks of one fit. Print it for verdicts, consequences and remedies."""

    def __init__(self, result: Result, shell: tuple[str, ...] | None = None) -> None:
        self._findings = run_checks(result)
        self._advice = Advice(result, self._findings, shell)
        self._inputs = tuple(result.rows("Checking").source.inputs)

    def _document(self) -> Document:
        return check_document(self._findings, self._advice)

    def tidy(self) -> pl.DataFrame:
        """One row a test. The verdict is 'pass', 'warning', 'fail', 'untestable' or 'skipped'."""
        return check_frame(self._findings, self._advice)

    def vif(self) -> pl.DataFrame:
        """Each term's generalised variance inflation factor."""
        return vif_table(self._advice.result)
