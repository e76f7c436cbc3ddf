"""Arrow's own formats: the IPC file (Feather) and the stream."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import pyarrow

from betahat.sources.files.data_file import DataFile
from betahat.sources.files.formats.columnar import ColumnarTable, native_file


def _regrouped(batches: Iterable[Any], size: int) -> Iterator[Any]:
    """Join batches that are much shorter than `size`, and cut those that are longer."""
    waiting, rows = [], 0
    for batch in batches:
        waiting.append(batch)
        if (rows := rows + batch.num_rows) >= size // 2:
            table = pyarrow.Table.from_batches(waiting)
            yield from (table.slice(start, size) for start in range(0, rows, size))
            waiting, rows = [], 0
    if rows:
        yield pyarrow.Table.from_batches(waiting)


@contextmanager
def _open_arrow(file: DataFile, columns: Sequence[int], serial: bool = True) -> Iterator[Any]:
    options = pyarrow.ipc.IpcReadOptions(included_fields=list(columns), use_threads=not serial)
    with native_file(file) as handle:
        yield pyarrow.ipc.open_file(handle, options=options)


class ArrowTable(ColumnarTable):
    """An Arrow IPC (Feather) file."""

    def __init__(self, file: DataFile) -> None:
        with _open_arrow(file, ()) as reader:
            schema = reader.schema
        self._positions = {name: at for at, name in enumerate(schema.names)}
        # Only the batches themselves say how long they are.
        is_plain = [pyarrow.types.is_primitive(each) for each in schema.types]
        with _open_arrow(file, [is_plain.index(True) if any(is_plain) else 0]) as reader:
            sizes = [reader.get_batch(at).num_rows for at in range(reader.num_record_batches)]
        super().__init__(file, schema, sizes)

    def batches(
        self, stored: Sequence[str], groups: range, size: int, serial: bool
    ) -> Iterator[Any]:
        with _open_arrow(self.file, [self._positions[name] for name in stored], serial) as reader:
            yield from _regrouped(map(reader.get_batch, groups), size)

    def dictionaries(self, stored: str) -> Iterator[Any]:
        with _open_arrow(self.file, [self._positions[stored]]) as reader:
            if count := reader.num_record_batches:
                yield reader.get_batch(count - 1).column(0).dictionary


class ArrowStreamTable(ColumnarTable):
    """Arrow's streaming format, which has no index of its batches, and so is read whole."""

    def __init__(self, file: DataFile) -> None:
        self._table = table = self._load(file)
        super().__init__(file, table.schema, [table.num_rows])

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_table": None}

    @staticmethod
    def _load(file: DataFile) -> Any:
        with native_file(file) as handle:
            return pyarrow.ipc.open_stream(handle).read_all()

    @property
    def weight(self) -> int:
        return 0

    def batches(
        self, stored: Sequence[str], groups: range, size: int, serial: bool
    ) -> Iterator[Any]:
        yield self._load(self.file) if self._table is None else self._table

    def dictionaries(self, stored: str) -> Iterator[Any]:
        return (chunk.dictionary for chunk in self._table.column(stored).chunks)
