"""Stata, SPSS and SAS files, whose value labels make factors."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from betahat.errors import DataError, listing
from betahat.sources.files.finding import DataFile
from betahat.sources.files.options import ReadOptions
from betahat.sources.files.table import Chunk, FileTable, Plain, Span, reading

_CHUNK_ROWS = 1 << 18
# Below this many cells, ReadStat has finished before pandas would be imported.
_FEWEST_FOR_PANDAS = 1_000_000
_PANDAS_CELLS = 1 << 20
_NUMBER_FORMAT = re.compile(r"%-?\d+[.,]\d+[efg]c?")


def _factor(codes: pl.Series, labels: Mapping[Any, str]) -> pl.Series:
    """Levels in the order of their codes. Codes that share a label stay apart."""
    used = codes.drop_nulls().unique().sort()
    texts = [labels[code].strip() for code in used]
    counts = Counter(texts)
    levels = [
        text if text and counts[text] == 1 else f"{text} ({str(code).removesuffix('.0')})".strip()
        for code, text in zip(used, texts, strict=True)
    ]
    return codes.replace_strict(used, levels, default=None, return_dtype=pl.Enum(levels))


def _stata_numbers(file: DataFile, about: Any, names: Sequence[str]) -> dict[str, pl.Series]:
    """The plain numbers among some columns, which pandas reads many times faster than ReadStat."""
    dtypes = {
        name: pl.Int64() if about.readstat_variable_types[name].startswith("int") else pl.Float64()
        for name in names
        if name.isascii() and _NUMBER_FORMAT.fullmatch(about.original_variable_types[name] or "")
    }
    if not dtypes:
        return {}
    import pandas

    with (
        reading(file.title, ValueError),
        pandas.read_stata(
            file.path,
            columns=list(dtypes),
            chunksize=max(_PANDAS_CELLS // len(about.column_names), 1),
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


class LabelledTable(FileTable):
    """A file that ReadStat reads. `kind` is dta, sav, por, sas7bdat or xport.

    Reading costs far more for each value than for each byte, and a model uses few of a survey's
    columns. So columns are read when they are first wanted, and then kept.
    """

    def __init__(self, file: DataFile, kind: str, options: ReadOptions) -> None:
        super().__init__(file)
        options.refuse_others(file.title, "encoding")
        self._kind, self._encoding = kind, options.encoding
        self._columns: dict[str, pl.Series] = {}
        self._about = about = self._read(metadataonly=True)[1]
        self._cells: int = (about.number_rows or 0) * len(about.column_names)
        self.dtypes = dict.fromkeys(about.column_names, pl.Null())

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_columns": {}}

    @property
    def weight(self) -> int:
        return max(8 * self._cells, self.file.size)

    def _read(self, **extra: Any) -> tuple[pl.DataFrame, Any]:
        try:
            import pyreadstat
        except ImportError:
            raise DataError(
                f"Reading {self.file.title} needs the reader for Stata, SPSS and SAS: "
                'pip install "betahat[stats-files]".'
            ) from None
        extra |= {"encoding": self._encoding} if self._encoding else {}
        catalog = self.file.path.with_suffix(".sas7bcat")
        if self._kind == "sas7bdat" and catalog.exists():
            extra["catalog_file"] = str(catalog)
        errors = (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, ValueError, OverflowError)
        with reading(self.file.title, *errors):
            read = getattr(pyreadstat, f"read_{self._kind}")
            frame, about = read(str(self.file.path), output_format="polars", **extra)
        return frame, about

    def expect(self, names: Iterable[str]) -> None:
        wanted = [name for name in names if name in self.dtypes and name not in self._columns]
        if not wanted:
            return
        self.file.require_unchanged()
        about, is_long = self._about, self._kind == "dta" and self._cells >= _FEWEST_FOR_PANDAS
        columns = _stata_numbers(self.file, about, wanted) if is_long else {}
        if others := [name for name in wanted if name not in columns]:
            columns |= self._read(usecols=others)[0].to_dict()
        for name, values in columns.items():
            if values.dtype == pl.String:
                values = values.replace("", None)
            elif values.dtype == pl.Categorical:
                values = values.cast(pl.String)
            labels = about.variable_value_labels.get(name, {})
            used = values.drop_nulls().unique().sort().to_list() if labels else []
            if used and all(code in labels for code in used):
                values = _factor(values, labels)
                self.column_notes[name] = f"{name!r} has value labels, so it is a factor."
            elif some := [f"{code} is {labels[code]!r}" for code in used if code in labels]:
                self.column_notes[name] = (
                    f"Only some values of {name!r} have labels ({listing(some)}), so its codes "
                    "are used. If any of those stands for missing, set the missing option."
                )
            if about.readstat_variable_types.get(name) == "float" and values.dtype.is_float():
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
