"""Groups that combine several columns, as one further column whose levels are like `north:2020`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
import polars as pl

from betahat.design.filling import Filling
from betahat.design.frame import RequiredColumns
from betahat.design.preparation import Roles
from betahat.design.reading import read_frame
from betahat.design.variables.factors import Factor
from betahat.design.variables.learning import learn, rows_at_once
from betahat.design.variables.new_data import require_new_column
from betahat.design.variables.specification import specify
from betahat.formula.syntax import column
from betahat.sources.batch import Batch, Kind, ValueCodes, as_series
from betahat.sources.source import Source
from betahat.sources.wrapping import WrappedSource

T = TypeVar("T")


def _codes(parts: Sequence[Factor], batch: Batch) -> pl.DataFrame:
    """Each row's level in each column: negative where it is missing or unknown."""
    names = tuple(part.variable.label for part in parts)
    frame = read_frame(batch, RequiredColumns({}, names, filling=Filling(frozenset(names))))
    return pl.DataFrame(
        {name: part.find_present(frame, {}) for name, part in zip(names, parts, strict=True)}
    )


def _labels(parts: Sequence[Factor], codes: pl.DataFrame, columns: Mapping[str, Any]) -> pl.Series:
    """A level that has a colon or a quote is quoted, so that no two combinations look alike."""
    texts = []
    for part, own in zip(parts, codes, strict=True):
        known = pl.Series(
            own.name, [repr(each) if {*":'"} & {*each} else each for each in part.labels]
        )
        text = known.gather(own.clip(0))
        if (own < 0).any():
            raw = as_series(columns[own.name])
            text = text.zip_with(
                own >= 0, (raw.fill_nan(None) if raw.dtype.is_float() else raw).cast(pl.String)
            )
        texts.append(text)
    return pl.select(pl.concat_str(texts, separator=":")).to_series()


def _on_combined(
    name: str,
    parts: Sequence[Factor],
    dtype: Any,
    names: Sequence[str],
    work: Callable[[Batch], T],
    batch: Batch,
) -> T:
    labels = _labels(parts, _codes(parts, batch), batch.columns).cast(dtype, strict=False)
    columns = {each: labels if each == name else batch.columns[each] for each in names}
    return work(replace(batch, columns=columns))


class Combined(WrappedSource):
    """Another source, with the column `name`. An Enum `dtype` puts its levels in order."""

    def __init__(self, source: Source, parts: Sequence[Factor], dtype: Any) -> None:
        super().__init__(source)
        self._parts, self._dtype = parts, dtype
        self._columns = [part.variable.label for part in parts]
        self.name = ":".join(self._columns)
        self.stored_index = [*source.stored_index, *self._columns, self.name]

    @property
    def names(self) -> Sequence[str]:
        return [*dict.fromkeys([*self._source.names, self.name])]

    def kind(self, name: str) -> Kind:
        return "text" if name == self.name else self._source.kind(name)

    def value_codes(self, names: Sequence[str]) -> Mapping[str, ValueCodes]:
        return self._source.value_codes([name for name in names if name != self.name])

    def _task(
        self, names: Sequence[str], work: Callable[[Batch], T]
    ) -> tuple[list[str], Callable[[Batch], T]]:
        if self.name not in names:
            return [*names], work
        stored = dict.fromkeys(name for name in (*names, *self._columns) if name != self.name)
        return [*stored], partial(_on_combined, self.name, self._parts, self._dtype, names, work)


def with_combinations(source: Source, names: Sequence[str]) -> tuple[Combined, Mapping[str, Any]]:
    """The source with the combination of these columns, and each label's values."""
    columns = RequiredColumns({})
    for name in names:
        columns |= Roles(by=name).used_columns(source)
    groupings = [*map(column, names)]
    learnt = learn(source, specify("~ 1", source, (), "shifted"), columns, groupings, (), None)
    parts = [learnt.factors[each] for each in groupings]
    codes = source.reduce(
        names,
        lambda batch: _codes(parts, batch).unique(),
        rows_at_once(names),
        lambda first, second: pl.concat([first, second]).unique(),
    )
    codes = codes.filter(np.all(codes.to_numpy() >= 0, axis=1)).sort(names)
    labels = _labels(parts, codes, {})
    values = zip(
        *(part.levels.gather(own) for part, own in zip(parts, codes, strict=True)), strict=True
    )
    return Combined(source, parts, pl.Enum(labels)), dict(zip(labels, values, strict=True))


def with_new_combinations(source: Source, keys: pl.DataFrame) -> Combined:
    """New data, with the labels of a fit whose groups have these keys."""
    for name in keys.columns:
        require_new_column(source, name, "text")
    parts = [Factor(column(each.name), each.unique(maintain_order=True)) for each in keys]
    return Combined(source, parts, pl.String)
