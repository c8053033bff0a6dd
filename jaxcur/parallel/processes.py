"""Worker processes, for Python code that threads cannot spread over the cores."""

import importlib
import os
import signal
import site
import sys
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from multiprocessing.managers import SyncManager

    import loky

# Otherwise the first process to use a GPU takes three quarters of its memory.
SHARED_GPU = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
# Each process has one core, so a numerical library's own threads would only compete for it.
_ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")
_Result = TypeVar("_Result")


def process_pool(
    count: int, stamp: object, *, cpu_only: bool = False
) -> "loky.ProcessPoolExecutor":
    """Unlike `multiprocessing`, loky is safe beside JAX and can send what a notebook defines.

    The last pool is used again if its `stamp`, from `code_stamp`, is the same.
    """
    import loky  # It imports NumPy, which `jaxcur --help` does without.

    environment = {name: os.environ.get(name, value) for name, value in SHARED_GPU.items()}
    environment |= {"JAX_PLATFORMS": "cpu"} if cpu_only else {}
    start = {"initializer": _start_worker, "initargs": (os.getpid(), stamp)}
    return loky.get_reusable_executor(count, env=environment | _ONE_THREAD, **start)


class SpareProcess:
    """Imports a module on an idle core, so that a later call can run beside this process."""

    def __init__(self, module: str) -> None:
        import loky

        start = {"initializer": _start_worker, "initargs": (os.getpid(), None)}
        self._pool = loky.ProcessPoolExecutor(1, env=_ONE_THREAD, **start)
        self._imported = self._pool.submit(_import, module)

    def start(self, call: Callable[[], _Result]) -> Callable[[], _Result]:
        """Returns a function that waits for the result, or makes the call if the process cannot."""
        if not self._imported.done() or self._imported.exception():
            return call
        future = self._pool.submit(call)
        return lambda: call() if future.exception() else future.result()

    def close(self) -> None:
        self._pool.shutdown(kill_workers=True)


def _import(module: str) -> None:
    importlib.import_module(module)


def process_manager() -> "SyncManager":
    """Returns a running manager, for objects that workers share. It ends with this process."""
    from multiprocessing.managers import SyncManager

    from loky.backend import get_context

    manager = SyncManager(ctx=get_context())
    manager.start(_start_worker, (os.getpid(), None))
    return manager


def code_stamp() -> object:
    """Changes when a worker that is already running would import other code than a new one."""
    files = (
        getattr(module, "__dict__", {}).get("__file__") for module in sys.modules.copy().values()
    )
    libraries = os.path.dirname(os.__file__), os.path.dirname(__file__), *site.getsitepackages()
    own = sorted(f for f in files if isinstance(f, str) and not f.startswith(libraries))
    changes = [(f, os.stat(f).st_mtime_ns, os.stat(f).st_size) for f in own if os.path.isfile(f)]
    return os.getcwd(), list(sys.path), changes


def _start_worker(parent: int, stamp: object) -> None:
    # Ctrl-C reaches every process, and the parent alone should answer it.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_end_with, args=[parent], daemon=True).start()


def _end_with(parent: int) -> None:
    """A parent that is killed cannot end its workers."""
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(1)
