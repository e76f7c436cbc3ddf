"""What a fit's model, formula and options become when some of them are changed."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from betahat.design.preparation import Roles
from betahat.design.variables.specification import columns_named, specify
from betahat.errors import FormulaError, OptionError, require_choice
from betahat.formula.editing import Sides, edited, has_word, right_side, without_dot
from betahat.formula.parser import parse
from betahat.inference.covariance.options import OVER_TIME
from betahat.inference.fitting import fit_model
from betahat.inference.result import Result
from betahat.models.options import Options
from betahat.models.registration import Model
from betahat.models.registry import MODELS
from betahat.sources.letter_case import matching_case
from betahat.sources.source import Source

# Without one of these a model would describe other rows, or claim too much from them.
_ABOUT_THE_ROWS = ("weights", "counts", "sampling_weights", "where", "cluster")


@dataclass(frozen=True)
class Update:
    """Changes to a fit. `.` in the formula is the old side, and None removes an option."""

    formula: str | None = None
    model: str | None = None
    options: Mapping[str, Any] = field(default_factory=dict)

    def then(self, later: "Update") -> "Update":
        """Both changes. A later formula replaces this one's."""
        options = {**self.options, **later.options}
        return Update(later.formula or self.formula, later.model or self.model, options)


def written_out(result: Result) -> Sides:
    """The fitted formula, with the columns that its dot stood for."""
    return without_dot(result.formula, result.design.specification.dot)


def _model(result: Result, update: Update) -> Model:
    if update.model is not None:
        require_choice("model", update.model, MODELS)
        return MODELS[update.model]
    # A new formula edits the terms that such a model chose, unless its own options are changed.
    plain = MODELS[result.model.refit_as or result.model.name]
    chooses_again = update.formula is None and result.refit is not None
    if chooses_again or update.options.keys() - plain.named_options.keys():
        return result.model
    return plain


def _superseded(old: Options, changes: Options) -> set[str]:
    """The old options for standard errors that the changes contradict."""
    kind = str(changes.get("vcov") or old.get("vcov") or "").upper()
    names = set()
    if "cluster" in changes and kind.startswith("CR") != bool(changes["cluster"]):
        names.add("vcov")
    if changes.get("vcov") is not None and not kind.startswith("CR"):
        names.add("cluster")
    if "order" in changes and changes["order"] is None:
        names |= {"lags", "panel", "vcov"} if kind in OVER_TIME else {"lags", "panel"}
    return names


def _options(result: Result, model: Model, changes: Options) -> Options:
    superseded = _superseded(result.options, changes)
    kept = {name: value for name, value in result.options.items() if name not in superseded}
    for name in _ABOUT_THE_ROWS:
        if name in kept and name not in model.named_options and name not in changes:
            raise OptionError(
                f"This fit has {name}={kept[name]!r}, which {model.name}() does not take. "
                f"To fit without it, add {name}=None."
            )
    if model is not result.model and not result.family.is_linear:
        kept["family"] = result.family.name
        if result.family.link != result.family.links[0]:
            kept["link"] = result.family.link.name
    if "family" in changes:
        kept.pop("link", None)
    kept = {name: value for name, value in kept.items() if name in model.named_options}
    return {name: value for name, value in {**kept, **changes}.items() if value is not None}


def _tidied(sides: Sides, source: Source, options: Options) -> Sides:
    """With removed terms gone from the text, rather than added and taken away."""
    text = f"~ {sides.right}"
    roles = Roles(order=options.get("order"), panel=options.get("panel"))
    source = matching_case(source, [*columns_named(text), roles.order, roles.panel])
    terms = specify(text, roles.with_lags(source, text), (), "shifted").terms
    return replace(sides, right=right_side(terms))


def _formula(result: Result, model: Model, update: Update, source: Source) -> str:
    stated = result.formula
    if model is result.model and result.refit is not None:
        stated = result.refit.formula
    dot = result.design.specification.dot
    if update.formula is None:
        # An option that names a column takes it out of the dot, or leaves it to the dot.
        keeps_dot = update.options.keys() <= {"vcov"} and model is result.model
        return stated if keeps_dot or not dot else without_dot(stated, dot).text
    if not isinstance(update.formula, str):
        raise FormulaError(
            f'The formula must be text, as in ". ~ . + x", not {type(update.formula).__name__}. '
            "Give other data as data=."
        )
    parse(update.formula)
    new, change = edited(without_dot(stated, dot), update.formula), Sides.of(update.formula).right
    undoes = has_word(change, "-") or (has_word(change, "1") and not result.design.intercept)
    removes = undoes and has_word(change, ".") and not has_word(new.right, ".")
    return (_tidied(new, source, {**result.options, **update.options}) if removes else new).text


def updated_call(result: Result, update: Update, source: Source) -> tuple[Model, str, Options]:
    """The model, formula and options of the changed fit."""
    model = _model(result, update)
    return model, _formula(result, model, update, source), _options(result, model, update.options)


def source_of(result: Result) -> Source:
    """The data that a fit was given."""
    result.rows("Fitting again")
    assert result.refit is not None
    return result.refit.source


def updated(result: Result, update: Update) -> Result:
    """The changed fit, on the same data."""
    source = source_of(result)
    model, formula, options = updated_call(result, update, source)
    return fit_model(model, formula, source, model.checked(options))
