"""CuPy's part, played by NumPy beside Numba's CUDA simulator.

It is as strict as CuPy about what is where: its arrays never mix with the host's, and reach the host only through
`get` or `float`. It also counts what crosses.
"""

import operator
import sys
import threading
from collections import Counter
from types import SimpleNamespace

import numba.cuda
import numpy
from numba.cuda.args import ArgHint
from numba.cuda.simulator.kernelapi import FakeCUDAShared
from numpy.lib.mixins import NDArrayOperatorsMixin

sys.setswitchinterval(1e-5)  # the simulator's scheduler spins while its threads wait for the interpreter


def _shared_array(self, shape, dtype, allocate=FakeCUDAShared.array, lock=threading.Lock()):  # noqa: B008
    """Without a lock, two threads of a block can each be first, and get a "shared" array of their own."""
    with lock:
        return allocate(self, shape, dtype)  # a kernel may have only one, since arrays are told apart by this line


FakeCUDAShared.array = _shared_array

gpu = SimpleNamespace(
    id=0,
    mem_info=(10**9, 10**9),
    attributes={"MaxThreadsPerBlock": 4, "MaxThreadsPerMultiProcessor": 8, "MultiProcessorCount": 2},
)
cuda = SimpleNamespace(Device=lambda: gpu, get_current_stream=lambda: SimpleNamespace(ptr=0))
traffic = Counter()  # bytes, uploads, downloads; and waits, which are downloads and synchronisations
numba.cuda.synchronize = lambda: traffic.update(waits=1)


def _inside(value):
    if isinstance(value, numpy.ndarray):
        raise TypeError("an array on the host met one on the device")
    if isinstance(value, tuple | list):
        return type(value)(map(_inside, value))
    return value.held if type(value) is ndarray else value


def _outside(value):
    if isinstance(value, tuple):
        return tuple(map(_outside, value))
    return ndarray(numpy.asarray(value)) if isinstance(value, numpy.ndarray | numpy.generic) else value


def _lifted(function):
    def call(*arguments, **keywords):
        result = function(*map(_inside, arguments), **{name: _inside(value) for name, value in keywords.items()})
        return _outside(result)

    return call


class ndarray(NDArrayOperatorsMixin, ArgHint):
    __cuda_array_interface__ = __dlpack__ = None
    device = gpu

    def __init__(self, held):
        self.held = held

    def to_device(self, *_):
        """What a simulated kernel gets."""
        return self.held

    def get(self):
        traffic.update(bytes=self.held.nbytes, downloads=1, waits=1)
        return self.held.copy()

    def __float__(self):
        return float(self.get())

    def __bool__(self):
        return bool(self.get())

    def __getitem__(self, index):
        """CuPy uploads an index that is on the host."""
        return _lifted(operator.getitem)(self, asarray(index) if isinstance(index, numpy.ndarray) else index)

    def __array__(self, *_, **__):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def __array_ufunc__(self, ufunc, method, *arguments, **keywords):
        return _lifted(ufunc)(*arguments, **keywords) if method == "__call__" else NotImplemented

    def __array_function__(self, function, _, arguments, keywords):
        return globals()[function.__name__](*arguments, **keywords)


for name in "astype argsort copy cumsum max ravel repeat reshape sum take view __len__".split():  # noqa: SIM905
    setattr(ndarray, name, _lifted(getattr(numpy.ndarray, name)))
for name in ("T", "dtype", "ndim", "shape", "size", "strides"):
    setattr(ndarray, name, property(_lifted(operator.attrgetter(name))))
for name in ("arange", "broadcast_to", "concatenate", "exp", "isnan", "maximum", "minimum", "take_along_axis", "zeros"):
    globals()[name] = _lifted(getattr(numpy, name))
ndarray.__setitem__ = _lifted(operator.setitem)


def empty(shape, dtype=float):
    return ndarray(numpy.full(shape, 77, dtype))


def asarray(array, order=None):
    if isinstance(array, ndarray):
        return ndarray(numpy.asarray(array.held, order=order))
    traffic.update(bytes=array.nbytes, uploads=1)
    return ndarray(numpy.array(array, order=order))


def from_dlpack(array):
    return ndarray(array.held)


def get_default_memory_pool():
    return SimpleNamespace(free_bytes=lambda: 0)
