"""Processes that step some of one run's environments, once that is seen to pay."""

import contextlib
import multiprocessing
import pickle
import sys
import traceback
from collections.abc import Callable, Sequence
from typing import Any

import cloudpickle
import psutil

from jaxcur.errors import InputError, TrainingError
from jaxcur.limits import available_bytes
from jaxcur.parallel import open_envs, worker_context
from jaxcur.parallel.processes import piped_process
from jaxcur.parallel.shared_state import SharedState

# A process must have this much to do in each step of the vector, since each also runs the network.
_LEAST_SECONDS = 100e-6
_SECONDS_BEFORE_STARTING = 0.5  # Of steps, so that a short run is spared the processes.
# A run with this much stepping ahead starts them sooner, while its update is being compiled.
_LONG_RUN_SECONDS, _SECONDS_FOR_AN_ESTIMATE = 10, 0.02
_BYTES = 2**30  # A worker has JAX and its environments, and should leave room for the rest.


class EnvWorker:
    """Holds one object, and calls its methods. Each `send` needs one `receive`."""

    def __init__(self, context: bytes) -> None:
        self._process, self._pipe = piped_process(_serve)
        self._context, self._sent = context, dict[int, object]()
        self._stage = 0  # Of its start: 1 once it has the context, and 2 once it has taken that.

    def is_ready(self) -> bool:
        """Never waits."""
        while self._stage < 2 and self._pipe.poll():
            self.receive()
            if not self._stage:
                self._pipe.send((self._context, sys.stdout is sys.stderr))
            self._stage += 1
        return self._stage == 2

    def hold(
        self, kind: Callable[..., object], others: Sequence[Any], parts: Sequence[Any]
    ) -> None:
        """Has it make `kind(*others, *parts)`. It keeps its copy of each part for later calls."""
        new = {id(part): part for part in parts if id(part) not in self._sent}
        self.send("", cloudpickle.dumps((kind, new)), list(map(id, parts)), others)
        self._sent |= new
        self.receive()

    def send(self, method: str, *arguments: object) -> None:
        with contextlib.suppress(OSError):  # `receive` then says so.
            self._pipe.send((method, arguments))

    def receive(self) -> Any:
        try:
            error, result = self._pipe.recv()
        except (EOFError, OSError):
            raise TrainingError("a process that steps the environment has died") from None
        if error:
            raise error
        return result

    def close(self) -> None:
        self._pipe.close()
        self._process.join(2 * (self._stage == 2))  # So that it can close its environments.
        self._process.terminate()
        self._process.join(3)
        if self._process.is_alive():  # Compiled code keeps it from answering the signal.
            psutil.Process(self._process.pid).kill()
        self._process.join()


def _serve(pipe: Any) -> None:
    held: Any = None
    parts: dict[int, Any] = {}

    def call(method: str, arguments: Any) -> object:
        nonlocal held
        if method:
            return getattr(held, method)(*arguments)
        kind, new = pickle.loads(arguments[0])
        parts.update(new)
        held = kind(*arguments[2], *(parts[key] for key in arguments[1]))
        return None

    def answer(function: Callable[..., object], *arguments: object) -> None:
        try:
            pipe.send((None, function(*arguments)))
        except Exception as error:  # The environment is the user's code.
            pipe.send((portable_error(error), None))

    with open_envs.closed_afterwards(), contextlib.suppress(EOFError, OSError):
        answer(bool)
        context, is_redirected = pipe.recv()
        sys.stdout = sys.stderr if is_redirected else sys.stdout
        answer(lambda: bool(worker_context.receive(context)))
        while True:
            answer(call, *pipe.recv())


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
        self._context, self._workers = context, list[EnvWorker]()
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
        """Takes the time for so many steps in each of so many environments."""
        self._seconds, self._steps = self._seconds + seconds, self._steps + steps
        seconds_a_step = self._seconds / self._steps
        is_long = (
            self._seconds > _SECONDS_FOR_AN_ESTIMATE
            and steps_to_come * seconds_a_step > _LONG_RUN_SECONDS
        )
        if self._most and (is_long or self._seconds > _SECONDS_BEFORE_STARTING):
            shares = int(min(envs, seconds_a_step / _LEAST_SECONDS))
            count, self._most = min(self._most, shares - 1, available_bytes() // _BYTES), 0
            if count > 0 and not self._shared.may_have_changed():
                with contextlib.suppress(InputError):  # It cannot be pickled.
                    context = self._context()
                    self._workers = [EnvWorker(context) for _ in range(count)]

    def ready(self) -> list[EnvWorker]:
        """Returns all or none, so that an episode changes its process only once."""
        if self._workers and self._shared.may_have_changed():
            self.close()
        try:
            # A list, so that each goes on with its start.
            return self._workers * all([each.is_ready() for each in self._workers])  # noqa: C419
        except Exception:  # Whatever keeps them from starting, this process can do their work.
            self.close()
            return []

    def close(self) -> None:
        self._most = 0
        while self._workers:
            self._workers.pop().close()
