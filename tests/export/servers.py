"""Database servers of the tests' own. Each starts when first needed, on a socket in a temporary folder only."""

import atexit
import functools
import os
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

INSTALLED = Path(os.environ.get("STUMPWISE_RUNTIMES", Path.home() / ".cache" / "stumpwise-runtimes"))
_AS_ROOT = hasattr(os, "geteuid") and os.geteuid() == 0


def find(program):
    """Where .ci/install-runtimes puts it, or on the PATH."""
    folders = [INSTALLED / "mysql" / "bin", *Path("/usr/lib/postgresql").glob("*/bin"), os.environ["PATH"]]
    return shutil.which(program, path=os.pathsep.join(map(str, folders))) if os.name == "posix" else None


def needed(program):
    return find(program) or pytest.skip(f"needs {program}, which .ci/install-runtimes installs")


def _new_folder(owner=None):
    folder = Path(tempfile.mkdtemp(prefix="stumpwise-"))  # pytest's are too long for a socket's name
    atexit.register(shutil.rmtree, folder)
    if owner:
        shutil.chown(folder, owner)
    return folder


def _serve(folder, prepare, serve, connect, stop, user=None):
    """A connection to the server, once it accepts one."""
    with (folder / "log").open("w") as log:
        options = {"stdout": log, "stderr": log, "cwd": folder, "user": user}
        assert subprocess.run(prepare, **options).returncode == 0, (folder / "log").read_text()
        server = subprocess.Popen(serve, **options)
    atexit.register(server.wait)
    atexit.register(server.send_signal, stop)
    deadline = time.monotonic() + 120
    while (connection := connect()) is None:
        assert server.poll() is None and time.monotonic() < deadline, (folder / "log").read_text()
        time.sleep(0.1)
    atexit.register(connection.close)
    return connection


@functools.cache
def postgresql():
    psycopg, initdb = pytest.importorskip("psycopg"), Path(needed("initdb"))
    user = "nobody" if _AS_ROOT else None  # it refuses to run as root
    folder = _new_folder(user)

    def connect():
        try:
            return psycopg.connect(host=str(folder), port=5432, user="tests", dbname="postgres", autocommit=True)
        except psycopg.OperationalError:
            return None

    prepare = [initdb, "-D", "data", "-U", "tests", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync"]
    serve = [initdb.with_name("postgres"), "-D", "data", "-h", "", "-k", folder, "-p", "5432", "-F"]
    return _serve(folder, prepare, serve, connect, signal.SIGQUIT, user)


@functools.cache
def mysql():
    pymysql, mysqld, folder = pytest.importorskip("pymysql"), needed("mysqld"), _new_folder()
    socket = str(folder / "socket")

    def connect():
        try:
            return pymysql.connect(unix_socket=socket, user="root", autocommit=True, local_infile=True)
        except pymysql.OperationalError:
            return None

    command = [mysqld, "--no-defaults", f"--datadir={folder}/data", "--skip-log-bin", *["--user=root"] * _AS_ROOT]
    serve = [*command, f"--socket={socket}", "--skip-networking", "--mysqlx=OFF", "--local-infile"]
    serve += ["--performance-schema=OFF", "--innodb-flush-log-at-trx-commit=0"]
    return _serve(folder, [*command, "--initialize-insecure"], serve, connect, signal.SIGKILL)
