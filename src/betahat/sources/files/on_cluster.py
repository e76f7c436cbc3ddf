"""Files that the workers of a Dask cluster read for themselves."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, partial
from itertools import accumulate
from typing import Any

from betahat.errors import DataError, OptionError
from betahat.sources.batch import Batch
from betahat.sources.dask.cluster import ClusterSource, Stretch, reduce_tree
from betahat.sources.files.collection import Collection, typed_chunks
from betahat.sources.files.source import (
    Counted,
    StreamedFiles,
    batch_of,
    count_rows,
    empty_batch,
)
from betahat.sources.files.table import FileTable, Span
from betahat.sources.files.values.spelling import Spelling
from betahat.sources.source import add


def _batches(counted: Counted, spellings: Mapping[str, Spelling]) -> Iterator[Batch]:
    start, stop = counted.start, counted.start + counted.size
    for chunk in typed_chunks(counted.table, spellings, counted.span):
        if chunk.size:
            yield batch_of(chunk.columns, spellings, start, chunk.size)
            start += chunk.size
    if start != stop:
        raise DataError(f"{counted.table.file.title} has changed since its rows were counted.")
    if not counted.size:
        yield empty_batch(spellings, start)


def _spans_of(table: FileTable) -> list[tuple[Span, int | None]]:
    return list(table.spans()) if table.file.is_divisible else [(None, None)]


def _spans(table: FileTable) -> list[list[tuple[Span, int | None]]]:
    table.file.require_unchanged()
    return [_spans_of(table)]


def _count(pair: tuple[FileTable, Span]) -> list[int]:
    return [count_rows(*pair)]


class ClusterFiles(ClusterSource, StreamedFiles):
    """The client reads only the files' heads. Rows are counted first, to number them globally."""

    def __init__(self, files: Collection, client: Any) -> None:
        if any(table.file.is_copy for table in files.tables):
            raise OptionError(
                "Workers cannot read a pipe. Save the data where they can all reach it, or leave "
                "out the scheduler."
            )
        super().__init__(files)
        self.client = client

    @cached_property
    def _all_counted(self) -> list[Counted]:
        tables = self.files.tables
        if any(table.place == "line" for table in tables):
            spans = reduce_tree(self.client, _spans, tables, add)
        else:
            spans = [_spans_of(table) for table in tables]
        found = [
            (table, span, size)
            for table, own in zip(tables, spans, strict=True)
            for span, size in own
        ]
        unknown = [(table, span) for table, span, size in found if size is None]
        counts = iter(reduce_tree(self.client, _count, unknown, add) if unknown else ())
        sizes = [next(counts) if size is None else size for _, _, size in found]
        starts = accumulate(sizes, initial=0)
        return [
            Counted(table, span, start, size)
            for (table, span, _), start, size in zip(found, starts, sizes, strict=False)
        ]

    def _count_to(self, row: int) -> Sequence[Counted]:
        return self._all_counted

    def stretches(self, names: Sequence[str]) -> Sequence[Stretch]:
        spellings = self.spellings(names)
        filled = [each for each in self._all_counted if each.size] or self._all_counted[:1]
        return [partial(_batches, counted, spellings) for counted in filled]
