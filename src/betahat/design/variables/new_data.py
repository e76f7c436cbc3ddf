"""Match new data, by name, to the columns that a design was learnt from."""

import operator
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

from betahat.design.frame import RequiredColumns
from betahat.design.matrix.design import Design
from betahat.design.variables.text_levels import not_numeric
from betahat.errors import DataError, suggestion
from betahat.sources.batch import Kind, as_series
from betahat.sources.matrices import with_matrices, with_parts
from betahat.sources.source import HEAD_ROWS, Source

_FAMILIES = {"float32": "number", "boolean": "number", "datetime": "date", "time": "duration"}
_NOUNS = {"number": "numbers", "date": "dates", "duration": "times or durations"}


def require_new_column(source: Source, name: str, kind: Kind) -> None:
    """Refuse a column that is absent, or cannot mean what it did in the fit."""
    if name not in source.names:
        hint = suggestion(name, source.names, "columns")
        raise DataError(f"The new data has no column {name!r}, which the model needs. {hint}")
    _require_kind(source, name, kind)


def _require_kind(source: Source, name: str, kind: Kind) -> None:
    expected, found = (_FAMILIES.get(each, each) for each in (kind, source.kind(name)))
    if expected == found or (expected in ("text", "labelled") and found != "other"):
        return
    if (expected, found) == ("number", "labelled"):
        return
    head = as_series(source.head([name]).columns[name])
    if head.null_count() == len(head) < HEAD_ROWS:
        return
    if expected == "number" and found == "text":
        raise not_numeric(source, name)
    raise DataError(
        f"Column {name!r} held {_NOUNS.get(expected, expected)} in the fit, but holds "
        f"{_NOUNS.get(found, found)} in the new data. Convert it."
    )


def with_matrices_of(source: Source, designs: Sequence[Design]) -> Source:
    """New data, with the columns of any matrix that the designs use, whole or in part."""
    widths = {
        name: width for each in designs for name, width in each.specification.matrices.items()
    }
    source = with_matrices(source, widths)
    return with_parts(source, (name for each in designs for name in each.specification.kinds))


def match_columns(source: Source, designs: Sequence[Design]) -> RequiredColumns:
    """The columns to read for prediction, checked against those of the fit."""
    # Searching the list of names for each of many thousand columns would take seconds.
    present = set(source.names)
    for specification in (design.specification for design in designs):
        for name in specification.predictors.names:
            kind = specification.kinds[name]
            by_code = kind == "labelled" and name in specification.predictors.numbers
            if by_code and name in present and source.kind(name) == "text":
                raise DataError(
                    f"The formula computes with the codes of {name!r}, but the new data has text. "
                    "Give the codes, as numbers."
                )
            require = _require_kind if name in present else require_new_column
            require(source, name, "number" if by_code else kind)
    each = (replace(own.specification.predictors, filling=own.filling) for own in designs)
    return reduce(operator.or_, each)
