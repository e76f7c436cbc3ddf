"""The tables of all groups' fits, led by the group and ended by the reason for any null."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from betahat.errors import require_choice
from betahat.inference import summaries
from betahat.inference.distributions import require_level
from betahat.inference.groupwise import stack as stacks
from betahat.inference.groupwise.result import GroupedResult
from betahat.inference.tables import frame_of
from betahat.linalg.arrays import Floats


def _led_by_group(result: GroupedResult, table: pl.DataFrame) -> pl.DataFrame:
    """For a table with equally many rows for each group."""
    count, groups = len(result.reasons), result.groups
    index = np.arange(count).repeat(table.height // count)
    table = table.hstack([pl.Series("reason", result.reasons, dtype=pl.String).gather(index)])
    keys = groups.levels.to_frame(groups.variable.label) if result.keys is None else result.keys
    return keys[index].rename(lambda name: f"{name}_group" if name in table else name).hstack(table)


def _stacked_columns(result: GroupedResult, level: float, exponentiate: bool) -> dict[str, Floats]:
    if result.stack is None:
        return {}
    columns = stacks.tidy_columns(result.stack, level)
    columns = summaries.exponentiated(columns) if exponentiate else columns
    names = result.stack.estimate.design.names
    if len(names) == len(result.terms):
        return columns
    # A term that only other groups have takes the row of NaN that is added last.
    rows = [names.index(term) if term in names else -1 for term in result.terms]
    return {
        name: np.pad(values, ((0, 1), (0, 0)), constant_values=np.nan)[rows]
        for name, values in columns.items()
    }


def tidy(
    result: GroupedResult, level: float = 0.95, interval: str = "wald", exponentiate: bool = False
) -> pl.DataFrame:
    """A row for each term of each group."""
    require_level(level)
    if result.stack is not None:
        require_choice("interval", interval, ("wald",))
    terms, count = result.terms, len(result.reasons)
    places = {term: at for at, term in enumerate(terms)}
    columns = _stacked_columns(result, level, exponentiate)
    for group, own in result.alone.items():
        table = summaries.tidy(own, level, interval, exponentiate)
        rows = [places[term] for term in own.design.names]
        for name in table.columns[1:]:
            if name not in columns:
                columns[name] = np.full((len(terms), count), np.nan)
            columns[name][rows, group] = table[name].to_numpy()
    labels = pl.Series(terms, dtype=pl.String).gather(np.tile(np.arange(len(terms)), count))
    flat = {name: values.T.ravel() for name, values in columns.items()}
    return _led_by_group(result, frame_of({"term": labels, **flat}))


def _glances(rows: Mapping[int, Mapping[str, object]]) -> pl.DataFrame:
    names = dict.fromkeys(name for row in rows.values() for name in row)
    columns = {name: [np.asarray(row.get(name)).item() for row in rows.values()] for name in names}
    return pl.DataFrame(columns, strict=False).fill_nan(None)


def glance(result: GroupedResult) -> pl.DataFrame:
    """A row for each group. One without a fit has only its number of rows."""
    rest = pl.DataFrame({"nobs": result.sizes})
    rest = rest if result.stack is None else stacks.glance(result.stack)
    if not result.alone:
        return _led_by_group(result, rest)
    own = _glances({group: summaries.glance(each) for group, each in result.alone.items()})
    rows = np.arange(rest.height)
    rows[list(result.alone)] = rest.height + np.arange(own.height)
    return _led_by_group(result, pl.concat([rest, own], how="diagonal_relaxed")[rows])
