import signal

import pytest
from numba.core.caching import NullCache

from stumpwise.runtime import jit


def test_ctrl_c_waits_for_a_kernel_to_compile(monkeypatch):
    doubled = jit.kernel(lambda x: 2 * x)
    monkeypatch.setattr(doubled, "_cache", NullCache())
    monkeypatch.setattr(jit, "_announce", lambda kept: signal.raise_signal(signal.SIGINT))
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            doubled(1)
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, before)
    assert len(doubled.signatures) == 1 and doubled(2) == 4
