"""A formula bound to the names and kinds of the data's columns."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from itertools import filterfalse
from typing import Literal

from betahat.design.frame import RequiredColumns
from betahat.design.variables.coded_levels import label_reading_as, label_with_code
from betahat.dialects import column_hint
from betahat.errors import DataError, FormulaError, OptionError, suggestion
from betahat.formula.editing import right_side
from betahat.formula.functions import BASES
from betahat.formula.parser import Formula, parse
from betahat.formula.syntax import (
    Call,
    Chain,
    Constant,
    Dot,
    Expr,
    IsMissing,
    Matrix,
    Name,
    Unary,
    column,
    error_at,
    is_na,
    is_read,
    number,
    quote,
    stored_columns,
    unwrap,
)
from betahat.formula.terms import Terms, expand
from betahat.sources.batch import Kind, ValueCodes
from betahat.sources.matrices import OtherKindError, matrix_widths
from betahat.sources.source import Source

ResponseCoding = Literal["shifted", "number", "event", "proportion"]
"""How a block holds the response: centred and less any offset, as it is, as 0 and 1, or as the
share of several trials."""

COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
_LEARNT = ("center", "scale", "mean", "sd", "median", "min", "max", *BASES)


@dataclass(frozen=True, eq=False)
class Specification:
    """What a formula asks of the data, before any row is read."""

    formula: Formula
    dot: tuple[str, ...]
    """The columns that `.` stands for."""
    kinds: Mapping[str, Kind]
    terms: Terms
    coding: ResponseCoding
    factors: tuple[Expr, ...]
    learnt: tuple[Call, ...]
    """The calls whose constants come from the data, inner ones first."""
    predictors: RequiredColumns
    used_columns: RequiredColumns
    indicated: tuple[str, ...] = ()
    """The columns for which imputation added a term `is.na(x)` to those of the formula."""
    variable_labels: Mapping[str, str] = field(default_factory=dict)
    """What the data calls, in words, the columns that the formula and the options name."""

    @cached_property
    def matrices(self) -> dict[str, int]:
        """The width of each variable that is a matrix."""
        found = (each for each in self.terms.variables if isinstance(each, Matrix))
        return {each.name: len(each.operands) for each in found}


def is_logical(expr: Expr) -> bool:
    """Whether an expression gives truth values."""
    match unwrap(expr):
        case Chain(operators=(operator, *_)):
            return operator in (*COMPARISONS, "&", "|")
        case Unary(operator="!"):
            return True
    return False


def is_learnt(expr: Expr) -> bool:
    """Whether a call has constants that come from the data."""
    if not isinstance(expr, Call):
        return False
    if expr.function == "cut":
        return isinstance(expr.options["breaks"], float)
    return expr.function in _LEARNT and not expr.options.get("raw")


def is_choice_of_text(expr: Expr) -> bool:
    """Whether this is `ifelse` with quoted text in every branch, which makes a factor."""
    match unwrap(expr):
        case Call(function="ifelse", operands=(_, *branches)):
            return all(
                is_choice_of_text(each)
                or (isinstance(each, Constant) and isinstance(each.value, str))
                for each in map(unwrap, branches)
            )
    return False


def factor_operand(variable: Expr) -> Expr:
    """The expression whose values are a factor's levels."""
    wrapped = isinstance(variable, Call) and variable.function == "factor"
    return unwrap(variable.operands[0] if wrapped else variable)


def _is_factor(variable: Expr, kinds: Mapping[str, Kind]) -> bool:
    match unwrap(variable):
        case Name(name=name) if kinds[name] == "labelled":
            # Inside I(), as in any arithmetic, the codes are meant.
            return not isinstance(variable, Call)
        case Name(name=name):
            return kinds[name] in ("text", "boolean")
        case Call(function="factor" | "cut"):
            return True
    return is_logical(variable) or is_choice_of_text(variable)


def text_comparison(expr: Expr) -> tuple[Name, str, bool] | None:
    """For a column compared with quoted text: the column, the text, and whether it is second."""
    if isinstance(expr, Chain) and expr.operators[0] in COMPARISONS:
        match [unwrap(operand) for operand in expr.operands]:
            case [Name() as name, Constant(value=str(text))]:
                return name, text, True
            case [Constant(value=str(text)), Name() as name]:
                return name, text, False
    return None


def _used_columns(
    formula: Formula, kinds: Mapping[str, Kind], numeric: list[Expr], factors: list[Expr]
) -> RequiredColumns:
    numbers: dict[str, Kind] = {}
    labels: dict[str, None] = {}

    def visit(expr: Expr) -> None:
        if compared := text_comparison(expr):
            name = compared[0].name
            if kinds[name] in ("text", "labelled"):
                labels[name] = None
                return
            if kinds[name] in ("date", "datetime"):
                numbers[name] = kinds[name]
                return
        match expr:
            case Constant(value=str()):
                problem = "Quoted text can only be compared with a column of text or dates."
                raise error_at(formula.text, expr.position, problem)
            case Name(name=name) if kinds[name] == "text":
                raise TextAsNumberError(name)
            case Name(name=name):
                numbers[name] = kinds[name]
        for operand in expr.operands:
            visit(operand)

    def visit_conditions(choice: Expr) -> None:
        if operands := unwrap(choice).operands:
            visit(operands[0])
            visit_conditions(operands[1])
            visit_conditions(operands[2])

    for expr in numeric:
        if isinstance(expr, Name) and kinds[expr.name] != "text":
            numbers[expr.name] = kinds[expr.name]
        else:
            visit(expr)
    for expr in map(factor_operand, factors):
        if isinstance(expr, Name):
            labels[expr.name] = None
        elif is_choice_of_text(expr):
            visit_conditions(expr)
        else:
            visit(expr)
    return RequiredColumns(numbers, tuple(labels), indicators=_indicators([*numeric, *factors]))


def _indicators(exprs: Iterable[Expr]) -> dict[str, str]:
    nodes = (node for expr in exprs if type(expr) is not Name for node in expr.walk())
    return {node.name: node.of.name for node in nodes if isinstance(node, IsMissing)}


class TextAsNumberError(DataError):
    """A text column, the only argument, is used where numbers are needed."""


@lru_cache(maxsize=64)
def _mentioned(formula: Formula) -> tuple[tuple[Name, ...], tuple[str, ...], bool]:
    """The formula's columns, those whose kinds the term algebra needs, and whether it has a dot."""
    nodes = [node for side in formula.parts for node in side.walk()]
    crossed = [
        name
        for node in nodes
        if isinstance(node, Chain) and node.operators[0] in ("^", "*", "/", ":", "%in%")
        for name in node.columns
    ]
    names = dict.fromkeys(filter(is_read, nodes))
    return tuple(names), tuple(dict.fromkeys(crossed)), any(isinstance(node, Dot) for node in nodes)


@lru_cache(maxsize=64)
def _expand(
    formula: Formula,
    dot: tuple[str, ...],
    crossed: tuple[tuple[str, Kind], ...],
    widths: tuple[tuple[str, int], ...],
) -> tuple[Terms, tuple[str, ...]]:
    # A power of a labelled column is a power of its codes.
    kinds = {name: "number" if kind == "labelled" else kind for name, kind in crossed}

    def is_number(base: Expr) -> bool:
        several = isinstance(base, Call) and base.function in (*BASES, "offset")
        return not several and not _is_factor(base, kinds)

    terms = expand(formula, dot, is_number, dict(widths))
    used = [*filter(None, [terms.response]), *terms.variables, *terms.offsets]
    used += [column(name) for names in terms.absorbed for name in names]
    names = [*(name for expr in used for name in expr.columns), *_indicators(used).values()]
    return terms, tuple(dict.fromkeys(names))


@lru_cache(maxsize=64)
def _specification(
    formula: Formula,
    dot: tuple[str, ...],
    terms: Terms,
    used: tuple[str, ...],
    known: tuple[Kind, ...],
    coding: ResponseCoding,
) -> Specification:
    kinds = dict(zip(used, known, strict=True))
    for name, kind in kinds.items():
        if kind == "other":
            raise OtherKindError(
                f"Column {name!r} holds neither numbers, text, booleans nor dates. "
                f"Convert it, or leave it out with - {quote(name)}.",
                name,
            )
    variables = terms.variables
    factors = [variable for variable in variables if _is_factor(variable, kinds)]
    numeric = list(filterfalse(set(factors).__contains__, variables))
    numeric += terms.offsets
    response = [terms.response] if terms.response else []
    labels = [*factors, *(column(name) for names in terms.absorbed for name in names)]
    return Specification(
        formula,
        dot,
        kinds,
        terms,
        coding,
        tuple(factors),
        tuple(
            dict.fromkeys(
                node
                for expr in (*response, *variables, *terms.offsets)
                if expr.operands
                for node in expr.walk()
                if isinstance(node, Call) and is_learnt(node)
            )
        ),
        _used_columns(formula, kinds, numeric, labels),
        _used_columns(formula, kinds, numeric, response + labels)
        if coding == "event"
        else _used_columns(formula, kinds, response + numeric, labels),
    )


def indicating(specification: Specification, names: Iterable[str]) -> Specification:
    """With a term `is.na(x)` for each of these columns, unless it has that term already."""
    terms = specification.terms
    stated = {node.name: node for each in terms.variables for node in each.walk() if is_read(node)}
    added = [each for name in names if (each := is_na(stated[name]),) not in terms.terms]
    if not added:
        return specification
    longer = sorted([*terms.terms, *((each,) for each in added)], key=len)
    kinds: dict[str, Kind] = {**specification.kinds, **{each.name: "number" for each in added}}
    extended = _specification(
        specification.formula,
        specification.dot,
        replace(terms, terms=tuple(longer)),
        tuple(kinds),
        tuple(kinds.values()),
        specification.coding,
    )
    indicated = tuple(each.of.name for each in added)
    return replace(extended, indicated=indicated, variable_labels=specification.variable_labels)


@lru_cache(maxsize=64)
def columns_named(text: str) -> tuple[str, ...]:
    """The columns that a formula names."""
    return tuple(name for node in _mentioned(parse(text))[0] for name in stored_columns(node))


def restore(
    text: str,
    dot: tuple[str, ...],
    kinds: Mapping[str, Kind],
    coding: ResponseCoding,
    widths: Mapping[str, int] | None = None,
) -> Specification:
    """The specification of a formula whose columns are already known."""
    formula = parse(text)
    crossed = tuple((name, kinds.get(name, "number")) for name in _mentioned(formula)[1])
    terms, used = _expand(formula, dot, crossed, tuple((widths or {}).items()))
    return _specification(formula, dot, terms, used, tuple(kinds[name] for name in used), coding)


def _require_clear_codes(formula: Formula, codes: Mapping[str, ValueCodes]) -> None:
    """Refuse a number that stands for a labelled column's code, but reads as another's label."""
    for node in (node for side in formula.parts for node in side.walk()):
        is_comparison = isinstance(node, Chain) and node.operators[0] in COMPARISONS
        operands = [*map(unwrap, node.operands)]
        name = next((e.name for e in operands if isinstance(e, Name) and e.name in codes), None)
        if name is None:
            continue
        if isinstance(node, Call) and node.function == "factor":
            label_with_code(name, node.options.get("ref"), codes[name])
        for value in map(number, operands) if is_comparison else ():
            if value is not None and (label := label_reading_as(value, codes[name])):
                as_code = node.text.replace(quote(name), f"as.numeric({quote(name)})", 1)
                problem = (
                    f"{value:g} is ambiguous for {name}: a number means a code, but "
                    f'"{label}" is the label of code {codes[name][label]:g}. For the code, write '
                    f'{as_code}. For the label, put it in quotes: "{label}".'
                )
                raise error_at(formula.text, node.position, problem)


def specify(
    text: str, source: Source, reserved: Collection[str], coding: ResponseCoding
) -> Specification:
    """Bind a formula to a source. `.` leaves out the response and the `reserved` columns."""
    if not isinstance(text, str):
        raise FormulaError(
            f'The formula must be text, as in "y ~ x", not {type(text).__name__}. '
            "It comes first, and the data second."
        )
    formula = parse(text)
    names, crossed, has_dot = _mentioned(formula)
    available = set(source.names)
    for node in names:
        if node.name not in available:
            hint = suggestion(node.name, [quote(name) for name in source.names], "columns")
            hint = column_hint(node.name, available) or hint
            problem = " ".join([f"The data has no column {node.name!r}.", hint, *source.notes])
            raise error_at(text, node.position, problem)
    dot: tuple[str, ...] = ()
    if has_dot:
        others = [part for part in formula.parts if part is not formula.right]
        taken = {*reserved, *(name for part in others for name in stored_columns(part))}
        taken.update(source.stored_index)
        dot = tuple(filterfalse(taken.__contains__, source.names))
    indicators = _indicators(formula.parts) if "is.na" in text else {}

    def kind(name: str) -> Kind:
        return "number" if name in indicators else source.kind(name)

    widths = tuple(matrix_widths(source).items())
    terms, used = _expand(formula, dot, tuple((name, kind(name)) for name in crossed), widths)
    if terms.lost_arithmetic:
        raise error_at(text, *terms.lost_arithmetic)
    kinds = tuple(map(kind, used)) if indicators else source.kinds(used)
    specification = _specification(formula, dot, terms, used, kinds, coding)
    if "labelled" in kinds:
        labelled = [name for name, own in specification.kinds.items() if own == "labelled"]
        _require_clear_codes(formula, source.value_codes(labelled))
    if not (stored := source.variable_labels):
        return specification
    named = (*used, *columns_named(text), *reserved)
    labels = {name: stored[name] for name in named if name in stored}
    return replace(specification, variable_labels=labels)


def instrument_side(specification: Specification) -> str:
    """The right side of a first stage: the exogenous terms and instruments, and any effects."""
    formula, terms = specification.formula, specification.terms
    assert formula.instruments is not None
    exogenous = tuple(term for term in terms.terms if term not in terms.endogenous)
    plain = Terms(None, terms.has_constant, exogenous, ())
    absorbed = "" if formula.absorbed is None else f" | {formula.absorbed.text}"
    return f"{right_side(plain)} + {formula.instruments.text}{absorbed}"


def require_column(source: Source, option: str, name: object) -> str:
    """Check an option that names a column."""
    if not isinstance(name, str):
        raise OptionError(
            f'{option} takes the name of a column, as in {option}="w", not '
            f"{type(name).__name__}. Add the values to the data as a column."
        )
    if name not in source.names:
        hint = suggestion(name, source.names, "columns")
        raise OptionError(f"{option}={name!r} is not a column of the data. {hint}")
    return name
