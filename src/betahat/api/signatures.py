"""The type of a model's function: it gives a `GroupedFit` with `by`, and a `Fit` without."""

from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, Protocol, cast, overload

from betahat.api.fit import Fit
from betahat.api.grouped import GroupedFit
from betahat.api.options import strict
from betahat.api.quantiles import QuantileFits

P = ParamSpec("P")


class ModelFunction(Protocol[P]):
    """A function with the parameters `P`, of which one is `by`."""

    # The overlap is meant: `P` cannot be written without `by`.
    @overload
    def __call__(self, *args: Any, by: Sequence[str], **options: Any) -> GroupedFit: ...  # type: ignore[overload-overlap]
    @overload
    def __call__(self, *args: P.args, **options: P.kwargs) -> Fit: ...


def model_function(function: Callable[P, Fit | GroupedFit]) -> ModelFunction[P]:
    """`strict`, and tell type checkers which kind of fit a call gives."""
    return cast("ModelFunction[P]", strict(function))


class QuantileFunction(Protocol):
    """What `quantile` gives follows from `tau` and `by`."""

    @overload
    def __call__(self, *args: Any, by: Sequence[str], **options: Any) -> GroupedFit: ...
    @overload
    def __call__(
        self, formula: str, data: Any, tau: Sequence[float], **options: Any
    ) -> QuantileFits: ...
    @overload
    def __call__(self, formula: str, data: Any, tau: float = 0.5, **options: Any) -> Fit: ...


def quantile_function(function: Callable[..., Any]) -> QuantileFunction:
    """`model_function`, for the one whose `tau` may be a list."""
    return cast(QuantileFunction, strict(function))
