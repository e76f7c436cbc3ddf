import gc
import threading
import time

from betahat.sources.threads import run_ahead


def finishes(call):
    thread = threading.Thread(target=call, daemon=True)
    thread.start()
    thread.join(20)
    return not thread.is_alive()


def test_a_pass_that_was_abandoned_in_a_cycle_leaves_its_threads_usable():
    cycle = [run_ahead(abs, range(50), 7)]
    cycle.append(cycle)
    for _ in range(40):
        next(cycle[0])
    del cycle
    gc.collect()
    time.sleep(0.05)
    assert finishes(lambda: list(run_ahead(abs, range(50), 7)))


def test_a_pass_can_be_closed_from_one_of_its_own_tasks():
    started, closed = threading.Event(), threading.Event()

    def work(task):
        if task == 1:
            started.wait(20)
            results.close()
            closed.set()

    results = run_ahead(work, range(2), 2)
    next(results)
    started.set()
    assert closed.wait(20)
