"""Match new data, by name, to the columns that a design was learnt from."""

from collections.abc import Iterable

from betahat.design.design import Design
from betahat.design.frame import Needs
from betahat.design.text_levels import not_numeric
from betahat.errors import DataError, suggestion
from betahat.sources.batch import Kind
from betahat.sources.source import Source

_FAMILIES = {"float32": "number", "boolean": "number", "datetime": "date"}
_NOUNS = {"number": "numbers", "date": "dates", "duration": "durations", "time": "times of day"}


def match_columns(source: Source, designs: Iterable[Design], weights: str | None = None) -> Needs:
    """The columns to read for prediction, checked against those of the fit."""
    numbers, kinds, labels = dict[str, Kind](), dict[str, Kind](), dict[str, None]()
    for design in designs:
        numbers.update(design.specification.predictors.numbers)
        labels.update(dict.fromkeys(design.specification.predictors.labels))
        kinds.update(design.specification.kinds)
    if weights is not None:
        numbers[weights] = kinds[weights] = "number"
    needs = Needs(numbers, tuple(labels), weights)
    available = set(source.names)
    for name in needs.names:
        if name not in available:
            hint = suggestion(name, source.names, "columns")
            raise DataError(f"The new data has no column {name!r}, which the model needs. {hint}")
        expected, found = (_FAMILIES.get(kind, kind) for kind in (kinds[name], source.kind(name)))
        if expected == found or (expected == "text" and found != "other"):
            continue
        if expected == "number" and found == "text":
            raise not_numeric(source, name)
        raise DataError(
            f"Column {name!r} held {_NOUNS[expected]} in the fit, but holds "
            f"{_NOUNS.get(found, found)} in the new data. Convert it."
        )
    return needs
