"""A source with further columns that are held in memory, and matched to its rows by number."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TypeVar

import polars as pl

from betahat.errors import DataError
from betahat.sources.batch import Batch, Kind, ValueCodes, kind_of
from betahat.sources.source import Source
from betahat.sources.wrapping import WrappedSource

T = TypeVar("T")


def _on_extended(
    stored: Sequence[str],
    added: Mapping[str, pl.Series],
    codes: Mapping[str, ValueCodes],
    work: Callable[[Batch], T],
    batch: Batch,
) -> T:
    columns = {name: values.slice(batch.start, batch.size) for name, values in added.items()}
    if any(len(values) != batch.size for values in columns.values()):
        raise DataError("The data has changed since its lags were taken. Fit the model again.")
    all_codes = {**batch.value_codes, **codes}
    own = {name: batch.columns[name] for name in stored}
    return work(Batch(own | columns, batch.start, batch.size, all_codes))


class AddedColumns(WrappedSource):
    """`like` names, for some added columns, one whose kind and value labels they share."""

    def __init__(
        self, source: Source, added: Mapping[str, pl.Series], like: Mapping[str, str]
    ) -> None:
        super().__init__(source)
        self.added, self._like = added, like
        # A formula's dot must not take them in.
        self.stored_index = [*source.stored_index, *added]

    @property
    def names(self) -> Sequence[str]:
        return [*dict.fromkeys([*self._source.names, *self.added])]

    def kind(self, name: str) -> Kind:
        if name in self.added and name not in self._like:
            return kind_of(self.added[name].dtype)
        return self._source.kind(self._like.get(name, name))

    def value_codes(self, names: Sequence[str]) -> Mapping[str, ValueCodes]:
        stored = {name: self._like.get(name, name) for name in names}
        codes = self._source.value_codes(
            [own for own in stored.values() if own in self._source.names]
        )
        return {name: codes[own] for name, own in stored.items() if own in codes}

    def _task(
        self, names: Sequence[str], work: Callable[[Batch], T]
    ) -> tuple[list[str], Callable[[Batch], T]]:
        added = {name: self.added[name] for name in names if name in self.added}
        stored = [name for name in names if name not in added]
        task = partial(_on_extended, stored, added, self.value_codes(list(added)), work)
        # Some column must be read, to count the rows.
        return stored or [self._source.names[0]], task

    def lending(self, source: Source) -> "AddedColumns":
        """Another source of the same rows, with these added columns too."""
        return AddedColumns(source, self.added, self._like)
