"""`ResponseFits`: the front of one fit for each of several responses."""

from collections.abc import Iterable
from dataclasses import replace

from betahat.api.fit import Fit
from betahat.api.fit_list import FitList, NotOfSeveralError
from betahat.api.options import strict
from betahat.errors import suggestion
from betahat.formula.editing import Sides
from betahat.inference.result import Result
from betahat.present.document.document import Document


class ResponseFits(FitList[str]):
    """A mapping from each response to its `Fit`. A whole number picks a fit by its position."""

    _key = "response"

    @staticmethod
    def _of(results: Iterable[Result]) -> "ResponseFits":
        return ResponseFits({each.design.response.label: Fit(each) for each in results})

    def _find(self, key: object) -> Fit:
        if isinstance(key, str) and key in self._fits:
            return self._fits[key]
        hint = suggestion(str(key), self._fits, "responses")
        raise NotOfSeveralError(f"There is no response {key!r}. {hint}")

    @property
    def formula(self) -> str:
        """The formula that was fitted."""
        responses = ", ".join(each.design.response.text for each in self._results.values())
        return replace(Sides.of(self[0].formula), left=f"cbind({responses})").text

    @strict
    def summary(self, level: float = 0.95, *, interval: str = "wald") -> Document:
        """What printing shows: the coefficients side by side."""
        from betahat.present.tables.fit_lists import responses_summary

        self[0].tidy(level, interval=interval)
        return responses_summary(self.formula, self._results)
