"""What a model declares, once. Flags, titles, printed calls and saved files follow from it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from betahat.design.frame import RequiredColumns
from betahat.design.sample import Sample
from betahat.models.equation import Equation
from betahat.models.families.family import Family
from betahat.models.options import ROWS, Option, Options, roles_of
from betahat.models.protocol import Estimate
from betahat.records import record
from betahat.sources.source import Source

if TYPE_CHECKING:
    from betahat.models.tuning.folds import CrossValidation
    from betahat.models.tuning.selection import Selection


@record
class Fitted:
    """An estimate with the rows that it used, before any covariance is chosen."""

    estimate: Estimate
    sample: Sample
    variance_model: Equation | None = None
    validation: "CrossValidation | None" = None
    selection: "Selection | None" = None
    settings: Mapping[str, float] = field(default_factory=dict)
    """What shaped the fit besides its coefficients, such as a degree. `glance` shows them."""


Estimator = Callable[[RequiredColumns | None], Fitted]
"""Fits all rows, or only those that its argument keeps, repeating any tuning."""
Titles = tuple[str, str]
"""A heading, and a short name for a column of a table."""


@dataclass(frozen=True, eq=False)
class Model:
    """One public function that fits."""

    name: str
    options: tuple[Option, ...]
    prepare: Callable[[str, Source, Options], Estimator]
    """Checks the options, and learns the design from the formula and the data."""
    titles: Callable[[Options, Family], Titles]
    estimates: tuple[type[Estimate], ...]
    """The kinds of estimate that it gives, for opening a saved one."""
    families: tuple[type[Family], ...]
    refit_as: str | None = None
    """The model that takes a fit's own formula, if this one rewrites the user's."""

    @cached_property
    def named_options(self) -> Mapping[str, Option]:
        """The options by name, with those that every model takes."""
        return {option.name: option for option in (*self.options, *ROWS)}

    def estimator(self, formula: str, source: Source, options: Options) -> Estimator:
        """`prepare`, on the data with any lags that the formula calls for."""
        return self.prepare(formula, roles_of(options).with_lags(source, formula), options)

    def checked(self, given: Options) -> Options:
        """The options that are not None, as plain values."""
        known = self.named_options
        return {name: known[name].checked(each) for name, each in given.items() if each is not None}


def family_titles(options: Options, family: Family) -> Titles:
    """For a model that is named after its family."""
    return family.wording.title, family.wording.short_title
