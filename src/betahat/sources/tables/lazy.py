"""A Polars LazyFrame, streamed so that memory does not grow with its length.

After a join, `unique` or `group_by`, each run of a query may give its rows in another order. Sums
do not mind, so such rows come without numbers until a pass asks for them, as folds do.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import TypeVar

import polars as pl

from betahat.errors import DataError
from betahat.sources.batch import UNNUMBERED, Batch, Kind, UnnumberedRowsError, kind_of
from betahat.sources.forking import require_polars_threads
from betahat.sources.source import (
    HEAD_ROWS,
    ROW_NAMES,
    BatchLoader,
    Source,
    add,
    row_names_notes,
    with_row_names,
)

T = TypeVar("T")
_REORDERING_STEP = re.compile(r" JOIN|maintain_order: false|\.shuffle\(|\.sample")


def _order_checksum(query: pl.LazyFrame) -> int:
    rows = query.select(pl.struct(pl.all()).hash().alias("hash")).with_row_index()
    return int(rows.select(pl.struct(pl.all()).hash().sum()).collect().item())


def _repeats_its_order(query: pl.LazyFrame) -> bool:
    """Whether Polars promises an order, and two runs agree: a sort leaves its ties to chance."""
    # The optimiser drops `maintain_order` from a step whose input has no order to maintain.
    plan = query.unique(maintain_order=True).explain()
    if plan.lstrip().startswith("UNIQUE[maintain_order: false"):
        return False
    return _order_checksum(query) == _order_checksum(query)


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise DataError(f"Cannot read the LazyFrame: {cause}") from error


def _scanned_files(query: pl.LazyFrame) -> Iterator[Path]:
    """From the plan that Polars offers to other engines, since `explain` cuts its lists short."""
    with _reading():
        plan = query._ldf.visit()
    waiting = [plan.get_node()]
    while waiting:
        plan.set_node(waiting.pop())
        waiting += plan.get_inputs()
        # Polars declines to describe some steps, such as a scan of bytes in memory.
        with suppress(NotImplementedError, TypeError):
            yield from map(Path, getattr(plan.view_current_node(), "paths", ()))


class LazySource(Source):
    """A query that is run again for each pass, on the columns that the pass uses."""

    def __init__(self, query: pl.LazyFrame) -> None:
        require_polars_threads()
        self._query = self._given = query
        with _reading():
            schema = query.collect_schema()
            self._is_numbered = not _REORDERING_STEP.search(query.explain(optimized=False))
        self._has_order: bool | None = self._is_numbered or None
        self._dtypes = dict(zip(with_row_names(schema.names()), schema.dtypes(), strict=True))

    @cached_property
    def names(self) -> Sequence[str]:
        return [name for name in self._dtypes if name != ROW_NAMES]

    @property
    def inputs(self) -> Sequence[Path]:
        return list(_scanned_files(self._given))

    @property
    def notes(self) -> Sequence[str]:
        return row_names_notes(self._dtypes)

    @property
    def label_column(self) -> str | None:
        return ROW_NAMES if ROW_NAMES in self._dtypes else super().label_column

    def kind(self, name: str) -> Kind:
        return "text" if name == ROW_NAMES else kind_of(self._dtypes[name])

    def _is_ordered(self) -> bool:
        if self._has_order is None:
            with _reading():
                self._has_order = self._is_numbered = _repeats_its_order(self._query)
        return self._has_order

    def require_row_order(self) -> None:
        if not self._is_ordered():
            raise DataError(
                "This LazyFrame gives its rows in no fixed order, as happens after join, unique "
                "or group_by, so a value for each row could not be matched to its row. Collect it "
                "first, or end the query by sorting on columns that identify the rows."
            )

    def locate(self, row: int) -> str:
        if row < 0:
            return "a row of the query"
        place = super().locate(row)
        return place if self._has_order else f"{place} of the query sorted by all its columns"

    def _number_rows(self) -> None:
        """Give each row a number that is the same in every pass, and in every session."""
        if not self._is_ordered():
            kinds = map(kind_of, self._dtypes.values())
            keys = [pl.nth(at) for at, kind in enumerate(kinds) if kind != "other"]
            with _reading():
                self._query = self._query.sort(keys).collect().lazy()
            self._is_numbered = True

    def _select(self, names: Sequence[str]) -> pl.LazyFrame:
        # By position, because Polars reads some names as patterns.
        positions = {name: index for index, name in enumerate(self._dtypes)}
        columns = [
            pl.nth(positions[name]).cast(pl.String).alias(name)
            if name == ROW_NAMES
            else pl.nth(positions[name])
            for name in names
        ]
        return self._query.select(columns or pl.nth(0))

    @property
    def _first_row(self) -> int:
        return 0 if self._is_numbered else UNNUMBERED

    def head(self, names: Sequence[str]) -> Batch:
        with _reading():
            return Batch.of(self._select(names).head(HEAD_ROWS).collect(), self._first_row)

    def loaders(self, names: Sequence[str], rows: int) -> Iterator[BatchLoader]:
        start = first = self._first_row
        with _reading():
            for frame in self._select(names).collect_batches(chunk_size=rows):
                yield partial(Batch.of, frame, start)
                start += frame.height
        if start == first:
            yield partial(self.head, names)

    def _numbered_on_demand(self, run: Callable[[], T]) -> T:
        with suppress(UnnumberedRowsError):
            return run()
        self._number_rows()
        return run()

    def on_head(self, names: Sequence[str], work: Callable[[Batch], T]) -> T:
        return self._numbered_on_demand(partial(super().on_head, names, work))

    def reduce(
        self,
        names: Sequence[str],
        work: Callable[[Batch], T],
        rows: int,
        merge: Callable[[T, T], T] = add,
    ) -> T:
        return self._numbered_on_demand(partial(super().reduce, names, work, rows, merge))
