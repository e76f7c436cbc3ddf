"""Time betahat and its peers on one workload, and check that they agree."""

import ctypes
import gc
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module

import numpy as np

from benchmarks.data import Draw


@dataclass(frozen=True)
class Contest:
    """Calls that do the same job. Each returns numbers that must agree, or None.

    A peer too slow to wait for does only `peer_share` of the job, and its time is scaled up.
    """

    ours: Callable
    peers: dict[str, Callable]
    rtol: float = 1e-6
    peer_share: float = 1.0


@dataclass(frozen=True)
class Workload:
    """A way to build a contest from a `Draw`, and the ratios that it must reach and aims for."""

    build: Callable[[Draw], Contest]
    target: float
    aim: float | None = None
    is_headline: bool = False
    one_seed: bool = True


WORKLOADS: dict[str, Workload] = {}


def workload(name, target=1.0):
    """Register a contest on fixed data, which is run once whatever the seeds."""

    def register(build):
        WORKLOADS[name] = Workload(lambda draw: build(), target)
        return build

    return register


def headline(name, target, aim=None, one_seed=False):
    """Register a contest that draws its data from a seed, and is published in the manual."""

    def register(build):
        WORKLOADS[name] = Workload(build, target, aim, True, one_seed)
        return build

    return register


def time_only(call):
    """A peer that does another job, so that it has no numbers to compare."""

    def discard():
        call()

    return discard


def timed(call):
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def once(call):
    # BLAS threads spin for a while after a call, and would slow the next contender.
    gc.collect()
    time.sleep(0.15)
    return timed(call)


def least_time(call, first, was_warm):
    """The least of the first call and up to 300 more, which stop after 0.4 s.

    A slow call is not repeated, unless it may have spent much of its time in loading code.
    """
    if first > (2 if was_warm else 15):
        return first
    times = [timed(call)[0]]
    while len(times) < 300 and sum(times) < 0.4:
        times.append(timed(call)[0])
    return min(first, *times)


def with_peak_memory(call):
    """A timed call, and the most resident memory that it adds, in MB."""
    import psutil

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


def later_memory(call):
    """What a call adds once its libraries are loaded, and freed memory has been handed back."""
    import pyarrow

    gc.collect()
    pyarrow.default_memory_pool().release_unused()
    with suppress(AttributeError, TypeError):
        ctypes.CDLL(None).malloc_trim(0)
    return with_peak_memory(call)[2]


def require_agreement(ours, theirs, rtol, peer):
    ours, theirs = (np.ravel(np.asarray(each, dtype=float)) for each in (ours, theirs))
    np.testing.assert_allclose(ours, theirs, rtol, rtol * np.nanmedian(np.abs(ours)), err_msg=peer)


def run(contest, is_fresh):
    """Seconds for each side. Only in a fresh process do the first call and its memory count."""
    if is_fresh:
        first, expected, memory = with_peak_memory(contest.ours)
        # The first call of an installation compiles, so it never stands for the warm time.
        ours = least_time(contest.ours, once(contest.ours)[0], was_warm=True)
        figures = {"first": first, "memory": memory, "ours": ours}
        figures["later"] = later_memory(contest.ours)
    else:
        first, expected = once(contest.ours)
        figures = {"ours": least_time(contest.ours, first, was_warm=True)}
    peers = {}
    for peer, call in contest.peers.items():
        first, found = once(call)
        if found is not None:
            require_agreement(expected, found, contest.rtol, peer)
        peers[peer] = least_time(call, first, was_warm=not is_fresh) / contest.peer_share
    return figures | {"peers": peers}


def measure(name, seeds, scale):
    """Run one workload for each seed in this process, which should be fresh."""
    chosen, runs = WORKLOADS[name], []
    # Importing is timed by the command-line workloads.
    import_module("betahat.api.models")
    for seed in seeds[:1] if chosen.one_seed else seeds:
        draw = Draw(seed, name, scale)
        figures = run(chosen.build(draw), is_fresh=not runs)
        runs.append(figures | {"seed": seed, "drawn": ", ".join(draw.notes)})
    return runs
