"""A progress bar on a terminal, once work has lasted a second. Nothing is shown when piped."""

import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import ExitStack, contextmanager
from typing import TypeVar

T = TypeVar("T")
Report = Callable[[float | None], None]
"""Takes the share of a pass that is done, or None if that is not known."""

PATIENCE_SECONDS = 1.0
# Passes that follow each other this closely are one piece of work to whoever is waiting.
_SAME_WORK_SECONDS = 0.25
_screen = threading.Lock()
_work = threading.local()


def on_terminal() -> bool:
    """Whether someone is watching standard error."""
    return sys.stderr is not None and not sys.stderr.closed and sys.stderr.isatty()


def _show(stack: ExitStack, title: str) -> Report:
    from rich import progress
    from rich.console import Console

    bar = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        # Results must stay on standard output, unless that is the same screen.
        redirect_stdout=sys.stdout is not None and sys.stdout.isatty(),
    )
    task = bar.add_task(title, total=None)
    stack.enter_context(bar)
    return lambda share: bar.update(task, total=None if share is None else 1, completed=share)


@contextmanager
def reporting() -> Iterator[Report]:
    """Follow one pass. Of several threads' passes, one at a time is shown."""
    if time.monotonic() - getattr(_work, "ended", -1e9) > _SAME_WORK_SECONDS:
        _work.began, _work.passes = time.monotonic(), 0
    _work.passes += 1
    due, title = _work.began + PATIENCE_SECONDS, f"Pass {_work.passes}"
    shown: list[Report] = []

    def report(share: float | None) -> None:
        if not shown and time.monotonic() >= due and on_terminal() and _screen.acquire(False):
            stack.callback(_screen.release)
            shown.append(_show(stack, title))
        for update in shown:
            update(share)

    with ExitStack() as stack:
        try:
            yield report
        finally:
            # An abandoned pass may be closed by another thread.
            if hasattr(_work, "began"):
                _work.ended = time.monotonic()


def tracked(parts: Iterable[T], report: Report) -> Iterator[T]:
    """Report on parts as they are drawn: by their count, or else by their own `share`."""
    count = len(parts) if isinstance(parts, Sized) else 0
    for index, part in enumerate(parts):
        report(index / count if count else getattr(part, "share", None))
        yield part
