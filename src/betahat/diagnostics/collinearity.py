"""Generalised variance inflation factors (Fox and Monette, 1992), as car's `vif` gives them."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from betahat.diagnostics.findings import Finding, Verdict
from betahat.formula.terms import Term, term_label
from betahat.inference.result import Result
from betahat.linalg.arrays import Floats, Indices
from betahat.linalg.elimination import upper_root
from betahat.models.protocol import HasBread, HasInstruments

WARN_FROM, FAIL_FROM = 5.0, 10.0
_NONE: Indices = np.empty(0, dtype=np.intp)


def _log_volume(rows: Floats) -> float:
    """The log determinant of RR', without forming that product."""
    if not len(rows):
        return 0.0
    with np.errstate(divide="ignore"):
        if len(rows) == 1:
            return float(2 * np.log(np.hypot.reduce(rows[0], initial=0.0)))
        return float(2 * np.log(np.abs(np.diagonal(np.linalg.qr(rows.T, mode="r")))).sum())


def _without_constant(result: Result, root: Floats) -> tuple[Floats, Indices]:
    """The root of the covariance of the other coefficients, given a constant; and their places.

    A factor with a column for every level holds the constant as well as an intercept does.
    """
    everything = np.arange(len(root))
    for piece in result.design.layout.pieces:
        if not piece.monomial and all(full for _, full in piece.codings):
            own = np.flatnonzero(np.isin(result.equation.kept, piece.columns))
            if len(own):
                root = root.copy()
                root[own[1:]] -= root[own[0]]
                others = np.delete(everything, own[0])
                if own[0] == 0 and len(own) == 1:
                    return root[1:, 1:], others
                return np.asarray(np.linalg.qr(root[others].T, mode="r")).T, others
    return root, everything


def _inverse_products(result: Result) -> Floats:
    """Of the terms themselves. What weak instruments add to a variance has its own check."""
    if not isinstance(result.estimate, HasInstruments):
        return result.estimate.require(HasBread, "A VIF").bread
    gram = result.rows("A VIF").reduce(lambda rows: rows.x.gram(rows.weights))
    return np.linalg.inv(gram).astype(np.float64)


@dataclass(frozen=True, eq=False)
class _Overlaps:
    """A root of the coefficients' covariance, its inverse, and each term's columns."""

    root: Floats
    inverse: Floats
    places: dict[Term, Indices]

    @staticmethod
    def of(result: Result) -> "_Overlaps":
        equation = result.equation
        in_basis = upper_root(_inverse_products(result))
        root, kept = _without_constant(result, equation.term_rows @ in_basis)
        place = np.full(equation.rank, -1)
        place[kept] = np.arange(len(kept))
        places = {
            term: own[own >= 0]
            for term, columns in result.design.layout.term_columns.items()
            if ((own := place[equation.positions(columns)]) >= 0).any()
        }
        return _Overlaps(root, np.linalg.inv(root).astype(np.float64), places)

    def inflation(self, own: Indices, given: Indices = _NONE, without: Indices = _NONE) -> float:
        """The GVIF of some columns, less the columns `given`, in the model `without` some."""
        variance = _log_volume(self.root[np.append(without, own)]) - _log_volume(self.root[without])
        spread = _log_volume(self.inverse[:, np.append(given, own)].T)
        with np.errstate(over="ignore", invalid="ignore"):
            return float(np.exp(variance + spread - _log_volume(self.inverse[:, given].T)))

    def by_variables(self) -> dict[Term, float]:
        """For each term, the inflation per column that no coding or centring changes.

        Terms of the same variables, such as x and its square, count as one. Each is taken beyond
        the terms that it contains, in the model without those that contain it.
        """
        groups: dict[frozenset[str], list[Term]] = {}
        for term in self.places:
            groups.setdefault(frozenset(n for each in term for n in each.columns), []).append(term)
        columns = {
            key: np.concatenate([self.places[t] for t in own]) for key, own in groups.items()
        }
        joint = [key for key in groups if len(key) > 1]
        found: dict[Term, float] = {}
        for key, own in columns.items():
            within = [columns[other] for other in (groups if len(key) > 1 else ()) if other < key]
            around = [columns[other] for other in joint if other > key]
            value = self.inflation(own, *(np.concatenate([_NONE, *of]) for of in (within, around)))
            found |= dict.fromkeys(groups[key], value ** (1 / len(own)))
        return {term: found[term] for term in self.places}


def vif_table(result: Result) -> pl.DataFrame:
    """For each term: its GVIF, that per column, and the part of that which coding cannot change.

    A high value is structural when it comes from terms of the same variable, such as x and its
    square, or from an interaction. Predictions and joint tests are then unharmed.
    """
    overlaps = _Overlaps.of(result)
    sizes = np.array([len(own) for own in overlaps.places.values()], dtype=np.int64)
    values = np.array([overlaps.inflation(own) for own in overlaps.places.values()])
    each, essential = values ** (1 / sizes), np.array([*overlaps.by_variables().values()])
    return pl.DataFrame(
        {
            "term": pl.Series([*map(term_label, overlaps.places)], dtype=pl.String),
            "gvif": values,
            "df": sizes,
            "vif_per_column": each,
            "structural": (each >= WARN_FROM) & (essential < WARN_FROM),
            "essential_vif": essential,
        }
    )


def collinearity(result: Result) -> Finding:
    """The largest inflation per column. The verdict and the size go by the essential inflation."""
    table = vif_table(result)
    if table.height < 2:
        return Finding("collinearity", "vif", "pass", 1.0, size=1.0)
    rows = sorted(table.rows(named=True), key=lambda row: -row["essential_vif"])
    size, largest = rows[0]["essential_vif"], max(row["vif_per_column"] for row in rows)
    verdict: Verdict = "fail" if size >= FAIL_FROM else "warning" if size >= WARN_FROM else "pass"
    details = {
        "terms": {r["term"]: r["essential_vif"] for r in rows if r["essential_vif"] >= WARN_FROM},
        "structural": [row["term"] for row in rows if row["structural"]],
    }
    return Finding("collinearity", "vif", verdict, largest, size=size, details=details)
