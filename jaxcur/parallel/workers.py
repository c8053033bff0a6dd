"""Where jobs run. Workers in this process are here, and the others in `remote_workers.py`."""

import abc
import contextlib
import importlib
import itertools
import queue
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from typing import TYPE_CHECKING, Any, TypeVar

import jax
import loky

from jaxcur import limits
from jaxcur.errors import InputError, TrainingError
from jaxcur.parallel import jax_settings
from jaxcur.parallel.channels import QUEUE_LENGTH, Channel, QueueChannel
from jaxcur.xla.device import is_accelerator

if TYPE_CHECKING:
    from distributed import Client

_Answer = TypeVar("_Answer")
Work = Callable[[Any], _Answer]  # A function of the experiment, of which each worker has a copy.


class Workers(abc.ABC):
    shares_memory = True  # With the driver's machine.
    shares_process = True
    queued = 1  # One queued job keeps them busy while the driver stores results.

    def __init__(self, experiment: Any, count: int, *, on_accelerator: bool) -> None:
        self._experiment, self._settings, self._count = experiment, jax_settings.current(), count
        self._off_the_card = is_accelerator() and not on_accelerator

    def _devices(self) -> list[jax.Device]:
        return jax.local_devices(backend="cpu" if self._off_the_card else None)

    def count(self) -> int:
        return self._count

    @abc.abstractmethod
    def call(self, work: Work[_Answer]) -> futures.Future[_Answer]: ...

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

    def close(self) -> None:  # noqa: B027
        """Takes no more work."""


class _Here(Workers):
    """Runs jobs in the calling thread, the only one in which Ctrl-C can stop Python code."""

    queued = 0

    def call(self, work: Work[_Answer]) -> futures.Future[_Answer]:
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
    """Threads suit compiled code, which releases the GIL. They take the local devices in turn."""

    def __init__(self, experiment: Any, count: int, *, on_accelerator: bool) -> None:
        super().__init__(experiment, count, on_accelerator=on_accelerator)
        self._pool = futures.ThreadPoolExecutor(count)
        self._turns = itertools.cycle(self._devices())

    def call(self, work: Work[_Answer]) -> futures.Future[_Answer]:
        return self._pool.submit(self._run, next(self._turns), work)

    def _run(self, device: jax.Device, work: Work[_Answer]) -> _Answer:
        with jax.default_device(device), jax_settings.in_this_thread(self._settings):
            return work(self._experiment)

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)


def start_workers(
    experiment: Any,
    count: int | None,
    client: "Client | None",
    *,
    on_accelerator: bool,
    most: int = limits.WORKERS,
) -> Workers:
    """`on_accelerator` says whether the learner would use one. `most` is the number of jobs."""
    if client is not None and count is not None:
        raise InputError("workers: a Dask cluster has its own; leave it out")
    limits.enforce(count or 0, limits.WORKERS, "workers", "use fewer, or a Dask cluster")
    holds_gil = experiment.base_learner.holds_gil
    on_cpu = holds_gil or not (on_accelerator and is_accelerator())
    count = min(most, count or (loky.cpu_count() if on_cpu else jax.local_device_count()))
    if client is None and (count == 1 or not holds_gil):
        return (_Here if holds_gil else _Threads)(experiment, count, on_accelerator=on_accelerator)
    remote = importlib.import_module("jaxcur.parallel.remote_workers")
    if client is not None:
        return remote.Cluster(experiment, client)
    return remote.Processes(experiment, count, on_accelerator=on_accelerator)
