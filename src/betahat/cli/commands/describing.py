"""The command that looks at data without fitting it."""

from typing import Annotated

import betahat as bh
from betahat.api.printable import OFFICE_FORMATS
from betahat.cli.commands.arguments import Shared, start
from betahat.cli.emitting import TABLE_FORMATS
from betahat.cli.options import Data, Format, Output


def describe(
    data: Data,
    keep: Annotated[list[str] | None, "Show only this column. Repeatable."] = None,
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
    to.printable(bh.describe(given.data, keep=keep, title=title, **given.options))
