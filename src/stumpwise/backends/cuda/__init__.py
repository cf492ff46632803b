"""Training and predicting on an NVIDIA GPU. Importing this package touches CUDA, so it is done only when asked for."""

try:
    import cupy  # noqa: F401
except ImportError as error:
    raise ImportError('CuPy cannot be imported. A GPU needs the cuda extra: pip install ".[cuda]"') from error

from stumpwise.backends.cuda.forest import raw_scores
from stumpwise.backends.cuda.table import read_matrix
from stumpwise.backends.cuda.training import prepare, train

__all__ = ["prepare", "raw_scores", "read_matrix", "train"]
