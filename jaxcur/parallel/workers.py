"""Where jobs run. Workers in this process are here, and the others in `remote_workers.py`."""

import abc
import contextlib
import importlib
import itertools
import queue
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from typing import TYPE_CHECKING, Any, TypeVar

import loky

from jaxcur import limits
from jaxcur.errors import InputError, TrainingError
from jaxcur.parallel import jax_settings, open_envs
from jaxcur.parallel.channels import QUEUE_LENGTH, Channel, QueueChannel
from jaxcur.progress_bars import say
from jaxcur.xla.device import DeviceChoice, current_device, has_accelerator

if TYPE_CHECKING:
    from distributed import Client

_Answer = TypeVar("_Answer")
Work = Callable[[Any], _Answer]  # A function of the experiment, of which each worker has a copy.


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
        with contextlib.closing(QueueChannel(queue.Queue(QUEUE_LENGTH), receive)) as channel:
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
        """Takes no more work."""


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
        self._pool, self._turns = futures.ThreadPoolExecutor(threads), itertools.count()
        self.queued = threads - count + 1

    def call(self, work: Work[_Answer]) -> futures.Future[_Answer]:
        return self._pool.submit(self._run, next(self._turns), work)

    def _run(self, turn: int, work: Work[_Answer]) -> _Answer:
        with jax_settings.in_this_thread(self._settings), self.device.entered(turn):
            return work(self._experiment)

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)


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
        raise InputError("workers: a Dask cluster has its own; leave it out")
    limits.enforce(count or 0, limits.WORKERS, "workers", "use fewer, or a Dask cluster")
    if client is not None:
        return _remote().Cluster(experiment, client, device)
    resources, cores = experiment.base_learner.resources, min(most, count or loky.cpu_count())
    is_on_card = device.name != "cpu"
    if resources.holds_gil:
        kind = Here if cores == 1 else _remote().Processes
        return kind(experiment, cores, device)
    if not is_on_card:
        return _Threads(experiment, cores, device, cores)
    cards = min(cores, len(device.devices()))
    return _Threads(experiment, cards, device, min(cores, cards * resources.jobs_for_a_card))


def _platform(_: object) -> str:
    return current_device().platform


def _remote() -> Any:
    return importlib.import_module("jaxcur.parallel.remote_workers")


def say_device(workers: Workers, name: str) -> None:
    """Says which device was chosen and why, wherever there may have been a choice."""
    device = workers.device
    if not workers.shares_memory:
        kind = "GPUs, where they have any" if device.wants_card else "CPUs"
        say(f"{name}: training on the workers' {kind}, {device.reason}")
    elif has_accelerator():
        kind = f"GPU ({device.devices()[0].device_kind})" if device.wants_card else "CPU"
        say(f"{name}: training on the {kind}, {device.reason}")
