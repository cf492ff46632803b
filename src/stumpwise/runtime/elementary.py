"""Functions that, unlike the library's, are compiled to vector instructions. Both are right to rounding."""

import numpy as np

from stumpwise.runtime.intrinsics import multiply_add
from stumpwise.runtime.jit import inline

_ROUNDER = 1.5 * 2.0**52  # adding it leaves a whole number in the low bits
_LN2_HIGH, _LN2_LOW = 0.693147180369123816490, 1.90821492927058770002e-10
_ROOT_HALF_BITS = 0x3FE6A09E667F3BCD
_ROUNDER_BITS = 0x4338000000000000


@inline
def exp(x: float) -> float:
    """e ** x, for x within 700 of zero."""
    x = x if x > -700.0 else -700.0
    x = x if x < 700.0 else 700.0
    shifted = multiply_add(x, 1.4426950408889634, _ROUNDER)
    twos = shifted - _ROUNDER
    rest, series, factor = multiply_add(twos, -_LN2_LOW, x - twos * _LN2_HIGH), 0.0, 1 / 6227020800
    for power in range(13, -1, -1):
        series, factor = multiply_add(series, rest, factor), factor * power
    return series * np.int64((np.float64(shifted).view(np.int64) + 1023) << 52).view(np.float64)


@inline
def log(x: float) -> float:
    """For a positive, normal x. It is 2 ** twos times a number near 1, whose logarithm is a series in artanh."""
    bits = np.float64(x).view(np.int64)
    twos = (bits - _ROOT_HALF_BITS) >> 52
    near = np.int64(bits - (twos << 52)).view(np.float64)
    ratio, series = (near - 1) / (near + 1), 0.0
    for odd in range(21, 0, -2):
        series = multiply_add(series, ratio * ratio, 2 / odd)
    return (np.int64(twos + _ROUNDER_BITS).view(np.float64) - _ROUNDER) * (_LN2_HIGH + _LN2_LOW) + ratio * series
