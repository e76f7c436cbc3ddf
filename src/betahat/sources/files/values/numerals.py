"""Numbers as people write them: 1,234.5 and 1.234,5, $12, 5%, (7), and markers for missing."""

import polars as pl

# A lone dash is not here, because accountants write it for zero.
MISSING_MARKERS = (
    *("na", "n/a", "n.a.", "#n/a", "#na", "<na>", "nan", "null", "none", "\\n", "?"),
    *(".", "..", "...", ":", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"),
)
_CURRENCY = r"(?:R|US|A|C|NZ|HK)?\p{Sc}"


def is_marker(text: pl.Series) -> pl.Series:
    """Where tidied text stands for a missing number."""
    return text.str.to_lowercase().is_in(MISSING_MARKERS)


def ornaments(text: pl.Series) -> pl.Series:
    """Each value's currency or percent sign, if it has one."""
    return text.str.extract(f"({_CURRENCY}|%)")


def unadorned(text: pl.Series) -> pl.Series:
    """Without currency and percent signs, and with any kind of minus as a leading hyphen."""
    return (
        text.str.normalize("NFKC")
        .str.replace_all("[\u2212\u2013]", "-")
        .str.replace(rf"\s*(?:{_CURRENCY}|%)\s*", "")
        .str.strip_chars()
        .str.replace(r"^\((.*\d)\)$|^(.*\d)-$", "-${1}${2}")
    )


def pointed(text: pl.Series, decimal: str) -> pl.Series:
    """With a point as the decimal mark. A point that was no such mark spoils its number."""
    if decimal == ".":
        return text
    return text.str.replace(".", "!", literal=True).str.replace(",", ".", literal=True)


def parse(text: pl.Series, decimal: str) -> pl.Series:
    """Unadorned text as numbers with this decimal mark; null where it is no such number."""
    mark, other = (r"\.", ",") if decimal == "." else (",", r"\.")
    group = f"[{other} '\u2019]"
    # Groups of two are the Indian system, as in 12,34,567.
    whole = rf"[1-9]\d{{0,2}}(?:{group}\d{{3}})+|[1-9]\d?(?:,\d\d)+,\d{{3}}"
    grouped = text.str.contains(rf"^[-+]?(?:{whole})(?:{mark}\d*)?$")
    digits = text.str.replace_all(group, "").zip_with(grouped.fill_null(False), text)
    return pointed(digits, decimal).cast(pl.Float64, strict=False)


def readings(text: pl.Series) -> tuple[pl.Series, pl.Series]:
    """The numbers that a decimal point gives, and those that a decimal comma gives."""
    bare = unadorned(text)
    return parse(bare, "."), parse(bare, ",")
