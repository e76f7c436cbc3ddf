"""Wald tests of restrictions, written with the names of terms."""

import math
import re
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from betahat.errors import FormulaError, OptionError, suggestion
from betahat.formula.parser import parse
from betahat.formula.terms import term_label
from betahat.inference.covariance.matrix import JointTest
from betahat.inference.distributions import require_level, t_critical, t_two_sided, t_upper_tail
from betahat.inference.hypotheses.tangents import FUNCTIONS, tangent
from betahat.inference.result import Result
from betahat.linalg.arrays import Floats
from betahat.linalg.block import Block

_EXAMPLE = 'Write a restriction as in "x = 0", "a = 2*b", "a / b = 1" or "x > 1".'
_RELATION = re.compile(r"(==?|[<>]=?)")


def orthonormal(rows: Floats) -> tuple[Floats, Floats]:
    """Orthonormal rows Q and a triangle T with rows = T Q.

    Working only on the coordinates in use keeps the span exact when the rows fill them, as for
    all powers of a variable, however nearly parallel they are.
    """
    used = np.flatnonzero(np.abs(rows).max(axis=0, initial=0.0))
    basis = np.zeros(rows.shape)
    if len(used) == len(rows):
        basis[np.arange(len(used)), used] = 1
        return basis, rows[:, used]
    vectors, triangle = np.linalg.qr(rows[::-1, used].T)
    basis[:, used] = vectors.T[::-1]
    return basis, triangle.T[::-1, ::-1]


def joint_test(result: Result, weights: Floats, targets: Floats) -> JointTest:
    """Test that `weights` times the kept estimates equal `targets`."""
    equation = result.equation
    rows, triangle = orthonormal(weights @ equation.term_rows)
    # The response was shifted, and only the intercept knows.
    if equation.design.intercept:
        targets = targets - weights[:, 0] * equation.design.response_shift
    gaps = rows @ equation.coef - (np.linalg.solve(triangle, targets) if targets.any() else 0.0)
    return result.test_covariance.wald(rows, gaps)


def _bare(name: str) -> str:
    return name.replace(" ", "").replace("`", "")


def _read(result: Result, text: str) -> tuple[list[Floats], str]:
    """The rows of one restriction, each with its constant last, and its relation."""
    design = result.design
    names, size = design.names, len(design.names)
    if not isinstance(text, str):
        raise OptionError(f"A restriction must be text, not {type(text).__name__}. {_EXAMPLE}")
    whole = sorted(_bare(re.sub(r"\s*=\s*0\s*$", "", text)).split(":"))
    for term, columns in design.layout.term_columns.items():
        if term and whole == sorted(_bare(term_label(term)).split(":")):
            estimable = result.equation.kept[result.equation.positions(columns)]
            return [np.eye(1, size + 1, at)[0] for at in estimable.tolist() or columns], "="

    places = {_bare(name): index for index, name in enumerate(names)}
    spellings = sorted(filter(None, places), key=len, reverse=True)
    any_name = "|".join("[ `]*".join(map(re.escape, name)) for name in spellings)
    # A bare number is a number, even if some term has it for a name.
    pattern = rf"(?:`|(?<![\w.])(?![\d.]+(?![\w.])))({any_name})`?+(?![\w.\[(:])"
    exact = {name: index for index, name in enumerate(names)}

    def numbered(found: re.Match[str]) -> str:
        return f"`{exact.get(found[1], places[_bare(found[1])])}`"

    coded = re.sub(pattern, numbered, text)
    known = rf"`\d+`|\b(?:{'|'.join(FUNCTIONS)})(?=\(.*`\d+`)"
    leftover = re.search(
        r"(?<![\w.])[^\W\d][^\s=<>+*/-]*|`(?!\d+`)[^`]*`", re.sub(known, " ", coded)
    )
    if leftover:
        hint = suggestion(leftover[0], names, "terms")
        raise OptionError(f"In {text!r}, {leftover[0]!r} is not a term of the model. {hint}")
    pieces = _RELATION.split(coded)
    relations = {relation[0] for relation in pieces[1::2]}
    try:
        # An aliased term is refused later, by the weight that it gets.
        estimates = np.nan_to_num(result.equation.padded(result.equation.estimates), nan=1.0)
        with np.errstate(all="ignore"):
            sides = [tangent(parse(f"~ {side}").right, estimates) for side in pieces[::2]]
    except (FormulaError, IndexError):
        raise OptionError(f"{text!r} is not a restriction. {_EXAMPLE}") from None
    if not np.isfinite(sides).all():
        raise OptionError(f"{text!r} is undefined at the estimates, as the log of a negative is.")
    if len(sides) > 2 and relations != {"="}:
        raise OptionError(f"{text!r} chains inequalities. Test one at a time.")
    rows = [left - right for left, right in pairwise(sides)] or sides
    return rows, relations.pop() if relations else "="


def restrictions_of(result: Result, texts: Sequence[str]) -> tuple[Floats, Floats, str]:
    """Weights on the kept terms, their targets, and '=', '<' or '>'."""
    if not texts:
        raise OptionError(f"test() needs at least one restriction. {_EXAMPLE}")
    read = [_read(result, text) for text in texts]
    rows = np.array([row for found, _ in read for row in found])
    if len(rows) > 1 and any(relation != "=" for _, relation in read):
        raise OptionError("A one-sided test takes one restriction. Test it on its own.")
    equation = result.equation
    for column in equation.aliased:
        if rows[:, column].any():
            raise OptionError(f"{result.design.names[column]} is aliased, so it cannot be tested.")
    weights = rows[:, equation.kept]
    lengths = np.linalg.norm(weights, axis=1, keepdims=True)
    if not lengths.all() or np.linalg.matrix_rank(weights / lengths) < len(rows):
        raise OptionError("A restriction names no term, or follows from the others. Remove it.")
    return weights, -rows[:, -1], read[0][1]


def joint_columns(joint: JointTest, is_one_sided: bool = False) -> dict[str, Any]:
    """A test as the columns of a table."""
    normal = math.isinf(joint.df_residual)
    distributions = ("chi-squared", "z") if normal else ("F", "t")
    return {
        "statistic": joint.statistic * (joint.df if normal else 1),
        "df": joint.df,
        "p_value": joint.p_value,
        "df_residual": math.nan if normal else float(joint.df_residual),
        "distribution": distributions[is_one_sided],
    }


def test(result: Result, texts: Sequence[str], level: float) -> dict[str, Any]:
    """An F test of equalities; or a t test of one inequality, which states the alternative."""
    covariance = result.test_covariance
    weights, targets, relation = restrictions_of(result, texts)
    require_level(level)
    if len(weights) > 1:
        joint = joint_test(result, weights, targets)
        estimate = error = margin = math.nan
    else:
        estimate = float(weights[0] @ result.equation.estimates - targets[0])
        errors, degrees = covariance.errors(Block((weights @ result.equation.term_rows).T))
        error, df = float(errors[0]), float(np.ravel(degrees)[0])
        margin = float(t_critical(level, df)) * error
        with np.errstate(divide="ignore", invalid="ignore"):
            t = float(estimate / errors[0])
        if relation == "=":
            joint = JointTest(t * t, 1, df, float(t_two_sided(t, df)))
        else:
            joint = JointTest(t, 1, df, float(t_upper_tail(t if relation == ">" else -t, df)))
    columns = joint_columns(joint, is_one_sided=relation != "=")
    columns |= {"estimate": estimate, "std_error": error, "vcov": covariance.kind}
    return columns | {"conf_low": estimate - margin, "conf_high": estimate + margin}
