"""Compiled loops and variables, against Python's own."""

import itertools

import numpy as np

from stumpwise.runtime.jit import kernel


def loops(start, stop, grid):
    total, last = 0, -99
    if stop > 1:
        sometimes = 3 * stop
    turns = range(start, stop)
    for i in range(stop):
        for last in turns:
            if last == i:
                continue
            if last > 3:
                break
            total = 3 * total % 1009 + last
        else:
            total += len(grid) + len(grid[0]) + len(grid[0, start:])
    for i in range(stop, start, -2):
        total += i
    for i in range(np.uint8(2), np.int32(stop)):
        total += i
    if stop > 1:
        total += sometimes
    return total, last


def test_loops_mean_what_they_do_in_python():
    compiled, grid = kernel(loops), np.zeros((2, 5))
    for start, stop in itertools.product(range(-3, 7), repeat=2):
        assert compiled(start, stop, grid) == loops(start, stop, grid)
