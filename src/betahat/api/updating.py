"""`Fit.update`: the call that made a fit, made again with changes."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import betahat
from betahat.api.fit import Fit
from betahat.inference.result import Result
from betahat.inference.updating import Update, source_of, updated_call
from betahat.sources.matrices import with_matrix
from betahat.sources.opening import open_source


def update(result: Result, formula: str | None, given: Mapping[str, Any]) -> Fit:
    """Call the model's own function, so that it checks the options and warns as it always does."""
    changes = dict(given)
    name, data = changes.pop("model", None), changes.pop("data", None)
    running = {key: changes.pop(key) for key in ("threads", "scheduler") if key in changes}
    source = source_of(result) if data is None else open_source(data)
    for each in result.design.specification.matrices:
        source = with_matrix(source, each) or source
    model, text, options = updated_call(result, Update(formula, name, changes), source)
    fit: Fit = getattr(betahat, model.name)(text, source, **options, **running)
    if data is None and result.repair is not None and isinstance(fit, Fit):
        return Fit(replace(fit._result, repair=result.repair.after_update()))
    return fit
