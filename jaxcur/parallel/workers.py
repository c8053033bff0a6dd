"""Where jobs run: in the calling thread, in threads, in processes or on a Dask cluster.

`start_workers` chooses among those. Only the driver, which starts the jobs, writes files, so a
running job sends its messages to the driver through a `Channel`.
"""

import abc
import contextlib
import functools
import itertools
import pickle
import queue
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from typing import TYPE_CHECKING, Any, TypeVar

import loky

from jaxcur import limits
from jaxcur.errors import InputError, TrainingError
from jaxcur.parallel import jax_settings, open_envs, worker_context
from jaxcur.parallel.processes import code_stamp, process_manager, process_pool, starting_workers
from jaxcur.parallel.shared_state import SharedState
from jaxcur.progress_bars import say
from jaxcur.xla.device import DeviceChoice, current_device, has_accelerator

if TYPE_CHECKING:
    from distributed import Client

_Answer = TypeVar("_Answer")
Work = Callable[[Any], _Answer]  # A function of the experiment, of which each worker has a copy.

_QUEUE_LENGTH = 64
_PATIENCE_SECONDS = 120  # A worker that has waited this long assumes that the driver is gone.


class Channel:
    """Carries messages from work in the driver's own thread, where sending is receiving."""

    def __init__(self, receive: Callable[[Any], object]) -> None:
        self._receive = receive

    def send(self, message: Any) -> None:
        """Sends a message to the driver."""
        self._receive(message)

    def deliver(self) -> None:
        """In the driver, receives the messages sent so far, and waits for no others."""


class QueueChannel(Channel):
    """Carries messages through a queue: the standard library's, a process manager's or Dask's."""

    def __init__(self, shared: Any, receive: Callable[[Any], object]) -> None:
        super().__init__(receive)
        self._shared = shared
        self._is_closed = False

    def __getstate__(self) -> dict[str, object]:
        return {"_shared": self._shared, "_is_closed": False}

    def send(self, message: Any) -> None:
        if self._is_closed:
            raise TrainingError("the driver has stopped")
        self._shared.put(pickle.dumps(message), timeout=_PATIENCE_SECONDS)

    def deliver(self) -> None:
        for _ in range(self._shared.qsize()):
            self._receive(pickle.loads(self._shared.get(timeout=_PATIENCE_SECONDS)))

    def close(self) -> None:
        """Makes each sender fail at its next message, since a thread cannot be killed."""
        self._is_closed = True
        with contextlib.suppress(queue.Empty):
            while True:
                self._shared.get_nowait()


class Workers(abc.ABC):
    """Runs functions of one experiment, on the chosen device and with the driver's JAX settings."""

    shares_memory = True  # Whether the workers are on the driver's machine.
    shares_process = True  # Whether they are in the driver's process.
    queued = 1  # How many jobs should wait, to keep workers busy while the driver stores results.

    def __init__(self, experiment: Any, count: int, device: DeviceChoice) -> None:
        self._experiment = experiment
        self._settings = jax_settings.current()
        self._count = count
        self.device = device

    def count(self) -> int:
        """Returns how many jobs can run at the same time."""
        return self._count

    def platform(self) -> str:
        """Returns where the workers train, such as "cpu" or "gpu". A cluster has to be asked."""
        return self.device.name if self.shares_memory else self.outcome(self.call(_platform))

    @abc.abstractmethod
    def call(self, work: Work[_Answer]) -> futures.Future[_Answer]:
        """Starts `work(experiment)` in a worker."""

    @contextlib.contextmanager
    def channel(self, receive: Callable[[Any], object]) -> Iterator[Channel]:
        """Yields a channel for running work's messages, which are passed to `receive` here."""
        with contextlib.closing(QueueChannel(queue.Queue(_QUEUE_LENGTH), receive)) as channel:
            yield channel

    def outcome(self, future: futures.Future[_Answer]) -> _Answer:
        """Waits for the result of a `call`. Any failure of the worker becomes a `TrainingError`."""
        try:
            return future.result()
        except (InputError, TrainingError) as error:
            raise error from None
        except Exception as error:  # Each kind of pool has its own errors for a lost worker.
            raise TrainingError(f"a worker failed: {error!r}") from error

    def abandon(self, running: Iterable[futures.Future[Any]]) -> None:
        """Stops unfinished work, as far as this kind of worker allows."""
        for future in running:
            future.cancel()

    def close(self) -> None:  # noqa: B027
        """Stops taking work, and does not wait for the jobs that are running."""


class Here(Workers):
    """Runs jobs in the calling thread, the only one in which Ctrl-C can stop Python code."""

    queued = 0

    def call(self, work: Work[_Answer]) -> futures.Future[_Answer]:
        future: futures.Future[_Answer] = futures.Future()
        with (
            jax_settings.in_this_thread(self._settings),
            self.device.entered(),
            open_envs.closed_afterwards(),
        ):
            future.set_result(work(self._experiment))
        return future

    @contextlib.contextmanager
    def channel(self, receive: Callable[[Any], object]) -> Iterator[Channel]:
        yield Channel(receive)


class _Threads(Workers):
    """Threads suit compiled code, which releases the GIL. They take the local devices in turn."""

    def __init__(self, experiment: Any, count: int, device: DeviceChoice, threads: int) -> None:
        """With more `threads` than workers, some prepare their calls while a card is busy."""
        super().__init__(experiment, count, device)
        self._pool = futures.ThreadPoolExecutor(threads)
        self._turns = itertools.count()
        self.queued = threads - count + 1

    def call(self, work: Work[_Answer]) -> futures.Future[_Answer]:
        return self._pool.submit(self._run, next(self._turns), work)

    def _run(self, turn: int, work: Work[_Answer]) -> _Answer:
        with jax_settings.in_this_thread(self._settings), self.device.entered(turn):
            return work(self._experiment)

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)


class Processes(Workers):
    """A pool of processes on this machine, for learners and environments that hold the GIL.

    The work stays in this process if the environments would behave differently in another.
    """

    shares_process = False

    def __init__(self, experiment: Any, count: int, device: DeviceChoice) -> None:
        super().__init__(experiment, count, device)
        self._packed = worker_context.pack(experiment, self._settings)
        self._stamp = code_stamp()

    @functools.cached_property
    def _stand_in(self) -> Here | None:
        """The worker in this process that replaces the pool, or None if the pool can be used.

        It is decided at the first call, since a store may leave no work for any process.
        """
        return None if self._can_use_processes() else Here(self._experiment, 1, self.device)

    def _can_use_processes(self) -> bool:
        """Whether the environments write no shared data, and behave the same in a worker."""
        tasks = _python_tasks(self._experiment)
        if not tasks:
            return True
        shared = SharedState([task.domain for task in tasks])
        traces_here = _traces(self._experiment)
        return not shared.may_have_changed() and self.outcome(self._submit(_traces)) == traces_here

    def call(self, work: Work[_Answer]) -> futures.Future[_Answer]:
        return self._stand_in.call(work) if self._stand_in else self._submit(work)

    def _submit(self, work: Work[_Answer]) -> futures.Future[_Answer]:
        with starting_workers():
            return self._pool().submit(_run_packed, self._packed, self.device, work)

    @contextlib.contextmanager
    def channel(self, receive: Callable[[Any], object]) -> Iterator[Channel]:
        if self._stand_in:
            yield Channel(receive)
            return
        with process_manager() as manager:
            yield QueueChannel(manager.Queue(_QUEUE_LENGTH), receive)

    def abandon(self, running: Iterable[futures.Future[Any]]) -> None:
        if not self._stand_in:
            self._pool().shutdown(wait=True, kill_workers=True)

    def _pool(self) -> loky.ProcessPoolExecutor:
        return process_pool(self._count, self._stamp, cpu_only=not self.device.wants_card)


def _python_tasks(experiment: Any) -> list[Any]:
    """Returns the tasks with Python environments, with only the first and last variants."""
    tasks = [task for task in experiment.tasks if task.spec.python_callback]
    variants = [task for task in tasks if task.place]
    return [*variants[:1], *variants[1:][-1:], *(task for task in tasks if not task.place)]


def _traces(experiment: Any) -> list[bytes]:
    """Returns a record of how each Python environment behaves, to compare between processes."""
    traces = []
    for task in _python_tasks(experiment):
        with contextlib.suppress(Exception):  # Training then meets the error, and says where.
            trace = task.compiled_form().pools[0].trace()
            traces.append(b"" if task.domain.ignores_seed else trace)
    return traces


class Cluster(Workers):
    """The workers of a Dask cluster."""

    shares_memory = shares_process = False

    def __init__(self, experiment: Any, client: "Client", device: DeviceChoice) -> None:
        super().__init__(experiment, 0, device)
        self._packed = worker_context.pack(experiment, self._settings)
        self._client = client
        self._executor = client.get_executor(pure=False)

    def count(self) -> int:
        # Workers come and go, and a queue may not have started any yet.
        return max(1, sum(self._client.nthreads().values()))

    def call(self, work: Work[_Answer]) -> futures.Future[_Answer]:
        return self._executor.submit(_run_packed, self._packed, self.device, work)

    @contextlib.contextmanager
    def channel(self, receive: Callable[[Any], object]) -> Iterator[Channel]:
        from distributed import Queue

        with contextlib.closing(Queue(client=self._client, maxsize=_QUEUE_LENGTH)) as shared:
            yield QueueChannel(shared, receive)


def _run_packed(packed: bytes, device: DeviceChoice, work: Work[_Answer]) -> _Answer:
    """In another process, unpacks the experiment and returns `work(experiment)`."""
    experiment, settings = worker_context.receive(packed)
    with jax_settings.in_this_thread(settings), device.entered(), open_envs.closed_afterwards():
        return work(experiment)


def start_workers(
    experiment: Any,
    count: int | None,
    client: "Client | None",
    device: DeviceChoice,
    *,
    most: int = limits.WORKERS,
) -> Workers:
    """Starts a worker for each core or each GPU.

    Args:
      experiment: The experiment, which each job receives.
      count: The most workers that the user wants, or None for one on each core.
      client: A Dask cluster to use in place of this machine.
      device: Where to train.
      most: The most workers that the caller has jobs for.

    Returns:
      Threads for compiled code, and processes for a learner that holds the GIL.

    Raises:
      InputError: If both `count` and `client` are given, or `count` is over the limit.
    """
    if client is not None and count is not None:
        raise InputError(
            "workers: a Dask cluster has its own workers; give either workers or the cluster"
        )
    limits.enforce(count or 0, limits.WORKERS, "workers", "use fewer, or a Dask cluster")
    if client is not None:
        return Cluster(experiment, client, device)
    resources = experiment.base_learner.resources
    cores = min(most, count or loky.cpu_count())
    is_on_card = device.name != "cpu"
    if resources.holds_gil:
        if cores == 1:
            return Here(experiment, cores, device)
        return Processes(experiment, cores, device)
    if not is_on_card:
        return _Threads(experiment, cores, device, threads=cores)
    cards = min(cores, len(device.devices()))
    threads = min(cores, cards * resources.jobs_for_a_card)
    return _Threads(experiment, cards, device, threads=threads)


def _platform(_: object) -> str:
    return current_device().platform


def say_device(workers: Workers, name: str) -> None:
    """Says which device was chosen and why, wherever there may have been a choice."""
    device = workers.device
    if not workers.shares_memory:
        kind = "GPUs, where they have any" if device.wants_card else "CPUs"
        say(f"{name}: training on the workers' {kind}, {device.reason}")
    elif has_accelerator():
        kind = f"GPU ({device.devices()[0].device_kind})" if device.wants_card else "CPU"
        say(f"{name}: training on the {kind}, {device.reason}")
