"""What commands share: the data, and where the result goes."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from betahat.cli.emitting import TABLE_FORMATS, Destination
from betahat.cli.options import Given
from betahat.cli.streams import tell
from betahat.errors import OptionError
from betahat.storage.files import format_of, replacing, require_writable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Shared = Mapping[str, Any]
_PICTURES = ("png", "svg", "pdf", "jpeg")


def inputs_of(given: Given) -> Sequence[Path]:
    """The files of the data, which no output may replace."""
    return getattr(given.data, "paths", ())


def resolved(path: str) -> Path:
    """The file that a name leads to, through any links."""
    return Path(os.path.realpath(os.path.expanduser(path)))


def start(
    data: str,
    shared: Shared,
    format: str | None,
    output: str | None,
    default: str = "text",
    formats: Sequence[str] = TABLE_FORMATS,
) -> tuple[Given, Destination]:
    """Open the data, and check the output before any work is done."""
    given = Given(data, shared)
    return given, Destination.of(format, output, inputs_of(given), default, formats)


def picture_saver(path: str, inputs: Sequence[Path]) -> Callable[["Figure"], None]:
    """Check the path now, and write the picture later."""
    format = format_of(path, _PICTURES)
    require_writable(path, inputs, format)

    def save(figure: "Figure") -> None:
        with replacing(path, inputs, format) as file:
            figure.savefig(file, format=format, dpi=150)
        tell(f"Wrote {path}")

    return save


def picture_beside(path: str | None, to: Destination) -> Callable[["Figure"], None] | None:
    """`picture_saver` for a command that writes something else too, if a picture is wanted."""
    if path is None:
        return None
    if to.path is not None and resolved(path) == resolved(to.path):
        raise OptionError("--plot and --output name the same file. Choose two names.")
    return picture_saver(path, to.inputs)
