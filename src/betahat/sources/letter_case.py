"""Let `price` name a column `Price`, where no other column could be meant."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import TypeVar

from betahat.errors import listing
from betahat.sources.batch import Batch, Kind, ValueCodes
from betahat.sources.source import Source
from betahat.sources.wrapping import WrappedSource

T = TypeVar("T")


def _renamed(stored: Mapping[str, str], batch: Batch) -> Batch:
    columns = {name: batch.columns[own] for name, own in stored.items()}
    codes = {
        name: batch.value_codes[own] for name, own in stored.items() if own in batch.value_codes
    }
    return Batch(columns, batch.start, batch.size, codes)


def _on_renamed(stored: Mapping[str, str], work: Callable[[Batch], T], batch: Batch) -> T:
    return work(_renamed(stored, batch))


class RenamedSource(WrappedSource):
    """Another source, some of whose columns go by the names that the user wrote."""

    def __init__(self, source: Source, stored: Mapping[str, str]) -> None:
        super().__init__(source)
        self._stored = stored
        self._written = {own: name for name, own in stored.items()}
        self.stored_index = [self._written.get(name, name) for name in source.stored_index]
        self.variable_labels = {
            self._written.get(name, name): label for name, label in source.variable_labels.items()
        }

    def _own(self, names: Iterable[str]) -> dict[str, str]:
        return {name: self._stored.get(name, name) for name in names}

    def _task(
        self, names: Sequence[str], work: Callable[[Batch], T]
    ) -> tuple[list[str], Callable[[Batch], T]]:
        own = self._own(names)
        return list(dict.fromkeys(own.values())), partial(_on_renamed, own, work)

    @property
    def names(self) -> Sequence[str]:
        return [self._written.get(name, name) for name in self._source.names]

    @property
    def notes(self) -> Sequence[str]:
        pairs = listing(f"{own!r} as {name!r}" for name, own in self._stored.items())
        return [*self._source.notes, f"Ignored letter case, to read {pairs}."]

    @property
    def label_column(self) -> str | None:
        name = self._source.label_column
        return name and self._written.get(name, name)

    def kind(self, name: str) -> Kind:
        return self.kinds([name])[0]

    def kinds(self, names: Sequence[str]) -> tuple[Kind, ...]:
        return self._source.kinds([self._stored.get(name, name) for name in names])

    def value_codes(self, names: Sequence[str]) -> Mapping[str, ValueCodes]:
        codes = self._source.value_codes(list(self._own(names).values()))
        return {name: codes[own] for name, own in self._own(names).items() if own in codes}


def matching_case(source: Source, wanted: Iterable[object]) -> Source:
    """The source, with a column for each wanted name that one column matches but for case."""
    names = {name for name in wanted if isinstance(name, str)}
    stored = {}
    for name in sorted(names.difference(source.names)):
        folded = name.casefold()
        columns = [each for each in source.names if each.casefold() == folded]
        # A formula that has both x and X means two columns.
        if len(columns) == 1 and sum(each.casefold() == folded for each in names) == 1:
            stored[name] = columns[0]
    return RenamedSource(source, stored) if stored else source
