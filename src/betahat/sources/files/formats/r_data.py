"""Data frames saved by R: one in an .rds file, or any number in a workspace."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from betahat.errors import DataError, OptionError, listing, suggestion
from betahat.sources.batch import as_series
from betahat.sources.files.data_file import DataFile
from betahat.sources.files.formats.labelled import stats_reader
from betahat.sources.files.formats.value_labels import apply_labels
from betahat.sources.files.options import ReadOptions, setting
from betahat.sources.files.table import LoadedTable, reading
from betahat.sources.source import ROW_NAMES
from betahat.sources.tables.columns import as_column, factor_from_codes

_CLASSES = ("data.frame", "factor", "Date", "POSIXct", "difftime", "integer64", "haven_labelled")
_SECONDS = {"secs": 1, "mins": 60, "hours": 3_600, "days": 86_400, "weeks": 604_800}


@dataclass(frozen=True)
class _Classed:
    """An R object of one of the classes that give a vector its meaning."""

    kind: str
    value: Any
    attributes: Mapping[str, Any]


def _is_frame(found: Any) -> bool:
    return isinstance(found, _Classed) and found.kind == "data.frame"


def _vector(name: str, stored: Any) -> pl.Series | None:
    """A column without its class. Lists, matrices and complex numbers give None."""
    array = stored if isinstance(stored, np.ndarray) else getattr(stored, "data", None)
    if not isinstance(array, np.ndarray) or array.size != len(array) or array.dtype.kind == "c":
        return None
    return as_series(as_column(name, array.ravel()))


def _with_class(values: pl.Series, kind: str, attributes: Mapping[str, Any]) -> pl.Series:
    def microseconds(seconds: float) -> pl.Series:
        return (values.cast(pl.Float64) * (seconds * 1e6)).round().cast(pl.Int64, strict=False)

    match kind:
        case "factor":
            codes = values.cast(pl.Int64).fill_null(0).to_numpy() - 1
            return factor_from_codes(codes, attributes["levels"].tolist())
        case "Date":
            return values.cast(pl.Float64).floor().cast(pl.Int32, strict=False).cast(pl.Date)
        case "POSIXct":
            return microseconds(1).cast(pl.Datetime("us"))
        case "difftime":
            return microseconds(_SECONDS[attributes["units"][0]]).cast(pl.Duration("us"))
    return values


class RTable(LoadedTable):
    """The `sheet` option chooses among the data frames of a workspace."""

    def __init__(self, file: DataFile, options: ReadOptions) -> None:
        options.refuse_others(file.title, "sheet", "encoding")
        self._options = options
        super().__init__(file)

    def _contents(self) -> Any:
        rdata = stats_reader("rdata", self.file)
        # The library has no error class of its own, and warns of each R class that it passes over.
        with reading(self.file.title, Exception), warnings.catch_warnings(action="ignore"):
            parsed = rdata.parser.parse_file(self.file.local())
            convert = partial(
                rdata.conversion.convert,
                constructor_dict={kind: partial(_Classed, kind) for kind in _CLASSES},
                default_encoding=self._options.encoding or parsed.extra.encoding or "utf-8",
            )
            # A workspace is a linked list, and may hold functions and models beside its data.
            objects, link = {}, parsed.object
            while link.info.type == rdata.parser.RObjectType.LIST:
                name, (stored, link) = convert(link.tag), link.value
                try:
                    objects[name] = convert(stored)
                except Exception:
                    objects[name] = None
                    self.note(f"Passed over {str(name)!r}, which cannot be read outside R.")
            return objects or convert(parsed)

    def _frame(self) -> _Classed:
        contents, wanted = self._contents(), self._options.sheet
        objects = contents if isinstance(contents, Mapping) else {self.file.path.stem: contents}
        frames: dict[str, _Classed] = {
            str(name): each for name, each in objects.items() if _is_frame(each)
        }
        names, title = list(frames), self.file.title
        if not frames:
            raise DataError(f"{title} holds no data frame. In R, save as.data.frame() of the data.")
        if wanted is None and len(frames) > 1:
            raise DataError(
                f"{title} holds the data frames {listing(map(repr, names))}. Choose one, as with "
                f"{setting('sheet', names[0])}."
            )
        by_place = dict(enumerate(frames.values(), 1))
        found = frames.get(wanted) if isinstance(wanted, str) else by_place.get(wanted or 1)
        if found is None:
            hint = suggestion(str(wanted), names, "data frames")
            raise OptionError(f"sheet={wanted!r} is not a data frame of {title}. {hint}")
        return found

    def _column(self, name: str, stored: Any) -> pl.Series | None:
        if not isinstance(stored, _Classed):
            return _vector(name, stored)
        if stored.kind == "integer64":
            # The bits of a 64-bit integer, kept in a double. The least one stands for NA.
            return pl.Series(np.asarray(stored.value).view(np.int64)).replace(-(2**63), None)
        if (values := _vector(name, stored.value)) is None:
            return None
        if (codes := stored.attributes.get("labels")) is not None and hasattr(codes, "dims"):
            labels = dict(zip(codes.data.tolist(), codes[codes.dims[0]].data.tolist(), strict=True))
            return apply_labels(self, name, values, labels, self._options.missing)
        return _with_class(values, stored.kind, stored.attributes)

    def load(self) -> Mapping[str, pl.Series]:
        frame, columns = self._frame(), {}
        if len(frame.value) != len(frame.attributes.get("names", ())):
            raise DataError(f"Columns of {self.file.title} share a name. Rename all but one.")
        # Plain row numbers are stored as NA and their count.
        if len(labels := frame.attributes["row.names"]) and not np.ma.is_masked(labels):
            columns[ROW_NAMES] = pl.Series(labels.tolist()).cast(pl.String)
        for name, stored in dict(frame.value).items():
            if (values := self._column(str(name), stored)) is None:
                self.note(f"Left out {str(name)!r}, which is not a plain vector.")
            else:
                columns[str(name)] = values
        self.dtypes = {name: values.dtype for name, values in columns.items()}
        return columns
