"""Output files: written whole or not at all, and never over an input."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from betahat.errors import OptionError

PathLike = str | os.PathLike[str]


def require_new(path: PathLike, inputs: Iterable[Path]) -> None:
    """Refuse a path that is one of the inputs, under any name."""
    target = Path(path).expanduser()
    if target.exists() and any(other.exists() and target.samefile(other) for other in inputs):
        raise OptionError(f"{path} is an input, and writing would destroy it. Choose another name.")


@contextmanager
def replacing(path: PathLike, inputs: Iterable[Path] = ()) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only once it is complete."""
    require_new(path, inputs)
    given = Path(path).expanduser()
    target = given.resolve()
    draft = target.parent / f".betahat-{os.urandom(8).hex()}.tmp"
    try:
        if given.exists() and not given.is_file():
            # A device or a pipe cannot be replaced, only written to.
            with given.open("wb") as file:
                yield file
            return
        try:
            with draft.open("xb") as file:
                if target.exists():
                    draft.chmod(target.stat().st_mode)
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise OptionError(f"Cannot write {path}: {error.strerror or error}.") from error
