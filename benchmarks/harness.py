"""Time betahat and its peers on one workload, and check that they agree."""

import gc
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module

import numpy as np
import psutil


@dataclass(frozen=True)
class Contest:
    """Calls that do the same job. Each returns numbers that must agree, or None."""

    ours: Callable
    peers: dict[str, Callable]
    rtol: float = 1e-6


WORKLOADS: dict[str, tuple[Callable[[], Contest], float]] = {}


def workload(name, target=1.0):
    """Register a function that builds a contest, with the ratio that it must reach."""

    def register(build):
        WORKLOADS[name] = (build, target)
        return build

    return register


def once(call):
    # BLAS threads spin for a while after a call, and would slow the next contender.
    gc.collect()
    time.sleep(0.15)
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def best(call, first, budget=1.0):
    """The least time of 3 to 300 runs; or the first, if that took many seconds."""
    times = [first]
    for _ in range(0 if first > 4 else min(300, max(2, int(budget / first)))):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def with_peak_memory(call):
    """A timed call, and the most resident memory that it adds, in MB."""
    process, done = psutil.Process(), threading.Event()

    def resident():
        total = 0
        for each in (process, *process.children()):
            with suppress(psutil.Error):
                total += each.memory_info().rss
        return total

    sizes = [resident()]

    def watch():
        while not done.wait(0.01):
            sizes.append(resident())

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        seconds, result = once(call)
    finally:
        done.set()
        watcher.join()
    return seconds, result, (max(*sizes, resident()) - sizes[0]) / 1e6


def measure(name):
    """Run one workload in this process, which should be fresh."""
    build, target = WORKLOADS[name]
    # Importing is timed by the command-line workloads.
    import_module("betahat.api.models")
    contest = build()
    first, expected, memory = with_peak_memory(contest.ours)
    ours = best(contest.ours, min(first, once(contest.ours)[0]))
    peers = {}
    for peer, call in contest.peers.items():
        seconds, found = once(call)
        if found is not None:
            wanted = np.ravel(np.asarray(expected, dtype=float))
            floor = contest.rtol * np.nanmedian(np.abs(wanted))
            found = np.ravel(np.asarray(found, dtype=float))
            np.testing.assert_allclose(wanted, found, contest.rtol, floor, err_msg=peer)
        peers[peer] = best(call, seconds if seconds > 4 else min(seconds, once(call)[0]))
    return {"first": first, "ours": ours, "memory": memory, "peers": peers, "target": target}
