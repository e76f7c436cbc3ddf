"""Where the table is among titles, units, totals and footnotes, and what its columns are called."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import polars as pl

from betahat.errors import counted, listing
from betahat.sources.files.values.numerals import MISSING_MARKERS
from betahat.sources.source import ROW_NAMES, UNNAMED

Row = Sequence[str]
"""Cells without surrounding spaces; empty where blank."""

TOP_ROWS = 200
BOTTOM_ROWS = 60
_NUMBER = re.compile(r"[-+(\u2212]?[$€£¥]? ?[.,]?\d[\d.,:/' \xa0-]*(?:[eE][-+]?\d+)? ?[%€)]?")
_TOTAL = re.compile(
    r"(?:grand |overall )?totals?:?|sum:?|summe|gesamt|totaal|totale|合計|合计|итого"
)
_MEAN = re.compile(r"(?:mean|average|avg)s?[.:]?", re.I)
_PROSE = re.compile(r"[*#`†‡©(\[]|.*:(?:\s|$)|\S+\s+\S+\s+\S|(?:end|notes?|sources?)\b", re.I)
_BRACKETED = re.compile(r"[(\[].*[)\]]")


def _is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def _is_word(cell: str) -> bool:
    return bool(cell) and not _is_number(cell) and cell.lower() not in MISSING_MARKERS


def _filled(row: Row) -> list[str]:
    return [cell for cell in row if cell]


def usual_width(rows: Sequence[Row]) -> int:
    """The number of fields in most rows, of those that have several values if any has."""
    full = [row for row in rows if len(_filled(row)) > 1]
    single = [row for row in rows if len(row) == 1 and _is_number(row[0])]
    widths = Counter(map(len, single if len(single) > len(full) else full or rows[-1:]))
    return max(reversed(widths), key=widths.__getitem__, default=0)


def is_one_column(rows: Sequence[Row]) -> bool:
    """Whether rows that were cut at blanks are better taken whole, as a name or as phrases."""
    has_numbers = any(_is_number(cell) for row in rows for cell in row)
    return usual_width(rows) == 1 or (not has_numbers and [len(row) for row in rows[:1]] == [1])


def _header_index(rows: Sequence[Row], width: int) -> int:
    """The row, at or above the first data, that most fully covers the table with words."""
    used = [at for at in range(width) if any(len(row) == width and row[at] for row in rows)]
    # Titles are in the first column, and its name is often blank, so it is no evidence.
    telling = used[1:] or used
    full = [row for row in rows[-20:] if len(row) == width and any(row)]
    numeric = [at for at in used if 2 * sum(_is_number(row[at]) for row in full) >= len(full)]
    scores: dict[int, tuple[int, ...]] = {}
    numeric_rows = block = 0
    for index, row in enumerate(rows):
        if not any(row):
            block += 1
            continue
        aligned = ["", *row] if len(row) == width - 1 else row
        cells = _filled([aligned[at] for at in telling if at < len(aligned)])
        cover = len(cells) + sum(map(_is_word, cells)) - len(_filled(row[width:]))
        cover += 2 * sum(at < len(aligned) and _is_word(aligned[at]) for at in numeric)
        is_comment = row[0].startswith("#") or row[0].endswith(":")
        scores[index] = cover, not is_comment, len(row) == width, block, len(set(cells))
        numeric_rows += 2 * len(cells) > len(telling) and any(map(_is_number, row))
        if numeric_rows == 3:
            break
    top = max((score[0] for score in scores.values()), default=0)
    tied = [index for index, score in scores.items() if score[0] == top]
    # Only rows of words compete: a later row of data never beats a first row of numbers.
    worded = [at for at in tied if all(map(_is_word, _filled(rows[at])))]
    if numeric_rows and worded:
        return max(worded, key=scores.__getitem__)
    return tied[0] if tied else 0


def _holds_units(row: Row, below: Sequence[Row]) -> bool:
    """Whether a row has words, and only words, over the columns of numbers."""
    full = [other for other in below[:20] if len(other) == len(row)]
    over_numbers = _filled(
        [
            cell
            for at, cell in enumerate(row)
            if 2 * sum(_is_number(other[at]) for other in full) > len(full)
        ]
    )
    if not over_numbers or any(cell[0].isdigit() or _is_number(cell) for cell in _filled(row)):
        return False
    words = [cell for cell in over_numbers if _is_word(cell)]
    if len(words) < len(over_numbers):
        return False
    return len(set(words)) > 1 or all(map(_BRACKETED.fullmatch, words))


def tidy_name(name: str) -> str:
    """A name on one line, with single spaces and composed accents."""
    return " ".join(unicodedata.normalize("NFC", name).replace("\ufeff", "").split())


@dataclass(frozen=True)
class Layout:
    """The data starts at row `body`, counted from 0, and has `width` fields."""

    body: int
    width: int
    positions: Mapping[str, int]
    repeated: dict[str, list[str]]
    notes: list[str]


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
    is_cut_number = separator == "," and all(map(_is_number, firsts))
    return len(set(firsts)) == len(firsts) and (quoted or (len(body[0]) > 2 and not is_cut_number))


def find_layout(
    rows: Sequence[Row], header_is_first: bool, separator: str | None = None, quoted: bool = False
) -> Layout:
    """Find the column names and the first row of data among a file's top rows.

    `quoted` says that rows start with a quotation mark.
    """
    width = usual_width(rows)
    # NumPy writes its header as a comment.
    rows = [row[1:] if len(row) == width + 1 and row[0] == "#" else row for row in rows]
    first = next((at for at, row in enumerate(rows) if any(row)), 0)
    index = first if header_is_first else _header_index(rows, width)
    header, start, notes = list(rows[index]), index + 1, []
    if above := sum(map(any, rows[:index])):
        notes.append(f"Skipped {counted(above, 'row')} above the column names.")
    if not header_is_first and not any(map(_is_word, header)) and any(map(_is_number, header)):
        is_default_index = header == ["", *map(str, range(len(header) - 1))]
        if not is_default_index and (header[0] or len(header) < 3):
            header, start = [f"V{at + 1}" for at in range(len(header))], index
            notes.append("The first row holds numbers, so the columns are named V1, V2, ...")
    elif start < len(rows) and _holds_units(rows[start], rows[start + 1 :]):
        notes.append(f"Skipped the row of units ({listing(_filled(rows[start]))}).")
        start += 1
    body = [row for row in rows[start:] if len(row) == width and any(row)]
    if body and len(header) == width - 1:
        if not any(row[-1] for row in body):
            header.append("")
        elif _starts_with_row_names(body, separator, quoted):
            header.insert(0, "")
    while body and len(header) > width and not header[-1]:
        header.pop()
    return Layout(start, len(header), *_name_columns(header, body), notes)


def _is_footnote(row: Row, width: int) -> bool:
    cells = _filled(row)
    if width == 1 or not _is_word(cells[0]) or not _PROSE.match(cells[0]):
        return False
    if len(row) == width:
        return len(cells) == 1 and not any(row[max(width // 2, 1) :])
    # Commas cut a sentence into fields, but a row that was cut short is still mostly numbers.
    return len(cells) == 1 or 2 * sum(map(_is_number, cells)) < len(cells) or ":" in cells[0]


def _is_total(row: Row, above: Sequence[Row]) -> bool:
    """Whether a row is labelled as a total, and the label is not a category of the rows above."""
    for at, cell in enumerate(row):
        if _TOTAL.fullmatch(cell.lower()):
            return not any(at < len(other) and other[at] == cell for other in above)
        if _is_word(cell):
            break
    return False


def find_footer(rows: Sequence[Row], width: int) -> tuple[int, list[str]]:
    """How many of a table's last rows are blank, footnotes or a total; and notes that say so."""
    end, footnotes = len(rows), 0
    while end and (not any(rows[end - 1]) or _is_footnote(rows[end - 1], width)):
        end -= 1
        footnotes += any(rows[end])
    notes = [f"Skipped {counted(footnotes, 'row')} of notes below the table."] * bool(footnotes)
    if end > 1 and _is_total(rows[end - 1], rows[: end - 1]):
        notes.append("Skipped the row of totals below the table.")
        end -= 1
        while end and not any(rows[end - 1]):
            end -= 1
    return len(rows) - end, notes


def ends_with_sums(columns: Sequence[pl.Series]) -> bool:
    """Whether a whole table's last row, labelled or not, sums the rows above.

    A row that is labelled as their mean counts too, if it is that.
    """
    labels = (each[-1] for each in columns if len(each) and each.dtype == pl.String)
    is_mean = any(label and _MEAN.fullmatch(label.strip()) for label in labels)
    matches, blanks = 0, 0
    for column in columns:
        if len(column) < 5 or not (column.dtype == pl.String or column.dtype.is_numeric()):
            continue
        last = column.tail(1).cast(pl.Float64, strict=False)[0]
        blanks += column[-1] in (None, "")
        if last is not None:
            above = column.head(-1).cast(pl.Float64, strict=False)
            expected = above.sum() / max(above.count(), 1) if is_mean else above.sum()
            if not math.isclose(expected, last, rel_tol=5e-3 if is_mean else 1e-9):
                return False
            matches += (above != 0).sum() > 3 and last != 0
    # Short columns of whole numbers can add up by chance, as 1, 1, 2, 4, 8 does.
    return matches > (0 if blanks else 1 if is_mean or len(columns[0]) > 8 else 2)
