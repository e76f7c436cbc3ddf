"""Run a pass on Dask: one task for each stretch of rows, and a tree of merges in row order."""

import sys
import threading
import time
from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial, reduce
from itertools import islice
from statistics import fmean
from typing import Any, TypeVar
from uuid import uuid4

from betahat.errors import BetahatError, DataError, OptionError
from betahat.sources.batch import Batch
from betahat.sources.progress import Report, on_terminal, reporting
from betahat.sources.source import Source, add
from betahat.sources.threads import keep_freed_memory, serial_blas

T = TypeVar("T")
Stretch = Any
"""A Dask task argument that becomes a function which yields at least one batch."""

CONNECT_SECONDS = 4
WORKER_SECONDS = 20
_POLL_SECONDS = 0.2
_FAN_IN = 8
_clients: dict[str, Any] = {}
_connecting = threading.Lock()


def default_client() -> Any:
    """The client that Dask itself would use, if the user has started one."""
    distributed = sys.modules.get("distributed")
    try:
        return distributed and distributed.default_client()
    except ValueError:
        return None


def connect(scheduler: Any) -> Any:
    """The client for an address, a cluster or a client. Connections are kept for later fits."""
    try:
        from distributed import Client
    except ImportError:
        raise OptionError('A scheduler needs Dask: pip install "betahat[dask]".') from None
    if isinstance(scheduler, Client):
        return scheduler
    address = getattr(scheduler, "scheduler_address", scheduler)
    if not isinstance(address, str) or not address:
        raise OptionError(
            f'scheduler={scheduler!r} must be an address such as "tcp://host:8786", or a Client.'
        )
    with _connecting:
        if address not in _clients or _clients[address].status != "running":
            try:
                _clients[address] = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
            except (OSError, ValueError, RuntimeError) as error:
                raise OptionError(
                    f"Cannot reach a Dask scheduler at {address!r} ({error}). Check the address, "
                    "and that `dask scheduler` is running there."
                ) from error
        client = _clients[address]
    try:
        with _running():
            client.wait_for_workers(1, timeout=WORKER_SECONDS)
    except TimeoutError:
        raise OptionError(
            f"The scheduler at {address!r} has no workers. Start one with `dask worker {address}`."
        ) from None
    return client


@contextmanager
def _running() -> Iterator[None]:
    from distributed import KilledWorker
    from distributed.client import ClosedClientError
    from distributed.comm.core import CommClosedError

    try:
        yield
    except KilledWorker as error:
        raise DataError(
            "Workers died repeatedly on one part of the data. Give them more memory, or look for "
            "the cause in their logs."
        ) from error
    except (CancelledError, ClosedClientError, CommClosedError) as error:
        raise OptionError(
            "The connection to the Dask scheduler was lost. Check that it is running."
        ) from error


@dataclass(frozen=True)
class _InputError:
    """Bad input travels as a result, so that the user hears of the first bad row."""

    error: BetahatError


def _value_or_raise(result: Any) -> Any:
    if isinstance(result, _InputError):
        raise result.error
    return result


class _PickledFunction:
    """A function that is pickled once, however many tasks use it, and that Dask cannot rewrite."""

    def __init__(self, function: Callable[..., Any]) -> None:
        import cloudpickle

        self._pickled: bytes = cloudpickle.dumps(function)

    def __call__(self, *inputs: Any) -> Any:
        import pickle

        failed = next((each for each in inputs if isinstance(each, _InputError)), None)
        keep_freed_memory()
        try:
            with serial_blas:
                return failed or pickle.loads(self._pickled)(*inputs)
        except BetahatError as error:
            return _InputError(error)


def task(function: Callable[..., Any], *inputs: Any) -> Any:
    """A delayed call. Inputs other than delayed ones are passed as they are."""
    from dask.delayed import Delayed, delayed

    name = f"betahat-{uuid4().hex}"
    inputs = tuple(
        each if isinstance(each, Delayed) else delayed(each, name=uuid4().hex, traverse=False)
        for each in inputs
    )
    return delayed(function, name=name, traverse=False)(*inputs, dask_key_name=name)


def _run(function: _PickledFunction, *inputs: Any) -> Any:
    return function(*inputs)


def _shared(function: Callable[..., Any]) -> Any:
    from dask.delayed import delayed

    return delayed(_PickledFunction(function), name=f"betahat-work-{uuid4().hex}", traverse=False)


def _mark_done(_: Any) -> None:
    """Marks a task as done without holding its result."""


def _wait(client: Any, future: Any, meanwhile: Callable[[], None] = lambda: None) -> Any:
    """A future's result. Dask itself would wait for ever once the last worker has gone."""
    staffed = time.monotonic()
    while True:
        meanwhile()
        try:
            # A timeout on `result` would also cut short the transfer, and break the connection.
            future.exception(timeout=_POLL_SECONDS)
            break
        except TimeoutError:
            if client.nthreads():
                staffed = time.monotonic()
            elif time.monotonic() - staffed > WORKER_SECONDS:
                raise OptionError(
                    f"The Dask scheduler has had no workers for {WORKER_SECONDS:g} seconds. Look "
                    "in their logs for why they left, and start them again."
                ) from None
    return future.result()


def _compute(
    client: Any, root: Any, leaves: Sequence[Any], report: Report, threads: int | None
) -> Any:
    if client is None:
        from dask.callbacks import Callback

        def count(_: Any, __: Any, ___: Any, state: Any, ____: Any) -> None:
            done = len(state["finished"])
            report(done / (done + sum(len(state[key]) for key in ("ready", "waiting", "running"))))

        callbacks: Any = Callback
        return root.compute(num_workers=threads, callbacks=[callbacks(posttask=count)._callback])
    marks = [task(_mark_done, leaf) for leaf in leaves] if on_terminal() else []
    with _running():
        future, *marks = client.compute([root, *marks], optimize_graph=False)
        try:
            if not marks:
                return _wait(client, future)
            return _wait(client, future, lambda: report(fmean(mark.done() for mark in marks)))
        finally:
            for each in (future, *marks):
                each.release()


def reduce_tree(
    client: Any,
    work: Callable[[Any], T],
    inputs: Sequence[Any],
    merge: Callable[[T, T], T],
    threads: int | None = None,
) -> T:
    """Merge `work` of each input, neighbours first. Without a client, Dask's default runs it."""
    working = _shared(work)
    merging = _shared(lambda *results: reduce(merge, results))
    level = leaves = [task(_run, working, each) for each in inputs]
    while len(level) > 1:
        groups = (level[at : at + _FAN_IN] for at in range(0, len(level), _FAN_IN))
        level = [task(_run, merging, *group) for group in groups]
    with reporting() as report:
        result: T = _value_or_raise(_compute(client, level[0], leaves, report, threads))
    return result


def _results(work: Callable[[Batch], T], rows: int, load: Callable[[], Iterable[Batch]]) -> Any:
    return (work(piece) for batch in load() for piece in batch.split(rows))


class ClusterSource(Source):
    """Rows that are read where the work runs. Only the results of `work` travel."""

    client: Any = None
    is_distributed = True

    @abstractmethod
    def stretches(self, names: Sequence[str]) -> Sequence[Stretch]:
        """All rows in order, as at least one stretch."""

    def reduce(
        self,
        names: Sequence[str],
        work: Callable[[Batch], T],
        rows: int,
        merge: Callable[[T, T], T] = add,
    ) -> T:
        results = partial(_results, work, rows)
        return reduce_tree(
            self.client,
            lambda load: reduce(merge, results(load)),
            self.stretches(names),
            merge,
            self.threads,
        )

    def stream(self, names: Sequence[str], work: Callable[[Batch], T], rows: int) -> Iterator[T]:
        working = _shared(lambda load: list(_results(work, rows, load)))
        stretches = self.stretches(names)
        tasks = (task(_run, working, stretch) for stretch in stretches)
        with reporting() as report:
            for index, results in enumerate(self._in_order(tasks)):
                report(index / len(stretches))
                yield from _value_or_raise(results)

    def _in_order(self, tasks: Iterator[Any]) -> Iterator[Any]:
        """Compute tasks only a few ahead of their use, which bounds memory everywhere."""
        if self.client is None:
            yield from (each.compute(num_workers=self.threads) for each in tasks)
            return
        submit = partial(self.client.compute, optimize_graph=False)
        with _running():
            ahead = 2 * max(sum(self.client.nthreads().values()), 1)
            running = deque(submit(list(islice(tasks, ahead))))
            while running:
                yield _wait(self.client, running.popleft())
                running.extend(map(submit, islice(tasks, 1)))
