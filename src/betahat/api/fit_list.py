"""What the fits at several quantiles, and the fits of several responses, have in common."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

import polars as pl

from betahat.api import saving
from betahat.api.fit import Fit
from betahat.api.options import strict
from betahat.api.predicting import Predictor
from betahat.api.result_frame import shown
from betahat.errors import OptionError
from betahat.inference.result import Result
from betahat.present.document.document import Document, Showable
from betahat.sources.source import Source
from betahat.storage.files import PathLike

if TYPE_CHECKING:
    from betahat.inference.prediction.new_rows import Request

K = TypeVar("K")


class NotOfSeveralError(OptionError, AttributeError, KeyError):
    """A key that has no fit, or a member that only a single fit has."""

    def __str__(self) -> str:
        return str(OptionError(*self.args))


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

    @shown
    def _stacked(self, method: str, *arguments: Any, **options: Any) -> pl.DataFrame:
        tables: list[pl.DataFrame] = [
            getattr(fit, method)(*arguments, **options).select(
                pl.lit(key).alias(self._key), pl.exclude(self._key)
            )
            for key, fit in self._fits.items()
        ]
        return pl.concat(tables, how="diagonal_relaxed")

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
        raise NotOfSeveralError(
            f"Several fits together have no {name}, but each has. Give one {self._key}, or pick "
            f"a fit, as in fits[{next(iter(self))!r}].{name}."
        )

    def _document(self) -> Document:
        return self.summary()
