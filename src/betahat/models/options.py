"""The options that several models share. A model declares its own beside its registration."""

import numbers
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from betahat.design.preparation import FillingOptions, Roles
from betahat.design.variables.coded_levels import as_typed
from betahat.errors import OptionError

Options = Mapping[str, Any]
"""The options that were given, by name."""


def lone_or_list(values: list[Any]) -> Any:
    """The value of a flag that may be repeated."""
    return values[0] if len(values) == 1 else values


def require_truth(name: str, value: Any) -> bool:
    """Check a truth value. Text such as "False" would otherwise count as true."""
    if not isinstance(value, int | np.integer | np.bool_) or value not in (0, 1):
        raise OptionError(f"{name}={value!r} must be True or False, without quotes.")
    return bool(value)


@dataclass(frozen=True)
class Option:
    """A keyword of a model's function, and the flag of the same name."""

    name: str
    flag_type: Any
    help: str
    heading: str = "Model"
    from_flag: Callable[[Any], Any] | None = None
    """Turns the flag's value into the keyword's, where they differ."""

    def checked(self, value: Any) -> Any:
        """The value as a plain Python one. Truth values and whole numbers must be just that."""
        value = value.tolist() if isinstance(value, np.generic | np.ndarray) else value
        if self.flag_type is bool:
            return require_truth(self.name, value)
        if self.flag_type in (int, float) and (
            isinstance(value, bool) or not isinstance(value, numbers.Real)
        ):
            raise OptionError(f"{self.name}={value!r} must be a number, without quotes.")
        return value


WEIGHTS = Option("weights", str, "A column of weights.")
SAMPLING_WEIGHTS = Option(
    "sampling_weights", str, "A column of survey or inverse-probability weights."
)
COUNTS = Option("counts", str, "A column that says how often each row occurred.")
BY = Option(
    "by", list[str], "Fit each group of this column separately. Repeatable.", from_flag=lone_or_list
)
EVENT = Option("event", str, "The outcome that counts as the event.", from_flag=as_typed)
FAMILY = Option(
    "family", str, "gaussian, binomial, poisson; for glm also negative_binomial and gamma."
)

_ROWS = "Rows and time"
ROWS = (
    Option("where", str, 'Keep only the rows that meet a condition, such as "x > 0".', _ROWS),
    Option("order", str, "The column that puts rows in time order.", _ROWS),
    Option("panel", str, "The column of units, each a series in time.", _ROWS),
    Option("impute", bool, "Fill missing predictors, instead of dropping their rows.", _ROWS),
    Option("rare", int, "Pool the levels with fewer rows than this, and new ones.", _ROWS),
)
"""Every model takes these."""
LEARNT_ON = "(learnt on)"
"""No user gives this: in cross-validation, the rows for `impute` and `rare` to learn on."""

_ERRORS = "Standard errors"
ERRORS = (
    Option("vcov", str, "classical, HC0 to HC3, HCJ, HAC, DK, CR1 or CR2.", _ERRORS),
    Option(
        "cluster",
        list[str],
        "A column of clusters. Repeat it for two-way errors.",
        _ERRORS,
        lone_or_list,
    ),
    Option("lags", int, "Newey-West lags for HAC or DK errors.", _ERRORS),
)

TUNING_HEADING = "Penalties and cross-validation"
DEFAULT_FOLDS = 10
SEED = Option("seed", int, "Sets anything random.", TUNING_HEADING)
TUNING = (
    Option(
        "folds",
        str,
        "A number of folds, or a column of them.",
        TUNING_HEADING,
        lambda text: int(text) if text.isdecimal() else text,
    ),
    Option("rule", str, "min or 1se.", TUNING_HEADING),
    SEED,
)


def cluster_names(cluster: Any) -> tuple[str, ...]:
    """The columns that the option `cluster` names."""
    if cluster is None:
        return ()
    return tuple(cluster) if isinstance(cluster, list | tuple) else (cluster,)


def fills(options: Options) -> bool:
    """Whether the options ask for missing values to be filled, or levels to be pooled."""
    return bool(options.get("impute")) or "rare" in options


def _filling_of(options: Options) -> FillingOptions | None:
    rare = options.get("rare", 1)
    if not isinstance(rare, int) or rare < 1:
        raise OptionError(f"rare={rare!r} must be a number of rows, 1 or more, as in rare=10.")
    if not fills(options):
        return None
    return FillingOptions(
        options.get("impute", False), options.get("rare", 0), options.get(LEARNT_ON)
    )


def roles_of(options: Options) -> Roles:
    """The columns that the options name."""
    get = options.get
    if "counts" in options and "order" in options:
        raise OptionError("order= needs one row for each time, so it cannot go with counts=.")
    if "panel" in options and "order" not in options:
        raise OptionError("panel= needs order=, the column of times within each unit.")
    folds = get("folds") if isinstance(get("folds"), str) else None
    clusters = cluster_names(get("cluster"))
    return Roles(
        get("weights"),
        get("counts"),
        get("order"),
        clusters,
        get("by"),
        folds,
        get("sampling_weights"),
        get("panel"),
        get("where"),
        _filling_of(options),
    )
