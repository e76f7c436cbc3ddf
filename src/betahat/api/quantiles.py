"""`QuantileFits`: the front of one fit for each of several quantiles."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from betahat.api.fit import Fit
from betahat.api.fit_list import FitList, NotOfSeveralError
from betahat.api.options import strict
from betahat.errors import OptionError, listing
from betahat.present.document.document import Document

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from betahat.present.report.pictures import Image


class QuantileFits(FitList[float]):
    """A mapping from each `tau` to its `Fit`. A whole number picks a fit by its position."""

    _key = "tau"

    def _find(self, key: object) -> Fit:
        for tau, fit in self._fits.items():
            if isinstance(key, float) and abs(tau - key) < 1e-12:
                return fit
        raise NotOfSeveralError(f"There is no fit at tau = {key!r}, only at {listing(self)}.")

    def _label(self, key: float) -> str:
        return f"{key:.10g}"

    @property
    def formula(self) -> str:
        """The formula that was fitted."""
        return self[0].formula

    @property
    def nobs(self) -> int:
        """The number of observations used."""
        return self[0].nobs

    @strict
    def summary(self, level: float = 0.95, *, interval: str = "wald") -> Document:
        """What printing shows: the coefficients side by side."""
        from betahat.present.tables.fit_lists import quantiles_summary

        self[0].tidy(level, interval=interval)
        return quantiles_summary(self._results)

    def update(self, formula: str | None = None, **options: Any) -> "QuantileFits | Fit":
        """`Fit.update`, at the same quantiles unless `tau` or the model is changed."""
        is_quantile = options.get("model", "quantile") == "quantile"
        return self[0].update(formula, **({"tau": list(self)} if is_quantile else {}) | options)

    def _picture(self) -> "Image":
        from betahat.present.report.pictures import image_of

        caption = "Each coefficient across the quantiles. A level line shifts them all alike."
        return image_of(self.plot(), caption)

    @strict
    def plot(
        self,
        kind: str | None = None,
        *,
        variable: str | None = None,
        terms: str | Sequence[str] | None = None,
        ax: "Axes | None" = None,
    ) -> "Figure":
        """Each coefficient across the quantiles, with 95% intervals; or only some `terms`."""
        from betahat.present.plots.quantiles import across_quantiles

        if kind not in (None, "coefficients", "coef"):
            raise OptionError(
                f"Several quantiles have only the 'coefficients' plot. For {kind!r}, plot one, "
                f"as in fits[{next(iter(self))}].plot({kind!r})."
            )
        wanted = terms or variable
        return across_quantiles(self._results, [wanted] if isinstance(wanted, str) else wanted, ax)
