"""Dates and durations in Stata, SPSS and SAS, which store a number and a format to show it in."""

import re
from datetime import date
from typing import NamedTuple

import polars as pl

_DAY = 86_400


class Scale(NamedTuple):
    """What the numbers under a format stand for, and the seconds in one of their units."""

    dtype: pl.DataType
    seconds: float


_DATE, _DATETIME, _DURATION = pl.Date(), pl.Datetime("us"), pl.Duration("us")
# A clock format is also given to lengths of time, so its values must not wrap at 24 hours.
_STATA = {
    r"%-?t?d.*": Scale(_DATE, _DAY),
    r"%-?t[cC](?:[Hh][Hh]|MM|mm|SS|ss?|[aA]\.?[mM]|[_.:,+ ])+": Scale(_DURATION, 1e-3),
    r"%-?t[cC].*": Scale(_DATETIME, 1e-3),
}
_SPSS = {
    "[AEJS]?DATE|QYR|MOYR|WKYR": Scale(_DATE, 1),
    "DATETIME|YMDHMS": Scale(_DATETIME, 1),
    "[DM]?TIME": Scale(_DURATION, 1),
}
# Formats that show one part of a date, such as YEAR, are left out: users mean that part.
_SAS = {
    "DATE|(?:DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQR?)[BCDNPS]?|MONYY|YYMON|JULIAN|NLDATE|"
    "(?:WEEK|WORD)DAT[EX]|(?:IS|E|B)8601DA": Scale(_DATE, _DAY),
    "DATETIME|DATEAMPM|MDYAMPM|NLDATM|DT(?:DATE|MONYY|WKDATX)|(?:IS|E|B)8601D[NTXZ]": Scale(
        _DATETIME, 1
    ),
    "TIME|TIMEAMPM|TOD|HHMM|HOUR|MMSS|(?:IS|E|B)8601T[MXZ]": Scale(_DURATION, 1),
}
_FORMATS = {"dta": _STATA, "sav": _SPSS, "por": _SPSS, "sas7bdat": _SAS, "xport": _SAS}


def without_width(display: str) -> str:
    """The name of a SAS or SPSS format: TIME for TIME8.2."""
    return re.sub(r"\d*\.?\d*$", "", display).upper()


def scale_of(program: str, display: str | None) -> Scale | None:
    """What a column's format declares in a file of this kind; None for a plain number."""
    name = (display or "") if program == "dta" else without_width(display or "")
    return next((each for key, each in _FORMATS[program].items() if re.fullmatch(key, name)), None)


def as_times(values: pl.Series, program: str, scale: Scale) -> pl.Series:
    """Stored numbers as dates, times or durations."""
    origin = date(1582, 10, 14) if _FORMATS[program] is _SPSS else date(1960, 1, 1)
    offset = 0 if scale.dtype == _DURATION else (origin - date(1970, 1, 1)).days * _DAY
    # The origin comes off in the stored unit, in which the subtraction is exact.
    since_1970 = values.cast(pl.Float64) + round(offset / scale.seconds)
    if scale.dtype == _DATE:
        ticks = since_1970 // (_DAY / scale.seconds)
    else:
        ticks = (since_1970 * round(scale.seconds * 1e6)).round()
    return ticks.cast(pl.Int64).cast(scale.dtype)
