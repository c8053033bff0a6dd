"""Where jobs run: in threads, in processes or on a Dask cluster."""

import functools
import itertools
import pickle
from collections.abc import Iterable
from concurrent import futures
from typing import TYPE_CHECKING

import cloudpickle
import jax
import loky

from jaxcur import limits
from jaxcur.errors import InputError, TrainingError
from jaxcur.execution.jobs import Job, Outcome, run_job
from jaxcur.experiments.experiment import Experiment
from jaxcur.processes import process_pool

if TYPE_CHECKING:
    from distributed import Client


class Workers:
    """Threads suit compiled code, which releases the GIL. They take the local devices in turn."""

    def __init__(self, experiment: Experiment, count: int) -> None:
        self._experiment, self._count = experiment, count
        self._turns = itertools.count()

    @functools.cached_property
    def _threads(self) -> futures.Executor:
        return futures.ThreadPoolExecutor(self._count, "jaxcur")

    def count(self) -> int:
        return self._count

    def submit(self, job: Job) -> futures.Future[Outcome]:
        device = jax.local_devices()[next(self._turns) % jax.local_device_count()]
        return self._threads.submit(_run_on, device, self._experiment, job)

    def outcome(self, future: futures.Future[Outcome]) -> Outcome:
        try:
            return future.result()
        except Exception as error:  # Each kind of pool has its own errors for a lost worker.
            raise TrainingError(f"a worker failed: {error!r}") from error

    def abandon(self, running: Iterable[futures.Future[Outcome]]) -> None:
        for future in running:
            future.cancel()

    def close(self) -> None:
        """Ends the threads. Processes and clusters also serve other evaluators, and stay."""
        if "_threads" in vars(self):
            self._threads.shutdown(wait=False, cancel_futures=True)


class _Processes(Workers):
    def __init__(self, experiment: Experiment, count: int) -> None:
        super().__init__(experiment, count)
        try:
            self._pickled = cloudpickle.dumps(experiment)
        except (TypeError, pickle.PicklingError) as error:
            raise InputError(
                f"the experiment cannot be sent to other processes ({error}); use workers=1"
            ) from None

    def _pool(self) -> loky.ProcessPoolExecutor:
        return process_pool(self._count)

    def submit(self, job: Job) -> futures.Future[Outcome]:
        return self._pool().submit(_run_pickled, self._pickled, job)

    def abandon(self, running: Iterable[futures.Future[Outcome]]) -> None:
        self._pool().shutdown(wait=True, kill_workers=True)


class _Cluster(_Processes):
    def __init__(self, experiment: Experiment, client: "Client") -> None:
        super().__init__(experiment, 0)
        self._client, self._executor = client, client.get_executor(pure=False)

    def count(self) -> int:
        # Workers come and go, and a queue may not have started any yet.
        return max(1, sum(self._client.nthreads().values()))

    def _pool(self) -> futures.Executor:
        return self._executor

    abandon = Workers.abandon


def start_workers(experiment: Experiment, count: int | None, client: "Client | None") -> Workers:
    if client is not None:
        if count is not None:
            raise InputError("workers: a Dask cluster has its own; leave it out")
        return _Cluster(experiment, client)
    holds_gil = experiment.active_learner.holds_gil
    if count is None:
        on_cpu = holds_gil or jax.default_backend() == "cpu"
        count = loky.cpu_count() if on_cpu else jax.local_device_count()
    else:
        limits.enforce(count, limits.WORKERS, "workers", "use fewer, or a Dask cluster")
    return (_Processes if holds_gil and count > 1 else Workers)(experiment, count)


def _run_on(device: jax.Device, experiment: Experiment, job: Job) -> Outcome:
    with jax.default_device(device):
        return run_job(experiment, job)


# A worker keeps its copy of the experiment, and with it the listings and the compiled code.
_unpickled = functools.lru_cache(maxsize=4)(pickle.loads)


def _run_pickled(experiment: bytes, job: Job) -> Outcome:
    return run_job(_unpickled(experiment), job)
