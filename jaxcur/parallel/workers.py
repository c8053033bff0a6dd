"""Where jobs run: in this thread, in other threads, in processes or on a Dask cluster."""

import abc
import atexit
import contextlib
import functools
import itertools
import queue
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from typing import TYPE_CHECKING, Any, TypeVar

import jax
import loky

from jaxcur import limits
from jaxcur.errors import InputError, TrainingError
from jaxcur.experiments.experiment import Experiment
from jaxcur.parallel import jax_settings, worker_context
from jaxcur.parallel.channels import QUEUE_LENGTH, Channel, QueueChannel
from jaxcur.parallel.jax_settings import Settings
from jaxcur.parallel.processes import code_stamp, process_manager, process_pool
from jaxcur.search.execution.jobs import (
    Capacity,
    Job,
    JobResult,
    capacity_here,
    run_job,
    trains_on_accelerator,
)
from jaxcur.xla.device import is_accelerator

if TYPE_CHECKING:
    from distributed import Client

_THREAD_NAME = "jaxcur worker"
_IDLE_SECONDS, _SECONDS_AT_EXIT = 1, 2
_UNDER_WAY: set[futures.Future[Any]] = set()  # In threads.
_Answer = TypeVar("_Answer")


class Workers(abc.ABC):
    shares_memory = True  # With the driver's machine.
    queued = 1  # One queued job keeps them busy while the driver stores results.

    def __init__(self, experiment: Experiment, settings: Settings, count: int) -> None:
        self._experiment, self._settings, self._count = experiment, settings, count
        self._off_the_card = is_accelerator() and not trains_on_accelerator(experiment)

    def _devices(self) -> list[jax.Device]:
        return jax.local_devices(backend="cpu" if self._off_the_card else None)

    def count(self) -> int:
        return self._count

    def capacity(self) -> Capacity:
        return capacity_here(self._experiment)

    def submit(self, job: Job) -> futures.Future[JobResult]:
        return self.call(functools.partial(run_job, job=job))

    @abc.abstractmethod
    def call(self, work: Callable[[Experiment], _Answer]) -> futures.Future[_Answer]: ...

    @contextlib.contextmanager
    def channel(self, receive: Callable[[Any], object]) -> Iterator[Channel]:
        """Yields a way for work to send messages while it runs, which `receive` gets here."""
        with contextlib.closing(QueueChannel(queue.Queue(QUEUE_LENGTH), receive)) as channel:
            yield channel

    def outcome(self, future: futures.Future[_Answer]) -> _Answer:
        try:
            return future.result()
        except (InputError, TrainingError) as error:
            raise error from None
        except Exception as error:  # Each kind of pool has its own errors for a lost worker.
            raise TrainingError(f"a worker failed: {error!r}") from error

    def abandon(self, running: Iterable[futures.Future[Any]]) -> None:
        for future in running:
            future.cancel()


class _Here(Workers):
    """Runs jobs in the calling thread, the only one in which Ctrl-C can stop Python code."""

    queued = 0

    def call(self, work: Callable[[Experiment], _Answer]) -> futures.Future[_Answer]:
        future: futures.Future[_Answer] = futures.Future()
        device = self._devices()[0] if self._off_the_card else None
        on_device = jax.default_device(device) if device else contextlib.nullcontext()
        with on_device, jax_settings.in_this_thread(self._settings):
            future.set_result(work(self._experiment))
        return future

    @contextlib.contextmanager
    def channel(self, receive: Callable[[Any], object]) -> Iterator[Channel]:
        yield Channel(receive)


class _Threads(Workers):
    """Threads suit compiled code, which releases the GIL. They take the local devices in turn.

    They outlive a job, because glibc gives each new thread a heap that keeps its peak size. They
    are daemons, because Python would wait at exit for an executor's, even for one that hangs.
    """

    def __init__(self, experiment: Experiment, settings: Settings, count: int) -> None:
        super().__init__(experiment, settings, count)
        self._turns, self._free = itertools.count(), threading.Semaphore(count)
        self._waiting: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()

    def call(self, work: Callable[[Experiment], _Answer]) -> futures.Future[_Answer]:
        future: futures.Future[_Answer] = futures.Future()
        devices = self._devices()
        device = devices[next(self._turns) % len(devices)]
        self._waiting.put(functools.partial(self._run, future, device, work))
        self._start_thread_if_needed()
        return future

    def _start_thread_if_needed(self) -> None:
        if not self._waiting.empty() and self._free.acquire(blocking=False):
            threading.Thread(target=self._work, name=_THREAD_NAME, daemon=True).start()

    def _work(self) -> None:
        with contextlib.suppress(queue.Empty):
            while True:
                self._waiting.get(timeout=_IDLE_SECONDS)()
        self._free.release()
        self._start_thread_if_needed()  # A job may have come since the queue was found empty.

    def _run(
        self, future: futures.Future[Any], device: jax.Device, work: Callable[[Experiment], Any]
    ) -> None:
        if future.set_running_or_notify_cancel():
            _UNDER_WAY.add(future)
            try:
                with jax.default_device(device), jax_settings.in_this_thread(self._settings):
                    future.set_result(work(self._experiment))
            except BaseException as error:
                future.set_exception(error)
            finally:
                _UNDER_WAY.remove(future)


@atexit.register
def _let_threads_finish() -> None:
    """XLA can abort a process that exits in the middle of a call."""
    futures.wait(_UNDER_WAY.copy(), _SECONDS_AT_EXIT)


class _Processes(Workers):
    def __init__(self, experiment: Experiment, settings: Settings, count: int) -> None:
        super().__init__(experiment, settings, count)
        self._packed, self._stamp = worker_context.pack(experiment, settings), code_stamp()

    def call(self, work: Callable[[Experiment], _Answer]) -> futures.Future[_Answer]:
        return self._pool().submit(_run_packed, self._packed, work)

    @contextlib.contextmanager
    def channel(self, receive: Callable[[Any], object]) -> Iterator[Channel]:
        with process_manager() as manager:
            yield QueueChannel(manager.Queue(QUEUE_LENGTH), receive)

    def abandon(self, running: Iterable[futures.Future[Any]]) -> None:
        self._pool().shutdown(wait=True, kill_workers=True)

    def _pool(self) -> loky.ProcessPoolExecutor:
        return process_pool(self._count, self._stamp, cpu_only=self._off_the_card)


class _Cluster(Workers):
    shares_memory = False

    def __init__(self, experiment: Experiment, settings: Settings, client: "Client") -> None:
        super().__init__(experiment, settings, 0)
        self._packed = worker_context.pack(experiment, settings)
        self._client, self._executor = client, client.get_executor(pure=False)

    def count(self) -> int:
        # Workers come and go, and a queue may not have started any yet.
        return max(1, sum(self._client.nthreads().values()))

    def capacity(self) -> Capacity:
        """A worker's device need not be like the driver's."""
        return self.outcome(self._executor.submit(_capacity_packed, self._packed))

    def call(self, work: Callable[[Experiment], _Answer]) -> futures.Future[_Answer]:
        return self._executor.submit(_run_packed, self._packed, work)

    @contextlib.contextmanager
    def channel(self, receive: Callable[[Any], object]) -> Iterator[Channel]:
        from distributed import Queue

        with contextlib.closing(Queue(client=self._client, maxsize=QUEUE_LENGTH)) as shared:
            yield QueueChannel(shared, receive)


def start_workers(
    experiment: Experiment,
    settings: Settings,
    count: int | None,
    client: "Client | None",
    *,
    most: int = limits.WORKERS,
) -> Workers:
    """`most` is the number of jobs, if that is known."""
    if client is not None:
        if count is not None:
            raise InputError("workers: a Dask cluster has its own; leave it out")
        return _Cluster(experiment, settings, client)
    holds_gil = experiment.planner.learner.holds_gil
    if count is None:
        on_cpu = holds_gil or not trains_on_accelerator(experiment)
        count = loky.cpu_count() if on_cpu else jax.local_device_count()
    else:
        limits.enforce(count, limits.WORKERS, "workers", "use fewer, or a Dask cluster")
    count = min(count, most)
    if not holds_gil:
        return _Threads(experiment, settings, count)
    return (_Processes if count > 1 else _Here)(experiment, settings, count)


def _capacity_packed(packed: bytes) -> Capacity:
    return capacity_here(worker_context.receive(packed)[0])


def _run_packed(packed: bytes, work: Callable[[Experiment], _Answer]) -> _Answer:
    experiment, settings = worker_context.receive(packed)
    with jax_settings.in_this_thread(settings):
        outcome = work(experiment)
    if isinstance(outcome, JobResult) and outcome.error:
        message = (
            f"{outcome.error}. This was in a worker process: if it works with workers=1, the "
            "worker lacks something that this process has set up"
        )
        outcome.error.args = (message,)
    return outcome
