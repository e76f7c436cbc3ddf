"""Convert a model of format version 1, which named classes and did not store its shifts."""

from itertools import product
from typing import Any

import numpy as np

from betahat.design.matrix.layout import Layout
from betahat.models.protocol import Saved
from betahat.storage.designs import laid_out, variable_names

_ARRAY_TYPES = {"f": np.float64, "i": np.intp, "b": np.bool_}


def _array(old: Any) -> Any:
    if old is None:
        return None
    return np.array(old["values"], dtype=_ARRAY_TYPES[old["type"]]).reshape(old["shape"])


def _number(old: Any) -> float:
    """NaN and infinity were text."""
    return old if type(old) is int else float(old)


def _arrays(old: Saved, *keys: str) -> dict[str, Any]:
    return {key: _array(old[key]) for key in keys}


def _numbers(old: Saved, *keys: str) -> dict[str, Any]:
    return {key: _number(old[key]) for key in keys}


def _shifted(layout: Layout, shift_response: bool) -> list[list[int]]:
    """Version 1's rule, frozen here whatever becomes of the planner.

    In turn, each variable of a column was shifted if every column that the expansion would then
    involve came earlier. The response was shifted if there was an intercept.
    """
    earlier: set[Any] = set()
    by_column: list[list[int]] = [[]] * len(layout.names)
    for piece in layout.pieces:
        shifted: list[int] = []
        for candidate, _ in piece.monomial:
            choices = [
                [
                    (atom, k)
                    for k in (range(power + 1) if atom in (*shifted, candidate) else [power])
                ]
                for atom, power in piece.monomial
            ]
            lower = {tuple(pair for pair in each if pair[1]) for each in product(*choices)}
            if all((each, piece.codings) in earlier for each in lower - {piece.monomial}):
                shifted.append(candidate)
        for column in piece.columns:
            by_column[column] = shifted
        earlier.add((piece.monomial, piece.codings))
    return [*by_column, [len(layout.atoms)] if shift_response and ((), ()) in earlier else []]


def _design(old: Saved) -> Saved:
    is_binary = old["event"] is not None
    design = {key: old[key] for key in ("formula", "dot", "kinds", "levels", "event")}
    design["response_coding"] = "event" if is_binary else "shifted"
    layout = laid_out(design)[2]
    return design | {
        "constants": {call: [*map(_number, own)] for call, own in old["constants"].items()},
        "columns": list(layout.names),
        "variables": variable_names(layout),
        "centres": _array(old["centres"]),
        "shifted": _shifted(layout, not is_binary),
    }


def _equation(old: Saved) -> Saved:
    name, link = (
        ("gaussian", "identity") if old["design"]["event"] is None else ("binomial", "logit")
    )
    return {
        "design": _design(old["design"]),
        "family": {"name": name, "link": link, "parameters": {}},
        "basis": _arrays(old["basis"], "columns", "mix"),
        **_arrays(old, "kept", "estimates", "aliases", "coef", "to_terms"),
    }


def _rows(old: Saved) -> Saved:
    return {
        **{key: old[key] for key in ("total", "used", "nobs", "missing", "zero_weight")},
        "set_aside": {},
        "log_weights": _number(old["log_weights"]),
        "ranges": {name: [*map(_number, ends)] for name, ends in old["ranges"].items()},
    }


def _prior(old: Saved) -> Saved:
    own = {"stated": old["stated"], "centred": old["centred"]}
    return own | _arrays(old, "means", "sds") | _numbers(old, "sigma", "sigma_df")


def _estimate(old: Saved) -> tuple[str, Saved]:
    if old["type"] == "PenalisedEstimate":
        numbers = _numbers(old, "deviance", "null_deviance", "penalty", "l1_ratio")
        return "penalised", numbers | {"standardize": old["standardize"]}
    bread = _arrays(old, "bread", "unscaled_variances")
    if old["type"] == "LinearEstimate":
        own = {"deviance": _number(old["rss"]), "sequential_roots": _array(old["effects"])}
        return "least squares", bread | own
    if old["type"] == "LogitEstimate":
        return "maximum likelihood", {
            **bread,
            **_numbers(old, "deviance", "null_deviance"),
            "penalised_deviance": _number(old["objective"]),
            "penalised_null_deviance": _number(old["null_objective"]),
            "mean_products": _array(old["spread"]),
            "saturated_log_lik": 0.0,
            "firth": old["firth"],
        }
    return "conjugate posterior", {
        **bread,
        **_numbers(old, "deviance", "total_ss", "log_marginal_likelihood"),
        "variance": _number(old["dispersion"]),
        "df_posterior": _number(old["test_df"]),
        "prior_conflicts": _array(old["surprises"]),
        "prior": old["prior"] and _prior(old["prior"]),
    }


def _moments(old: Saved) -> Saved:
    """They were saved whatever they revealed. Their obliqueness is known only without weights."""
    is_weighted = old["coupling"]["shape"] != old["whiten"]["shape"]
    own = {"obliqueness": np.inf if is_weighted else 1.0, "vetted": False}
    return own | _arrays(old, "whiten", "coupling", "own", "shared")


def _covariance(old: Saved | None) -> Saved | None:
    if old is None or old["kind"] in ("classical", "posterior"):
        return None
    clusters = old["clusters"]
    return {
        "kind": old["kind"],
        "description": old["description"],
        "df": _number(old["df"]),
        "clusters": clusters and _moments(clusters),
        "rounding": None,
        "wishart": False,
        **_arrays(old, "matrix", "term_errors", "term_df", "unknowable"),
    }


def _validation(old: Saved) -> Saved:
    plain = {key: old[key] for key in ("parameter", "folds", "rule")}
    return plain | _arrays(old, "candidates", "errors", "standard_errors")


def _degree(old: Saved) -> int:
    """The degree was not stored. It was the option, or what the rule picked from the curve."""
    if "degree" in old["options"]:
        return int(old["options"]["degree"])
    curve = _validation(old["validation"])
    errors, best = curve["errors"], int(curve["errors"].argmin())
    bound = errors[best] + curve["standard_errors"][best] + 1e-13 * errors[0]
    return 1 + (best if curve["rule"] == "min" else int((errors <= bound).argmax()))


def _groups(old: Saved) -> Saved:
    """A group with an aliased column had no fit, so in a fit an unusable column is absent."""
    estimate = old["estimate"]
    arrays = _arrays(estimate, "nobs", "usable", "coef", "root", "rss", "log_weights")
    return {
        "function": "ols",
        "formula": estimate["design"]["formula"],
        "groups": estimate["groups"],
        "sizes": arrays["nobs"].astype(np.intp),
        "reasons": estimate["reasons"],
        "stacked": {
            **arrays,
            "design": _design(estimate["design"]),
            "absent": ~arrays["usable"],
            "reference": np.zeros_like(arrays["usable"]),
            "dependences": np.zeros(arrays["root"].shape),
            "sequential_roots": _array(estimate["effects"]),
            "vcov": old["kind"],
            "meat": _array(old["meat"]),
            "exact": None,
            "ranges": None,
            "smearing": None,
            "measures": [],
        },
        "alone": [],
    }


def upgraded(old: Saved) -> Saved:
    """The same model in version 2."""
    shared = {key: old[key] for key in ("options", "notes", "warnings")}
    shared["rows"] = _rows(old["estimate"]["tally"])
    if old["type"] == "GroupedResult":
        return {**shared, **_groups(old)}
    method, estimate = _estimate(old["estimate"])
    return shared | {
        "function": old["model"],
        "equation": _equation(old["estimate"]["equation"]),
        "method": method,
        "estimate": estimate,
        "covariance": _covariance(old["covariance"]),
        "variance_model": old["variance_model"] and _equation(old["variance_model"]),
        "cross_validation": old["validation"] and _validation(old["validation"]),
        "settings": {"degree": _degree(old)} if old["model"] == "polynomial" else {},
        # Likelihood ratios took rows to be independent, and a saved model keeps its answers.
        "measures": {"design effect": 1.0}
        | {name: _number(value) for name, value in old["remembered"].items()},
    }
