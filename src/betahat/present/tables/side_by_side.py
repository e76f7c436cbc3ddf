"""Several fits in one table, ready for a paper."""

from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from typing import Any

import polars as pl

from betahat.design.matrix.layout import INTERCEPT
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
from betahat.present.tables.term_rows import chosen, new_names, term_rows
from betahat.present.tables.variable_names import bare, in_words, stored_labels

_MEASURES: Mapping[str, tuple[str, Callable[[Any], str]]] = {
    "nobs": ("Observations", "{:,}".format),
    "clusters": ("Clusters", lambda counts: listing(f"{each:,}" for each in counts)),
    "r_squared": ("R²", lambda value: share(value, 3)),
    "adj_r_squared": ("Adjusted R²", lambda value: share(value, 3)),
    "within_r_squared": ("Within R²", lambda value: share(value, 3)),
    "first_stage_f": ("First-stage F", lambda value: number(value, 4)),
    "pseudo_r_squared": ("Pseudo R²", lambda value: share(value, 3)),
    "penalty": ("Penalty", lambda value: number(value, 3)),
    "aic": ("AIC", lambda value: number(value, 5)),
}


_DESCRIPTIONS = ("Response", "Estimator", "Standard errors", "Instrumented", "Instruments")
_FOOTER = (*_DESCRIPTIONS, *(label for label, _ in _MEASURES.values()))
"""The rows below the estimates that `drop` and `rename` can name."""
Names = Mapping[str, str]


def _clustering(result: Result, names: Names) -> str:
    return listing(names.get(name, name) for name in cluster_names(result.options.get("cluster")))


def _response(result: Result, names: Names) -> str:
    response, outcome = result.design.response, naming.outcome(result)
    if not names or not outcome.startswith(response.label):
        return bare(outcome)
    return in_words(response, names) + outcome.removeprefix(response.label)


def _columns(result: Result) -> list[str]:
    """All that a fit names, whether or not it has a coefficient."""
    specification = result.design.specification
    labels = (each.label for each in (result.design.response, *specification.terms.variables))
    return [*specification.kinds, *labels, *cluster_names(result.options.get("cluster"))]


def _descriptions(result: Result, names: Names) -> dict[str, str]:
    return {
        "Response": _response(result, names),
        "Estimator": naming.estimator(result, short=True),
        "Standard errors": result.covariance.kind if result.covariance else "none",
    }


def _absorbed(results: Sequence[Result], names: Names) -> dict[str, list[bool]]:
    """For each factor, which of the fits absorb it."""
    absorbed = [each.design.specification.terms.absorbed for each in results]
    joiner = " × " if names else ":"  # noqa: RUF001
    labels = {
        factor: joiner.join(names.get(name, name) for name in factor) for factor in chain(*absorbed)
    }
    return {
        f"{label} effects": [factor in own for own in absorbed] for factor, label in labels.items()
    }


def _instrument_rows(results: Sequence[Result], names: Names) -> list[list[str]]:
    estimates = [each.estimate for each in results]
    stages = [each.first_stage if isinstance(each, HasInstruments) else None for each in estimates]
    if not any(stages):
        return []

    def listed(columns: Sequence[str]) -> str:
        return listing(names.get(bare(name), bare(name)) for name in columns)

    return [
        ["Instrumented", *(listed(own.endogenous) if own else "" for own in stages)],
        ["Instruments", *(listed(own.instruments) if own else "" for own in stages)],
    ]


def _measures(result: Result) -> dict[str, Any]:
    """`glance`, but with the number of clusters each way rather than the least."""
    measures = glance(result)
    if "clusters" not in measures:
        return measures
    return measures | {"clusters": result.test_covariance.cluster_counts or [measures["clusters"]]}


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
        # The fits are not kept, since they hold the rows and a table can be pickled.
        results = [*named.values()]
        self.own_rows = style.own_rows(len(named))
        self.rows = [_estimates(each, style) for each in results]
        self.measures = [*map(_measures, results)]
        self.tested = any(row["p_value"] is not None for own in self.rows for row in own.values())
        designs = [each.design for each in results]
        terms = term_rows(chain(*self.rows), designs)
        drop = [style.drop] if isinstance(style.drop, str) else style.drop
        self.dropped = {name for name in drop if name in _FOOTER} - {row.name for row in terms}
        drop = [name for name in drop if name not in self.dropped]
        shown = chosen(terms, style.keep, drop, style.order)
        self.renamed = new_names(style.rename, terms, chain(_FOOTER, *map(_columns, results)))
        stored = stored_labels(designs) if style.labels else {}
        names = ({INTERCEPT: "Constant"} | stored if stored else {}) | self.renamed
        # Programs read the frame, so its rows keep the names in `coef` unless the user gave others.
        self.terms = {
            row.name: row.label(self.renamed) if row.names & self.renamed.keys() else row.name
            for row in shown
        }
        self.labels = {
            row.name: row.label(names) if stored else bare(self.terms[row.name]) for row in shown
        }
        self.descriptions = [_descriptions(each, names) for each in results]
        self.absorbed = _absorbed(results, names)
        self.plain_absorbed = _absorbed(results, {})
        self.plain_descriptions = [_descriptions(each, {}) for each in results]
        self.instruments = _instrument_rows(results, names)
        self.clusters = [_clustering(each, names) for each in results]
        self.keys = [key for key in _MEASURES if any(key in own for own in self.measures)]

    def _stars(self, row: Mapping[str, Any]) -> str:
        return stars(row.get("p_value"), self.style.stars)

    def _cells(self, row: Mapping[str, Any] | None, has_errors: bool) -> tuple[str, str]:
        if row is None or row["estimate"] is None:
            return "" if row is None else "aliased", ""
        beneath = self.style.beneath(row) if has_errors else ""
        return self.style.estimate(row) + self._stars(row), beneath

    def _notes(self, responses: set[str], undefined: bool) -> str:
        notes = []
        if len(responses) == 1 and "Response" not in self.dropped:
            notes.append(f"{self.renamed.get('Response', 'Response')}: {next(iter(responses))}.")
        notes.append(self.style.legend + ("; NA where undefined." if undefined else "."))
        for cluster in filter(None, dict.fromkeys(self.clusters)):
            names = [
                name for name, own in zip(self.names, self.clusters, strict=True) if own == cluster
            ]
            where = f" in {listing(names)}" if len(names) < len(self.names) else ""
            notes.append(f"Clustered by {cluster}{where}.")
        if self.tested and self.style.stars:
            notes.append(f"{star_rule(self.style.stars)}.")
        return " ".join(filter(None, [self.style.note, *notes]))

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
        about = self.instruments + [
            [key, *(own[key] for own in self.descriptions)]
            for key in self.descriptions[0]
            if key != "Response"
        ]
        for key in self.keys:
            label, write = _MEASURES[key]
            if key.endswith("r_squared") and self.style.decimals is not None:
                write = f"{{:z.{max(self.style.decimals, 2)}f}}".format
            elif key == "aic" and self.style.decimals is not None:
                write = "{:z.1f}".format
            about.append(
                [
                    label,
                    *(
                        "" if key not in own else UNDEFINED if own[key] is None else write(own[key])
                        for own in self.measures
                    ),
                ]
            )
        footer += [
            [self.renamed.get(label, label), *cells]
            for label, *cells in about
            if label not in self.dropped
        ]
        # A reader must know what each column explains before its numbers.
        head = []
        if len(responses) > 1 and "Response" not in self.dropped:
            label = self.renamed.get("Response", "Response")
            head.append([label, *(own["Response"] for own in self.descriptions)])
        rules = [1, 1 + len(body)] if head else [len(body)]
        blanks = {f"({UNDEFINED})", f"[{UNDEFINED}, {UNDEFINED}]"}
        note = self._notes(responses, not blanks.isdisjoint(chain(*body)))
        align = "l" + "c" * len(self.names)
        return Table(["", *self.names], head + body + footer, align, rules, [note])

    def frame(self) -> pl.DataFrame:
        """For a spreadsheet: plain numbers at full precision, as (0.5) would be read as -0.5."""
        absorbed, descriptions = self.plain_absorbed, self.plain_descriptions
        names = {key: _MEASURES[key][0] for key in self.keys}
        counts = [own.get("clusters", []) for own in self.measures]
        if any(len(own) > 1 for own in counts):
            names["second_way"] = "Clusters, second way"
        labels = [*absorbed, *names.values()]
        columns: dict[str, Any] = {"term": [*self.terms.values(), *labels]}
        blank = [None] * len(labels)
        for at, (name, rows, measures, about) in enumerate(
            zip(self.names, self.rows, self.measures, descriptions, strict=True)
        ):
            found = [rows.get(term, {}) for term in self.labels]
            values = [row.get("estimate") for row in found]
            values += [float(own[at]) for own in absorbed.values()]
            ways = dict(zip(("clusters", "second_way"), counts[at], strict=False))
            values += map((measures | ways).get, names)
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
