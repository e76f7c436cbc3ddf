"""The command that looks at data without fitting it."""

from typing import Annotated

import betahat as bh
from betahat.api.printable import OFFICE_FORMATS
from betahat.cli.commands.arguments import Shared, start
from betahat.cli.emitting import TABLE_FORMATS
from betahat.cli.options import Data, Format, Output
from betahat.cli.values import assignment


def describe(
    data: Data,
    keep: Annotated[list[str] | None, "Show only this column. Repeatable."] = None,
    where: Annotated[str | None, "Only the rows that meet this condition."] = None,
    complete: Annotated[bool, "Only the rows that have all of the columns."] = False,
    sampling_weights: Annotated[str | None, "A column of survey weights."] = None,
    rename: Annotated[list[str] | None, "As in wt=Weight. Repeatable."] = None,
    decimals: Annotated[int | None, "A fixed number of decimals."] = None,
    title: Annotated[str | None, "Words above the table."] = None,
    format: Format = None,
    output: Output = None,
    *,
    shared: Shared,
) -> None:
    """List the columns, with their kinds, missing values and statistics.

    betahat describe example:wages
    """
    given, to = start(data, shared, format, output, formats=(*TABLE_FORMATS, *OFFICE_FORMATS))
    found = bh.describe(
        given.data,
        keep=keep,
        where=where,
        complete=complete,
        sampling_weights=sampling_weights,
        rename=dict(assignment("--rename", each, "Label") for each in rename or ()),
        decimals=decimals,
        title=title,
        **given.options,
    )
    to.printable(found)
