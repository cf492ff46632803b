"""Work space for vector instructions, which are slow where they straddle two cache lines."""

import math

import numpy as np
from numpy.typing import DTypeLike

from stumpwise.runtime.types import Array

_LINE = 64  # bytes


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike = np.float64) -> Array:
    size = math.prod(shape) * np.dtype(dtype).itemsize
    space = np.zeros(size + _LINE, np.uint8)
    return space[-space.ctypes.data % _LINE :][:size].view(dtype).reshape(shape)
