"""Grouped binomial data: a proportion of successes, whose precision is its number of trials.

It is written either as `cbind(successes, failures)`, or as a proportion with `weights`.
"""

from dataclasses import replace
from functools import partial
from operator import methodcaller

import numpy as np

from betahat.design.frame import Frame, RequiredColumns, naming_rows
from betahat.design.reading import read_frame
from betahat.design.variables.expressions import evaluate, is_arithmetic
from betahat.design.variables.specification import Specification, is_learnt
from betahat.errors import FormulaError
from betahat.formula.syntax import Call, Expr
from betahat.linalg.arrays import Floats
from betahat.sources.batch import Batch
from betahat.sources.source import Source

GROUPED = "(grouped)"
"""Among a design's constants, so that a group whose proportions are all 0 or 1 is read alike."""
_BATCH_ROWS = 1 << 16


def is_cbind(expr: Expr | None) -> bool:
    """Whether this is `cbind(successes, failures)`."""
    return isinstance(expr, Call) and expr.function == "cbind"


def _trials(response: Expr, frame: Frame) -> Floats:
    successes, failures = (evaluate(operand, frame, {}) for operand in response.operands)
    for operand, values in zip(response.operands, (successes, failures), strict=True):
        if (negative := values < 0).any():
            raise frame.refuse(
                negative,
                f"{operand.text} is {values[negative.argmax()]:g}",
                ", but cbind(successes, failures) needs counts of zero or more. Correct the value.",
            )
    return successes + failures


def with_trials(specification: Specification, used_columns: RequiredColumns) -> RequiredColumns:
    """The same columns, with the trials of a grouped response as their precision."""
    response = specification.terms.response
    if response is None or not is_cbind(response):
        if specification.coding != "proportion" or used_columns.weights is None:
            return used_columns
        return replace(used_columns, trials=methodcaller("floats", used_columns.weights))
    if specification.coding != "proportion":
        raise FormulaError(
            "cbind(successes, failures) is the response of a binomial model: use logit, probit or "
            "family='binomial'. For several responses, use ols, or fit each in turn."
        )
    if len(response.operands) != 2:
        raise FormulaError("A binomial response has two counts, as in cbind(successes, failures).")
    if any(map(is_learnt, response.walk())):
        raise FormulaError("cbind() cannot hold a summary of a column. Compute it as a column.")
    return replace(used_columns, trials=partial(_trials, response))


def has_fractions(source: Source, response: Expr) -> bool:
    """Whether a response has values between 0 and 1 other than those, and none outside them."""
    if GROUPED in source.shared_constants:
        return True
    kinds = {name: source.kind(name) for name in response.columns}
    is_number = set(kinds.values()) <= {"number", "float32"} and is_arithmetic(response)
    if not kinds or not is_number or any(map(is_learnt, response.walk())):
        return False
    used_columns = RequiredColumns(kinds)

    def count(batch: Batch) -> tuple[int, int]:
        values = evaluate(response, read_frame(batch, used_columns), {})
        inside, outside = (values > 0) & (values < 1), (values < 0) | (values > 1)
        return int(np.count_nonzero(inside)), int(np.count_nonzero(outside))

    with naming_rows(source):
        inside, outside = source.reduce(used_columns.names, count, _BATCH_ROWS)
    return inside > 0 and not outside
