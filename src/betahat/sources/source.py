"""The one primitive: map a function over batches of rows, and merge the results in row order."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from functools import reduce
from pathlib import Path
from typing import Any, TypeGuard, TypeVar

import polars as pl

from betahat.errors import DataError
from betahat.sources.batch import Batch, Kind, ValueCodes, as_series
from betahat.sources.forking import require_polars_threads
from betahat.sources.progress import reporting, tracked
from betahat.sources.threads import map_in_order, serial_blas

T = TypeVar("T")
BatchLoader = Callable[[], Batch]
"""Loads a run of rows, on the thread that will work through them."""

HEAD_ROWS = 255
ROW_NAMES = "(row names)"
# What becomes of R's row names and pandas' index on their way through a file.
UNNAMED = ("", "Unnamed: 0", "Unnamed: 0.1", "rownames", "__UNNAMED__0")
UNNAMED_INDEX = ("__index_level_0__", "__null_dask_index__")
_COLLECTED_ROWS = 1 << 20


def with_row_names(names: Sequence[str]) -> Sequence[str]:
    """Column names, with `ROW_NAMES` in place of a stored index or of an unnamed first one."""
    if len(names) < 2 or ROW_NAMES in names:
        return names
    for index in UNNAMED_INDEX:
        if index in names:
            return [ROW_NAMES if name == index else name for name in names]
    return [ROW_NAMES, *names[1:]] if names[0] in UNNAMED else names


def row_names_notes(names: Iterable[str]) -> list[str]:
    """A note if the first of a table's columns became its row names."""
    if next(iter(names), None) != ROW_NAMES:
        return []
    return ["The first column labels the rows, and is not a variable."]


def add(first: Any, second: Any) -> Any:
    """Merge by `+`, through tuples and dicts: arrays add, lists join and None stays."""
    if first is None:
        return second
    if isinstance(first, tuple):
        return tuple(map(add, first, second))
    if isinstance(first, dict):
        return first | {key: add(first.get(key), value) for key, value in second.items()}
    return first if second is None else first + second


def loaded(batch: Batch) -> BatchLoader:
    """The loader for rows that are in memory already."""
    return lambda: batch


def reduce_batch(
    batch: Batch, work: Callable[[Batch], T], merge: Callable[[T, T], T], rows: int
) -> T:
    """Work through a batch, up to `rows` rows at a time."""
    return reduce(merge, map(work, batch.split(rows)))


def _is_distinct(batch: Batch) -> bool:
    (labels,) = map(as_series, batch.columns.values())
    return labels.drop_nulls().n_unique() == len(labels) > 0


class Source(ABC):
    """A table that can be read in batches, as often as needed."""

    threads: int | None = None
    stored_index: Sequence[str] = ()
    """Columns that were a pandas index. A formula can name them, but its dot leaves them out."""
    variable_labels: Mapping[str, str] = {}
    """What some columns are called in words, as Stata and SPSS files record."""
    has_range_index = False
    """Whether the rows' own labels are 0, 1, 2 and so on, as pandas' are by default."""
    is_distributed = False
    """Whether kernels run on other machines, where the rows must stay."""
    is_in_memory = False
    """Whether all rows are held already, so that a copy of them needs no file."""
    shared_constants: Mapping[str, tuple[float, ...]] = {}
    """For a part of some data: what calls such as `scale(x)` learnt from the whole of it."""

    @property
    @abstractmethod
    def names(self) -> Sequence[str]:
        """The column names."""

    @abstractmethod
    def kind(self, name: str) -> Kind:
        """What a column holds."""

    def kinds(self, names: Sequence[str]) -> tuple[Kind, ...]:
        """What each of some columns holds."""
        return tuple(map(self.kind, names))

    def value_codes(self, names: Sequence[str]) -> Mapping[str, ValueCodes]:
        """The codes of those of some columns that are labelled."""
        return {}

    def declared_levels(self, name: str) -> pl.Series | None:
        """The categories of a column, in order, if they are too many for its batches to carry."""
        return None

    @abstractmethod
    def head(self, names: Sequence[str]) -> Batch:
        """The first `HEAD_ROWS` rows of some columns."""

    def size(self, names: Sequence[str]) -> int | None:
        """The number of rows in these columns, if it is known without reading them."""
        return None

    def on_head(self, names: Sequence[str], work: Callable[[Batch], T]) -> T:
        """`work` of the head, computed where the rows are."""
        return work(self.head(names))

    @abstractmethod
    def loaders(self, names: Sequence[str], rows: int) -> Iterable[BatchLoader]:
        """All rows in order, from at least one loader. They will be used `rows` at a time."""

    @property
    def notes(self) -> Sequence[str]:
        """What the reader assumed, where that was not the plain default."""
        return ()

    @property
    def inputs(self) -> Sequence[Path]:
        """The files that no output may replace, even if another library reads them."""
        return self.paths

    @property
    def paths(self) -> Sequence[Path]:
        """The files that betahat itself reads."""
        return ()

    @property
    def label_column(self) -> str | None:
        """A column that names the rows. It can be read like any other, even if not in `names`."""
        try:
            if not self.names or self.kind(first := self.names[0]) != "text":
                return None
            return first if self.on_head([first], _is_distinct) else None
        except DataError:
            return None

    def locate(self, row: int) -> str:
        """Name a row, counted from 0, as its user would look for it."""
        return f"row {row + 1:,}"

    def require_row_order(self) -> None:  # noqa: B027
        """Refuse to give a value for each row where the user could not tell which row it is for."""

    def reduce(
        self,
        names: Sequence[str],
        work: Callable[[Batch], T],
        rows: int,
        merge: Callable[[T, T], T] = add,
    ) -> T:
        """Merge `work` over batches of up to `rows` rows.

        `merge` must be associative, and always gets earlier rows first. Batches do not depend
        on the number of threads, so neither does the result.
        """
        loaders = self.loaders(names, rows)
        if self._is_single(loaders):
            return reduce_batch(loaders[0](), work, merge, rows)
        results = self._map(lambda load: reduce_batch(load(), work, merge, rows), loaders)
        with serial_blas, closing(results):
            return reduce(merge, results)

    def stream(self, names: Sequence[str], work: Callable[[Batch], T], rows: int) -> Iterator[T]:
        """Yield `work` of each batch in row order, holding only a few at a time."""
        loaders = self.loaders(names, rows)
        if self._is_single(loaders):
            yield from map(work, loaders[0]().split(rows))
            return
        require_polars_threads()
        for results in self._map(lambda load: list(map(work, load().split(rows))), loaders):
            yield from results

    def _is_single(self, loaders: Iterable[BatchLoader]) -> TypeGuard[list[BatchLoader]]:
        """Whether there is one loader, which needs no threads and may use those of BLAS."""
        return isinstance(loaders, list) and len(loaders) == 1 and self.threads != 1

    def _map(
        self, work: Callable[[BatchLoader], T], loaders: Iterable[BatchLoader]
    ) -> Generator[T, None, None]:
        with reporting() as report:
            yield from map_in_order(work, tracked(loaders, report), self.threads)

    def to_polars(self, names: Sequence[str] | None = None) -> pl.DataFrame:
        """All rows of some columns, or of all, in memory."""
        wanted = list(self.names if names is None else names)

        def frame(batch: Batch) -> pl.DataFrame:
            return pl.DataFrame({name: as_series(batch.columns[name]) for name in wanted})

        return pl.concat(self.stream(wanted, frame, _COLLECTED_ROWS)).fill_nan(None)
