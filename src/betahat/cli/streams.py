"""Standard output and error, either of which may be closed, full or a terminal."""

import io
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from betahat.errors import OptionError, printable_lines
from betahat.storage.files import is_input, naming_failure


def require_standard_output(inputs: Sequence[Path]) -> None:
    """Refuse a standard output that is closed, or that the shell has pointed at an input."""
    if sys.stdout is None or sys.stdout.closed:
        raise OptionError("Standard output is closed. Name a file with --output.")
    with suppress(io.UnsupportedOperation):
        if is_input(sys.stdout.fileno(), inputs):
            raise OptionError(
                "Standard output is an input, and writing would damage it. Choose another file."
            )


def show(text: str) -> None:
    """Print text that is no result, such as help."""
    require_standard_output(())
    with naming_failure("to standard output"):
        print(text.rstrip("\n"), flush=True)


def tell(message: str) -> None:
    """Write to standard error, if there is one that works."""
    if sys.stderr is not None:
        with suppress(OSError):
            print(printable_lines(message), file=sys.stderr)


def drop_unwritable_output() -> None:
    """Python flushes once more as it exits, and would complain again of a full or broken stream."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
