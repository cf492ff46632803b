import threading
import time
from concurrent.futures import CancelledError

import numpy as np
import pytest

from stumpwise.runtime.jit import stop_if_cancelled
from stumpwise.runtime.jobs import Jobs
from stumpwise.runtime.thread_pool import ThreadPool


def test_one_thread_runs_only_what_is_asked_for_and_only_once():
    calls = []
    with Jobs(1) as jobs:
        _, second = (jobs.submit(lambda k=k: calls.append(k) or k) for k in range(2))
        assert not calls and second() == second() == 1
    assert calls == [1]


def test_jobs_run_side_by_side_and_leave_no_thread_behind():
    before, together = threading.active_count(), threading.Barrier(3, timeout=60)
    with Jobs(3) as jobs:
        for _ in range(20):
            assert jobs.map(lambda k: (together.wait(), k * k)[1], range(3)) == [0, 1, 4]
    assert threading.active_count() == before


@pytest.mark.parametrize("size", [1, 2, 5])
def test_jobs_within_jobs_all_get_done(size):
    with Jobs(size) as jobs:

        def count(depth):
            return sum(jobs.map(count, [depth - 1] * 3)) if depth else 1

        assert count(5) == 3**5


@pytest.mark.parametrize("size", [1, 2])
def test_an_error_goes_to_whoever_asks_for_the_result(size):
    with Jobs(size) as jobs, np.errstate(divide="raise"):
        failing, sound = jobs.submit(lambda: np.ones(1) / 0), jobs.submit(lambda: 3)
        assert sound() == 3
        with pytest.raises(FloatingPointError):
            failing()


def test_ctrl_c_ends_the_jobs_that_are_running():
    started, ends = threading.Event(), []

    def endless():
        started.set()
        try:
            for _ in range(60_000):
                stop_if_cancelled()
                time.sleep(0.001)
        except CancelledError:
            ends.append("cancelled")

    with pytest.raises(KeyboardInterrupt), Jobs(2) as jobs:
        jobs.submit(endless)
        started.wait(60)
        raise KeyboardInterrupt
    assert ends == ["cancelled"]
    stop_if_cancelled()  # the caller's own thread is not affected


def test_a_pool_gives_way_while_jobs_use_the_cores():
    release, threads = threading.Event(), set()
    with Jobs(2) as jobs, ThreadPool(2, jobs.crowd_out) as pool:
        assert not pool.crowded()
        jobs.submit(lambda: release.wait(60))
        pool.run(lambda worker: threads.add((worker, threading.get_ident())))
        release.set()
    assert threads == {(0, threading.get_ident()), (1, threading.get_ident())}
