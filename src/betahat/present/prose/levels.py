"""The adjusted means of one variable, and which of them differ."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from betahat.inference.margins.delta import mean_columns, within_reach
from betahat.inference.margins.quantities import Quantities
from betahat.inference.margins.settings import Variable, variables_of
from betahat.present.document.parts import Lines, Paragraph, Part
from betahat.present.prose.readings import Reader

_ENDS = ("conf_low", "conf_high")
_MOST_MEANS, _MOST_PAIRS, _MOST_IN_FULL = 10, 30, 6


def mean_parts(
    reader: Reader, variable: Variable, values: Sequence[Any], means: Quantities, level: float
) -> Iterator[Part]:
    """Each mean with its interval; of many, the lowest and the highest."""
    columns = mean_columns(reader.result, means, level)
    estimates, errors = columns["estimate"], columns["std_error"]
    known = np.isfinite(estimates).nonzero()[0]
    if not len(known):
        return
    which = ""
    if len(known) > _MOST_MEANS:
        which = f", for the lowest and highest of {len(values):,} levels"
        known = known[estimates[known].argsort()][[0, 1, 2, -3, -2, -1]]

    def described(at: int) -> str:
        interval = ""
        if math.isfinite(errors[at]):
            ends = [reader.mean(columns[key][at], 10 * errors[at]) for key in _ENDS]
            interval = f" ({' to '.join(ends if reader.rises_with_link else ends[::-1])})"
        mean = reader.mean(estimates[at], 10 * errors[at])
        return f"{reader.setting(variable, values[at])}: {mean}{interval}"

    adjusted = len(variables_of(reader.result.design)) > 1
    others = ", with the other variables as they are in the data" if adjusted else ""
    yield Paragraph(f"The {reader.mean_noun}{which}{others}:")
    yield Lines([described(at) for at in known.tolist()])


def pair_parts(
    reader: Reader, variable: Variable, values: Sequence[Any], means: Quantities, level: float
) -> Iterator[Part]:
    """The pairs of levels that differ by Tukey's method, the largest differences first."""
    # This brings in SciPy, which an explanation of numbers alone does not need.
    from betahat.inference.margins.contrasts import MOST_CONTRASTS, family_columns, pairs_of

    result, count = reader.result, math.comb(len(values), 2)
    if result.covariance is None or not 1 < count <= MOST_CONTRASTS:
        return
    earlier, later = pairs_of(len(values), None)
    columns = within_reach(result, family_columns(result, means, None, "tukey", level))
    numbers = np.array([columns[key] for key in ("estimate", "conf_low", "conf_high")]).T
    if not (tested := np.count_nonzero(np.isfinite(numbers[:, 1]))):
        return
    differing = ((numbers[:, 1] > 0) | (numbers[:, 2] < 0)).nonzero()[0]
    shown = differing[np.argsort(-np.abs(numbers[differing, 0]), kind="stable")][:_MOST_PAIRS]
    lead = f"Allowing for {count:,} comparisons (Tukey's method), "
    if not len(differing):
        yield Paragraph(f"{lead}no pair clearly differs, which does not show that all are equal.")
        return
    lead += (
        "1 pair clearly differs"
        if len(differing) == 1
        else f"{len(differing):,} pairs clearly differ"
    )
    if len(differing) < tested:
        lead += "; for the rest there is too little evidence"
    yield Paragraph(lead + ".")
    lines, others = list[str](), list[str]()
    for at in shown:
        start, end, (estimate, low, high) = earlier[at], later[at], numbers[at]
        if estimate < 0:
            start, end, estimate, low, high = end, start, -estimate, -high, -low
        if len(lines) < _MOST_IN_FULL:
            subject = reader.rather_than(variable, values[start], values[end])
            change = reader.change((estimate, low, high), is_on_link=False, brief=bool(lines))
            lines.append(f"{subject}: {change}." if lines else f"{subject} goes with {change}.")
        else:
            others.append(
                " and ".join(reader.value(variable, values[each]) for each in (end, start))
            )
    if len(shown) < len(differing):
        others.append(f"{len(differing) - len(shown):,} more, which the contrasts list")
    yield Lines([*lines, f"Also {'; '.join(others)}."] if others else lines)
