"""Worker processes, for Python code that threads cannot spread over the cores."""

import contextlib
import functools
import gc
import os
import pkgutil
import signal
import site
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent import futures
from typing import TYPE_CHECKING, Any, NoReturn

from jaxcur.headless import quiet_variables
from jaxcur.parallel import open_envs

if TYPE_CHECKING:
    from multiprocessing.managers import SyncManager

    import loky

# Otherwise the first process to use a GPU takes three quarters of its memory.
SHARED_GPU = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
# Each process has one core, so a numerical library's own threads would only compete for it.
_ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")
_SECONDS_TO_CLOSE = 2  # An environment that was stopped in a step may never close.
CPU_WORKER = _ONE_THREAD | {"JAX_PLATFORMS": "cpu"}


def process_pool(
    count: int, stamp: object, *, cpu_only: bool = False
) -> "loky.ProcessPoolExecutor":
    """Returns a pool of `count` worker processes.

    Unlike `multiprocessing`, loky is safe beside JAX and can send what a notebook defines.

    Args:
      count: How many processes the pool has.
      stamp: The result of `code_stamp`. The last pool is used again if its stamp is the same.
      cpu_only: Whether to hide any GPU from the workers.
    """
    import loky  # It imports NumPy, which `jaxcur --help` does without.

    environment = {name: os.environ.get(name, value) for name, value in SHARED_GPU.items()}
    if cpu_only:
        environment["JAX_PLATFORMS"] = "cpu"
    environment |= quiet_variables()
    return loky.get_reusable_executor(
        count,
        env=environment | _ONE_THREAD,
        initializer=_start_worker,
        initargs=(os.getpid(), stamp),
    )


class SpareProcesses:
    """Processes that do their imports on idle cores, so that later calls can run beside this one.

    Functions are named as "module:name", so that this process need not import them.
    """

    def __init__(self) -> None:
        self._pool: Any = None
        self._warm_ups: list[futures.Future[None]] = []

    def prepare(self, count: int, warm_up: str) -> None:
        """Starts `count` processes, each of which calls the function `warm_up`."""
        import loky

        self._pool = loky.ProcessPoolExecutor(
            count, env=_ONE_THREAD, initializer=_start_spare, initargs=(os.getpid(),)
        )
        with starting_workers():
            self._warm_ups = [self._pool.submit(_call_when_idle, warm_up) for _ in range(count)]

    def start(self, function: str, *arguments: object) -> Callable[[], Any]:
        """Starts a call in a spare process, and returns a function that waits for its result.

        If no process is ready, or the call fails there, that function makes the call itself.
        """
        call = functools.partial(_call, function, *arguments)
        are_warm = all(future.done() and not future.exception() for future in self._warm_ups)
        if not (self._pool and are_warm):
            return call
        future = self._pool.submit(call)
        return lambda: call() if future.exception() else future.result()

    def close(self) -> None:
        """Kills the processes, with any calls that they are making."""
        if self._pool:
            self._pool.shutdown(kill_workers=True)


def _start_spare(parent: int) -> None:
    _start_worker(parent, None)
    collect_garbage_seldom()


def _call_when_idle(function: str) -> None:
    """Makes the call in a thread that, on Linux, gets a core only while nothing else wants one.

    A priority cannot be raised again, so the process's own thread keeps the usual priority.
    """

    def call() -> None:
        if sys.platform == "linux":
            with contextlib.suppress(OSError):  # A container may forbid it.
                os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
        _call(function)

    with futures.ThreadPoolExecutor(1) as thread:
        thread.submit(call).result()


def collect_garbage_seldom() -> None:
    """Makes garbage collection rare, which suits only jaxcur's own processes.

    Imports, tracing and drawing make many objects, and nearly all of them stay alive.
    """
    gc.set_threshold(100_000)


def _call(function: str, *arguments: object) -> Any:
    return pkgutil.resolve_name(function)(*arguments)


def piped_process(serve: Callable[[Any], None]) -> tuple[Any, Any]:
    """Starts `serve` with one end of a pipe, off any GPU. Returns its process and the other end."""
    from loky.backend import get_context

    context = get_context()
    ours, theirs = context.Pipe()
    environment = CPU_WORKER | quiet_variables()
    process = context.Process(target=_piped, args=(serve, theirs, os.getpid()), env=environment)
    with starting_workers():
        process.start()
    theirs.close()
    return process, ours


def _piped(serve: Callable[[Any], None], pipe: Any, parent: int) -> None:
    _start_worker(parent, None)
    serve(pipe)


def process_manager() -> "SyncManager":
    """Returns a running manager, for objects that workers share. It ends with this process."""
    from multiprocessing.managers import SyncManager

    from loky.backend import get_context

    manager = SyncManager(ctx=get_context())
    with starting_workers():
        manager.start(_start_worker, (os.getpid(), None))
    return manager


def code_stamp() -> object:
    """Returns a value that changes when a running worker would have other code than a new one."""
    files = (
        getattr(module, "__dict__", {}).get("__file__") for module in sys.modules.copy().values()
    )
    libraries = os.path.dirname(os.__file__), os.path.dirname(__file__), *site.getsitepackages()
    user_files = sorted(
        path for path in files if isinstance(path, str) and not path.startswith(libraries)
    )
    changes = [
        (path, os.stat(path).st_mtime_ns, os.stat(path).st_size)
        for path in user_files
        if os.path.isfile(path)
    ]
    return os.getcwd(), list(sys.path), changes


@contextlib.contextmanager
def starting_workers() -> Iterator[None]:
    """Blocks Ctrl-C, so that a process that is started in the block ignores it from the first."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    from multiprocessing import resource_tracker

    resource_tracker.ensure_running()  # Its start would unblock the signal.
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def silence_resource_trackers() -> None:
    """Prepares a program for calling `leave`. Call this before the program starts any process.

    `leave` abandons its semaphores to the resource trackers, which remove them and would warn of
    that. The trackers are Python processes that inherit this process's warning options.
    """
    sys.warnoptions.append("ignore:resource_tracker:UserWarning")


def leave(status: int) -> NoReturn:
    """Ends this process and its workers at once, after a short time to close environments."""
    threading.Timer(_SECONDS_TO_CLOSE, os._exit, [status]).start()
    if processes := sys.modules.get("multiprocessing"):
        for child in processes.active_children():
            child.terminate()
    open_envs.close_all()
    os._exit(status)


def _start_worker(parent: int, stamp: object) -> None:
    """Makes a new worker ignore Ctrl-C, and end with its parent.

    `stamp` is unused here. loky compares these arguments to decide whether to reuse a pool.
    """
    # Ctrl-C reaches every process, and the parent alone should answer it.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda *_: leave(1))
    threading.Thread(target=_end_with, args=[parent], daemon=True).start()


def _end_with(parent: int) -> None:
    """Ends this process once its parent has gone, since a killed parent cannot end its workers."""
    while os.getppid() == parent:
        time.sleep(0.2)
    leave(1)
