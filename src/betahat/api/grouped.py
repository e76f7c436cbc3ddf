"""`GroupedFit`: the front of one fit for each group."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import date, time
from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from betahat.api import saving
from betahat.api.fit import Fit
from betahat.api.options import strict, warn
from betahat.api.predicting import Predictor
from betahat.api.result_frame import shown
from betahat.design.variables.coded_levels import label_with_code
from betahat.design.variables.levels import settled
from betahat.errors import OptionError, counted, suggestion
from betahat.inference.tables import one_row
from betahat.present.document.document import Document, Showable
from betahat.sources.opening import open_source
from betahat.sources.source import Source
from betahat.storage.files import PathLike

if TYPE_CHECKING:
    from betahat.inference.groupwise.result import GroupedResult
    from betahat.inference.prediction.new_rows import Request


class _SingleFitError(OptionError, AttributeError):
    """A member of `Fit` that many fits at once do not have."""


class _NoSuchFitError(OptionError, KeyError):
    """A key that is no group, or a group that has no fit."""

    def __str__(self) -> str:
        return str(OptionError(*self.args))


def _as_level(key: Any) -> Any:
    return settled(pl.Series([key])).item() if isinstance(key, date | time) else key


@dataclass(frozen=True, eq=False, repr=False)
class GroupedFit(Showable, Predictor, Mapping[Any, Fit]):
    """One fit for each group: a mapping from the groups that could be fitted to their `Fit`.

    Its tables lead with the group column, and have every group.
    """

    _result: "GroupedResult"

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    @cached_property
    def _places(self) -> Mapping[Any, int]:
        keys = self._result.groups.values if self._result.keys is None else self._result.keys.rows()
        return {key: at for at, key in enumerate(keys)}

    def _place(self, key: Any) -> int | None:
        key = tuple(map(_as_level, key)) if isinstance(key, tuple) else _as_level(key)
        groups = self._result.groups
        coded = label_with_code(groups.variable.label, key, groups.value_codes)
        return self._places.get(coded or key)

    def __getitem__(self, key: Any) -> Fit:
        result, group = self._result, self._place(key)
        by = result.options["by"]
        if group is None:
            hint = suggestion(str(key), result.groups.labels, "groups")
            if str(key) in result.groups.labels or result.keys is not None:
                hint = f"Its groups are values such as {next(iter(self._places))!r}."
            raise _NoSuchFitError(f"{by} has no group {key!r}. {hint}")
        if not result.is_fitted[group]:
            raise _NoSuchFitError(f"{by} = {key!r} has no fit: {result.reasons[group]}")
        return Fit(result.of(group))

    def __contains__(self, key: object) -> bool:
        group = self._place(key)
        return group is not None and bool(self._result.is_fitted[group])

    def __iter__(self) -> Iterator[Any]:
        return compress(self._places, self._result.is_fitted)

    def __len__(self) -> int:
        return int(self._result.is_fitted.sum())

    @property
    def formula(self) -> str:
        """The formula that was given."""
        return self._result.formula

    @property
    def nobs(self) -> int:
        """The number of observations used, over all groups."""
        return self._result.tally.nobs

    @shown
    @strict
    def tidy(
        self, level: float = 0.95, *, interval: str = "wald", exponentiate: bool = False
    ) -> pl.DataFrame:
        """One row for each term of each group. `reason` says why any value is null."""
        from betahat.inference.groupwise import tables

        return tables.tidy(self._result, level, interval, exponentiate)

    @shown
    def glance(self) -> pl.DataFrame:
        """One row of measures for each group."""
        from betahat.inference.groupwise import tables

        return tables.glance(self._result)

    @strict
    def summary(self, level: float = 0.95, *, interval: str = "wald") -> Document:
        """What printing shows: the first groups' coefficients."""
        from betahat.present.tables.grouped import grouped_summary

        return grouped_summary(self._result, level, interval)

    @property
    def _inputs(self) -> tuple[Path, ...]:
        return saving.inputs_of(self._result)

    def _predictions(self, source: Source, request: "Request") -> Iterator[pl.DataFrame]:
        from betahat.inference.groupwise import prediction

        return prediction.predict(self._result, source, request)

    @shown
    @strict
    def score(
        self,
        data: Any,
        *,
        scale: str = "response",
        unseen: str = "error",
        where: str | None = None,
        threads: int | None = None,
        scheduler: Any = None,
    ) -> pl.DataFrame:
        """As `Fit.score`: one row for all of `data`, each row predicted by its own group's fit."""
        from betahat.inference.groupwise.prediction import first_fit
        from betahat.inference.prediction.scoring import score

        source, first = open_source(data, threads, scheduler), first_fit(self._result)
        measures, warnings = score(first, source, scale, unseen, where, self._predictions)
        warn(warnings)
        return one_row(measures)

    def _completed(self) -> "GroupedResult":
        from betahat.storage.groups import withheld

        self._result.remember_smearing()
        for each in self._result.alone.values():
            Fit(each)._completed()
        if count := int(withheld(self._result).sum()):
            warn(
                [
                    f"Left out the fit of {counted(count, 'group')} of one or two rows, "
                    "because it would give those rows away."
                ]
            )
        return self._result

    def save(self, path: PathLike) -> None:
        """Write the fits as JSON, for `load`, but for those of groups of one or two rows."""
        saving.write(self._completed(), path)

    def __reduce__(self) -> tuple[Any, ...]:
        from betahat.api.loading import unpickled

        return unpickled, (saving.contents(self._completed()),)

    def __copy__(self) -> "GroupedFit":
        return self

    def __deepcopy__(self, _: object) -> "GroupedFit":
        return self

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(Fit, name):
            raise AttributeError(f"'GroupedFit' object has no attribute {name!r}")
        key = next(iter(self), "key")
        raise _SingleFitError(
            f"With by=, a fit has tidy(), glance(), predict(), score() and save(), but no {name}. "
            f"Each group's own fit has it, as in fits[{key!r}].{name}."
        )

    def _document(self) -> Document:
        return self.summary()
