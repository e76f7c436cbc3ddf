"""Functions of several fits."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import polars as pl

from betahat.api.fit import Fit
from betahat.api.fit_list import FitList
from betahat.api.grouped import GroupedFit
from betahat.api.office import write_office
from betahat.api.options import strict, warn
from betahat.api.printable import OFFICE_FORMATS, Printable
from betahat.api.quantiles import QuantileFits
from betahat.api.result_frame import shown
from betahat.api.saving import inputs_of
from betahat.errors import OptionError, listing
from betahat.inference import posterior
from betahat.inference.hypotheses.nested import nested_anova
from betahat.inference.resampling import comparison
from betahat.inference.result import Result
from betahat.inference.tables import one_row
from betahat.present.document.document import Document
from betahat.present.document.parts import Paragraph
from betahat.present.prose import naming
from betahat.present.tables.fit_lists import by_quantile
from betahat.present.tables.frames import comparison_document
from betahat.present.tables.side_by_side import SideBySide
from betahat.present.tables.table_style import TableStyle, star_bounds

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Fits = (
    Fit
    | FitList[Any]
    | GroupedFit
    | Sequence[Fit | GroupedFit | FitList[Any]]
    | Mapping[str, Fit | GroupedFit]
)


def _results(fits: Any, fewest: int, function: str) -> list[Result]:
    items: Any = [fits] if isinstance(fits, GroupedFit) else fits
    items = items.values() if isinstance(items, Mapping) else items
    items = list(items) if isinstance(items, Iterable) else [items]
    if not isinstance(fits, Mapping):
        items = [
            fit
            for each in items
            for fit in (each.values() if isinstance(each, FitList) else [each])
        ]
    if len(items) < fewest or not all(isinstance(item, Fit) for item in items):
        raise OptionError(
            f"{function}() takes {'one' if fewest == 1 else 'two'} or more fits, made without by=."
        )
    return [item._result for item in items]


def _by_group(title: str, fits: GroupedFit) -> dict[str, Fit]:
    """A column for each group that has a fit."""
    result = fits._result
    labels = [f"{result.options['by']} = {label}" for label in result.groups.labels]
    if lacking := list(compress(labels, ~result.is_fitted)):
        warn([f"The table leaves out groups that have no fit: {listing(lacking)}."])
    names = (f"{title} {label}".strip() for label in compress(labels, result.is_fitted))
    return dict(zip(names, fits.values(), strict=True))


def _ungrouped(fits: Any) -> Any:
    """Any grouped fits among `fits` as the fits of their groups, with titles."""
    if isinstance(fits, GroupedFit):
        return _by_group("", fits)
    if not isinstance(fits, Iterable):
        return fits
    fits = fits if isinstance(fits, Mapping) else list(fits)
    titled = fits
    if isinstance(fits, list):
        titled = {f"({at})" if len(fits) > 1 else "": each for at, each in enumerate(fits, 1)}
    if not any(isinstance(each, GroupedFit) for each in titled.values()):
        return fits
    columns: dict[Any, Any] = {}
    for title, each in titled.items():
        columns |= _by_group(title, each) if isinstance(each, GroupedFit) else {title: each}
    return columns


def _named(fits: Fits, results: list[Result], defaults: list[str]) -> dict[str, Result]:
    if isinstance(fits, QuantileFits):
        return by_quantile(fits._results)
    names = [*map(str, fits)] if isinstance(fits, Mapping) else defaults
    if len(set(names)) < len(names):
        names = [f"({place}) {name}" for place, name in enumerate(names, 1)]
    return dict(zip(names, results, strict=True))


def _inputs(results: Sequence[Result]) -> tuple[Path, ...]:
    return tuple(path for each in results for path in inputs_of(each))


class ModelTable(Printable):
    """Fits side by side."""

    _file_formats = (*Printable._file_formats, *OFFICE_FORMATS)

    def __init__(self, named: Mapping[str, Result], style: TableStyle) -> None:
        self._table, self._inputs = SideBySide(named, style), _inputs([*named.values()])

    def _document(self) -> Document:
        title = [Paragraph(self._table.style.title)] if self._table.style.title else []
        return Document([*title, self._table.table()])

    def _write(self, file: BinaryIO, format: str) -> None:
        if format in OFFICE_FORMATS:
            write_office(self._table.table(), self._table.style.title, self.tidy(), file, format)
        else:
            super()._write(file, format)

    @shown
    def tidy(self) -> pl.DataFrame:
        """A row for each term and measure, and numeric columns for each fit."""
        return self._table.frame()

    @strict
    def plot(self, ax: "Axes | None" = None) -> "Figure":
        """The same estimates with their intervals, in a colour for each fit."""
        from betahat.present.plots.several import draw_fits

        return draw_fits(self._table, ax)


class Comparison(Printable):
    """Fits ranked by their error on held-out rows."""

    def __init__(
        self, named: Mapping[str, Result], folds: int | str, seed: int, metric: str | None
    ) -> None:
        self._comparison = comparison.compare(named, folds, seed, metric)
        self._inputs = _inputs([*named.values()])

    def _document(self) -> Document:
        return comparison_document(self._comparison)

    @shown
    def tidy(self) -> pl.DataFrame:
        """A row for each fit, best first, with its paired difference from the best."""
        return self._comparison.table


@strict
def table(
    fits: Fits,
    *,
    keep: str | Sequence[str] | None = None,
    drop: str | Sequence[str] | None = None,
    order: str | Sequence[str] | None = None,
    rename: Mapping[str, str] | None = None,
    rows: Mapping[str, Sequence[Any]] | None = None,
    show: str = "std_error",
    level: float = 0.95,
    exponentiate: bool = False,
    stars: bool | Sequence[float] = True,
    digits: int = 3,
    decimals: int | None = None,
    labels: bool = True,
    title: str | None = None,
    note: str | None = None,
) -> ModelTable:
    """Fits side by side: a list, or a mapping from column titles to fits.

    A fit made with `by` gives a column for each group.

    - keep, drop, order: coefficients, or whole terms such as a factor. `order` puts them first.
    - rename: new names for coefficients, or for variables wherever they appear.
      `drop` and `rename` also take a row below the estimates, such as 'AIC'.
    - rows: your own rows, as in {"Controls": [False, True]}.
    - show: 'std_error', 'interval', 'statistic' or 'p_value' under each estimate; or 'effects',
      for average marginal effects in place of coefficients.
    - exponentiate: odds ratios, rate ratios and the like.
    - stars: False for none, or the p-values that earn them.
    - digits, decimals: significant digits, or a fixed number of decimals.
    - labels: False for the columns' names, where a Stata or SPSS file has variable labels.
    - title, note: your own words above and below the table.

    Print it, or use `to_markdown()`, `to_html()`, `to_latex()`, `to_csv()` or `save(path)`.
    """
    fits = _ungrouped(fits)
    results = _results(fits, 1, "table")
    style = TableStyle(
        digits=digits,
        decimals=decimals,
        level=level,
        show=show,
        exponentiate=exponentiate,
        stars=star_bounds(stars),
        keep=keep,
        drop=drop or (),
        order=order or (),
        rename=rename or {},
        rows=rows or {},
        labels=labels,
        title=title,
        note=note,
    )
    return ModelTable(_named(fits, results, [f"({at + 1})" for at in range(len(results))]), style)


def _kind(result: Result) -> str:
    """The function that fitted it; or its family or link, where the function has several."""
    has_choice = "link" in result.model.named_options
    return naming.estimator(result, short=True).lower() if has_choice else result.model.name


@strict
def compare(
    fits: Fits, *, folds: int | str = 10, seed: int = 0, metric: str | None = None
) -> Comparison:
    """Rank fits of one response by cross-validation on shared `folds`, a count or a column.

    Each is refitted without each fold, and its penalty or degree is tuned again there. The
    `metric` is 'mse', 'rmse' or 'mae'; or for an event 'auc', 'log_loss', 'brier' or 'accuracy'.
    By default it is the loss that the fits themselves minimise.
    """
    results = _results(fits, 2, "compare")
    names = [f"{_kind(result)}: {naming.shortened(result.formula, 40)}" for result in results]
    return Comparison(_named(fits, results, names), folds, seed, metric)


@shown
def anova(*fits: Fit) -> pl.DataFrame:
    """Test nested fits against each other, with one row for each step up in size.

    Linear fits get F tests and generalised ones likelihood-ratio tests; if the largest has robust
    errors, Wald tests with those.
    """
    listed = fits[0] if len(fits) == 1 and not isinstance(fits[0], Fit) else fits
    return nested_anova(_results(listed, 2, "anova"))


@shown
def bayes_factor(first: Fit, second: Fit) -> pl.DataFrame:
    """One row: how many times better the first Bayesian fit predicted the data than the second."""
    return one_row(posterior.bayes_factor(*_results([first, second], 2, "bayes_factor")))
