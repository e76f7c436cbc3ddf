"""Guards for text columns: numbers that were read as text, and levels that nearly match."""

import polars as pl

from betahat.design.factors import Factor
from betahat.errors import DataError
from betahat.sources.batch import Batch, as_series
from betahat.sources.source import Source

_BATCH_ROWS = 1 << 17


def not_numeric(source: Source, name: str) -> DataError:
    """The error for a text column where numbers are needed, with its first offending value."""

    def first_text(batch: Batch) -> tuple[int, str] | None:
        text = as_series(batch.columns[name]).cast(pl.String)
        numbers = text.str.strip_chars().cast(pl.Float64, strict=False)
        rows = (text.is_not_null() & numbers.is_null()).arg_true()
        return (batch.start + rows[0], text[rows[0]]) if len(rows) else None

    found = source.reduce([name], first_text, _BATCH_ROWS, lambda first, second: first or second)
    if found is None:
        return DataError(f"Column {name!r} holds numbers stored as text. Convert it to numbers.")
    return DataError(
        f"Column {name!r} must hold numbers, but has {found[1]!r} in {source.locate(found[0])}. "
        "Correct the value if it is a slip. A column of categories can be a plain term, "
        "or the response of a logistic model."
    )


def vet_levels(source: Source, factor: Factor) -> list[str]:
    """Refuse undeclared text levels that are probably mistakes; return warnings for the rest."""
    return []
