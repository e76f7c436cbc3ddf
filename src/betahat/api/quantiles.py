"""`QuantileFits`: the front of one fit for each of several quantiles."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from betahat.api import saving
from betahat.api.fit import Fit
from betahat.api.options import strict
from betahat.api.predicting import Predictor
from betahat.api.result_frame import shown
from betahat.errors import OptionError, listing
from betahat.inference.prediction.new_rows import Request
from betahat.inference.prediction.nulls import CAUSES
from betahat.inference.result import Result
from betahat.present.document.document import Document, Showable
from betahat.sources.source import Source
from betahat.storage.files import PathLike

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class _NotOfSeveralError(OptionError, AttributeError, KeyError):
    """A quantile that was not fitted, or a member that only a single fit has."""

    def __str__(self) -> str:
        return str(OptionError(*self.args))


@dataclass(frozen=True, eq=False, repr=False)
class QuantileFits(Showable, Predictor, Mapping[float, Fit]):
    """A mapping from each `tau` to its `Fit`. A whole number picks a fit by its position."""

    _fits: Mapping[float, Fit]

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __getitem__(self, key: float) -> Fit:
        if isinstance(key, int) and -len(self) <= key < len(self):
            return list(self._fits.values())[key]
        for tau, fit in self._fits.items():
            if isinstance(key, float) and abs(tau - key) < 1e-12:
                return fit
        raise _NotOfSeveralError(f"There is no fit at tau = {key!r}, only at {listing(self)}.")

    def __iter__(self) -> Iterator[float]:
        return iter(self._fits)

    def __len__(self) -> int:
        return len(self._fits)

    @property
    def _results(self) -> dict[float, Result]:
        return {tau: fit._result for tau, fit in self._fits.items()}

    @property
    def _inputs(self) -> tuple[Path, ...]:
        return self[0]._inputs

    @property
    def formula(self) -> str:
        """The formula that was fitted."""
        return self[0].formula

    @property
    def nobs(self) -> int:
        """The number of observations used."""
        return self[0].nobs

    @shown
    def _stacked(self, method: str, *arguments: Any, **options: Any) -> pl.DataFrame:
        tables: list[pl.DataFrame] = [
            getattr(fit, method)(*arguments, **options).select(
                pl.lit(tau).alias("tau"), pl.exclude("tau")
            )
            for tau, fit in self._fits.items()
        ]
        return pl.concat(tables)

    @strict
    def tidy(self, level: float = 0.95, *, exponentiate: bool = False) -> pl.DataFrame:
        """One row for each term at each quantile, led by `tau`."""
        return self._stacked("tidy", level, exponentiate=exponentiate)

    def glance(self) -> pl.DataFrame:
        """One row of measures for each quantile."""
        return self._stacked("glance")

    def effects(self, *arguments: Any, **options: Any) -> pl.DataFrame:
        """`Fit.effects` at each quantile, led by `tau`."""
        return self._stacked("effects", *arguments, **options)

    def test(self, *restrictions: str) -> pl.DataFrame:
        """`Fit.test` at each quantile on its own, led by `tau`."""
        return self._stacked("test", *restrictions)

    @strict
    def summary(self, level: float = 0.95, *, interval: str = "wald") -> Document:
        """What printing shows: the coefficients side by side."""
        from betahat.present.tables.quantiles import quantiles_summary

        self[0].tidy(level, interval=interval)
        return quantiles_summary(self._results)

    @strict
    def plot(
        self,
        kind: str | None = None,
        *,
        variable: str | None = None,
        terms: str | Sequence[str] | None = None,
        ax: "Axes | None" = None,
    ) -> "Figure":
        """Each coefficient across the quantiles, with 95% intervals; or only some `terms`."""
        from betahat.present.plots.quantiles import across_quantiles

        if kind not in (None, "coefficients", "coef"):
            raise OptionError(
                f"Several quantiles have only the 'coefficients' plot. For {kind!r}, plot one, "
                f"as in fits[{next(iter(self))}].plot({kind!r})."
            )
        wanted = terms or variable
        return across_quantiles(self._results, [wanted] if isinstance(wanted, str) else wanted, ax)

    def _predictions(self, source: Source, request: Request) -> Iterator[pl.DataFrame]:
        shared = [*request.keep, "extrapolated"]
        streams = [fit._predictions(source, request) for fit in self._fits.values()]
        for tables in zip(*streams, strict=True):
            own = [
                table.select((~pl.selectors.by_name(shared) - CAUSES).name.suffix(f"_{tau:.10g}"))
                for tau, table in zip(self, tables, strict=True)
            ]
            columns = [column for table in own for column in table]
            yield tables[0].select(*request.keep, *columns, "extrapolated", CAUSES)

    def _completed(self) -> tuple[Result, ...]:
        return tuple(fit._completed() for fit in self._fits.values())

    def save(self, path: PathLike) -> None:
        """Write the fits as one JSON file, for `load`."""
        saving.write(self._completed(), path)

    def __reduce__(self) -> tuple[Any, ...]:
        from betahat.api.loading import unpickled

        return unpickled, (saving.contents(self._completed()),)

    def __copy__(self) -> "QuantileFits":
        return self

    def __deepcopy__(self, _: object) -> "QuantileFits":
        return self

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(Fit, name):
            raise AttributeError(f"'QuantileFits' object has no attribute {name!r}")
        raise _NotOfSeveralError(
            f"A list of quantiles has no {name}, but the fit at each has. Give one tau, or pick "
            f"a fit, as in fits[{next(iter(self))}].{name}."
        )

    def _document(self) -> Document:
        return self.summary()
