"""The passes of `weight_kernels` that LogitBoost and squared loss make, for rows on the GPU."""

import cupy

from stumpwise.backends.cuda import kernels
from stumpwise.backends.cuda.device import DeviceArray, launch_over
from stumpwise.runtime.types import Array


def add_values(values: Array, leaves: DeviceArray, out: DeviceArray) -> None:
    out += cupy.asarray(values).take(leaves)


def log_partition(scores: DeviceArray, most: DeviceArray, total: DeviceArray) -> None:
    most[:] = scores.max(axis=0)
    total[:] = cupy.exp(scores - most).sum(axis=0)


def logit_problem(scores: DeviceArray, most: DeviceArray, total: DeviceArray, *rows: DeviceArray) -> None:
    if len(total):
        p = cupy.exp(scores - most) / total
        q = 1 - p
    else:
        odds = cupy.exp(cupy.minimum(2 * scores, 700.0))
        q = 1 / (1 + odds)
        p = odds * q
    launch_over(kernels.newton, len(scores), p, q, *rows)
