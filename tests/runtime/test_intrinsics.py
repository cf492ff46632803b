"""Machine operations against NumPy. test_compilers.py runs this under every compiler."""

from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from stumpwise.runtime import intrinsics
from stumpwise.runtime import intrinsics as elementary
from stumpwise.runtime import intrinsics as prefix_sums
from stumpwise.runtime import intrinsics as vectors
from stumpwise.runtime.jit import kernel
from stumpwise.runtime.struct import Struct


def bits(mask, count):
    return [bool(mask >> bit & 1) for bit in range(count)]


def test_vector_additions_touch_their_own_places():
    @kernel
    def add(target, source):
        intrinsics.add_lanes(target, 1, (source[0], source[1]))
        intrinsics.add_lanes(target, 4, (source[3], source[4], source[5], source[6]))

    add(target := np.ones(9), np.arange(10.0, 17.0))
    assert_array_equal(target, [1, 11, 12, 1, 14, 15, 16, 17, 1])


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_mask_between(dtype):
    codes = np.random.default_rng(0).integers(0, 256, 70).astype(dtype)
    mask = kernel(lambda codes: intrinsics.mask_between(codes, 3, 100, 200))(codes)
    assert_array_equal(bits(mask, 64), (codes[3:67] >= 100) & (codes[3:67] <= 200))


sum_pairs = kernel(
    lambda cells, width, steps, a, b: prefix_sums.sum_pairs(cells, width, steps, 1, (5.0, 7.0), 0.5, a, b)
)


@pytest.mark.parametrize("width", [2, 3])
@pytest.mark.parametrize("steps", [[9, 3, 1, 4, 15, 5, 2, 6, 10], range(4, 13)], ids=["scattered", "neighbours"])
def test_pairs_are_summed_eight_cells_at_once(width, steps):
    cells, steps, out = np.arange(60.0) ** 2, np.array(steps, np.uint32), np.zeros((2, 10))
    after = sum_pairs(cells, width, steps, *out)
    expected = cells.reshape(-1, width)[steps[1:], :2].cumsum(axis=0) + (5, 7)
    assert_array_equal(out.T, [[0, 0], *expected / 2, [0, 0]])
    assert_array_equal(after, expected[-1])


def test_eight_bytes_start_with_the_lowest():
    assert kernel(lambda flags: intrinsics.eight_bytes(flags, 1))(np.arange(10, dtype=np.uint8)) == 0x0807060504030201


def test_counting_zeros():
    count = kernel(lambda value: (intrinsics.leading_zeros(value), intrinsics.trailing_zeros(value)))
    assert [count(value) for value in (0, 1, 40, -8)] == [(64, 64), (63, 0), (58, 3), (0, 3)]


def test_atomics_return_what_was_held():
    @kernel
    def change(shared):
        added, swapped = intrinsics.atomic_add(shared, 1, 5), intrinsics.atomic_swap(shared, 1, 2)
        return added, swapped, intrinsics.atomic_load(shared, 1)

    assert change(np.array([0, 10])) == (10, 15, 2)


def test_exp_and_log_are_right_to_rounding():
    @kernel
    def both(x, positive, out):
        for k in range(len(x)):
            out[0, k], out[1, k] = elementary.exp(x[k]), elementary.log(positive[k])

    x = np.linspace(-700, 700, 201) + 1e-3
    x = np.append(x[:-1], x / 700)
    both(x, np.exp(x), out := np.empty((2, len(x))))
    assert_allclose(out, [np.exp(x), np.log(np.exp(x))], rtol=1e-15)


def test_eight_floats_at_once():
    @kernel
    def work(sums, values, out):
        boxes, own = vectors.box_sums(sums, 1, (0, 2, 5, 9)), vectors.load(values, 2)
        doubled = vectors.times(own, vectors.broadcast_float(2.0))
        vectors.store(out, 1, vectors.where_less(own, boxes, doubled, vectors.plus(own, boxes)))
        return vectors.mask_less(own, boxes)

    random = np.random.default_rng(0)
    small, values = random.integers(-50, 50, 20), random.normal(size=10).astype(np.float32)
    mask = work((small + 2**31).astype(np.int32), values, out := np.zeros(9, np.float32))  # the sums wrap round
    boxes, own = (small[1:9] - small[3:11] - small[6:14] + small[10:18]).astype(np.float32), values[2:]
    assert_array_equal(out[1:], np.where(own < boxes, 2 * own, own + boxes))
    assert_array_equal(bits(mask, 8), own < boxes)


@dataclass
class Inside(Struct):
    records: np.ndarray
    step: int


@dataclass
class Outside(Struct):
    inside: Inside
    small: np.ndarray


def test_a_kernel_sees_fields_and_widens_small_integers():
    @kernel
    def work(outside):
        records = outside.inside.records
        records[0].count = outside.small[0, 1] * outside.inside.step
        records[1] = records[0]
        outside.small[0, 0] = records[1].count

    outside = Outside(Inside(np.zeros(1, [("count", "i4")]), 3), np.array([[0, 200]], np.uint8))
    outside.inside.records = records = np.zeros(2, [("count", "i4")])
    work(outside)
    assert records["count"].tolist() == [600, 600] and outside.small[0, 0] == 600 % 256
    with pytest.raises(TypeError, match="small must be of type"):
        outside.small = np.zeros(2)
