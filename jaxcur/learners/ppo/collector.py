"""Acts in some of a run's Python environments, for a whole rollout or evaluation at a time."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from jaxcur.envs.gymnasium.python_vector_env import EnvPool
from jaxcur.learners.ppo.acting import Acting, chooser_for
from jaxcur.learners.ppo.algorithm import Algorithm
from jaxcur.learners.ppo.draws import key_for
from jaxcur.learners.ppo.live_envs import LiveEnvs, TrainingEnvs, task_at
from jaxcur.learners.ppo.rollout import Rollout
from jaxcur.learners.ppo.vector_env import Envs
from jaxcur.tasks.buffer import TaskValue
from jaxcur.xla.arrays import Tree

_NOISE_STEPS = 256  # An evaluation draws its noise for so many steps at once.


class Collector:
    """It takes the arrays of all `count` environments, and returns those of its `own` share."""

    def __init__(self, own: slice, count: int, algorithm: Algorithm, *pools: EnvPool) -> None:
        self._own, self._count, self._algorithm, self._pools = own, count, algorithm, pools

    def resume(self, envs: Envs) -> bool:
        """Restores its share of the environments, which is all that `envs` holds.

        Returns False if replaying an episode did not lead to where that episode was.
        """
        self._live = TrainingEnvs(self._pools, envs)
        return self._live.is_exact

    def paused(self) -> Envs:
        return self._live.paused()

    def collect(self, acting: Acting, memory: Tree, draws: Tree) -> tuple[Tree, Rollout, float]:
        """Plays one rollout.

        Returns:
          The memory and the values after the rollout, the rollout, and the seconds of its steps.
        """
        live, choose = self._live, chooser_for(self._algorithm, acting, self._own, self._count)
        noises, seeds, drawn = jax.tree.map(lambda x: x[:, self._own], draws)
        every = np.arange(len(live.times))
        choices, tasks = [], []
        firsts, ended = np.zeros((2, *seeds.shape[:2]), bool)
        rewards, terminal, cut_values, returns, successes = np.zeros((5, *ended.shape), np.float32)
        lengths = np.ones(ended.shape, np.int32)
        firsts[0] = live.times == 0

        def places() -> np.ndarray | None:
            return live.values.place if acting.weights.task_inputs else None

        for time, noise in enumerate(noises):
            memory, chosen = choose(live, memory, noise, places())
            choices.append(chosen)
            tasks.append(live.values)
            outcome = live.play(every, live.clipped(every, chosen.actions))
            rewards[time] = outcome[0]
            if not np.count_nonzero(outcome[1:]):  # As in most steps, no episode has ended.
                continue
            _, terminal[time], cut = outcome
            if cut.any():
                cut_values[time] = np.where(cut, choose(live, memory, noise, places())[1].values, 0)
            ended[time] = terminal[time] + cut > 0
            returns[time], lengths[time], successes[time] = live.totals, live.times, live.successes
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
            episodes=(played, returns, lengths, successes, terminal),
        )
        last_memory = None if memory is None else np.asarray(memory)[self._own]
        last_values = choose(live, memory, noise, places())[1].values
        return (last_memory, last_values), rollout, live.take_seconds()

    def evaluate(
        self, acting: Acting, seed: np.ndarray, seeds: np.ndarray, tasks: TaskValue
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns each episode's return and its length."""
        algorithm, rows = self._algorithm, range(self._count)[self._own]
        live, going = LiveEnvs(self._pools, len(rows)), np.arange(len(rows))
        for slot, row in enumerate(rows):
            live.begin(slot, task_at(tasks, row), seeds[row])
        # As the saved policy acts.
        acting = acting._replace(weights=acting.weights._replace(task_inputs=None))
        choose = chooser_for(
            algorithm, acting, self._own, self._count, most_likely=algorithm.settings.deterministic
        )
        memory = jax.device_get(algorithm.no_memory(self._count))
        key = key_for(jnp.asarray(seed), 1)
        while going.size:
            key, noises = _evaluation_noise(algorithm, self._count, key)
            for noise in np.asarray(noises)[:, self._own]:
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
    def draw(key: jax.Array, _: None) -> tuple[jax.Array, jax.Array]:
        key, choosing, _ = jax.random.split(key, 3)
        return key, algorithm.noise(choosing, episodes)

    return jax.lax.scan(draw, key, length=_NOISE_STEPS)
