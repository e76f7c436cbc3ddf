"""Find the column names among titles, comments and units, and the row where the data starts."""

import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import polars as pl

from betahat.errors import counted, listing
from betahat.sources.files.options import ReadOptions, setting
from betahat.sources.files.text.cells import (
    Row,
    filled,
    is_number,
    is_word,
    numeric_columns,
    usual_width,
)
from betahat.sources.files.text.footer import as_numbers, is_total
from betahat.sources.source import ROW_NAMES, UNNAMED

TOP_ROWS = 200
_TYPICAL_ROWS = 20
_MOST_UNIT_ROWS = 3
_BRACKETED_OR_RULE = re.compile(r"[(\[].*[)\]]|[-=:]{3,}")
_STARTS_AS_VALUE = re.compile(r"[<>≤≥ ]*\d")
_YEAR = re.compile(r"(?:1[89]|20)\d\d")


@dataclass(frozen=True)
class Header:
    """The columns' positions by name. The data has `width` fields, from row `body` (from 0) on."""

    body: int
    width: int
    positions: Mapping[str, int]
    repeated: dict[str, list[str]]
    notes: list[str]


def _without_comments(rows: Sequence[Row], width: int, separator: str | None) -> list[Row]:
    """With comments blank, except names in a comment just above the data, as NumPy writes them."""
    kept: list[Row] = []
    for at, row in enumerate(rows):
        if row[0].startswith("#") and (len(row) != width or (row[0], separator) == ("#", " ")):
            below = next((other for other in rows[at + 1 :] if "".join(other).strip("#-=")), [""])
            is_last = not below[0].startswith("#") and any(map(is_number, below))
            row = row[1:] if is_last and row[0] == "#" and len(row) == width + 1 else [""]
        kept.append(row)
    return kept


def _likeliest_names(rows: Sequence[Row], width: int) -> int:
    """The row, at or above the first data, that most fully covers the table with words."""
    used = [at for at in range(width) if any(len(row) == width and row[at] for row in rows)]
    # Titles are in the first column, and its name is often blank, so it is no evidence.
    telling = used[1:] or used
    numeric = numeric_columns(rows[-_TYPICAL_ROWS:], width)
    coverage: dict[int, int] = {}
    tie_breaks: dict[int, tuple[int, ...]] = {}
    data_rows = gaps = 0
    for index, row in enumerate(rows):
        if not any(row):
            gaps += 1
            continue
        # R writes no name above its row names.
        aligned = ["", *row] if len(row) == width - 1 else row
        cells = filled([aligned[at] for at in telling if at < len(aligned)])
        over_numbers = sum(at < len(aligned) and is_word(aligned[at]) for at in numeric)
        words, surplus = sum(map(is_word, cells)), len(filled(row[width:]))
        coverage[index] = len(cells) + words + 2 * over_numbers - surplus
        is_remark = row[0].startswith("#") or row[0].endswith(":")
        tie_breaks[index] = not is_remark, len(row) == width, gaps, len(set(cells))
        data_rows += 2 * len(cells) > len(telling) and any(map(is_number, row))
        if data_rows == 3:
            break
    best = [index for index, score in coverage.items() if score == max(coverage.values())]
    # Only rows of words compete: a later row of data never beats a first row of numbers.
    worded = [index for index in best if all(map(is_word, filled(rows[index])))]
    return max(worded, key=tie_breaks.__getitem__) if data_rows and worded else min(best, default=0)


def _is_data(row: Row, below: Sequence[Row]) -> bool:
    """Whether a table's first row holds values. Years, and pandas' 0, 1, 2, ..., are names."""
    numbers = list(filter(is_number, row))
    if not numbers or (not row[0] and len(row) > 2) or list(row) == ["", "0"]:
        return False
    if len(numbers) > 1 and all(map(_YEAR.fullmatch, numbers)):
        return any(len(list(filter(_YEAR.fullmatch, other))) > 1 for other in below[:1])
    words = {at: cell for at, cell in enumerate(row) if is_word(cell)}
    return all(any(other[at : at + 1] == [cell] for other in below) for at, cell in words.items())


def _holds_units(row: Row, below: Sequence[Row], width: int) -> bool:
    """Whether a row has words, and only words, over the columns of numbers."""
    numeric = numeric_columns(below[:_TYPICAL_ROWS], width)
    if not numeric or any(_STARTS_AS_VALUE.match(cell) or is_number(cell) for cell in filled(row)):
        return False
    if len(row) != width:
        return any(row)
    units = filled([row[at] for at in numeric])
    # One word, even if repeated, may be the file's own marker for missing.
    is_varied = len(set(units)) > 1 or all(map(_BRACKETED_OR_RULE.fullmatch, units))
    return bool(units) and all(map(is_word, units)) and is_varied


def _leads_with_total(body: Sequence[Row]) -> bool:
    """Whether the first row is labelled as a total, and is the largest in some column."""
    if len(body) < 5 or not is_total(body[0], body[1:]):
        return False
    first = body[0]
    columns = (
        as_numbers(pl.Series([row[at] for row in body if len(row) == len(first)]), ".")
        for at, cell in enumerate(first)
        if is_number(cell)
    )
    return any(column.arg_max() == 0 and column.n_unique() > 2 for column in columns)


def tidy_name(name: str) -> str:
    """A name on one line, with single spaces and composed accents."""
    return " ".join(unicodedata.normalize("NFC", name).replace("\ufeff", "").split())


def _name_columns(header: Row, body: Sequence[Row]) -> tuple[dict[str, int], dict[str, list[str]]]:
    names = {
        at: name
        for at, name in enumerate(map(tidy_name, header))
        if name or any(at < len(row) and row[at] for row in body)
    }
    for rank, at in enumerate(list(names)):
        if names[at] not in UNNAMED or len(names) == 1:
            break
        if rank:
            del names[at]
        else:
            names[at] = ROW_NAMES
    counts = Counter(names.values())
    positions: dict[str, int] = {}
    repeated: dict[str, list[str]] = {}
    for at, name in names.items():
        unique = name or f"column_{at + 1}"
        if name and counts[name] > 1:
            unique = f"{name}_{len(repeated.setdefault(name, [])) + 1}"
        while unique != name and (unique in counts or unique in positions):
            unique += "_"
        repeated.get(name, []).append(unique)
        positions[unique] = at
    return positions, repeated


def _starts_with_row_names(body: Sequence[Row], separator: str | None, quoted: bool) -> bool:
    """Whether a field more than there are names is R's doing, rather than a stray separator's."""
    firsts = [row[0] for row in body]
    is_cut_number = separator == "," and all(map(is_number, firsts))
    return len(set(firsts)) == len(firsts) and (quoted or (len(body[0]) > 2 and not is_cut_number))


def find_header(
    top: Sequence[Row], options: ReadOptions, separator: str | None = None, quoted: bool = False
) -> Header:
    """Find the names among a file's top rows. `quoted` says that rows start with a quote."""
    width = usual_width([row for row in top if not row[0].startswith("#")] or top)
    rows = _without_comments(top, width, separator)
    if options.skip_rows is not None:
        index = next((at for at, row in enumerate(rows) if any(row)), 0)
    elif options.header is False:
        full = (len(row) == width and len(filled(row)) >= min(width, 2) for row in rows)
        index = next((at for at, is_full in enumerate(full) if is_full and rows[at] == top[at]), 0)
    else:
        index = _likeliest_names(rows, width)
    names, start, notes = list(rows[index]), index + 1, []
    if above := sum(map(any, top[:index])):
        notes.append(f"Skipped {counted(above, 'row')} above the table.")
    if options.header is False or (options.header is None and _is_data(names, rows[start:])):
        names, start = [f"V{at + 1}" for at in range(len(names))], index
        if options.header is None:
            notes.append(
                "The first row holds values, so the columns are named V1, V2, ... If it holds "
                f"names, set {setting('header', True)}."
            )
    else:
        for row in rows[start : start + _MOST_UNIT_ROWS]:
            if not _holds_units(row, rows[start + 1 :], width):
                break
            notes.append(f"Skipped a row of units or labels ({listing(filled(row)):.80}).")
            start += 1
        if options.last_row is None and _leads_with_total(rows[start:]):
            notes.append("Skipped a row of totals above the others.")
            start += 1
    body = [row for row in rows[start:] if len(row) == width and any(row)]
    if body and len(names) == width - 1:
        if not any(row[-1] for row in body):
            names.append("")
        elif _starts_with_row_names(body, separator, quoted):
            names.insert(0, "")
    while body and len(names) > width and not names[-1]:
        names.pop()
    return Header(start, len(names), *_name_columns(names, body), notes)
