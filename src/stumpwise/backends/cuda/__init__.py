"""Training and predicting on an NVIDIA GPU. Importing this package touches CUDA, so it is done only when asked for."""

try:
    import cupy  # noqa: F401
except ImportError as error:
    raise ImportError('CuPy cannot be imported. A GPU needs the cuda extra: pip install ".[cuda]"') from error

from stumpwise.backends.cuda.predictor import raw_scores
from stumpwise.backends.cuda.shard import prepare, read_matrix, train

__all__ = ["prepare", "raw_scores", "read_matrix", "train"]
