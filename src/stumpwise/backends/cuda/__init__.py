"""Training and predicting on an NVIDIA GPU. Importing this package touches CUDA, so it is done only when asked for."""

try:
    import cupy  # noqa: F401
except ImportError as error:
    raise ImportError('CuPy cannot be imported. A GPU needs the cuda extra: pip install ".[cuda]"') from error

from stumpwise.backends.cuda.device import check_gpu, to_host
from stumpwise.backends.cuda.forest import raw_scores
from stumpwise.backends.cuda.table import DeviceRows, read_matrix

__all__ = ["DeviceRows", "check_gpu", "read_matrix", "raw_scores", "to_host"]
