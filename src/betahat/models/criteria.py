"""Information criteria, for one fit or for arrays of them."""

from typing import Any

import numpy as np


def information_criteria(log_lik: Any, parameters: Any, nobs: Any) -> dict[str, Any]:
    """The log-likelihood, with AIC and BIC."""
    return {
        "log_lik": log_lik,
        "aic": 2 * parameters - 2 * log_lik,
        "bic": np.log(nobs) * parameters - 2 * log_lik,
    }
