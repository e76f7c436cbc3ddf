"""Run tasks on threads, with BLAS held to one thread each while they run."""

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from itertools import islice
from typing import Any, TypeVar

import numpy as np

S = TypeVar("S")
T = TypeVar("T")

# By process and size. Starting threads would take as long as a product with a large sparse table.
_idle_pools: dict[tuple[int, int], list[Any]] = {}
# This also holds the pools in use. Collected with an abandoned pass, one would lose its threads.
_markers: dict[Any, object] = {}
_thread = threading.local()


def available_threads() -> int:
    """The number of processors that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@cache
def _blas(_with_scipy: bool) -> tuple[Any, Any]:
    """The BLAS libraries whose limit is process-wide, and those where each thread has its own.

    SciPy brings a library of its own when it is imported.
    """
    from threadpoolctl import ThreadpoolController

    loaded = ThreadpoolController().select(user_api="blas")
    paths: tuple[list[str], list[str]] = [], []
    for each in loaded.info():
        per_thread = each["internal_api"] == "mkl" or each.get("threading_layer") == "openmp"
        paths[per_thread].append(each["filepath"])
    return loaded.select(filepath=paths[0]), loaded.select(filepath=paths[1])


def _set_limits(libraries: Any, limits: Iterable[int]) -> None:
    for library, limit in zip(libraries.lib_controllers, limits, strict=True):
        if library.get_num_threads() != limit:
            library.set_num_threads(limit)
    # threadpoolctl ignores other threads until the one that set a limit leaves such a block.
    with libraries.limit(limits=None):
        pass


class _SerialBlas:
    """The first user sets process-wide limits, and the last restores them, on whatever thread."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._original: tuple[Any, list[int]] = None, []
        self._thread = threading.local()

    def __enter__(self) -> None:
        with self._lock:
            shared, own = _blas("scipy.linalg" in sys.modules or "scipy.special" in sys.modules)
            if not self._users:
                self._original = shared, [each.get_num_threads() for each in shared.lib_controllers]
                _set_limits(shared, [1] * len(shared.lib_controllers))
            self._users += 1
        limit = own.limit(limits=1) if own.lib_controllers else None
        vars(self._thread).setdefault("limits", []).append(limit)

    def __exit__(self, *_: object) -> None:
        if limit := self._thread.limits.pop():
            limit.restore_original_limits()
        with self._lock:
            self._users -= 1
            if not self._users:
                _set_limits(*self._original)


serial_blas = _SerialBlas()


def blas_for(
    width: int, threads: int | None, is_long: bool = False
) -> AbstractContextManager[None]:
    """Hold BLAS to one thread for matrices of this width, unless more would pay.

    Idle BLAS threads spin for a while, and would take processors from the next pass. Narrow
    matrices wake them only in a job that `is_long`.
    """
    tiny, large = width < 32 and not is_long, width > 1_000 and threads is None
    return nullcontext() if tiny or large else serial_blas


@cache
def keep_freed_memory() -> None:
    """Have each batch reuse the memory of the last, rather than fault in fresh pages.

    Once glibc has freed a block this large, it stops handing smaller ones back to the system.
    The block is never touched, so it costs nothing here or with any other allocator.
    """
    np.empty(30_000_000, dtype=np.uint8)


def _mark_thread(marker: object) -> None:
    _thread.marker = marker


def _next_result(running: deque[Any]) -> Any:
    """It stays among the running while it is awaited, in case of an interrupt."""
    result = running[0].result()
    running.popleft()
    return result


def run_ahead(work: Callable[[S], T], tasks: Iterable[S], threads: int) -> Iterator[T]:
    """Yield `work(task)` in order. Tasks are drawn only a few ahead, which bounds memory."""
    if threads == 1:
        yield from map(work, tasks)
        return
    tasks = iter(tasks)
    opening = list(islice(tasks, threads + 1))
    if len(opening) < 2:
        yield from map(work, opening)
        return

    from concurrent.futures import ThreadPoolExecutor, wait

    idle = _idle_pools.setdefault((os.getpid(), threads), [])
    try:
        pool = idle.pop()
    except IndexError:
        pool = ThreadPoolExecutor(threads, "betahat", _mark_thread, (marker := object(),))
        _markers[pool] = marker
    # If all can run at once, this thread does the first, rather than sleep and be woken.
    own = [opening.pop(0)] if len(opening) <= threads else []
    running = deque(pool.submit(work, task) for task in opening)
    del opening
    try:
        if own:
            yield work(own.pop())
        for task in tasks:
            running.append(pool.submit(work, task))
            if len(running) > threads + 1:
                yield _next_result(running)
        while running:
            yield _next_result(running)
    finally:
        begun = [future for future in running if not future.cancel()]
        # The garbage collector may close this on one of the pool's own threads.
        if getattr(_thread, "marker", None) is not _markers[pool]:
            wait(begun)
        idle.append(pool)


def map_in_order(work: Callable[[S], T], tasks: Iterable[S], threads: int | None) -> Iterator[T]:
    """Run numerical tasks ahead of their use, each with one BLAS thread."""
    if isinstance(tasks, Sized) and len(tasks) < 2 and threads != 1:
        return map(work, tasks)

    # Task by task, so that results which are never collected cannot leave BLAS limited.
    def serially(task: S) -> T:
        with serial_blas:
            return work(task)

    keep_freed_memory()
    return run_ahead(serially, tasks, threads or available_threads())
