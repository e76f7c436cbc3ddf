"""Expressions on every row of a batch, missing values included: what is lagged, and `where=`."""

from dataclasses import dataclass, replace

import numpy as np

from betahat.design.frame import Condition, Frame, RequiredColumns
from betahat.design.reading import read_frame
from betahat.design.variables.expressions import Constants, evaluate, evaluate_at, is_arithmetic
from betahat.design.variables.learning import learn
from betahat.design.variables.specification import TextAsNumberError, is_logical, specify
from betahat.design.variables.text_levels import not_numeric
from betahat.errors import OptionError
from betahat.formula.parser import parse
from betahat.formula.syntax import Chain, Expr, Name, Unary, error_at, unwrap
from betahat.linalg.arrays import Floats, Mask
from betahat.sources.batch import Batch
from betahat.sources.source import Source


@dataclass(frozen=True, eq=False)
class RowExpression:
    """Arithmetic or a comparison, bound to the columns of a source."""

    expr: Expr
    columns: RequiredColumns
    constants: Constants

    @staticmethod
    def of(expr: Expr, source: Source) -> "RowExpression":
        """Check the expression, and learn any constant, such as a mean, from all rows."""
        try:
            specify(f"~ I({expr.text})", source, (), "shifted")
            # An offset is read as numbers, whatever its type.
            specification = specify(f"~ offset({expr.text})", source, (), "shifted")
        except TextAsNumberError as error:
            raise not_numeric(source, error.args[0]) from None
        columns, constants = specification.used_columns, {}
        if specification.learnt:
            constants = learn(source, specification, columns, (), (), 0).constants
        return RowExpression(expr, columns, constants)

    def values(self, batch: Batch, wanted: Mask | None = None) -> Floats:
        """NaN where an input is missing, or the row is not wanted.

        Undefined arithmetic gives infinity, which is refused only if its row comes to be used.
        """

        def among(frame: Frame) -> Mask:
            assert wanted is not None
            return wanted if frame.marks is None else wanted[frame.marks]

        columns = self.columns if wanted is None else replace(self.columns, keep=among)
        frame = read_frame(batch, columns, [*columns.numbers, *columns.labels])
        if not is_arithmetic(self.expr):
            return frame.scatter(evaluate(self.expr, frame, self.constants))
        values = evaluate_at(self.expr, frame.numbers, self.constants)
        return frame.scatter(np.where(np.isnan(values), np.inf, values))


@dataclass(frozen=True, eq=False)
class _Logic:
    """R's logic, in which a missing value is neither true nor false."""

    expr: Expr
    tests: dict[Expr, RowExpression]

    def _decided(self, expr: Expr, batch: Batch, wanted: Mask) -> tuple[Mask, Mask]:
        """Which of the wanted rows are true, and which false."""
        match expr := unwrap(expr):
            case Unary(operator="!"):
                false, true = self._decided(expr.operands[0], batch, wanted)
                return true, false
            case Chain(operators=("&" | "|" as operator, *_)):
                # Later operands see only undecided rows, so that x > 0 & log(x) < 1 is defined.
                settled, unanimous = np.zeros(batch.size, dtype=bool), wanted
                for operand in expr.operands:
                    true, false = self._decided(operand, batch, wanted & ~settled)
                    settling, other = (true, false) if operator == "|" else (false, true)
                    settled, unanimous = settled | settling, unanimous & other
                return (settled, unanimous) if operator == "|" else (unanimous, settled)
        values = self.tests[expr].values(batch, None if wanted.all() else wanted)
        return np.abs(values) > 0, values == 0

    def __call__(self, batch: Batch) -> Mask:
        return self._decided(self.expr, batch, np.ones(batch.size, dtype=bool))[0]


def _tests_in(expr: Expr) -> list[Expr]:
    match expr := unwrap(expr):
        case Unary(operator="!") | Chain(operators=("&" | "|", *_)):
            return [test for operand in expr.operands for test in _tests_in(operand)]
    return [expr]


def as_formula(where: object) -> str:
    """A condition as a one-sided formula, in whose parentheses | means or."""
    if not isinstance(where, str) or not where.strip():
        raise OptionError("where takes a condition as text, as in where=\"x > 0 & g == 'a'\".")
    return f"~ ({where})"


def condition_of(where: str, source: Source) -> Condition:
    """The option `where`, bound to the columns of a source."""
    formula = parse(as_formula(where))
    tests = _tests_in(formula.right)
    for test in tests:
        if not (is_logical(test) or isinstance(test, Name)):
            problem = "where= needs a condition that is true or false, as in x > 0."
            raise error_at(formula.text, test.position, problem)
    bound = {test: RowExpression.of(test, source) for test in tests}
    names = dict.fromkeys(name for each in bound.values() for name in each.columns.names)
    return Condition(tuple(names), _Logic(formula.right, bound))
