"""Reading, searching and sorting a column's values, and placing a threshold between two of them.

Most of the engine sees only bin codes. These helpers serve the kernels that need the values themselves: binning, the
exact search inside a bin, and prediction. They read the user's matrix in place, as a `RawMatrix`.
"""

import numpy as np

from stumpwise.data.matrix import RawMatrix
from stumpwise.runtime.intrinsics import leading_zeros, mask_between, prefetch, trailing_zeros
from stumpwise.runtime.jit import inline, inner
from stumpwise.runtime.types import Array

_SHORT = 24  # items, up to which insertion sort beats another pass of radix sort
_DIGIT_BITS = 11  # the most that one pass of radix sort looks at
SORT_SPACE = (1 << _DIGIT_BITS) + 2  # the least length of the work arrays of `sort_items`

_SINGLE = 1 << 29  # a float32's last bit, among a double's
_LEAST_SINGLE = 1e-30  # values between this and its reciprocal are well inside float32's normal range


@inline
def value_at(raw: RawMatrix, row: int, column: int) -> float:
    """One cell of the matrix, as a double."""
    at = row * raw.row_step + column * raw.column_step
    if len(raw.indptr):
        # A sparse row's columns are sorted, so search them. A cell that is not stored is zero.
        at, stop = raw.indptr[row], raw.indptr[row + 1]
        high = stop
        while at < high:
            middle = (at + high) >> 1
            if raw.indices[middle] < column:
                at = middle + 1
            else:
                high = middle
        if at == stop or raw.indices[at] != column:
            return 0.0
    return np.float64(raw.singles[np.uint64(at)]) if len(raw.singles) else raw.doubles[np.uint64(at)]


@inline
def prefetch_value(raw: RawMatrix, row: int, column: int) -> None:
    """Start loading one cell of a dense matrix into the cache."""
    at = row * raw.row_step + column * raw.column_step
    if len(raw.singles):
        prefetch(raw.singles, at)
    else:
        prefetch(raw.doubles, at)


@inline
def copy_stretch(raw: RawMatrix, start: int, column: int, prefetching: bool, out: Array) -> None:
    """Fill `out` with a dense column's values, from row `start` on.

    The processor cannot foresee the next stretch of a row-major matrix, so `prefetching` asks for it in advance.
    """
    at = start * raw.row_step + column * raw.column_step
    ahead = len(out) * raw.row_step if prefetching and raw.row_step > 1 else 0
    if len(raw.singles):
        _copy_strided(raw.singles, at, raw.row_step, ahead, out)
    else:
        _copy_strided(raw.doubles, at, raw.row_step, ahead, out)


@inline
def _copy_strided(source: Array, at: int, step: int, ahead: int, out: Array) -> None:
    for i in range(len(out)):
        out[i] = source[np.uint64(at + i * step)]
    if ahead:
        for i in range(len(out)):
            prefetch(source, at + ahead + i * step)


@inner
def midpoint(low: float, high: float) -> float:
    """A threshold t with low <= t < high, even for adjacent or infinite floats.

    New values often lie just halfway, as 1.2 does between 1.1 and 1.3, and rounding would then decide their side. So
    the threshold is moved to where rounding to float32 changes, as in effect scikit-learn's is, and a value goes the
    same way in either precision. It stays halfway if that is a multiple of 1/4, as it is between whole numbers. It
    also does between two float32 values, unless both are short decimals.
    """
    middle = low / 2 + high / 2
    if (
        abs(middle) > _LEAST_SINGLE
        and max(abs(low), abs(high)) < 1 / _LEAST_SINGLE
        and np.rint(4 * middle) != 4 * middle
    ):
        below, above = np.float64(np.float32(low)), np.float64(np.float32(high))
        if below != low or above != high or (_is_short_decimal(low) and _is_short_decimal(high)):
            # The midpoint that scikit-learn would take, having rounded both values to float32.
            rounded_middle = below / 2 + above / 2
            near = abs(rounded_middle - middle) <= abs(middle) * 2.0**-23
            moved = _end_of_rounding(rounded_middle if near else np.float64(np.float32(middle)))
            middle = moved if low <= moved < high else middle
    return middle if low <= middle < high else low


@inline
def _end_of_rounding(value: float) -> float:
    """The greatest double that rounds to a float32 of at most `value`, which is normal in both."""
    bits, half = np.float64(value).view(np.int64), _SINGLE >> 1
    # The bits of the greatest float32 that is at most `value`. A negative float falls as its bits rise.
    below = (bits if value > 0 else bits + (_SINGLE - 1)) & -_SINGLE
    short = half - ((below & _SINGLE) != 0)  # halfway, it rounds to the even neighbour
    return np.int64(below + short if value > 0 else below - short).view(np.float64)


@inline
def _is_short_decimal(single: float) -> bool:
    """Whether a float32 stands for a decimal of at most five digits."""
    scale = 10.0 ** (4 - np.floor(np.log10(max(abs(single), _LEAST_SINGLE))))
    return np.float64(np.float32(np.rint(single * scale) / scale)) == single


@inline
def count_below(values: Array, value: float, or_equal: bool) -> int:
    """How many of the sorted values are less than `value`, or at most `value` if `or_equal`. NaN is never counted."""
    low, high = 0, len(values)
    while low < high:
        middle = (low + high) >> 1
        if values[middle] < value or (or_equal and values[middle] == value):
            low = middle + 1
        else:
            high = middle
    return low


@inner
def select_rows(codes: Array, n_rows: int, low: int, high: int, also: int, out: Array) -> int:
    """Write to `out` the rows whose bin code is in low..high or equals `also`, in order. Return how many.

    It tests 64 rows at a time, which is why a column's codes are padded to a multiple of 64.
    """
    count = 0
    for start in range(0, n_rows, 64):
        mask = mask_between(codes, start, low, high) | mask_between(codes, start, also, also)
        if n_rows - start < 64:
            mask &= (1 << (n_rows - start)) - 1
        while mask:
            out[np.uint64(count)] = start + trailing_zeros(mask)
            count += 1
            mask &= mask - 1  # clear the lowest bit
    return count


@inline
def sort_key(value: float) -> int:
    """An unsigned integer that sorts as the value does, with both zeros equal and NaN last."""
    bits = np.float64(value + 0.0).view(np.int64) if value == value else np.int64(0x7FFFFFFFFFFFFFFF)
    # Flip every bit of a negative number, and only the sign bit of a positive one.
    return np.uint64(bits ^ ((bits >> 63) | np.int64(-0x8000000000000000)))  # type: ignore[return-value]


@inner
def sort_items(keys: Array, items: Array, count: int) -> None:
    """Stable sort of items[0, :count] by keys[0]. keys[1] and items[1:4] are work space.

    It is a radix sort from the most significant digit. A bin's values are spread almost evenly, so one pass that deals
    them into about as many buckets as there are items nearly sorts them. Crowded buckets are dealt again, and one
    insertion sort over the whole list finishes the rest.
    """
    key, item, dealt_key, dealt_item, ends, stack = keys[0], items[0], keys[1], items[1], items[2], items[3]
    stack[0], stack[1] = 0, count
    top = 2 if count > _SHORT else 0
    while top:
        top -= 2
        start, stop = np.int64(stack[top]), np.int64(stack[top + 1])
        low = high = key[start]
        for k in range(start, stop):
            low, high = min(low, key[k]), max(high, key[k])
        if low == high:
            continue
        # The digit is the leading bits of a key's distance from the least key.
        bits = min(_DIGIT_BITS, 64 - leading_zeros(stop - start))
        shift = np.uint64(max(0, 64 - leading_zeros(high - low) - bits))
        digits = np.int64((high - low) >> shift) + 1
        for digit in range(digits):
            ends[digit] = 0
        for k in range(start, stop):
            ends[(key[k] - low) >> shift] += 1
        # Turn the buckets' sizes into their starts, and stack the crowded ones for another pass.
        at = start
        for digit in range(digits):
            size = np.int64(ends[digit])
            if size > _SHORT:
                stack[top], stack[top + 1] = at, at + size
                top += 2
            ends[digit] = at
            at += size
        for k in range(start, stop):
            place = ends[(key[k] - low) >> shift]
            ends[(key[k] - low) >> shift] = place + 1
            dealt_key[place], dealt_item[place] = key[k], item[k]
        for k in range(start, stop):
            key[k], item[k] = dealt_key[k], dealt_item[k]
    # Every item is now within a few places of its own.
    for k in range(1, count):
        moving_key, moving_item, hole = key[k], item[k], k
        while hole > 0 and key[hole - 1] > moving_key:
            key[hole], item[hole] = key[hole - 1], item[hole - 1]
            hole -= 1
        key[hole], item[hole] = moving_key, moving_item
