"""The GPU itself: whether it is there, its memory, and launching kernels on it."""

import functools
import warnings
from collections.abc import Iterator
from typing import Any, TypeAlias

import cupy
from numba import cuda

from stumpwise.core.matrix import on_device

DeviceArray: TypeAlias = Any

THREADS = 256  # in a block; a power of two
BLOCK_CELLS = 1 << 24  # of a matrix, uploaded or decoded at once


def check_gpu() -> None:
    if not cuda.is_available():
        raise ValueError(
            "device='cuda' needs an NVIDIA GPU, its driver and the cuda extra's numba-cuda, and found no working set "
            "of them. Check nvidia-smi, or use device='cpu'"
        )


def check_memory(needed: int) -> None:
    free = cupy.cuda.Device().mem_info[0] + cupy.get_default_memory_pool().free_bytes()
    if needed > free:
        raise MemoryError(f"This fit needs about {needed / 1e9:.3g} GB on the GPU, which has {free / 1e9:.3g} GB free")


def to_host(array: Any) -> Any:
    """Anything that is not on a GPU comes back as it is."""
    return cupy.from_dlpack(array).get() if on_device(array) else array


def upload(*arrays: Any) -> list[DeviceArray]:
    return [cupy.asarray(array, order="C") for array in arrays]


def stretches(n_rows: int, width: int) -> Iterator[slice]:
    step = max(1, BLOCK_CELLS // width)
    return (slice(start, min(start + step, n_rows)) for start in range(0, n_rows, step))


@functools.cache
def _capacity() -> tuple[int, int]:
    """Enough blocks to fill the GPU, and the threads in each."""
    attributes = cupy.cuda.Device().attributes
    threads = min(THREADS, attributes["MaxThreadsPerBlock"])
    return attributes["MultiProcessorCount"] * (attributes["MaxThreadsPerMultiProcessor"] // threads), threads


def launch(kernel: Any, blocks: int | tuple[int, int], *arguments: Any) -> None:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Grid size")  # small nodes leave most of the GPU idle, as they must
        kernel[blocks, _capacity()[1]](*arguments)
    cuda.synchronize()  # CuPy's current stream need not be the one that Numba launches on


def launch_over(kernel: Any, count: int, *arguments: Any) -> None:
    """For a kernel whose threads stride over `count` items."""
    blocks, threads = _capacity()
    launch(kernel, min(blocks, -(-count // threads)), *arguments)
