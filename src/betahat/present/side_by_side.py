"""Several fits in one table, ready for a paper."""

from collections.abc import Callable, Mapping
from typing import Any

import polars as pl

from betahat.design.layout import INTERCEPT
from betahat.errors import OptionError, listing
from betahat.inference.result import Result
from betahat.inference.summaries import glance, tidy
from betahat.present import naming
from betahat.present.document import Document, Table
from betahat.present.numbers import STAR_RULE, digits_for, number, share, stars

_MEASURES: Mapping[str, tuple[str, Callable[[Any], str]]] = {
    "nobs": ("Observations", "{:,}".format),
    "r_squared": ("R²", lambda value: share(value, 3)),
    "adj_r_squared": ("Adjusted R²", lambda value: share(value, 3)),
    "pseudo_r_squared": ("Pseudo R²", lambda value: share(value, 3)),
    "penalty": ("Penalty", lambda value: number(value, 3)),
    "aic": ("AIC", lambda value: number(value, 5)),
}


def _errors_label(result: Result) -> str:
    if result.covariance is None:
        return "none"
    cluster = result.options.get("cluster")
    by = f" by {listing([cluster] if isinstance(cluster, str) else cluster)}" if cluster else ""
    return result.covariance.kind + by


def _descriptions(result: Result) -> dict[str, str]:
    return {
        "Response": naming.event(result) if result.binary else result.design.response.label,
        "Estimator": naming.estimator(result, short=True),
        "Standard errors": _errors_label(result),
    }


class SideBySide:
    """The numbers of a table of fits, which can become a document or a frame."""

    def __init__(self, named: Mapping[str, Result], digits: int) -> None:
        if not isinstance(digits, int) or not 1 <= digits <= 15:
            raise OptionError(f"digits={digits!r} must be a whole number from 1 to 15.")
        self.digits, self.names = digits, list(named)
        results = named.values()
        self.rows = [{row["term"]: row for row in tidy(each).to_dicts()} for each in results]
        self.measures = [glance(each) for each in results]
        self.descriptions = [*map(_descriptions, results)]
        self.tested = any(row["p_value"] is not None for own in self.rows for row in own.values())
        terms = dict.fromkeys(term for own in self.rows for term in own)
        self.terms = sorted(terms, key=lambda term: term == INTERCEPT)
        self.keys = [key for key in _MEASURES if any(key in own for own in self.measures)]

    def _cells(self, row: Mapping[str, Any] | None) -> tuple[str, str]:
        if row is None or row["estimate"] is None:
            return "" if row is None else "aliased", ""
        estimate, error = row["estimate"], row["std_error"]
        digits = max(self.digits, digits_for(estimate, error, 1) - 1)
        below = "" if error is None else f"({number(error, self.digits)})"
        return number(estimate, digits) + stars(row["p_value"]), below

    def document(self) -> Document:
        """Estimates over their standard errors, then what each column is."""
        body = []
        for term in self.terms:
            estimates, errors = zip(*(self._cells(own.get(term)) for own in self.rows), strict=True)
            body += [[term, *estimates], *[["", *errors]] * any(errors)]
        footer = [[key, *(own[key] for own in self.descriptions)] for key in self.descriptions[0]]
        for key in self.keys:
            label, write = _MEASURES[key]
            footer.append(
                [label, *(write(own[key]) if key in own else "" for own in self.measures)]
            )
        note = "Standard errors in parentheses." + f" {STAR_RULE}." * self.tested
        align = "l" + "c" * len(self.names)
        return Document([Table(["", *self.names], body + footer, align, [len(body)], [note])])

    def frame(self) -> pl.DataFrame:
        """For a spreadsheet: plain numbers at full precision, as (0.5) would be read as -0.5."""
        columns: dict[str, Any] = {"term": [*self.terms, *(_MEASURES[key][0] for key in self.keys)]}
        blank = [None] * len(self.keys)
        for name, rows, measures, about in zip(
            self.names, self.rows, self.measures, self.descriptions, strict=True
        ):
            found = [rows.get(term, {}) for term in self.terms]
            values = [row.get("estimate") for row in found] + [*map(measures.get, self.keys)]
            numbers = {
                f"{about['Estimator']} estimate, {about['Response']}": values,
                f"std. error, {about['Standard errors']}": [r.get("std_error") for r in found]
                + blank,
                "p-value": [row.get("p_value") for row in found] + blank,
            }
            for label, cells in numbers.items():
                columns[f"{name} {label}"] = pl.Series(cells, dtype=pl.Float64).fill_nan(None)
            columns[f"{name} stars"] = [stars(row.get("p_value")) or None for row in found] + blank
        return pl.DataFrame(columns)
