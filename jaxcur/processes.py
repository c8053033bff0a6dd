"""Worker processes, for Python code that threads cannot spread over the cores."""

import signal

import loky

# Each process has one core, so a numerical library's own threads would only compete for it.
_ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")


def process_pool(count: int) -> loky.ProcessPoolExecutor:
    """Unlike `multiprocessing`, loky is safe beside JAX and can send what a notebook defines."""
    # Ctrl-C reaches every process, and the parent alone should answer it.
    quiet = {"initializer": signal.signal, "initargs": (signal.SIGINT, signal.SIG_IGN)}
    return loky.get_reusable_executor(count, env=_ONE_THREAD, **quiet)
