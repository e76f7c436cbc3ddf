"""Output files: written whole or not at all, never over an input, and true to their names."""

import errno
import os
import re
import signal
import stat
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from betahat.errors import ADDRESS, OptionError

PathLike = str | os.PathLike[str]

_STANDARD_INPUT = 0
_ENDINGS = {
    "text": (".txt",),
    "markdown": (".md", ".markdown"),
    "html": (".html", ".htm"),
    "latex": (".tex",),
    "csv": (".csv",),
    "json": (".json",),
    "parquet": (".parquet",),
    "docx": (".docx",),
    "xlsx": (".xlsx",),
    "png": (".png",),
    "svg": (".svg",),
    "pdf": (".pdf",),
    "jpeg": (".jpg", ".jpeg"),
}
# These promise no more than text, in whatever layout.
_PLAIN_ENDINGS = (".txt", ".log", ".out", ".dat", ".tmp", ".bak", ".model")
_NOT_PLAIN = ("parquet", "docx", "xlsx", "png", "svg", "pdf", "jpeg")
# Leaves out the tails of names such as results.2024 and tmp.Xq3vLw9KpA.
_FORMAT_ENDING = re.compile(r"\.(?!\d+$)\w{1,8}")


def _as_path(path: PathLike) -> Path:
    name = os.fspath(path) if isinstance(path, str | os.PathLike) else None
    if not isinstance(name, str) or not name or "\0" in name:
        raise OptionError(f"Expected the path of a file to write, not {path!r:.60}.")
    if ADDRESS.match(name):
        raise OptionError(f"Cannot write to the address {name!r}. Give a path, and copy the file.")
    if name.endswith(("/", os.sep)):
        raise OptionError(f"Cannot write {name}: that names a folder. Add a name for the file.")
    return Path(os.path.expanduser(name))


def format_of(path: PathLike, formats: Sequence[str], default: str | None = None) -> str:
    """Which of `formats` a name asks for, or `default` for a name that promises none."""
    ending = _as_path(path).suffix.lower()
    for format in formats:
        if ending in _ENDINGS[format]:
            return format
    is_plain = ending in _PLAIN_ENDINGS and default not in _NOT_PLAIN
    if default is not None and (is_plain or not _FORMAT_ENDING.fullmatch(ending)):
        return default
    *others, last = (_ENDINGS[format][0] for format in formats)
    choices = f"{', '.join(others)} or {last}" if others else last
    problem = f"This cannot be written as {ending}. " if ending else ""
    raise OptionError(f"{problem}{path} must end in {choices}.")


@contextmanager
def naming_failure(place: PathLike) -> Iterator[None]:
    """Report a failure to write as bad input. A reader that has gone is no failure."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise OptionError(f"Cannot write {place}: {error.strerror or error}.") from error


def is_input(target: Path | int, inputs: Iterable[Path]) -> bool:
    """Whether a path or descriptor is one of the inputs, or the file on standard input."""
    try:
        status = os.stat(target)
    except OSError:
        return False
    if not stat.S_ISREG(status.st_mode):
        return False
    others: list[Path | int] = [_STANDARD_INPUT, *inputs]
    for other in others:
        with suppress(OSError):
            if os.path.samestat(status, os.stat(other)):
                return True
    return False


def require_writable(path: PathLike, inputs: Iterable[Path], format: str) -> Path:
    """Refuse an input under any name, another format's ending, or a place that cannot be used."""
    target = _as_path(path)
    if is_input(target, inputs):
        raise OptionError(f"{path} is an input, and writing would destroy it. Choose another name.")
    with naming_failure(path):
        try:
            if stat.S_ISDIR(target.stat().st_mode):
                raise OSError(errno.EISDIR, "it is a folder")
            # Replacing a file needs no permission on the file itself, so ask here.
            if _descriptor(target) is None and not os.access(target, os.W_OK):
                raise OSError(errno.EACCES, "it is read-only")
        except FileNotFoundError:
            if not target.parent.is_dir():
                raise OSError(errno.ENOENT, "its folder does not exist") from None
    format_of(path, [format], format)
    return target


def _descriptor(path: Path) -> int | None:
    """The open file that a name such as /dev/stdout stands for."""
    while not (path.name.isdecimal() and path.parent.resolve() == Path("/dev/fd").resolve()):
        if not path.is_symlink():
            return None
        path = path.parent / path.readlink()
    return int(path.name)


@contextmanager
def cleaning_up_if_terminated() -> Iterator[None]:
    """Make SIGTERM and SIGHUP exit through `finally` blocks, unless the program handles them."""

    def leave(number: int, _: object) -> None:
        raise SystemExit(128 + number)

    fatal = [
        each
        for each in signal.Signals
        if each.name in ("SIGTERM", "SIGHUP")
        and signal.getsignal(each) is signal.SIG_DFL
        and threading.current_thread() is threading.main_thread()
    ]
    for each in fatal:
        signal.signal(each, leave)
    try:
        yield
    finally:
        for each in fatal:
            signal.signal(each, signal.SIG_DFL)


@contextmanager
def _drafting(target: Path) -> Iterator[BinaryIO]:
    draft = target.parent / f".betahat-{os.urandom(8).hex()}.tmp"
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


@contextmanager
def replacing(path: PathLike, inputs: Iterable[Path], format: str) -> Iterator[BinaryIO]:
    """A file for `format` that takes the place of `path` only once it is complete."""
    target = require_writable(path, inputs, format)
    with naming_failure(path), cleaning_up_if_terminated():
        if (descriptor := _descriptor(target)) is not None:
            # Opening the name afresh would empty a log that the shell opened for appending.
            with open(descriptor, "wb", closefd=False) as file:
                yield file
        elif target.exists() and not target.is_file():
            # A device or a pipe cannot be replaced, only written to.
            with target.open("wb") as file:
                yield file
        else:
            with _drafting(target.resolve()) as file:
                yield file
