"""Workers in other processes, on this machine or on a Dask cluster."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from typing import TYPE_CHECKING, Any, TypeVar

import loky

from jaxcur.parallel import jax_settings, worker_context
from jaxcur.parallel.channels import QUEUE_LENGTH, Channel, QueueChannel
from jaxcur.parallel.processes import code_stamp, process_manager, process_pool
from jaxcur.parallel.workers import Work, Workers
from jaxcur.xla.device import DeviceChoice

if TYPE_CHECKING:
    from distributed import Client

_Answer = TypeVar("_Answer")


class Processes(Workers):
    shares_process = False

    def __init__(self, experiment: Any, count: int, device: DeviceChoice) -> None:
        super().__init__(experiment, count, device)
        self._packed, self._stamp = worker_context.pack(experiment, self._settings), code_stamp()

    def call(self, work: Work[_Answer]) -> futures.Future[_Answer]:
        return self._pool().submit(_run_packed, self._packed, self.device, work)

    @contextlib.contextmanager
    def channel(self, receive: Callable[[Any], object]) -> Iterator[Channel]:
        with process_manager() as manager:
            yield QueueChannel(manager.Queue(QUEUE_LENGTH), receive)

    def abandon(self, running: Iterable[futures.Future[Any]]) -> None:
        self._pool().shutdown(wait=True, kill_workers=True)

    def _pool(self) -> loky.ProcessPoolExecutor:
        return process_pool(self._count, self._stamp, cpu_only=not self.device.wants_card)


class Cluster(Workers):
    shares_memory = shares_process = False

    def __init__(self, experiment: Any, client: "Client", device: DeviceChoice) -> None:
        super().__init__(experiment, 0, device)
        self._packed = worker_context.pack(experiment, self._settings)
        self._client, self._executor = client, client.get_executor(pure=False)

    def count(self) -> int:
        # Workers come and go, and a queue may not have started any yet.
        return max(1, sum(self._client.nthreads().values()))

    def call(self, work: Work[_Answer]) -> futures.Future[_Answer]:
        return self._executor.submit(_run_packed, self._packed, self.device, work)

    @contextlib.contextmanager
    def channel(self, receive: Callable[[Any], object]) -> Iterator[Channel]:
        from distributed import Queue

        with contextlib.closing(Queue(client=self._client, maxsize=QUEUE_LENGTH)) as shared:
            yield QueueChannel(shared, receive)


def _run_packed(packed: bytes, device: DeviceChoice, work: Work[_Answer]) -> _Answer:
    experiment, settings = worker_context.receive(packed)
    with jax_settings.in_this_thread(settings), device.entered():
        return work(experiment)
