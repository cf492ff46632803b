"""The GPU itself: whether it is there, its memory, and launching kernels on it."""

import functools
import itertools
import warnings
from collections.abc import Iterator
from typing import Any, TypeAlias

import cupy
import numpy as np
from numba import cuda

from stumpwise.data.matrix import on_device
from stumpwise.parameters import Mention, ParameterError
from stumpwise.runtime.types import Array

DeviceArray: TypeAlias = Any

THREADS = 256  # in a block; a power of two, which `kernels.sum_listed` needs
BLOCK_CELLS = 1 << 24  # of a matrix, that are uploaded or decoded at once


def check_gpu() -> None:
    if not cuda.is_available():
        raise ParameterError(
            Mention("device", "cuda"),
            " needs an NVIDIA GPU, its driver and the cuda extra's numba-cuda, and found no working set of them. "
            "Check nvidia-smi, or use ",
            Mention("device", "cpu"),
        )


def check_memory(needed: int) -> None:
    free = cupy.cuda.Device().mem_info[0] + cupy.get_default_memory_pool().free_bytes()
    if needed > free:
        raise MemoryError(f"This fit needs about {needed / 1e9:.3g} GB on the GPU, which has {free / 1e9:.3g} GB free")


def to_host(array: Any) -> Any:
    """An array as NumPy's if it is on a GPU. Anything else comes back as it is."""
    return cupy.from_dlpack(array).get() if on_device(array) else array


def upload(*arrays: Array) -> list[DeviceArray]:
    """Copy small arrays to the GPU, in one transfer that the host does not wait for."""
    # Each starts at a multiple of eight bytes, so that it is aligned for its own type.
    starts = list(itertools.accumulate((-(-array.nbytes // 8) * 8 for array in arrays), initial=0))
    packed = np.zeros(starts[-1], np.uint8)
    places = [slice(start, start + array.nbytes) for start, array in zip(starts, arrays, strict=False)]
    for place, array in zip(places, arrays, strict=True):
        packed[place] = np.ascontiguousarray(array).ravel().view(np.uint8)
    there = cupy.asarray(packed)
    return [there[place].view(array.dtype).reshape(array.shape) for place, array in zip(places, arrays, strict=True)]


def stretches(n_rows: int, width: int) -> Iterator[slice]:
    """Ranges of a matrix's rows, of about BLOCK_CELLS each."""
    step = max(1, BLOCK_CELLS // width)
    return (slice(start, min(start + step, n_rows)) for start in range(0, n_rows, step))


@functools.cache
def capacity() -> tuple[int, int]:
    """The blocks that run at once, and the threads in each. Registers and shared memory allow half the most threads."""
    attributes = cupy.cuda.Device().attributes
    threads = min(THREADS, attributes["MaxThreadsPerBlock"])
    return attributes["MultiProcessorCount"] * (attributes["MaxThreadsPerMultiProcessor"] // 2 // threads), threads


def launch(kernel: Any, blocks: int | tuple[int, ...], *arguments: Any) -> None:
    """Queue a kernel on CuPy's current stream, where it takes its turn among CuPy's work. Nothing waits for it."""
    pointer = cupy.cuda.get_current_stream().ptr
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Grid size")  # small tables leave most of the GPU idle, as they must
        kernel[blocks, capacity()[1], cuda.external_stream(pointer) if pointer else 0](*arguments)


def blocks_for(count: int) -> int:
    """The blocks to launch for a kernel whose threads stride over `count` items."""
    blocks, threads = capacity()
    return min(blocks, -(-count // threads))


def launch_over(kernel: Any, count: int, *arguments: Any) -> None:
    """Launch a kernel whose threads stride over `count` items."""
    launch(kernel, blocks_for(count), *arguments)
