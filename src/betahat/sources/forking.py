"""A forked process inherits Polars' thread pool without its threads, and would wait for ever."""

import os
import sys
import threading
from functools import cache

import polars as pl

from betahat.errors import BetahatError

PROBE_SECONDS = 3.0
_IMPORTED_IN = os.getpid()


def _may_be_forked() -> bool:
    if os.getpid() != _IMPORTED_IN:
        return True
    pools = sys.modules.get("multiprocessing")
    return bool(pools and pools.parent_process() and pools.get_start_method(True) == "fork")


@cache
def _pool_answers(_process: int) -> bool:
    """It does if the parent never used it. Polars offers no way to ask but to try."""
    query = pl.LazyFrame({"x": [1, 2]}).group_by("x").len()
    probe = threading.Thread(target=query.collect, daemon=True)
    probe.start()
    probe.join(PROBE_SECONDS)
    return not probe.is_alive()


def require_polars_threads() -> None:
    """Call before work that Polars does on its threads: files, text, factors, joins and sorts."""
    if _may_be_forked() and not _pool_answers(os.getpid()):
        raise BetahatError(
            "This process was forked from one that had used Polars, whose threads do not survive "
            'a fork. Start workers with multiprocessing.get_context("spawn"), or use threads.'
        )
