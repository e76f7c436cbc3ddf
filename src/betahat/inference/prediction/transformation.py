"""A response as a monotone function of something, and the way back.

The function is peeled from the outside in, one invertible step at a time: log(y + 1) is a log of
a shift of y. What cannot be peeled is the original variable, such as y / n in log(y / n).
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from itertools import product

import numpy as np

from betahat.design.variables.expressions import Constants, evaluate_at, is_arithmetic
from betahat.formula.functions import SUMMARIES
from betahat.formula.syntax import Call, Chain, Expr, Name, Unary, unwrap
from betahat.inference.prediction.monotone import (
    Affine,
    Asinh,
    Exp,
    Log,
    Power,
    Step,
    Tabulated,
)
from betahat.inference.result import Result
from betahat.linalg.arrays import Floats

Ranges = Mapping[str, tuple[float, float]]
_BASES = {"log": math.e, "log1p": math.e, "log2": 2.0, "log10": 10.0}
_MOST_COLUMNS = 8


@dataclass(frozen=True, eq=False)
class Transformation:
    """The response is `steps`, in order, applied to `original`. With no steps, the two are one."""

    original: Expr
    steps: tuple[Step, ...] = ()

    @property
    def is_increasing(self) -> bool:
        """Whether a larger response means a larger original."""
        return sum(not step.is_increasing for step in self.steps) % 2 == 0

    @property
    def is_affine(self) -> bool:
        """Whether it only changes units, so that a mean stays a mean."""
        return all(isinstance(step, Affine) for step in self.steps)

    @property
    def log_scale(self) -> float | None:
        """The c for which the original is a + b exp(c response), if it has that form."""
        curved = [at for at, step in enumerate(self.steps) if not isinstance(step, Affine)]
        if len(curved) != 1 or not isinstance(self.steps[curved[0]], Log):
            return None
        return 1 / math.prod(s.scale for s in self.steps[curved[0] :] if isinstance(s, Affine))

    @property
    def is_log(self) -> bool:
        """Whether the response is a multiple of log(original), give or take a constant."""
        scale = self.log_scale
        return scale is not None and self.undo(np.array([-np.inf * scale]))[0] == 0

    def apply(self, originals: Floats) -> Floats:
        """The response for these originals."""
        with np.errstate(all="ignore"):
            return reduce(lambda values, step: step.apply(values), self.steps, originals)

    def undo(self, responses: Floats) -> Floats:
        """The originals. A response that none gives is taken to the nearest end of their range."""
        with np.errstate(all="ignore"):
            return reduce(lambda values, step: step.undo(values), reversed(self.steps), responses)

    def log_jacobian(self, originals: Floats) -> Floats:
        """log |d response / d original|, which puts a row's log-density on the original scale."""
        logs, values = np.zeros(np.shape(originals)), originals
        with np.errstate(all="ignore"):
            for step in self.steps:
                logs, values = logs + step.log_slope(values), step.apply(values)
        return logs


def _columns(expr: Expr) -> set[str]:
    """The columns in which an expression varies from row to row."""
    if isinstance(expr, Name):
        return {expr.name}
    if isinstance(expr, Call) and expr.function in SUMMARIES:
        return set()
    return set().union(*map(_columns, expr.operands))


def _sign(expr: Expr, constants: Constants, ranges: Ranges) -> float:
    """1 or -1 if the expression has that sign wherever its columns are at an end, else 0."""
    names = sorted(_columns(expr))
    if not is_arithmetic(expr) or len(names) > _MOST_COLUMNS or not ranges.keys() >= {*names}:
        return 0.0
    corners = np.array([*product(*(ranges[name] for name in names))]).T
    values = evaluate_at(expr, dict(zip(names, corners, strict=True)), constants)
    return float((values >= 0).all()) - float((values <= 0).all())


def _power(exponent: float, sign: float) -> list[Step] | None:
    """A power of something that has this sign, or 0 for either."""
    if exponent % 1 or sign > 0 or (exponent > 0 and exponent % 2):
        return [Power(exponent)] if exponent else None
    if not sign or not exponent:
        return None
    return [Affine(-1.0), Power(exponent), Affine((-1.0) ** exponent)]


def _peel_chain(
    chain: Chain, constants: Constants, ranges: Ranges
) -> tuple[Expr, list[Step]] | None:
    """Arithmetic in which one operand varies."""
    varying = [at for at, operand in enumerate(chain.operands) if _columns(operand)]
    is_plain = all(is_arithmetic(operand) or _columns(operand) for operand in chain.operands)
    if len(varying) != 1 or not is_plain or not {*chain.operators} <= {*"+-*/^"}:
        return None
    at, inner = varying[0], chain.operands[varying[0]]
    sign, steps = _sign(inner, constants, ranges), list[Step]()
    if at:
        head = chain.operands[0]
        if at > 1:
            head = Chain("", 0, chain.operands[:at], 0, chain.operators[: at - 1])
        before, symbol = float(evaluate_at(head, {}, constants)), chain.operators[at - 1]
        if symbol in ("+", "-"):
            steps = [Affine(1.0 if symbol == "+" else -1.0, before)]
        elif symbol == "*":
            steps = [Affine(before)]
        elif symbol == "/" and (reciprocal := _power(-1.0, sign)):
            steps = [*reciprocal, Affine(before)]
        elif symbol == "^" and before > 0:
            steps = [Affine(math.log(before)), Exp()]
        else:
            return None
    for symbol, operand in zip(chain.operators[at:], chain.operands[at + 1 :], strict=True):
        after = float(evaluate_at(operand, {}, constants))
        if symbol in ("+", "-"):
            steps.append(Affine(1.0, after if symbol == "+" else -after))
        elif symbol in ("*", "/"):
            steps.append(Affine(after if symbol == "*" else 1 / after))
        elif symbol == "^" and (power := _power(after, sign)):
            steps += power
        else:
            return None
    is_flat = any(isinstance(step, Affine) and not step.scale for step in steps)
    return None if is_flat else (inner, steps)


def _peel(expr: Expr, constants: Constants, ranges: Ranges) -> tuple[Expr, list[Step]] | None:
    """The operand of the outermost operation, and the steps from it, if they can be undone."""
    steps: list[Step]
    match expr:
        case Chain():
            return _peel_chain(expr, constants, ranges)
        case Unary(operator="-" | "+" as sign):
            steps = [Affine(1.0 if sign == "+" else -1.0)]
        case Call(function=function) if function in _BASES:
            base = expr.options.get("base", _BASES[function])
            assert isinstance(base, float)
            steps = [Log(float(function == "log1p")), Affine(1 / math.log(base))]
        case Call(function="sqrt"):
            steps = [Power(0.5)]
        case Call(function="exp"):
            steps = [Exp()]
        case Call(function="asinh"):
            steps = [Asinh()]
        case Call(function="center" | "scale"):
            centre, scale = constants[expr.text]
            steps = [Affine(1.0, -centre), Affine(1 / scale)]
        case _:
            return None
    return expr.operands[0], steps


def _tabulated(expr: Expr, constants: Constants, ranges: Ranges) -> tuple[Expr, list[Step]] | None:
    """For a function that has its one column several times, such as y / (1 - y)."""
    names = _columns(expr)
    if len(names) != 1 or not is_arithmetic(expr) or not ranges.keys() >= names:
        return None
    inner = next(node for node in expr.walk() if isinstance(node, Name) and node.name in names)
    step = Tabulated.of(
        lambda values: evaluate_at(expr, {inner.name: values}, constants), *ranges[inner.name]
    )
    return None if step is None else (inner, [step])


def transformation_of(expr: Expr, constants: Constants, ranges: Ranges) -> Transformation:
    """Undo as much of an expression as is monotone over these ranges of its columns."""
    expr, steps = unwrap(expr), list[Step]()
    while not isinstance(expr, Name):
        peeled = _peel(expr, constants, ranges) or _tabulated(expr, constants, ranges)
        if peeled is None:
            break
        expr, steps = unwrap(peeled[0]), [*peeled[1], *steps]
    return Transformation(expr, tuple(steps))


def response_transformation(result: Result) -> Transformation:
    """That of a linear fit's response. Other families model the response's own mean."""
    design = result.design
    if not result.family.is_linear:
        return Transformation(unwrap(design.response))
    return transformation_of(design.response, design.constants, result.estimate.tally.ranges)
