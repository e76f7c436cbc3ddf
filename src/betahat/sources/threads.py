"""Run tasks on threads, with BLAS held to one thread each while they run."""

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import cache
from itertools import chain, islice
from typing import Any, TypeVar

import numpy as np

S = TypeVar("S")
T = TypeVar("T")


def available_threads() -> int:
    """The number of processors that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@cache
def _blas(_with_scipy: bool) -> Any:
    """The BLAS libraries that are loaded. SciPy brings one of its own."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


class _SerialBlas:
    """BLAS limits are process-wide, so the first user sets them and the last restores them."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._restore = ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                with_scipy = "scipy.linalg" in sys.modules or "scipy.special" in sys.modules
                self._restore.enter_context(_blas(with_scipy).limit(limits=1))
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._restore.close()


serial_blas = _SerialBlas()


def blas_for(width: int, threads: int | None) -> AbstractContextManager[None]:
    """Hold BLAS to one thread for matrices of this width, unless more would pay.

    Idle BLAS threads spin for a while, and would take processors from the next pass.
    """
    tiny, large = width < 32, width > 1_000 and threads is None
    return nullcontext() if tiny or large else serial_blas


@cache
def keep_freed_memory() -> None:
    """Have each batch reuse the memory of the last, rather than fault in fresh pages.

    Once glibc has freed a block this large, it stops handing smaller ones back to the system.
    The block is never touched, so it costs nothing here or with any other allocator.
    """
    np.empty(30_000_000, dtype=np.uint8)


def map_in_order(work: Callable[[S], T], tasks: Iterable[S], threads: int | None) -> Iterator[T]:
    """Yield `work(task)` in order. Tasks are drawn only a few ahead, which bounds memory."""
    tasks = iter(tasks)
    opening = list(islice(tasks, 2))
    alone = serial_blas if threads == 1 else nullcontext()
    threads = threads or available_threads()
    if len(opening) > 1:
        keep_freed_memory()
    if len(opening) < 2 or threads == 1:
        with alone:
            yield from map(work, chain(opening, tasks))
        return

    from concurrent.futures import ThreadPoolExecutor

    with serial_blas, ThreadPoolExecutor(threads, thread_name_prefix="betahat") as pool:
        running = deque(pool.submit(work, task) for task in opening)
        del opening
        try:
            for task in tasks:
                running.append(pool.submit(work, task))
                if len(running) > threads + 1:
                    yield running.popleft().result()
            while running:
                yield running.popleft().result()
        finally:
            for future in running:
                future.cancel()
