"""The options for standard errors."""

from dataclasses import dataclass

import numpy as np

from betahat.errors import OptionError, require_choice
from betahat.models.options import Options, cluster_names

KINDS = ("classical", "HC0", "HC1", "HC2", "HC3", "HCJ", "HAC", "DK", "CR1", "CR2")
OVER_TIME = ("HAC", "DK")
_LONG_NAMES = {"driscoll-kraay": "DK", "driscoll_kraay": "DK"}


@dataclass(frozen=True, slots=True)
class CovarianceOptions:
    """The covariance that was asked for. `kind` is None if the clusters or the model decide."""

    kind: str | None
    cluster: tuple[str, ...]
    order: str | None
    lags: int | None


def covariance_options(options: Options) -> CovarianceOptions:
    """Check that the options for standard errors agree with each other."""
    vcov, order, lags = map(options.get, ("vcov", "order", "lags"))
    clusters, kind = cluster_names(options.get("cluster")), None
    if vcov is not None:
        kind = ({name.lower(): name for name in KINDS} | _LONG_NAMES).get(str(vcov).lower(), vcov)
        require_choice("vcov", kind, KINDS)
    if clusters and kind not in (None, "CR1", "CR2"):
        raise OptionError(f"vcov={kind!r} ignores clusters. Drop it, or choose 'CR1' or 'CR2'.")
    if kind in ("CR1", "CR2") and not clusters:
        raise OptionError(
            f"vcov={kind!r} needs cluster=, the column that names each row's cluster."
        )
    if len(clusters) > 2 or (len(clusters) == 2 and kind == "CR2"):
        raise OptionError("cluster takes one column, or two for two-way CR1.")
    if kind in OVER_TIME and order is None:
        raise OptionError(f"vcov={kind!r} needs order=, the column that puts rows in time order.")
    if lags is not None and order is None:
        raise OptionError("lags needs order=, the column that puts the rows in time order.")
    if lags is not None and (not isinstance(lags, int | np.integer) or lags < 0):
        raise OptionError(f"lags={lags!r} must be a whole number, zero or more.")
    return CovarianceOptions(kind, clusters, order, None if lags is None else int(lags))
