"""Writing a file so that a crash or a full disk leaves the old one whole."""

import contextlib
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO


@contextlib.contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A stream whose contents replace `path` only if the block ends without an error."""
    given = Path(path)
    if given.exists() and not given.is_file():  # a pipe or a device must be written to, not replaced
        with given.open("wb") as stream:
            yield stream
        return
    target = given.resolve()  # through a link, so that the link survives
    # In the same folder, since a rename is atomic only within one file system. The name is cut so that it still fits.
    draft = target.with_name(f".{target.name[:50]}.{secrets.token_hex(4)}.tmp")
    try:
        with draft.open("xb") as stream:
            if target.exists():
                shutil.copymode(target, draft)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(target)
    except OSError as error:
        if error.errno and error.filename in (None, str(draft)):  # a full disk names no file
            error.filename = str(given)
        raise
    finally:
        with contextlib.suppress(OSError):  # it was moved into place, or could not be made
            draft.unlink()
