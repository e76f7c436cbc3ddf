"""Dates and times as people write them, with day and month in a stated order."""

import polars as pl

_PART = r"\d{1,2}|[A-Za-z]{3,9}"
_DATE = rf"^(?P<a>\d{{4}}|{_PART})[-/. ]+(?P<b>{_PART})[-/., ]+(?P<c>\d{{4}}|\d{{1,2}})"
_MOMENT = rf"{_DATE}(?:[T, ]+(?P<clock>\d{{1,2}}:\d\d.*))?$"
_MONTHS = (
    *("january", "february", "march", "april", "may", "june", "july", "august"),
    *("september", "october", "november", "december"),
)
_MONTH_NUMBERS = {
    name[:length]: str(number)
    for number, name in enumerate(_MONTHS, 1)
    for length in (3, 4 if name == "september" else 3, len(name))
}
_CLOCKS = ("%H:%M:%S%.f", "%H:%M", "%I:%M:%S %p", "%I:%M %p")
_ZONED_CLOCKS = ("%H:%M:%S%.f%#z", "%H:%M%#z")
_DURATION = r"^(?P<days>-?[0-9]{1,7}) days(?: \+?(?P<clock>\d\d:\d\d:\d\d(?:\.\d+)?))?$"
_DAY_MICROSECONDS = 86_400_000_000
# Two-digit years from here on are in the 1900s, as POSIX has it.
_PIVOT = 69
ORDER_NAMES = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}


def _separated(text: pl.Series) -> pl.Series:
    """With hyphens in 31JAN2024, as Stata and SAS write it."""
    return text.str.replace(r"^(\d\d?)([A-Za-z]{3})(\d{4}):?", "${1}-${2}-${3} ").str.strip_chars()


def looks_like_dates(text: pl.Series) -> bool:
    """Whether most of the first values have the shape of a date."""
    first = _separated(text.head(9))
    # Version numbers and section numbers such as 1.2.10 have that shape too.
    shaped = first.str.contains(_MOMENT) & ~first.str.contains(r"^\d\.\d+\.\d\d?$")
    return 2 * shaped.sum() > len(first)


def has_clock(text: pl.Series) -> bool:
    """Whether any date comes with a time of day."""
    return bool(text.str.contains(":", literal=True).any())


def has_short_years(text: pl.Series) -> bool:
    """Whether years are written with two digits."""
    return not text.str.contains(r"\d{4}").any()


def possible_orders(text: pl.Series) -> tuple[str, ...]:
    """The orders to consider. A short year comes first only between hyphens, as in 24-01-31."""
    hyphened = text.str.contains(r"^\d\d-\d\d-\d\d(?:\D|$)").any()
    return ("dmy", "mdy", "ymd") if hyphened else ("dmy", "mdy")


def _fields(order: str) -> tuple[pl.Expr, pl.Expr, pl.Expr]:
    """Year, month and day. A long year at the start or a month's name overrides the order."""
    a, b, c = (pl.col(name) for name in "abc")
    named_first, named_second = a.str.contains("^[a-z]"), b.str.contains("^[a-z]")
    year_first = (a.str.len_bytes() == 4) & ~named_first
    if order == "ymd":
        year_first |= (c.str.len_bytes() < 4) & ~named_first
    month_first = named_first | (~year_first & ~named_second & pl.lit(order == "mdy"))
    year = pl.when(year_first).then(a).otherwise(c)
    month = pl.when(month_first).then(a).otherwise(b).replace(_MONTH_NUMBERS)
    day = pl.when(year_first).then(c).when(month_first).then(b).otherwise(a)
    century = pl.when(year >= str(_PIVOT)).then(pl.lit("19")).otherwise(pl.lit("20"))
    length = year.str.len_bytes()
    return pl.when(length == 4).then(year).when(length == 2).then(century + year), month, day


def _parse_distinct(text: pl.Series, order: str) -> pl.Series:
    parts = _separated(text).str.extract_groups(_MOMENT).struct.unnest()
    parts = parts.with_columns(pl.col("a", "b").str.to_lowercase())
    clock = pl.col("clock").fill_null("00:00").str.replace(r" ?(?:Z|UTC|GMT)$", "+00:00")
    clock = clock.str.replace(r" ([-+]\d)", "$1").str.replace(r"(?i)(\d)([ap]m)$", "$1 $2")
    written = parts.select(pl.format("{}-{}-{} {}", *_fields(order), clock)).to_series()
    moments = pl.Series([None] * len(text), dtype=pl.Datetime("us"))
    for form in (*_CLOCKS, *_ZONED_CLOCKS):
        if moments.null_count() > written.null_count():
            more = written.str.to_datetime(f"%Y-%m-%d {form}", time_unit="us", strict=False)
            moments = moments.fill_null(more.dt.replace_time_zone(None))
    return moments


def parse_dates(text: pl.Series, order: str, clock: bool) -> pl.Series:
    """Dates, or with `clock` moments in UTC; null where the text is neither."""
    if not clock and text.str.contains(r"^\d{4}-\d\d-\d\d$").all():
        return text.str.to_date("%Y-%m-%d", strict=False)
    distinct = text.drop_nulls().unique()
    values = _parse_distinct(distinct, order)
    if not clock:
        values = values.dt.date().set(distinct.str.contains(":", literal=True), None)
    return text.replace_strict(distinct, values, default=None, return_dtype=values.dtype)


def looks_like_durations(text: pl.Series) -> bool:
    """Whether pandas wrote these. People write "7 days" too, but as a category."""
    if not all(part.str.contains(_DURATION).all() for part in (text.head(1), text)):
        return False
    return bool(text.str.contains(r":|^1 days$").any())


def parse_durations(text: pl.Series) -> pl.Series:
    """Lengths of time as pandas writes them: "-1 days +23:00:00" is minus an hour."""
    parts = text.str.extract_groups(_DURATION).struct.unnest()
    clock = parse_clocks(parts["clock"].fill_null("00:00:00")).cast(pl.Int64) // 1_000
    days = parts["days"].cast(pl.Int64)
    return (days * _DAY_MICROSECONDS + clock).cast(pl.Duration("us"))


def parse_clocks(text: pl.Series) -> pl.Series:
    """Times of day with seconds; null for other text. 12:30 could be minutes, or a score."""
    return text.str.to_time("%H:%M:%S%.f", strict=False)
