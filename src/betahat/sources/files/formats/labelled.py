"""Stata, SPSS and SAS files, whose value labels make factors."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib import import_module
from typing import Any

import numpy as np
import polars as pl

from betahat.errors import DataError
from betahat.sources.files.data_file import DataFile
from betahat.sources.files.formats.display_formats import as_times, scale_of, without_width
from betahat.sources.files.formats.value_labels import apply_labels
from betahat.sources.files.options import ReadOptions
from betahat.sources.files.table import Chunk, FileTable, Plain, Span, reading

_CHUNK_ROWS = 1 << 18
# Below this many cells, ReadStat has finished before pandas would be imported.
_FEWEST_FOR_PANDAS = 1_000_000
_PANDAS_CELLS = 1 << 20
_NUMBER_FORMAT = re.compile(r"%-?\d+[.,]\d+[efg]c?")


def _stata_numbers(file: DataFile, metadata: Any, names: Sequence[str]) -> dict[str, pl.Series]:
    """The plain numbers among some columns, which pandas reads many times faster than ReadStat."""
    dtypes = {
        name: pl.Int64()
        if metadata.readstat_variable_types[name].startswith("int")
        else pl.Float64()
        for name in names
        if name.isascii() and _NUMBER_FORMAT.fullmatch(metadata.original_variable_types[name] or "")
    }
    if not dtypes:
        return {}
    import pandas

    with (
        reading(file.title, ValueError),
        pandas.read_stata(
            file.local(),
            columns=list(dtypes),
            chunksize=max(_PANDAS_CELLS // len(metadata.column_names), 1),
            convert_dates=False,
            convert_categoricals=False,
            compression=None,
        ) as chunks,
    ):
        parts = [{name: chunk[name].to_numpy(copy=True) for name in dtypes} for chunk in chunks]
    return {
        name: pl.Series(
            name, np.concatenate([part[name] for part in parts]), nan_to_null=True
        ).cast(dtype)
        for name, dtype in dtypes.items()
    }


def stats_reader(module: str, file: DataFile) -> Any:
    """A library from the extra for statistics programs' files."""
    try:
        return import_module(module)
    except ImportError:
        raise DataError(
            f"Reading {file.title} needs the readers for Stata, SPSS, SAS and R: "
            'pip install "betahat[stats-files]".'
        ) from None


class LabelledTable(FileTable):
    """A file that ReadStat reads. `kind` is dta, sav, por, sas7bdat or xport.

    Reading costs far more for each value than for each byte, and a model uses few of a survey's
    columns. So columns are read when they are first wanted, and then kept.
    """

    def __init__(self, file: DataFile, kind: str, options: ReadOptions) -> None:
        super().__init__(file)
        options.refuse_others(file.title, "encoding")
        self._kind, self._encoding, self._missing = kind, options.encoding, options.missing
        self._columns: dict[str, pl.Series] = {}
        self._metadata = metadata = self._read(metadataonly=True)[1]
        self._labels: Mapping[str, Mapping[Any, str]] = metadata.variable_value_labels
        if kind == "sas7bdat" and (catalog := file.path.with_suffix(".sas7bcat")).exists():
            self._labels = self._labels_in(DataFile.at(str(catalog)))
        self._cells: int = (metadata.number_rows or 0) * len(metadata.column_names)
        self.dtypes = dict.fromkeys(metadata.column_names, pl.Null())
        for name, label in metadata.column_names_to_labels.items():
            self.label(name, label)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_columns": {}}

    @property
    def weight(self) -> int:
        return max(8 * self._cells, self.file.size)

    def _call(self, kind: str, file: DataFile, **options: Any) -> tuple[pl.DataFrame, Any]:
        pyreadstat = stats_reader("pyreadstat", file)
        errors = (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, ValueError, OverflowError)
        with reading(file.title, *errors):
            frame, metadata = getattr(pyreadstat, f"read_{kind}")(
                str(file.local()), output_format="polars", encoding=self._encoding, **options
            )
        return frame, metadata

    def _read(self, **options: Any) -> tuple[pl.DataFrame, Any]:
        # ReadStat knows few of the formats for dates, and wraps durations at 24 hours.
        return self._call(self._kind, self.file, disable_datetime_conversion=True, **options)

    def _labels_in(self, catalog: DataFile) -> dict[str, Mapping[Any, str]]:
        """SAS keeps labels in a catalog of formats, to which columns refer by name."""
        formats = self._call("sas7bcat", catalog)[1].value_labels
        by_name = {without_width(name): labels for name, labels in formats.items()}
        return {
            name: by_name.get(without_width(display), {})
            for name, display in self._metadata.variable_to_label.items()
        }

    def _typed(self, name: str, values: pl.Series) -> pl.Series:
        if values.dtype == pl.String:
            return values.replace("", None)
        if scale := scale_of(self._kind, self._metadata.original_variable_types.get(name)):
            with reading(self.file.title):
                return as_times(values, self._kind, scale)
        return values

    def expect(self, names: Iterable[str]) -> None:
        wanted = [name for name in names if name in self.dtypes and name not in self._columns]
        if not wanted:
            return
        self.file.require_unchanged()
        is_long = self._kind == "dta" and self._cells >= _FEWEST_FOR_PANDAS
        columns = _stata_numbers(self.file, self._metadata, wanted) if is_long else {}
        if others := [name for name in wanted if name not in columns]:
            columns |= self._read(usecols=others)[0].to_dict()
        for name, stored in columns.items():
            labels = self._labels.get(name, {})
            values = apply_labels(self, name, self._typed(name, stored), labels, self._missing)
            is_single = self._metadata.readstat_variable_types.get(name) == "float"
            if is_single and values.dtype.is_float():
                values = values.cast(pl.Float32)
            self.dtypes[name], self._columns[name] = values.dtype, values

    def chunks(
        self, names: Sequence[str], plain: Plain, span: Span = None, serial: bool = False
    ) -> Iterator[Chunk]:
        self.expect(names or list(self._columns or self.dtypes)[:1])
        rows = max(map(len, self._columns.values()), default=0)
        for start in range(0, rows, _CHUNK_ROWS):
            places = range(start + 1, min(start + _CHUNK_ROWS, rows) + 1)
            columns = {name: self._columns[name].slice(start, len(places)) for name in names}
            yield Chunk(columns, len(places), places, places[-1] / rows)
