"""Dicts by term, as `coef`, `se` and `first_stage` give them."""

from typing import Any, NoReturn

from betahat.present.document.document import Document, Showable
from betahat.present.document.numbers import number
from betahat.present.document.parts import Table


class TermValues(dict[str, float]):
    """A dict that refuses assignment, which could only seem to change the fit."""

    def __setitem__(self, term: str, value: float) -> NoReturn:
        raise TypeError("A fit never changes. For a copy that can, use dict(fit.coef).")

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)

    def _repr_html_(self) -> str:
        rows = [[term, number(value, 6)] for term, value in self.items()]
        return Document([Table(["Term", "Value"], rows, "ld")])._repr_html_()


class FirstStages(Showable, dict[str, Any]):
    """A dict of fits, which shows as their summaries."""

    def _document(self) -> Document:
        return Document([part for fit in self.values() for part in fit.summary().parts])
