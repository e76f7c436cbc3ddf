"""The saved form of one fit for each group, less what would give a small group's rows away."""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from betahat.design.frame import Tally
from betahat.design.variables.factors import Factor
from betahat.formula.syntax import column
from betahat.inference.groupwise.result import GroupedResult
from betahat.inference.groupwise.stack import RowMeasures, Stack
from betahat.inference.result import Result
from betahat.linalg.arrays import Mask
from betahat.models.linear.grouped import GroupedEstimate
from betahat.models.protocol import Saved
from betahat.models.registry import MODELS
from betahat.storage.designs import restored_design, saved_design
from betahat.storage.schema import restored_result, restored_tally, saved_result, saved_tally

# The means and cross-products of two rows are those rows.
FEWEST_ROWS = 3
# With the least and greatest values as well, so are those of five.
_FEWEST_ROWS_FOR_RANGES = 6
_WITHHELD = "not saved, because the fit of so few rows would give them away"


def withheld(result: GroupedResult) -> Mask:
    """The groups whose fits a file leaves out."""
    return result.is_fitted & (result.sizes < FEWEST_ROWS)


def _saved_stack(result: GroupedResult) -> Saved | None:
    if result.stack is None:
        return None
    measures, stack = result.stack.measures, result.stack.without(result.sizes < FEWEST_ROWS)
    estimate, is_small = stack.estimate, result.sizes < _FEWEST_ROWS_FOR_RANGES
    is_blank, smearing = np.isnan(estimate.rss), measures.smearing
    return {
        "design": saved_design(estimate.design),
        "nobs": estimate.nobs,
        "usable": estimate.usable,
        "absent": estimate.absent,
        "reference": estimate.reference,
        "coef": estimate.coef,
        "root": estimate.root,
        "dependences": estimate.dependences,
        "sequential_roots": estimate.sequential_roots,
        "rss": estimate.rss,
        "log_weights": estimate.log_weights,
        "vcov": stack.kind,
        "meat": stack.meat,
        "exact": stack.exact,
        "ranges": {
            name: np.where(is_small, np.reshape(result.tally.ranges[name], (2, 1)), ends)
            for name, ends in measures.ranges.items()
        },
        "smearing": None if smearing is None else np.where(is_blank, np.nan, smearing),
        "measures": [
            {"group": group, "measures": own}
            for group, own in stack.remembered.items()
            if not is_blank[group]
        ],
    }


def _saved_alone(result: Result, shared: Tally) -> Saved:
    tally = result.estimate.tally
    if tally.used >= _FEWEST_ROWS_FOR_RANGES:
        return saved_result(result)
    ranges = {name: shared.ranges.get(name, (-np.inf, np.inf)) for name in tally.ranges}
    return {**saved_result(result), "rows": saved_tally(replace(tally, ranges=ranges))}


def saved_groups(result: GroupedResult) -> Saved:
    """Arrays have the groups on their last axis."""
    reasons = list(result.reasons)
    # An error's text may quote a value.
    is_hidden = withheld(result) if result.stack else result.sizes < FEWEST_ROWS
    for group in np.flatnonzero(is_hidden):
        reasons[group] = _WITHHELD
    return {
        "function": result.model.name,
        "options": result.options,
        "formula": result.formula,
        "rows": saved_tally(result.tally),
        "groups": {
            "column": result.groups.variable.label,
            "levels": result.groups.values,
            "value_codes": result.groups.value_codes,
        },
        "sizes": result.sizes,
        "reasons": reasons,
        "stacked": _saved_stack(result),
        "alone": [
            {"group": group, "fit": _saved_alone(own, result.tally)}
            for group, own in result.alone.items()
            if not is_hidden[group]
        ],
        "notes": result.notes,
        "warnings": result.warnings,
    } | _saved_keys(result.keys)


def _saved_keys(keys: pl.DataFrame | None) -> dict[str, Any]:
    return {} if keys is None else {"combined": [[each.name, each.to_list()] for each in keys]}


def _restored_stack(saved: Saved, groups: Factor, tally: Tally) -> Stack:
    stacked = saved["stacked"]
    estimate = GroupedEstimate(
        design=restored_design(stacked["design"]),
        groups=groups,
        tally=tally,
        nobs=stacked["nobs"],
        used=saved["sizes"],
        usable=stacked["usable"],
        absent=stacked["absent"],
        reference=stacked["reference"],
        coef=stacked["coef"],
        root=stacked["root"],
        dependences=stacked["dependences"],
        sequential_roots=stacked["sequential_roots"],
        rss=stacked["rss"],
        log_weights=stacked["log_weights"],
    )
    ranges = stacked["ranges"]
    measures = None if ranges is None else RowMeasures(ranges, stacked["smearing"])
    remembered = {each["group"]: each["measures"] for each in stacked["measures"]}
    return Stack(
        estimate,
        stacked["vcov"],
        stacked["meat"],
        stacked["exact"],
        saved_measures=measures,
        remembered=remembered,
    )


def restored_groups(saved: Saved) -> GroupedResult:
    """The inverse of `saved_groups`."""
    groups = Factor.of(column(saved["groups"]["column"]), saved["groups"]["levels"])
    groups = replace(groups, value_codes=saved["groups"].get("value_codes", {}))
    tally = restored_tally(saved["rows"])
    return GroupedResult(
        model=MODELS[saved["function"]],
        options=saved["options"],
        formula=saved["formula"],
        groups=groups,
        keys=pl.DataFrame(dict(saved["combined"])) if "combined" in saved else None,
        tally=tally,
        sizes=saved["sizes"],
        stack=None if saved["stacked"] is None else _restored_stack(saved, groups, tally),
        alone={each["group"]: restored_result(each["fit"]) for each in saved["alone"]},
        reasons=tuple(saved["reasons"]),
        notes=tuple(saved["notes"]),
        warnings=tuple(saved["warnings"]),
    )
