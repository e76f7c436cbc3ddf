"""What an Arrow schema declares, for tables in memory and for Parquet and Arrow files alike."""

import re
from typing import Any

import pyarrow
from pyarrow import types

_OFFSET_ZONE = re.compile(r"[-+]\d")
# Looked for in a type's description, which includes the types nested in it.
_UNREADABLE = re.compile(
    r"list_view<|_union<|run_end_encoded<|_interval\b|decimal256\(|tz=[-+]|extension<"
)


def readable_type(stored: Any) -> Any:
    """The nearest type that Polars takes and reads rightly, or None if there is none."""
    if isinstance(stored, pyarrow.BaseExtensionType):
        stored = stored.storage_type
    if types.is_date64(stored):
        return pyarrow.date32()
    if types.is_decimal256(stored):
        return pyarrow.float64()
    if types.is_timestamp(stored) and _OFFSET_ZONE.match(stored.tz or ""):
        return pyarrow.timestamp(stored.unit, "UTC")
    return None if _UNREADABLE.search(str(stored)) else stored


def stored_index(schema: Any) -> list[str]:
    """The columns in which pandas or Dask stored a frame's index."""
    columns = (schema.pandas_metadata or {}).get("index_columns", ())
    return [name for name in columns if isinstance(name, str)]


def declares_levels(field: Any, schema: Any) -> bool:
    """Whether a dictionary lists levels in order, as those of pandas and R do."""
    if not types.is_dictionary(field.type):
        return False
    return bool(field.type.ordered or {b"pandas", b"r"} & (schema.metadata or {}).keys())
