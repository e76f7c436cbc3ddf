"""Several fits in one table, ready for a paper."""

from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from typing import Any

import polars as pl

from betahat.errors import listing
from betahat.inference.margins.effects import effects
from betahat.inference.result import Result
from betahat.inference.summaries import glance, tidy
from betahat.models.options import cluster_names
from betahat.models.protocol import HasInstruments
from betahat.present.document.numbers import UNDEFINED, number, share, star_rule, stars
from betahat.present.document.parts import Table
from betahat.present.prose import naming
from betahat.present.tables.table_style import TableStyle
from betahat.present.tables.term_rows import labelled, term_rows

_MEASURES: Mapping[str, tuple[str, Callable[[Any], str]]] = {
    "nobs": ("Observations", "{:,}".format),
    "clusters": ("Clusters", "{:,}".format),
    "r_squared": ("R²", lambda value: share(value, 3)),
    "adj_r_squared": ("Adjusted R²", lambda value: share(value, 3)),
    "within_r_squared": ("Within R²", lambda value: share(value, 3)),
    "first_stage_f": ("First-stage F", lambda value: number(value, 4)),
    "pseudo_r_squared": ("Pseudo R²", lambda value: share(value, 3)),
    "penalty": ("Penalty", lambda value: number(value, 3)),
    "aic": ("AIC", lambda value: number(value, 5)),
}


def _clustering(result: Result) -> str:
    return listing(cluster_names(result.options.get("cluster")))


def _descriptions(result: Result) -> dict[str, str]:
    return {
        "Response": naming.outcome(result),
        "Estimator": naming.estimator(result, short=True),
        "Standard errors": result.covariance.kind if result.covariance else "none",
    }


def _absorbed(results: Sequence[Result]) -> dict[str, list[bool]]:
    """For each factor, which of the fits absorb it."""
    names = [[*map(":".join, each.design.specification.terms.absorbed)] for each in results]
    return {f"{name} effects": [name in own for own in names] for each in names for name in each}


def _instrument_rows(results: Sequence[Result]) -> list[list[str]]:
    estimates = [each.estimate for each in results]
    stages = [each.first_stage if isinstance(each, HasInstruments) else None for each in estimates]
    if not any(stages):
        return []
    rows = [
        ["Instrumented", *(listing(own.endogenous) if own else "" for own in stages)],
        ["Instruments", *(listing(own.instruments) if own else "" for own in stages)],
    ]
    return [[cell.replace("`", "") for cell in row] for row in rows]


def _estimates(result: Result, style: TableStyle) -> dict[str, dict[str, Any]]:
    if style.show == "effects":
        found = effects(result, style.level, None, None)
    else:
        found = tidy(result, style.level, exponentiate=style.exponentiate)
    return {row["term"]: row for row in found.to_dicts()}


class SideBySide:
    """The numbers of a table of fits, which can become a document or a frame."""

    def __init__(self, named: Mapping[str, Result], style: TableStyle) -> None:
        self.style, self.names = style, list(named)
        results = named.values()
        self.own_rows = style.own_rows(len(named))
        self.rows = [_estimates(each, style) for each in results]
        self.measures = [glance(each) for each in results]
        self.descriptions = [*map(_descriptions, results)]
        self.absorbed, self.instruments = _absorbed([*results]), _instrument_rows([*results])
        self.clusters = [*map(_clustering, results)]
        self.tested = any(row["p_value"] is not None for own in self.rows for row in own.values())
        terms = term_rows(chain(*self.rows), (each.design for each in results))
        self.labels = labelled(terms, style.keep, style.drop, style.order, style.rename)
        self.keys = [key for key in _MEASURES if any(key in own for own in self.measures)]

    def _stars(self, row: Mapping[str, Any]) -> str:
        return stars(row.get("p_value"), self.style.stars)

    def _cells(self, row: Mapping[str, Any] | None, has_errors: bool) -> tuple[str, str]:
        if row is None or row["estimate"] is None:
            return "" if row is None else "aliased", ""
        beneath = self.style.beneath(row) if has_errors else ""
        return self.style.estimate(row) + self._stars(row), beneath

    def _notes(self, responses: set[str], undefined: bool) -> str:
        notes = [f"Response: {next(iter(responses))}."] if len(responses) == 1 else []
        notes.append(self.style.legend + ("; NA where undefined." if undefined else "."))
        for cluster in filter(None, dict.fromkeys(self.clusters)):
            names = [
                name for name, own in zip(self.names, self.clusters, strict=True) if own == cluster
            ]
            notes.append(f"Clustered by {cluster} in {listing(names)}.")
        if self.tested and self.style.stars:
            notes.append(f"{star_rule(self.style.stars)}.")
        return " ".join(notes).replace("`", "")

    def table(self) -> Table:
        """Estimates over their standard errors, then what each column is."""
        body, has_errors = [], [own["Standard errors"] != "none" for own in self.descriptions]
        for term, label in self.labels.items():
            cells = map(self._cells, (own.get(term) for own in self.rows), has_errors)
            estimates, errors = zip(*cells, strict=True)
            body.append([label, *estimates])
            if any(errors):
                body.append(["", *errors])
        responses = {own["Response"] for own in self.descriptions}
        footer = self.own_rows + [
            [label, *("Yes" if each else "No" for each in own)]
            for label, own in self.absorbed.items()
        ]
        footer += self.instruments + [
            [key, *(own[key].replace("`", "") for own in self.descriptions)]
            for key in self.descriptions[0]
            if key != "Response" or len(responses) > 1
        ]
        for key in self.keys:
            label, write = _MEASURES[key]
            footer.append(
                [label, *(write(own[key]) if key in own else "" for own in self.measures)]
            )
        blanks = {f"({UNDEFINED})", f"[{UNDEFINED}, {UNDEFINED}]"}
        note = self._notes(responses, not blanks.isdisjoint(chain(*body)))
        align = "l" + "c" * len(self.names)
        return Table(["", *self.names], body + footer, align, [len(body)], [note])

    def _exact(self, term: str) -> str:
        """The user's label, or else the name as `coef` has it."""
        label = self.labels[term]
        return term if label == term.replace("`", "") else label

    def frame(self) -> pl.DataFrame:
        """For a spreadsheet: plain numbers at full precision, as (0.5) would be read as -0.5."""
        labels = [*self.absorbed, *(_MEASURES[key][0] for key in self.keys)]
        columns: dict[str, Any] = {"term": [*(self._exact(term) for term in self.labels), *labels]}
        blank = [None] * len(labels)
        for at, (name, rows, measures, about) in enumerate(
            zip(self.names, self.rows, self.measures, self.descriptions, strict=True)
        ):
            found = [rows.get(term, {}) for term in self.labels]
            values = [row.get("estimate") for row in found]
            values += [float(own[at]) for own in self.absorbed.values()]
            values += map(measures.get, self.keys)
            numbers = {
                f"{about['Estimator']} estimate, {about['Response']}": values,
                f"std. error, {about['Standard errors']}": [r.get("std_error") for r in found]
                + blank,
                "p-value": [row.get("p_value") for row in found] + blank,
            }
            if self.style.show == "interval":
                for label, key in (("lower limit", "conf_low"), ("upper limit", "conf_high")):
                    numbers[label] = [row.get(key) for row in found] + blank
            for label, cells in numbers.items():
                columns[f"{name} {label}"] = pl.Series(cells, dtype=pl.Float64).fill_nan(None)
            columns[f"{name} stars"] = [self._stars(row) or None for row in found] + blank
        return pl.DataFrame(columns)
