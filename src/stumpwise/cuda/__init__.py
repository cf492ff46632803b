"""Training and predicting on an NVIDIA GPU. Importing this package touches CUDA, so it is done only when asked for."""

try:
    import cupy  # noqa: F401
except ImportError as error:
    raise ImportError('CuPy cannot be imported. A GPU needs the cuda extra: pip install ".[cuda]"') from error

from stumpwise.cuda.device import check_gpu, to_host
from stumpwise.cuda.forest import tallies
from stumpwise.cuda.table import DeviceRows, read_matrix

__all__ = ["DeviceRows", "check_gpu", "read_matrix", "tallies", "to_host"]
