import os
import threading
import time
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from stumpwise.runtime import thread_pool
from stumpwise.runtime.jit import kernel, stage_address
from stumpwise.runtime.struct import Struct
from stumpwise.runtime.thread_pool import FAILED, GROWING, ThreadPool, run_stages, thread_count

run_program = kernel(run_stages)


@dataclass
class Share(Struct):
    values: np.ndarray


@kernel
def append_digit(share, digit):
    if digit > 9:
        raise ValueError("not a digit")
    for k in range(len(share.values)):
        share.values[k] = (10 * share.values[k] + digit) % 1_000_003


def run_on(threads, shares, digits):
    program = np.array([(stage_address(append_digit, shares[0]._numba_type_), digit) for digit in digits])
    threads.wake()
    run_program(threads.task_queue, np.array([share.address for share in shares]), program, True)


@pytest.mark.parametrize(
    "n_jobs, most, limit, expected",
    [
        (None, 99, "", 8), (None, 3, "", 3), (None, 0, "", 1), (None, 99, "2", 2), (None, 99, "64", 8),
        (None, 99, "0", 1), (4, 99, "2", 4), (32, 99, "", 8), (-1, 99, "", 8), (-3, 99, "", 6), (-99, 99, "", 1),
    ],
)  # fmt: skip
def test_threads_are_no_more_than_the_cores_or_the_work(monkeypatch, n_jobs, most, limit, expected):
    monkeypatch.setattr(thread_pool, "_cores", lambda: 8)
    monkeypatch.setenv("OMP_NUM_THREADS", limit)
    assert thread_count(n_jobs, most) == expected


@pytest.mark.parametrize("count", [0, 2, 7, 100])
def test_shares_are_even_and_cover_the_range_once(count):
    shares = [np.arange(*ThreadPool(3).share(count, worker)) for worker in range(3)]
    assert_array_equal(np.concatenate(shares), np.arange(count))
    assert np.ptp([len(share) for share in shares]) <= 1


@pytest.mark.parametrize("size", [1, 4])
def test_workers_run_side_by_side_and_leave_no_thread_behind(size):
    before, together, calls = threading.active_count(), threading.Barrier(size, timeout=60), np.zeros(size, int)

    def task(worker):
        together.wait()
        calls[worker] += 1

    with ThreadPool(size) as threads:
        for done in range(1, 20):
            threads.run(task)
            assert_array_equal(calls, done)
    assert threading.active_count() == before


@pytest.mark.parametrize("failing", [0, 2])
def test_a_workers_error_reaches_the_caller(failing):
    before = threading.active_count()
    with pytest.raises(ZeroDivisionError), ThreadPool(3) as threads:
        threads.run(lambda worker: 1 / (worker - failing))
    assert threading.active_count() == before


@pytest.mark.parametrize("size", [1, 2, 5])
def test_every_worker_runs_each_stage_once_and_in_order(size):
    shares, expected = [Share(np.arange(500)) for _ in range(size)], np.arange(500)
    with ThreadPool(size) as threads:
        for digits in np.random.default_rng(0).integers(0, 10, (200, 3)):
            run_on(threads, shares, digits)
            expected = (1000 * expected + digits @ [100, 10, 1]) % 1_000_003
            assert_array_equal([share.values for share in shares], [expected] * size)
        assert not threads.task_queue[FAILED]


def test_a_stage_that_raises_is_noted():
    with ThreadPool(2) as threads:
        run_on(threads, [Share(np.arange(5)), Share(np.arange(5))], [10])
        assert threads.task_queue[FAILED]


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs to pin threads to a core")
def test_waiting_threads_leave_a_shared_core_to_the_one_with_work():
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        with ThreadPool(8) as threads:
            threads.run(lambda worker: None)
            threads.task_queue[GROWING] = 1  # so that they never fall asleep
            threads.run(lambda worker: None)
            time.sleep(0.2)
            share = Share(np.arange(10_000_000))
            append_digit(share, 1)
            own, everyone = time.thread_time(), time.process_time()
            while time.thread_time() < own + 0.2:
                append_digit(share, 1)
            own, everyone = time.thread_time() - own, time.process_time() - everyone
    finally:
        os.sched_setaffinity(0, cores)
    assert everyone < 3 * own  # spinning alone, they would take their fair shares, and it would be 8
