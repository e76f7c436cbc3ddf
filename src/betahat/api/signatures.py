"""The type of a model's function: it gives a `GroupedFit` with `by`, and a `Fit` without."""

from collections.abc import Callable
from typing import Any, ParamSpec, Protocol, cast, overload

from betahat.api.fit import Fit
from betahat.api.grouped import GroupedFit
from betahat.api.options import strict

P = ParamSpec("P")


class ModelFunction(Protocol[P]):
    """A function with the parameters `P`, of which one is `by`."""

    # The overlap is meant: `P` cannot be written without `by`.
    @overload
    def __call__(self, *args: Any, by: str, **options: Any) -> GroupedFit: ...  # type: ignore[overload-overlap]
    @overload
    def __call__(self, *args: P.args, **options: P.kwargs) -> Fit: ...


def model_function(function: Callable[P, Fit | GroupedFit]) -> ModelFunction[P]:
    """`strict`, and tell type checkers which kind of fit a call gives."""
    return cast("ModelFunction[P]", strict(function))
