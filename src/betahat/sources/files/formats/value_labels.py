"""Codes with labels, such as 1 for "agree": a factor, whose codes serve where a number is meant."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import polars as pl

from betahat.errors import listing
from betahat.sources.files.table import FileTable
from betahat.sources.files.values.spelling import without


def _plain(code: Any) -> str:
    return str(code).removesuffix(".0")


def _levels(labels: Mapping[Any, str]) -> list[str]:
    """Codes that share a label, or whose label is blank, stay apart."""
    counts = Counter(labels.values())
    return [
        text if text and counts[text] == 1 else f"{text} ({_plain(code)})".strip()
        for code, text in labels.items()
    ]


def apply_labels(
    table: FileTable,
    name: str,
    values: pl.Series,
    labels: Mapping[Any, str],
    missing: tuple[str, ...],
) -> pl.Series:
    """A factor in the order of its codes if all that are used have labels, and else the codes.

    The table is told the code of each level, and what the summary should say.
    """
    if not labels or values.dtype.is_temporal():
        return values
    labels = {code: text.strip() for code, text in labels.items()}
    marked = [str(code) for code, text in labels.items() if text in missing]
    values = without(values, (*missing, *marked))
    used = values.drop_nulls().unique().sort()
    found = {code: labels[code] for code in used if code in labels}
    # A label that repeats its code, as "12" for 12 years, says nothing.
    telling = [
        f"{_plain(code)} is {text!r}" for code, text in found.items() if text != _plain(code)
    ]
    if not telling:
        return values
    if len(found) < len(used):
        table.column_notes[name] = (
            f"Only some values of {name!r} have labels ({listing(telling)}), so its codes are "
            "used. If any of those stands for missing, set the missing option."
        )
        return values
    levels = _levels(found)
    table.column_notes[name] = f"{name!r} has value labels, so as a term by itself it is a factor."
    if values.dtype.is_numeric():
        table.value_codes[name] = dict(zip(levels, map(float, found), strict=True))
        table.column_notes[name] += " as.numeric() gives its codes."
    return values.replace_strict(used, levels, default=None, return_dtype=pl.Enum(levels))
