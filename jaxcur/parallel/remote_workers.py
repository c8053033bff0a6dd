"""Workers in other processes, on this machine or on a Dask cluster."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from typing import TYPE_CHECKING, Any, TypeVar

import loky

from jaxcur.parallel import jax_settings, open_envs, worker_context
from jaxcur.parallel.channels import QUEUE_LENGTH, Channel, QueueChannel
from jaxcur.parallel.processes import code_stamp, process_manager, process_pool, starting_workers
from jaxcur.parallel.shared_state import SharedState
from jaxcur.parallel.workers import Here, Work, Workers
from jaxcur.xla.device import DeviceChoice

if TYPE_CHECKING:
    from distributed import Client

_Answer = TypeVar("_Answer")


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
        tasks = _in_python(self._experiment)
        if not tasks:
            return True
        shared = SharedState([task.domain for task in tasks])
        here = _traces(self._experiment)
        return not shared.may_have_changed() and self.outcome(self._submit(_traces)) == here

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
            yield QueueChannel(manager.Queue(QUEUE_LENGTH), receive)

    def abandon(self, running: Iterable[futures.Future[Any]]) -> None:
        if not self._stand_in:
            self._pool().shutdown(wait=True, kill_workers=True)

    def _pool(self) -> loky.ProcessPoolExecutor:
        return process_pool(self._count, self._stamp, cpu_only=not self.device.wants_card)


def _in_python(experiment: Any) -> list[Any]:
    """Returns the tasks with Python environments. Two of a family's variants stand for them all."""
    tasks = [task for task in experiment.tasks if task.spec.python_callback]
    variants = [task for task in tasks if task.place]
    return [*variants[:1], *variants[1:][-1:], *(task for task in tasks if not task.place)]


def _traces(experiment: Any) -> list[bytes]:
    """Returns a record of how each Python environment behaves, to compare between processes."""
    traces = []
    for task in _in_python(experiment):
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
    with jax_settings.in_this_thread(settings), device.entered(), open_envs.closed_afterwards():
        return work(experiment)
