"""The command that looks at data without fitting it."""

import betahat as bh
from betahat.cli.commands.arguments import Shared, start
from betahat.cli.options import Data, Format, Output


def describe(data: Data, format: Format = None, output: Output = None, *, shared: Shared) -> None:
    """List the columns, with their kinds, missing values and statistics.

    betahat describe example:wages
    """
    given, to = start(data, shared, format, output)
    to.printable(bh.describe(given.data, **given.options))
