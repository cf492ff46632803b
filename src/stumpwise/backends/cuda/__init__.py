"""Training and predicting on an NVIDIA GPU. Importing this package touches CUDA, so it is done only when asked for.

The boosting loop and the choice of splits stay on the host. The GPU bins the table, sums histograms, reweights rows and
predicts. Start at `shard`, which does those with the `kernels`; `device` has the memory and the launches.

It has been tested on Numba's simulator and compiled for a GPU, but not run on one, so no size here was tuned by timing.
"""

try:
    import cupy  # noqa: F401
except ImportError as error:
    raise ImportError('CuPy cannot be imported. A GPU needs the cuda extra: pip install ".[cuda]"') from error

from stumpwise.backends.cuda.shard import prepare, raw_scores, read_matrix, train

__all__ = ["prepare", "raw_scores", "read_matrix", "train"]
