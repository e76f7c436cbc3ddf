"""The saved form of one fit for each group."""

from betahat.design.variables.factors import Factor
from betahat.formula.syntax import column
from betahat.inference.groupwise import GroupedResult
from betahat.models.linear.grouped import GroupedEstimate
from betahat.models.protocol import Saved
from betahat.storage.designs import restored_design, saved_design
from betahat.storage.schema import restored_tally, saved_tally


def saved_groups(result: GroupedResult) -> Saved:
    """Arrays have the groups on their last axis."""
    estimate = result.estimate
    return {
        "function": "ols",
        "options": result.options,
        "rows": saved_tally(estimate.tally),
        "design": saved_design(estimate.design),
        "groups": {"column": estimate.groups.variable.label, "levels": estimate.groups.values},
        "reasons": estimate.reasons,
        "stacked": {
            "nobs": estimate.nobs,
            "usable": estimate.usable,
            "coef": estimate.coef,
            "root": estimate.root,
            "sequential_roots": estimate.sequential_roots,
            "rss": estimate.rss,
            "log_weights": estimate.log_weights,
            "vcov": result.kind,
            "meat": result.meat,
        },
        "notes": result.notes,
        "warnings": result.warnings,
    }


def restored_groups(saved: Saved) -> GroupedResult:
    """The inverse of `saved_groups`."""
    stacked = saved["stacked"]
    estimate = GroupedEstimate(
        design=restored_design(saved["design"]),
        groups=Factor.of(column(saved["groups"]["column"]), saved["groups"]["levels"]),
        tally=restored_tally(saved["rows"]),
        nobs=stacked["nobs"],
        usable=stacked["usable"],
        coef=stacked["coef"],
        root=stacked["root"],
        sequential_roots=stacked["sequential_roots"],
        rss=stacked["rss"],
        log_weights=stacked["log_weights"],
        reasons=tuple(saved["reasons"]),
    )
    notes, warnings = tuple(saved["notes"]), tuple(saved["warnings"])
    return GroupedResult(
        saved["options"], estimate, stacked["vcov"], stacked["meat"], notes, warnings
    )
