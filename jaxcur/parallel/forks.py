"""Starts many processes quickly, as forks of a host that has done their imports.

This process cannot fork, since JAX has threads. The fork server of `multiprocessing` would run the
user's main module again, and cannot be started from a Dask worker.
"""

import atexit
import functools
import os
import pkgutil
import signal
import subprocess
import sys
import threading
from multiprocessing import Pipe, reduction
from multiprocessing.connection import Connection

from jaxcur.errors import TrainingError
from jaxcur.parallel.processes import CPU_WORKER

_lock = threading.Lock()


def forked(serve: str) -> Connection:
    """Calls the function "module:name" in a new process, with a pipe. Returns the other end.

    The process has this one's folder and import path, and ends when that function returns.
    """
    ours, theirs = Pipe()
    with _lock, theirs:
        try:
            reduction.send_handle(_host(serve, os.getpid()), theirs.fileno(), 0)
        except OSError:
            _host.cache_clear()
            raise TrainingError("the process that starts environments has died") from None
    ours.send((os.getcwd(), sys.path, dict(os.environ) | CPU_WORKER, sys.stdout is sys.stderr))
    return ours


@functools.cache
def _host(serve: str, parent: int) -> Connection:
    """Returns the pipe to the host of the process `parent`. The host ends when that closes."""
    ours, theirs = Pipe()
    with theirs:
        code = f"from {__name__} import host; host({theirs.fileno()}, {serve!r})"
        process = subprocess.Popen(
            [sys.executable, "-c", f"import sys; sys.path[:] = {list(map(str, sys.path))}; {code}"],
            stdin=subprocess.DEVNULL,
            pass_fds=[theirs.fileno()],
            env=os.environ | CPU_WORKER,
            process_group=0,  # Ctrl-C is for the parent to answer.
        )
    atexit.register(process.wait)
    atexit.register(process.terminate)
    return ours


def host(handle: int, serve: str) -> None:
    """Runs in the host, and forks a process that calls `serve` for each pipe that it receives."""
    function, requests = pkgutil.resolve_name(serve), Connection(handle)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # So that ended forks need no waiting for.
    while True:
        try:
            pipe = Connection(reduction.recv_handle(requests))
        except (EOFError, OSError):
            return
        if os.fork():
            pipe.close()
            continue
        try:
            requests.close()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            folder, sys.path[:], environment, is_redirected = pipe.recv()
            os.chdir(folder)
            os.environ.update(environment)
            if is_redirected:
                sys.stdout = sys.stderr
            function(pipe)
            sys.stdout.flush()
        finally:
            os._exit(0)
