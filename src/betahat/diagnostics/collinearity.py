"""Generalised variance inflation factors (Fox and Monette, 1992), as car's `vif` gives them."""

import numpy as np
import polars as pl

from betahat.diagnostics.findings import Finding, Verdict
from betahat.formula.terms import Term, term_label
from betahat.inference.result import Result
from betahat.linalg.arrays import Floats, Indices
from betahat.linalg.elimination import upper_root
from betahat.models.protocol import (
    HasBread,
)

WARN_FROM, FAIL_FROM = 5.0, 10.0


def _log_volume(rows: Floats) -> float:
    """The log determinant of RR', without forming that product."""
    if not len(rows):
        return 0.0
    with np.errstate(divide="ignore"):
        return float(2 * np.log(np.abs(np.diagonal(np.linalg.qr(rows.T, mode="r")))).sum())


def _inflation(root: Floats, inverse: Floats, columns: Indices) -> float:
    """det(V) det(V^-1) on some columns, where V = root root' and `inverse` inverts the root."""
    with np.errstate(over="ignore"):
        return float(np.exp(_log_volume(root[columns]) + _log_volume(inverse[:, columns].T)))


def vif_table(result: Result) -> pl.DataFrame:
    """For each term: its GVIF, that per column, and whether a high value is only structural.

    It is structural when it comes from terms of the same variable, such as x and its square, or
    from an interaction with variables that are not centred. Predictions and joint tests are then
    unharmed.
    """
    equation, layout, first = result.equation, result.design.layout, int(result.design.intercept)
    in_basis = upper_root(result.estimate.require(HasBread, "A VIF").bread)
    root = (equation.term_rows @ in_basis)[first:, first:]
    inverse = np.linalg.inv(root).astype(np.float64)
    places = {
        term: own - first
        for term, columns in layout.term_columns.items()
        if term and len(own := equation.positions(columns))
    }
    variables = {term: {name for each in term for name in each.columns} for term in places}

    def is_structural(term: Term) -> bool:
        kin = np.concatenate(
            [own for other, own in places.items() if variables[other] & variables[term]]
        )
        if len(kin) == len(places[term]):
            return False
        return bool(_inflation(root, inverse, kin) ** (1 / len(kin)) < WARN_FROM)

    sizes = np.array([len(own) for own in places.values()], dtype=np.int64)
    values = np.array([_inflation(root, inverse, own) for own in places.values()])
    each = values ** (1 / sizes)
    structural = [
        own >= WARN_FROM and is_structural(t) for t, own in zip(places, each, strict=True)
    ]
    return pl.DataFrame(
        {
            "term": pl.Series([*map(term_label, places)], dtype=pl.String),
            "gvif": values,
            "df": sizes,
            "vif_per_column": each,
            "structural": pl.Series([*map(bool, structural)], dtype=pl.Boolean),
        }
    )


def collinearity(result: Result) -> Finding:
    """The largest inflation per column, judged without the terms where it is structural."""
    table = vif_table(result)
    if table.height < 2:
        return Finding("collinearity", "vif", "pass", 1.0, details={"alone": True})
    rows = sorted(table.rows(named=True), key=lambda row: -row["vif_per_column"])
    high = [row for row in rows if row["vif_per_column"] >= WARN_FROM]
    real = {row["term"]: row["vif_per_column"] for row in high if not row["structural"]}
    verdict: Verdict = (
        "pass" if not real else "fail" if max(real.values()) >= FAIL_FROM else "warning"
    )
    details = {"terms": real, "structural": [row["term"] for row in high if row["structural"]]}
    return Finding("collinearity", "vif", verdict, rows[0]["vif_per_column"], details=details)
