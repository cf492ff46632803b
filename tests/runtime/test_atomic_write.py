import errno
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from export.kinds import fitted

from stumpwise.runtime.files import atomic_write

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals, limits, links or pipes")


@pytest.fixture
def old(tmp_path):
    path = tmp_path / "model.json"
    path.write_text("old")
    return path


@posix
def test_a_kill_during_a_write_leaves_the_old_file(old):
    code = """
import os, sys
from stumpwise.runtime.files import atomic_write
with atomic_write(sys.argv[1]) as stream:
    stream.write(b"new" * 100_000)
    stream.flush()
    os.kill(os.getpid(), 9)
"""
    assert subprocess.run([sys.executable, "-c", code, old]).returncode == -signal.SIGKILL
    assert old.read_text() == "old"


@posix
def test_running_out_of_room_leaves_the_old_file_and_nothing_else(old):
    import resource

    model, limits = fitted("two-SAMME", 1), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))  # writes past it fail as they do on a full disk
    try:
        with pytest.raises(OSError) as caught:
            model.save(old)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (caught.value.errno, caught.value.filename) == (errno.EFBIG, str(old))
    assert old.read_text() == "old"
    assert list(old.parent.iterdir()) == [old]


def test_an_interrupt_leaves_the_old_file_and_nothing_else(old):
    with pytest.raises(KeyboardInterrupt), atomic_write(old) as stream:
        stream.write(b"new")
        raise KeyboardInterrupt
    assert old.read_text() == "old"
    assert list(old.parent.iterdir()) == [old]


@pytest.mark.parametrize("name", ["absent/model.json", "model.json/model.json"])
def test_errors_name_the_file_that_was_asked_for(old, name):
    with pytest.raises(OSError) as caught, atomic_write(old.parent / name):
        pass
    assert caught.value.filename == str(old.parent / name)


@posix
def test_links_and_permissions_survive(old):
    link = old.with_name("link.json")
    link.symlink_to(old)
    old.chmod(0o640)
    with atomic_write(link) as stream:
        stream.write(b"new")
    assert link.is_symlink()
    assert (old.read_text(), old.stat().st_mode & 0o777) == ("new", 0o640)


@posix
def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        with atomic_write(pipe) as stream:
            stream.write(b"new")
        assert reader.read() == b"new"
    assert pipe.is_fifo()


def test_the_longest_names_work(tmp_path):
    with atomic_write(path := Path(tmp_path, "模" * 83 + ".json")) as stream:
        stream.write(b"new")
    assert path.read_text() == "new"
