"""Which values a response takes, and so which families could have given it."""

from dataclasses import dataclass

import numpy as np

from betahat.design.sample import Rows
from betahat.design.variables.expressions import evaluate
from betahat.inference.prediction.transformation import response_transformation
from betahat.inference.result import Result


@dataclass(frozen=True)
class ResponseKind:
    """The least value; and whether all are whole, none negative and some above 1."""

    least: float
    is_count: bool


def could_change_family(result: Result) -> bool:
    """Precision weights and offsets would mean something else in another family."""
    if not result.is_ordinary or result.weighted or result.design.specification.terms.offsets:
        return False
    return not response_transformation(result).steps


def response_kind(result: Result) -> ResponseKind:
    """Found in one pass."""
    design = result.design

    def work(rows: Rows) -> list[tuple[float, float, bool]]:
        y = evaluate(design.response, rows.frame, design.constants)
        return [(y.min(initial=np.inf), y.max(initial=-np.inf), bool((y == np.round(y)).all()))]

    lows, highs, wholes = zip(*result.rows("Reading the response").reduce(work), strict=True)
    return ResponseKind(min(lows), all(wholes) and min(lows) >= 0 and max(highs) > 1)
