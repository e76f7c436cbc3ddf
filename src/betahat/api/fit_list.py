"""What the fits at several quantiles, and the fits of several responses, have in common."""

import re
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

import polars as pl

from betahat.api import saving
from betahat.api.fit import Fit
from betahat.api.options import strict
from betahat.api.predicting import Predictor
from betahat.api.printable import Printable
from betahat.api.result_frame import shown
from betahat.errors import OptionError
from betahat.inference.result import Result
from betahat.present.document.document import Document, Showable
from betahat.present.document.parts import Heading, Paragraph, Part
from betahat.sources.source import Source
from betahat.storage.files import PathLike, replacing

if TYPE_CHECKING:
    from betahat.inference.prediction.new_rows import Request
    from betahat.present.report.pictures import Image

K = TypeVar("K")
_TABLES = ("anova", "bootstrap", "contrasts", "means", "score", "standardized", "turning_points")
"""Further members of a fit whose tables are stacked."""


class NotOfSeveralError(OptionError, AttributeError, KeyError):
    """A key that has no fit, or a member that only a single fit has."""

    def __str__(self) -> str:
        return str(OptionError(*self.args))


class Each(Printable):
    """The checks, or the sensitivity, of each of several fits."""

    def __init__(self, document: Document, table: pl.DataFrame, inputs: tuple[Path, ...]) -> None:
        self._text, self._table, self._inputs = document, table, inputs

    def _document(self) -> Document:
        return self._text

    @shown
    def tidy(self) -> pl.DataFrame:
        """The tables of all the fits, led by their keys."""
        return self._table


class FitList(Showable, Predictor, Mapping[K, Fit]):
    """A mapping to fits on the same data. A whole number picks a fit by its position."""

    _key: str
    """What the fits differ in, which names the first column of their tables."""

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __init__(self, fits: Mapping[K, Fit]) -> None:
        self._fits = fits

    @abstractmethod
    def _find(self, key: object) -> Fit: ...

    @property
    @abstractmethod
    def formula(self) -> str:
        """The formula that was fitted."""

    @abstractmethod
    def summary(self, level: float = 0.95, *, interval: str = "wald") -> Document:
        """What printing shows: the coefficients side by side."""

    def _label(self, key: K) -> str:
        return str(key)

    def __getitem__(self, key: K | int) -> Fit:
        if isinstance(key, int) and -len(self) <= key < len(self):
            return list(self._fits.values())[key]
        return self._find(key)

    def __iter__(self) -> Iterator[K]:
        return iter(self._fits)

    def __len__(self) -> int:
        return len(self._fits)

    @property
    def _results(self) -> dict[K, Result]:
        return {key: fit._result for key, fit in self._fits.items()}

    @property
    def _inputs(self) -> tuple[Path, ...]:
        return self[0]._inputs

    def _title(self, key: K) -> str:
        return f"{self._key} {self._label(key)}"

    def _keyed(self, tables: Iterable[pl.DataFrame]) -> pl.DataFrame:
        keyed = [
            table.select(pl.lit(key).alias(self._key), pl.exclude(self._key))
            for key, table in zip(self, tables, strict=True)
        ]
        return pl.concat(keyed, how="diagonal_relaxed")

    @shown
    def _stacked(self, method: str, *arguments: Any, **options: Any) -> pl.DataFrame:
        return self._keyed(getattr(fit, method)(*arguments, **options) for fit in self.values())

    def _in_turn(self, documents: Iterable[Document]) -> Document:
        parts: list[Part] = []
        for key, (title, *rest) in zip(self, (each.parts for each in documents), strict=True):
            assert isinstance(title, Heading)
            parts += [Heading(f"{title.text} ({self._title(key)})", 1), *rest]
        return Document(parts)

    def _each(self, results: Sequence[Printable]) -> Each:
        document = self._in_turn(each._document() for each in results)
        if re.search(r"\bfit\.\w+\(", str(document)):
            note = f"In each call, fit is that one fit, as in fit = fits[{next(iter(self))!r}]."
            document = Document([*document.parts, Paragraph(note, "note")])
        return Each(document, self._keyed(each.tidy() for each in results), self._inputs)

    @strict
    def tidy(self, level: float = 0.95, *, exponentiate: bool = False) -> pl.DataFrame:
        """One row for each term of each fit, led by its key."""
        return self._stacked("tidy", level, exponentiate=exponentiate)

    def glance(self) -> pl.DataFrame:
        """One row of measures for each fit."""
        return self._stacked("glance")

    def effects(self, *arguments: Any, **options: Any) -> pl.DataFrame:
        """`Fit.effects` of each fit, led by its key."""
        return self._stacked("effects", *arguments, **options)

    def test(self, *restrictions: str, **options: Any) -> pl.DataFrame:
        """`Fit.test` of each fit on its own, led by its key."""
        return self._stacked("test", *restrictions, **options)

    def check(self, *, shell: tuple[str, ...] | None = None) -> Each:
        """`Fit.check` of each fit in turn."""
        return self._each([fit.check(shell=shell) for fit in self.values()])

    def sensitivity(self, *arguments: Any, **options: Any) -> Each:
        """`Fit.sensitivity` of each fit in turn."""
        return self._each([fit.sensitivity(*arguments, **options) for fit in self.values()])

    @strict
    def explain(self, level: float = 0.95, *, term: str | None = None) -> Document:
        """`Fit.explain` of each fit in turn."""
        return self._in_turn(fit.explain(level, term=term) for fit in self.values())

    def _picture(self) -> "Image | None":
        """What opens the report."""
        return None

    def report(
        self, path: PathLike, *, term: str | None = None, shell: tuple[str, ...] | None = None
    ) -> None:
        """Write one HTML file: each fit's findings and verdicts, and the estimates side by side.

        With `term`, it also shows that term's sensitivity in each fit.
        """
        from betahat.present.report.page import report_of_several

        results = {self._title(key): result for key, result in self._results.items()}
        with replacing(path, self._inputs, "html") as file:
            shared = self.formula, self.summary(), self._picture()
            file.write(report_of_several(results, *shared, shell, term).encode())

    def _predictions(self, source: Source, request: "Request") -> Iterator[pl.DataFrame]:
        from betahat.inference.prediction.nulls import CAUSES

        shared = pl.selectors.by_name(*request.keep, "extrapolated") | CAUSES
        streams = [fit._predictions(source, request) for fit in self._fits.values()]
        for tables in zip(*streams, strict=True):
            own = [
                table.select((~shared).name.suffix(f"_{self._label(key)}"))
                for key, table in zip(self, tables, strict=True)
            ]
            columns = [column for table in own for column in table]
            yield tables[-1].select(*request.keep, *columns, "extrapolated", CAUSES)

    def _completed(self) -> tuple[Result, ...]:
        return tuple(fit._completed() for fit in self._fits.values())

    def save(self, path: PathLike) -> None:
        """Write the fits as one JSON file, for `load`."""
        saving.write(self._completed(), path)

    def __reduce__(self) -> tuple[Any, ...]:
        from betahat.api.loading import unpickled

        return unpickled, (saving.contents(self._completed()),)

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, _: object) -> Self:
        return self

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(Fit, name):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        if name in _TABLES:
            return partial(self._stacked, name)
        raise NotOfSeveralError(
            f"Several fits together have no {name}, but each has. Give one {self._key}, or pick "
            f"a fit, as in fits[{next(iter(self))!r}].{name}."
        )

    def _document(self) -> Document:
        return self.summary()
