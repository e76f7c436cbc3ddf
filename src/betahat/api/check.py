"""`Check`: whether a fit's assumptions hold."""

from typing import Any

import polars as pl

from betahat.api.printable import Printable
from betahat.api.result_frame import shown
from betahat.diagnostics.checks import run_checks
from betahat.diagnostics.collinearity import vif_table
from betahat.errors import OptionError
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

    @shown
    def tidy(self) -> pl.DataFrame:
        """One row a test. The verdict is 'pass', 'warning', 'fail', 'untestable' or 'skipped'."""
        return check_frame(self._findings, self._advice)

    @shown
    def vif(self) -> pl.DataFrame:
        """Each term's generalised variance inflation factor."""
        return vif_table(self._advice.result)

    def __reduce__(self) -> tuple[Any, ...]:
        try:
            vif: pl.DataFrame | OptionError = self.vif()
        except OptionError as refusal:
            vif = refusal
        return _Unpickled, (self._document(), self.tidy(), vif)


class _Unpickled(Check):
    """What a check says, without the fit or its rows."""

    def __init__(
        self, document: Document, tests: pl.DataFrame, vif: pl.DataFrame | OptionError
    ) -> None:
        self._text, self._tests, self._vif = document, tests, vif

    def _document(self) -> Document:
        return self._text

    @shown
    def tidy(self) -> pl.DataFrame:
        return self._tests

    @shown
    def vif(self) -> pl.DataFrame:
        if isinstance(self._vif, OptionError):
            raise self._vif
        return self._vif
