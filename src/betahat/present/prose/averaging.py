"""The notes beneath adjusted means and their contrasts."""

from betahat.inference.margins.means import Means
from betahat.inference.result import Result
from betahat.present.prose.readings import Reader

_AVERAGES = {
    "rows": "averaged over the rows",
    "equal": "with other factors' levels counted equally and numbers at their means",
}
_ADJUSTMENTS = {
    "tukey": "Tests and intervals are adjusted by Tukey's method.",
    "dunnett": "Tests and intervals are adjusted by Dunnett's method.",
    "sidak": "Tests and intervals are adjusted by Sidak's method.",
    "holm": "Tests are adjusted by Holm's method, and intervals by Bonferroni's.",
    "none": "Tests and intervals are not adjusted for their number.",
}


def _averaged(result: Result, means: Means, average: str) -> str:
    reader, undone, response = Reader(result), means.undone, result.design.response.label
    if undone is None:
        noun = reader.mean_noun if reader.is_chance else f"{reader.centre()} {response}"
        return f"the {noun}, {_AVERAGES[average]}"
    centre = reader.centre(is_undone=not undone.is_affine)
    if undone.is_log and result.family.quantile is None:
        centre = "geometric mean"
    return (
        f"the {centre} {undone.original.label}: the fitted {response}, {_AVERAGES[average]}, "
        "then transformed back"
    )


def means_note(result: Result, means: Means, average: str) -> str:
    """What was averaged, and how."""
    return f"Estimates of {_averaged(result, means, average)}."


def contrasts_note(result: Result, means: Means, average: str, adjust: str, all_pairs: bool) -> str:
    """What is compared, and how the number of comparisons is allowed for."""
    kind = "Ratios of" if means.undone is not None and means.undone.is_log else "Differences in"
    note = f"{kind} {_averaged(result, means, average)}."
    if result.covariance is None:
        return note
    return f"{note} {_ADJUSTMENTS['sidak' if adjust == 'tukey' and not all_pairs else adjust]}"
