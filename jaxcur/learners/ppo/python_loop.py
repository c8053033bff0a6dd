"""PPO on Gymnasium environments: Python drives the steps, and calls compiled code to learn.

A callback from compiled code costs more than ten steps of CartPole. `PythonLoop` takes the steps
that `Algorithm.train` and `Algorithm.evaluate` would take with callbacks, on the same random
numbers. Each process of the run has a `Collector`, which plays a share of the environments.

A seed's run is the same for any number of workers. Another number of cores in the machine may round
differently.
"""

import contextlib
import functools
import itertools
import operator
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from jaxcur.envs.gymnasium.compiled_forms import episode_seed
from jaxcur.envs.gymnasium.python_vector_env import EnvPool
from jaxcur.learners.ppo.acting import Acting, LiveEnvs, TrainingEnvs, chooser_for, task_at
from jaxcur.learners.ppo.algorithm import Algorithm, TrainState, Weights
from jaxcur.learners.ppo.rollout import EpisodeEnds, EpisodeLog, Rollout, evaluation_keys, key_for
from jaxcur.learners.ppo.vector_env import Envs, VectorEnv
from jaxcur.parallel.env_workers import EnvWorkers
from jaxcur.parallel.shared_state import SharedState
from jaxcur.tasks.buffer import TaskBuffer, TaskValue
from jaxcur.xla.arrays import Tree

_NOISE_STEPS = 256  # An evaluation draws its noise for so many steps at once.
_NO_WORKERS = EnvWorkers(bytes, most=0)


class Collector:
    """Acts in a share of a run's environments, for a whole rollout or evaluation at a time.

    `collect` and `evaluate` take the arrays of all environments, and return those of the share.

    Args:
      share: Which environments this collector steps.
      count: The number of environments in all shares together.
      algorithm: The agent's algorithm.
      *pools: Each task's pool of Python environments.
    """

    def __init__(self, share: slice, count: int, algorithm: Algorithm, *pools: EnvPool) -> None:
        self._share = share
        self._count = count
        self._algorithm = algorithm
        self._pools = pools

    def resume(self, envs: Envs) -> bool:
        """Restores this collector's share of the environments, which is all that `envs` holds.

        Returns:
          False if replaying an episode did not lead to where that episode was.
        """
        self._live = TrainingEnvs(self._pools, envs)
        return self._live.is_exact

    def paused(self) -> Envs:
        """Stops playing, and returns the share's episodes in the form that `resume` takes."""
        return self._live.paused()

    def collect(self, acting: Acting, memory: Tree, draws: Tree) -> tuple[Tree, Rollout, float]:
        """Plays one rollout.

        Args:
          acting: The agent's weights and the tasks' features.
          memory: The agent's memory, or None.
          draws: The noise, the seeds of new episodes, and their tasks, each [horizon, envs, ...].

        Returns:
          A pair of the memory and the values after the rollout, then the rollout, and then the
          seconds that the environments' steps took.
        """
        live = self._live
        choose = chooser_for(self._algorithm, acting, self._share, self._count)
        noises, seeds, drawn = jax.tree.map(lambda x: x[:, self._share], draws)
        all_slots = np.arange(len(live.times))
        choices = []
        tasks = []
        shape = seeds.shape[:2]  # [horizon, share]
        firsts = np.zeros(shape, bool)
        ended = np.zeros(shape, bool)
        rewards = np.zeros(shape, np.float32)
        terminal = np.zeros(shape, np.float32)
        cut_values = np.zeros(shape, np.float32)
        returns = np.zeros(shape, np.float32)
        successes = np.zeros(shape, np.float32)
        lengths = np.ones(shape, np.int32)
        firsts[0] = live.times == 0

        def places() -> np.ndarray | None:
            return live.values.place if acting.weights.task_inputs else None

        for time, noise in enumerate(noises):
            memory, chosen = choose(live, memory, noise, places())
            choices.append(chosen)
            tasks.append(live.values)
            outcome = live.play(all_slots, live.clipped(all_slots, chosen.actions))
            rewards[time] = outcome[0]
            if not np.count_nonzero(outcome[1:]):  # As in most steps, no episode has ended.
                continue
            _, terminal[time], cut = outcome
            if cut.any():
                cut_values[time] = np.where(cut, choose(live, memory, noise, places())[1].values, 0)
            ended[time] = terminal[time] + cut > 0
            returns[time] = live.totals
            lengths[time] = live.times
            successes[time] = live.successes
            for slot in ended[time].nonzero()[0].tolist():
                live.begin(slot, task_at(drawn, (time, slot)), seeds[time, slot])

        firsts[1:] = ended[:-1]
        inputs, outputs, values, actions = map(np.array, zip(*choices, strict=True))
        played = jax.tree.map(lambda *fields: np.array(fields), *tasks)
        rollout = Rollout(
            observations=inputs,
            firsts=None if memory is None else firsts,
            actions=actions,
            outputs=outputs,
            values=values,
            rewards=rewards,
            ended=ended,
            cut_values=cut_values,
            episodes=EpisodeEnds(played, returns, lengths, successes, terminal),
        )
        last_memory = None if memory is None else np.asarray(memory)[self._share]
        last_values = choose(live, memory, noise, places())[1].values
        return (last_memory, last_values), rollout, live.take_seconds()

    def evaluate(
        self, acting: Acting, seed: np.ndarray, seeds: np.ndarray, tasks: TaskValue
    ) -> tuple[np.ndarray, np.ndarray]:
        """Plays one whole episode in each of the share's environments.

        Args:
          acting: The agent's weights and the tasks' features.
          seed: The seed of the actions' noise.
          seeds: [count] each episode's seed.
          tasks: Each episode's task.

        Returns:
          Each episode's return, and its length.
        """
        algorithm = self._algorithm
        rows = range(self._count)[self._share]
        live = LiveEnvs(self._pools, len(rows))
        going = np.arange(len(rows))
        for slot, row in enumerate(rows):
            live.begin(slot, task_at(tasks, row), seeds[row])
        # The saved policy is not shown its task, so neither is the agent that is evaluated.
        acting = acting._replace(weights=acting.weights._replace(task_inputs=None))
        choose = chooser_for(
            algorithm,
            acting,
            self._share,
            self._count,
            most_likely=algorithm.settings.deterministic,
        )
        memory = jax.device_get(algorithm.no_memory(self._count))
        key = key_for(jnp.asarray(seed), 1)
        while going.size:
            key, noises = _evaluation_noise(algorithm, self._count, key)
            for noise in np.asarray(noises)[:, self._share]:
                memory, chosen = choose(live, memory, noise)
                endings = live.play(going, live.clipped(going, chosen.actions[going]))[1:]
                if not np.count_nonzero(endings):
                    continue
                ended = endings.any(axis=0)
                for slot in going[ended]:
                    live.release(slot)
                if not (going := going[~ended]).size:
                    break
        return live.totals, live.times


@functools.partial(jax.jit, static_argnums=(0, 1))
def _evaluation_noise(algorithm: Algorithm, episodes: int, key: jax.Array) -> Tree:
    """Returns the next key, and the noise that `Algorithm.evaluate` draws in its next steps."""

    def draw(key: jax.Array, _: None) -> tuple[jax.Array, jax.Array]:
        key, choosing, _ = jax.random.split(key, 3)
        return key, algorithm.noise(choosing, episodes)

    return jax.lax.scan(draw, key, length=_NOISE_STEPS)


class _WorkersCollector(Collector):
    """A worker's collector. It also answers checks on whether its process can be trusted."""

    def __init__(self, share: slice, count: int, algorithm: Algorithm, *pools: EnvPool) -> None:
        super().__init__(share, count, algorithm, *pools)
        self._shared = _shared_state(pools)

    def traces(self) -> list[bytes]:
        """Returns digests of seeded play, to compare with those of the user's process."""
        return _traces(self._pools)

    def has_written(self) -> bool:
        """Whether the environments have changed this worker's copy of the user's data."""
        return self._shared.may_have_changed()


@functools.cache  # A worker keeps its pools for as long as it lives.
def _shared_state(pools: tuple[EnvPool, ...]) -> SharedState:
    return SharedState([pool.recipe for pool in _both_ends(pools)])


def _both_ends(pools: Sequence[EnvPool]) -> list[EnvPool]:
    """Returns the first and the last task's pools, which stand for what may be hundreds."""
    return [pools[0], *pools[1:][-1:]]


def _traces(pools: Sequence[EnvPool]) -> list[bytes]:
    return [pool.trace() for pool in _both_ends(pools)]


class _Collectors:
    """A collector in this process and one in each worker that is ready, with equal shares.

    If the workers' environments do not play as this process's do, the workers are closed.

    Attributes:
      remote: The workers that have a share.
    """

    def __init__(
        self, algorithm: Algorithm, env: VectorEnv, count: int, workers: EnvWorkers
    ) -> None:
        self.remote = workers.ready()[: count - 1]
        kept = (algorithm, *env.pools)
        edges = np.ceil(np.linspace(0, count, len(self.remote) + 2)).astype(int).tolist()
        self._shares = list(itertools.starmap(slice, itertools.pairwise(edges)))
        try:
            for worker, share in zip(self.remote, self._shares[1:], strict=True):
                worker.hold(_WorkersCollector, (share, count), kept)
            can_stand_in = workers.have_replayed or self._play_alike(env.pools)
        except Exception:  # The user's code may not travel.
            can_stand_in = False
        if not can_stand_in:
            workers.close()
            self.remote = []
            self._shares = [slice(0, count)]
        self._collector = lambda share: Collector(share, count, algorithm, *env.pools)
        self._local = self._collector(self._shares[0])
        self._workers = workers
        # For each worker, the methods that it has been sent, with their arguments.
        self._sent: list[list[tuple[str, Sequence[object]]]] = [[] for _ in self.remote]

    def _play_alike(self, pools: Sequence[EnvPool]) -> bool:
        """Whether each worker's seeded play is the same as this process's."""
        if not self.remote:
            return True
        for worker in self.remote:
            worker.send("traces")
        expected = _traces(pools)
        return all(worker.receive() == expected for worker in self.remote)

    def _send(self, index: int, method: str, *arguments: object) -> None:
        self.remote[index].send(method, *arguments)
        self._sent[index].append((method, arguments))

    def call(self, method: str, *arguments: object) -> list[Tree]:
        """Calls a method of every collector at once, and returns the results in order of shares."""
        for index in range(len(self.remote)):
            self._send(index, method, *arguments)
        return [
            getattr(self._local, method)(*arguments),
            *(worker.receive() for worker in self.remote),
        ]

    def resume(self, envs: Envs) -> bool:
        """Hands out the episodes. If a worker cannot replay its share, pauses and returns False."""
        local, *others = (jax.tree.map(operator.itemgetter(share), envs) for share in self._shares)
        for index, theirs in enumerate(others):
            self._send(index, "resume", theirs)
        self._local.resume(local)
        with contextlib.suppress(Exception):  # This process then meets the error itself.
            if all([worker.receive() for worker in self.remote]):  # noqa: C419
                return True
        self._local.paused()
        return False

    def recover_writes(self) -> None:
        """Repeats here the share of each worker that has written to its copy of the user's data.

        The workers are then given up. Call this last.
        """
        for worker in self.remote:
            worker.send("has_written")
        writers = [index for index, worker in enumerate(self.remote) if worker.receive()]
        if writers:
            self._workers.close()
        for index in writers:
            collector = self._collector(self._shares[index + 1])
            for method, arguments in self._sent[index]:
                getattr(collector, method)(*arguments)


def _joined(parts: Sequence[Tree], axis: int = 0) -> Tree:
    """Concatenates the collectors' results along the axis of the environments."""
    return jax.tree.map(lambda *x: np.concatenate(x, axis), *parts) if parts[1:] else parts[0]


_update = jax.jit(Algorithm.update, static_argnums=0)


@functools.partial(jax.jit, static_argnums=0)
def _evaluation_seeds(episodes: int, seed: jax.Array) -> jax.Array:
    return jax.vmap(episode_seed)(evaluation_keys(seed, episodes))


@functools.partial(jax.jit, static_argnums=0)
def _draws(algorithm: Algorithm, seed: jax.Array, number: jax.Array, buffer: TaskBuffer) -> Tree:
    """Returns `Algorithm.draws` as a collector takes them, with seeds in place of keys."""
    draws = algorithm.draws(seed, number, buffer)
    return draws.noise, jax.vmap(jax.vmap(episode_seed))(draws.reset_keys), draws.tasks


class PythonLoop:
    """Stands in for `CompiledLoop` with Python environments. It takes one agent after another."""

    def __init__(self, algorithm: Algorithm, workers: EnvWorkers | None) -> None:
        self._algorithm = algorithm
        self._workers = workers or _NO_WORKERS

    def train(self, records: bool, env: VectorEnv, rows: Sequence[Tree]) -> list[Tree]:
        return [self._train(records, env, *row) for row in rows]

    def evaluate(self, episodes: int, env: VectorEnv, rows: Sequence[Tree]) -> list[Tree]:
        return [self._evaluate(episodes, env, *row) for row in rows]

    def _train(
        self,
        records: bool,
        env: VectorEnv,
        state: TrainState,
        seed: np.ndarray,
        updates: np.ndarray,
        buffer: TaskBuffer,
    ) -> tuple[int, TrainState, list[EpisodeLog]]:
        """Like `Algorithm.train`, but always reaches the stop, with a log for each update."""
        algorithm = self._algorithm
        workers = self._workers
        settings = algorithm.settings
        first, stop, total = updates
        envs = jax.device_get(state.envs)
        collectors = _Collectors(algorithm, env, settings.envs, workers)
        is_exact = collectors.resume(envs)
        workers.note_replay(collectors.remote, is_exact=is_exact)
        if not is_exact:  # The workers are now closed, so this process takes every environment.
            collectors = _Collectors(algorithm, env, settings.envs, workers)
            collectors.resume(envs)
        blank = EpisodeLog.empty(settings.rollout_steps, envs.task) if records else None
        logs = []
        # The collectors hold the episodes now, and the update need not be handed them.
        state = state._replace(envs=None)  # type: ignore[arg-type]
        for number in np.arange(first, stop, dtype=np.int32):
            draws = _draws(algorithm, seed, number, buffer)
            acting = Acting.of(algorithm, env, state.weights)
            acting, memory, draws = jax.device_get((acting, state.memory, draws))
            collected = collectors.call("collect", acting, memory, draws)
            lasts, rollouts, seconds = zip(*collected, strict=True)
            steps_to_come = int(total - number - 1) * settings.horizon
            workers.note(sum(seconds), settings.horizon, settings.envs, steps_to_come)
            memory, last_values = _joined(lasts)
            rollout = _joined(rollouts, axis=1)
            state, log = _update(algorithm, state, rollout, last_values, seed, number, total, blank)
            state = state._replace(memory=memory)
            if log:
                logs.append(log)
        state = state._replace(envs=_joined(collectors.call("paused")))
        collectors.recover_writes()
        return stop, state, logs

    def _evaluate(
        self,
        episodes: int,
        env: VectorEnv,
        weights: Weights,
        seed: np.ndarray,
        tasks: TaskValue | None,
    ) -> Tree:
        seeds = _evaluation_seeds(episodes, seed)
        tasks = tasks or TaskValue(np.zeros(episodes))
        acting = Acting.of(self._algorithm, env, weights)
        acting, seed, seeds, tasks = jax.device_get((acting, seed, seeds, tasks))
        workers = self._workers if self._workers.have_replayed else _NO_WORKERS
        collectors = _Collectors(self._algorithm, env, episodes, workers)
        totals, lengths = _joined(collectors.call("evaluate", acting, seed, seeds, tasks))
        collectors.recover_writes()
        return totals.mean(), lengths.sum(), totals
