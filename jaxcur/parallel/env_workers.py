"""Processes that hold Python environments.

`EnvWorkers` step some of one run's environments, once that is seen to save time. `forked` starts a
process for a single environment, whose instances cannot share a process.
"""

import atexit
import contextlib
import functools
import multiprocessing
import os
import pickle
import pkgutil
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Sequence
from multiprocessing import Pipe, reduction
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle
import psutil

from jaxcur.errors import InputError, TrainingError
from jaxcur.limits import available_bytes
from jaxcur.parallel import open_envs, worker_context
from jaxcur.parallel.processes import CPU_WORKER, piped_process
from jaxcur.parallel.shared_state import SharedState

# A process must have this much to do in each step of the vector, since each also runs the network.
_LEAST_SECONDS = 100e-6
_SECONDS_BEFORE_STARTING = 0.5  # Of steps, so that a short run is spared the processes.
# A run with this much stepping ahead starts them sooner, while its update is being compiled.
_LONG_RUN_SECONDS = 10
_SECONDS_FOR_AN_ESTIMATE = 0.02
_WORKER_BYTES = 2**30  # A worker has JAX and its environments, and should leave room for the rest.
# A worker sends two messages while it starts: when it runs, and when it has applied the context.
_START_MESSAGES = 2
_host_lock = threading.Lock()


class EnvWorker:
    """A process that holds one object, and calls its methods. Each `send` needs one `receive`."""

    def __init__(self, context: bytes) -> None:
        self._process, self._pipe = piped_process(_serve)
        self._context = context
        self._sent = dict[int, object]()
        self._start_messages = 0  # Received so far.

    def is_ready(self) -> bool:
        """Whether the worker has started and applied the context. This never waits."""
        while self._start_messages < _START_MESSAGES and self._pipe.poll():
            self.receive()
            if not self._start_messages:
                self._pipe.send((self._context, sys.stdout is sys.stderr))
            self._start_messages += 1
        return self._start_messages == _START_MESSAGES

    def hold(
        self, make: Callable[..., object], arguments: Sequence[Any], parts: Sequence[Any]
    ) -> None:
        """Has the worker hold `make(*arguments, *parts)`.

        Each part is sent only once. The worker keeps its copy for later calls.
        """
        new = {id(part): part for part in parts if id(part) not in self._sent}
        self.send("", cloudpickle.dumps((make, new)), list(map(id, parts)), arguments)
        self._sent |= new
        self.receive()

    def send(self, method: str, *arguments: object) -> None:
        """Starts a call of the held object's method. `receive` returns the result."""
        with contextlib.suppress(OSError):  # `receive` reports a dead worker.
            self._pipe.send((method, arguments))

    def receive(self) -> Any:
        """Waits for the result of the last `send`, and raises any error that the call raised."""
        return receive_answer(self._pipe, "a process that steps the environment has died")

    def close(self) -> None:
        """Ends the process, by force if it does not end by itself."""
        self._pipe.close()
        if self._start_messages == _START_MESSAGES:
            self._process.join(2)  # So that the worker can close its environments.
        self._process.terminate()
        self._process.join(3)
        if self._process.is_alive():  # Compiled code keeps the worker from answering the signal.
            psutil.Process(self._process.pid).kill()
        self._process.join()


def _serve(pipe: Connection) -> None:
    """Runs in a worker, and answers each message of its `EnvWorker` with an error or a result."""
    held: Any = None
    parts: dict[int, Any] = {}

    def hold(pickled: bytes, part_ids: Sequence[int], arguments: Sequence[Any]) -> None:
        nonlocal held
        make, new_parts = pickle.loads(pickled)
        parts.update(new_parts)
        held = make(*arguments, *(parts[part_id] for part_id in part_ids))

    def call(method: str, arguments: Sequence[Any]) -> object:
        function = getattr(held, method) if method else hold
        return function(*arguments)

    def apply(context: bytes) -> None:
        worker_context.receive(context)  # The experiment that it returns need not be sent back.

    answer = functools.partial(send_answer, pipe)

    with open_envs.closed_afterwards(), contextlib.suppress(EOFError, OSError):
        pipe.send((None, None))
        context, is_redirected = pipe.recv()
        if is_redirected:
            sys.stdout = sys.stderr
        answer(apply, context)
        while True:
            answer(call, *pipe.recv())


def send_answer(pipe: Any, function: Callable[..., object], *arguments: object) -> None:
    """Calls a function, and sends its result or its error to `receive_answer`."""
    try:
        pipe.send((None, function(*arguments)))
    except Exception as error:  # The environment is the user's code.
        pipe.send((portable_error(error), None))


def receive_answer(pipe: Any, if_dead: str) -> Any:
    """Returns the result from `send_answer`, or raises its error. `if_dead` is a message."""
    try:
        error, result = pipe.recv()
    except (EOFError, OSError):
        raise TrainingError(if_dead) from None
    if error:
        raise error
    return result


def portable_error(error: Exception) -> Exception:
    """Returns an error that can be sent to another process, with its traceback as a note."""
    where = "".join(traceback.format_exception(error))
    try:
        error = pickle.loads(pickle.dumps(error))
    except Exception:  # A user's class may not survive that.
        error = RuntimeError(repr(error))
    if not isinstance(error, InputError | TrainingError):
        error.add_note(where)
    return error


class EnvWorkers:
    """The processes that may step some of one run's environments.

    They start in the background, once the steps are seen to be slow enough. A seed's run is the
    same for any number of workers.

    Args:
      context: Returns what `worker_context.pack` does.
      most: The greatest number of workers to start.
      domains: The run's domains. There are no workers once the data that these can reach has
        changed, since the workers would have stale copies of that data.
    """

    def __init__(self, context: Callable[[], bytes], most: int, domains: object = ()) -> None:
        self._context = context
        self._workers = list[EnvWorker]()
        # A daemon, as a Dask worker is, cannot have children.
        self._most = 0 if multiprocessing.current_process().daemon else most
        self._seconds = 0.0
        self._steps = 0
        self._have_replayed = False
        self._shared = SharedState(domains if self._most else ())

    @property
    def have_replayed(self) -> bool:
        """Whether the workers' environments have been seen to give what this process's do."""
        return self._have_replayed

    def note_replay(self, workers: Sequence[EnvWorker], *, is_exact: bool) -> None:
        """Trusts the workers after an exact replay of the episodes under way, or else closes them.

        Args:
          workers: The workers that took part. A replay without any proves nothing.
          is_exact: Whether every replayed episode came to where the original was.
        """
        self._have_replayed = is_exact and bool(workers)
        if not is_exact:
            self.close()

    def note(self, seconds: float, steps: int, envs: int, steps_to_come: int = 0) -> None:
        """Records how long stepping took, and starts the workers once they would save time.

        Args:
          seconds: The time that the steps took.
          steps: How many steps each environment took in that time.
          envs: How many environments there are.
          steps_to_come: How many more steps each environment will take in the run, if known.
        """
        self._seconds = self._seconds + seconds
        self._steps = self._steps + steps
        seconds_a_step = self._seconds / self._steps
        is_long = (
            self._seconds > _SECONDS_FOR_AN_ESTIMATE
            and steps_to_come * seconds_a_step > _LONG_RUN_SECONDS
        )
        if self._most and (is_long or self._seconds > _SECONDS_BEFORE_STARTING):
            shares = int(min(envs, seconds_a_step / _LEAST_SECONDS))
            count = min(self._most, shares - 1, available_bytes() // _WORKER_BYTES)
            self._most = 0
            if count > 0 and not self._shared.may_have_changed():
                with contextlib.suppress(InputError):  # The experiment cannot be pickled.
                    context = self._context()
                    self._workers = [EnvWorker(context) for _ in range(count)]

    def ready(self) -> list[EnvWorker]:
        """Returns the workers once all are ready, so that an episode changes process only once."""
        if self._workers and self._shared.may_have_changed():
            self.close()
        try:
            # Every worker is asked, since asking also moves its start along.
            are_ready = [worker.is_ready() for worker in self._workers]
        except Exception:  # Whatever keeps them from starting, this process can do their work.
            self.close()
            return []
        return list(self._workers) if all(are_ready) else []

    def close(self) -> None:
        """Ends the workers, and starts no others."""
        self._most = 0
        while self._workers:
            self._workers.pop().close()


def forked(serve: str) -> Connection:
    """Starts a process quickly, as a fork of a host process that has already done the imports.

    This process cannot fork, since JAX has threads. The fork server of `multiprocessing` would run
    the user's main module again, and cannot be started from a Dask worker.

    Args:
      serve: A function, as "module:name", that the new process calls with one end of a pipe. The
        process has this one's folder and import path, and ends when the function returns.

    Returns:
      The other end of the pipe.

    Raises:
      TrainingError: If the host has died.
    """
    ours, theirs = Pipe()
    with _host_lock, theirs:
        try:
            reduction.send_handle(_pipe_to_host(serve, os.getpid()), theirs.fileno(), 0)
        except OSError:
            _pipe_to_host.cache_clear()
            raise TrainingError("the process that starts environments has died") from None
    ours.send((os.getcwd(), sys.path, dict(os.environ) | CPU_WORKER, sys.stdout is sys.stderr))
    return ours


@functools.cache
def _pipe_to_host(serve: str, parent: int) -> Connection:
    """Returns the pipe to the host of the process `parent`. The host ends when that closes."""
    ours, theirs = Pipe()
    with theirs:
        code = (
            f"import sys; sys.path[:] = {list(map(str, sys.path))}; "
            f"from {__name__} import run_host; run_host({theirs.fileno()}, {serve!r})"
        )
        process = subprocess.Popen(
            [sys.executable, "-c", code],
            stdin=subprocess.DEVNULL,
            pass_fds=[theirs.fileno()],
            env=os.environ | CPU_WORKER,
            process_group=0,  # Ctrl-C is for the parent to answer.
        )
    atexit.register(process.wait)
    atexit.register(process.terminate)
    return ours


def run_host(handle: int, serve: str) -> None:
    """Runs in the host, and forks a process that calls `serve` for each pipe that it receives."""
    function = pkgutil.resolve_name(serve)
    requests = Connection(handle)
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
