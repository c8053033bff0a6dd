"""Trains, evaluates and saves PPO's agents, which stay on the device between calls."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxcur.envs.task import Task
from jaxcur.errors import NotFinite
from jaxcur.learners.ppo.algorithm import Algorithm, TrainState, Weights
from jaxcur.learners.ppo.objective import Moments
from jaxcur.learners.ppo.rollout import FAULTS, LOSSES, EpisodeLog, logged_episodes
from jaxcur.learners.ppo.vector_env import VectorEnv
from jaxcur.learners.session import AdvanceResult, Session, SessionStart, TrainedBatch
from jaxcur.tasks.buffer import TaskBuffer
from jaxcur.xla.arrays import Array, Tree, named_leaves, tree_bytes, with_leaves
from jaxcur.xla.device import quick_jit
from jaxcur.xla.dynamic_batching import Batched

if TYPE_CHECKING:
    from jaxcur.learners.ppo.python_loop import PythonLoop

_LEAST_SPREAD = 0.1  # As a share of `initial_std`. PPO needs a spread that examples may lack.
_COPIED_ENV_BYTES = 2**23  # A larger environment is not copied, and so has its own calls.


class Examples(NamedTuple):
    """Observations with the actions to imitate. Fields [minibatches, steps, rows, ...]

    A row goes on from one minibatch to the next, so that a recurrent network keeps its memory.
    """

    inputs: Tree
    actions: Tree
    firsts: Tree  # Whether each begins an episode.


@functools.partial(jax.jit, static_argnums=0)
def imitate(
    algorithm: Algorithm,
    weights: Weights,
    opt_state: optax.OptState,
    batch: Examples,
    count: Array,
    fits_spread: Array,
) -> tuple[Weights, optax.OptState]:
    """Clones behaviour between PPO's updates, with PPO's own optimizer.

    Args:
      algorithm: The agent's algorithm.
      weights: The agent's weights.
      opt_state: The state of the agent's optimizer.
      batch: The examples.
      count: [] how many of the batch's minibatches to descend on.
      fits_spread: [] whether the spread of continuous actions falls at once to the examples' spread
        about the policy's means. Adam would take dozens of calls for that.

    Returns:
      The new weights, and the optimizer's new state.
    """

    def loss(network: Tree, memory: Tree, minibatch: Examples) -> tuple[jax.Array, Tree]:
        inputs, actions, firsts = (x.reshape(-1, *x.shape[2:]) for x in minibatch)
        current = weights._replace(network=network)
        policy, _, memory = algorithm.forward(current, inputs, memory, firsts)
        squares = ((actions - policy.outputs) ** 2).mean(axis=0) if algorithm.continuous else 0
        return -policy.log_prob(actions).mean(), (memory, squares)

    def descend(number: jax.Array, carry: Tree) -> Tree:
        trainable, opt_state, memory, total = carry
        minibatch = Examples._make(x[number] for x in batch)
        slope_of = jax.grad(loss, has_aux=True)
        slopes, (memory, squares) = slope_of(trainable.network, memory, minibatch)
        gradient = Weights(slopes, jax.tree.map(jnp.zeros_like, trainable.log_std))
        rate = algorithm.settings.learning_rate
        return *algorithm.descended(trainable, opt_state, gradient, rate), memory, total + squares

    memory = algorithm.no_memory(batch.firsts.shape[2])
    first = weights.trainable, opt_state, memory, np.zeros(algorithm.actions, np.float32)
    trained, opt_state, _, total = jax.lax.fori_loop(0, count, descend, first)
    if (log_std := weights.log_std) is not None:
        unit = weights.action_scale.unit if weights.action_scale else 1
        least = _LEAST_SPREAD * algorithm.settings.initial_std
        fitted = jnp.maximum(jnp.sqrt(total / count) / unit, least)
        log_std = jnp.where(fits_spread, jnp.minimum(log_std, jnp.log(fitted)), log_std)
    return weights._replace(network=trained.network, log_std=log_std), opt_state


class PpoAgent(NamedTuple):
    """One trial's agent, as a store or the next stage gets it."""

    training: TrainState
    updates: int  # The updates that the agent has made in its last stage.


class CompiledLoop:
    """Runs `Algorithm.begin`, `train` and `evaluate` for a batch of agents, compiled.

    Each method takes a row for each agent, which holds the arguments that follow `env` in the
    algorithm's method. It returns a result for each row.

    Args:
      algorithm: The algorithm.
      width: How many agents train side by side under `vmap`, or None for one after another.
      across_tasks: Whether agents in different tasks of one shape may share a call. Each row then
        holds its own copy of the environment.
    """

    def __init__(self, algorithm: Algorithm, width: int | None, across_tasks: bool = False) -> None:
        def batched(method: Callable[..., Tree], *static: int) -> Batched:
            def on_either_env(
                common: VectorEnv | None, copied: VectorEnv | None, *row: Tree
            ) -> Tree:
                return method(*static, common or copied, *row)

            return Batched(on_either_env, width)

        self.algorithm = algorithm
        self.batched = functools.cache(batched)
        self._across_tasks = across_tasks and (width or 1) > 1

    def begin(self, env: VectorEnv, rows: Sequence[Tree]) -> list[Tree]:
        if env.pools:  # Python does the resets, so optimising the rest would gain nothing.
            return [quick_jit(Algorithm.begin, 0)(self.algorithm, env, *row) for row in rows]
        return self._call(self.batched(self.algorithm.begin), env, rows)

    def train(self, records: bool, env: VectorEnv, rows: Sequence[Tree]) -> list[Tree]:
        trained = self._call(self.batched(self.algorithm.train, records), env, rows)
        return [(updates, training, [log] if log else []) for updates, training, log in trained]

    def evaluate(self, episodes: int, env: VectorEnv, rows: Sequence[Tree]) -> list[Tree]:
        return self._call(self.batched(self.algorithm.evaluate, episodes), env, rows)

    def _call(self, function: Batched, env: VectorEnv, rows: Sequence[Tree]) -> list[Tree]:
        if self._across_tasks and tree_bytes(env) <= _COPIED_ENV_BYTES:
            return function(None, [(env, *row) for row in rows])
        return function(env, [(None, *row) for row in rows])


compiled_loop = functools.lru_cache(maxsize=32)(CompiledLoop)


class PpoSession(Session):
    """PPO's session. Steps are taken in whole rollouts, so a stop inside one is rounded down.

    Args:
      start: The plan, the agents so far, and their seeds.
      loop: The compiled algorithm.
      make_env: `make_env(tasks, evaluation)` returns the environment of these tasks.
      first_weights: `first_weights(seed)` returns the weights of an untrained agent.
    """

    def __init__(
        self,
        start: SessionStart,
        loop: CompiledLoop,
        make_env: Callable[[tuple[Task, ...], bool], VectorEnv],
        first_weights: Callable[[np.ndarray], Weights],
    ) -> None:
        super().__init__(start)
        self._first_weights = first_weights
        self._algorithm = loop.algorithm
        self._loop = loop
        self._make_env = make_env
        self._env = make_env(start.plan.tasks, False)
        self._seeds = start.agent_seeds
        untrained = [None] * len(start.seeds)
        past: list[Any] = [
            agent for parent in start.parents for agent in (parent.agents if parent else untrained)
        ]
        self._agents: list[PpoAgent] = past if start.evaluates_only else self._entering(past)

    def _entering(self, past: Sequence[PpoAgent | None]) -> list[PpoAgent]:
        """Starts each agent in this stage, with what the setting `carry` keeps of its past."""
        carry = self._algorithm.settings.carry
        rows = []
        buffers: list[Any] = list(map(_in_float32, self.start.buffers or ())) or [None] * len(past)
        for agent, seed, buffer in zip(past, self._seeds, buffers, strict=True):
            if agent and carry != "body":
                weights = agent.training.weights
            else:
                weights = self._first_weights(seed)
            if agent and carry == "body":
                heads = {"heads": weights.network["heads"]}
                old = agent.training.weights
                weights = weights._replace(
                    network=old.network | heads, input_moments=old.input_moments
                )
            rows.append((weights, seed, buffer))
        agents = []
        for agent, new in zip(past, self._loop.begin(self._env, rows), strict=True):
            if agent and carry == "optimizer":
                new = new._replace(opt_state=agent.training.opt_state)
            if self.start.plan.value_errors:
                new = new._replace(value_errors=np.zeros(self._algorithm.settings.envs, np.float32))
            agents.append(PpoAgent(new, 0))
        return agents

    def _loop_for(self, env: VectorEnv) -> "CompiledLoop | PythonLoop":
        """Returns the loop for an environment. Only Python environments need Gymnasium."""
        if not env.pools:
            return self._loop
        from jaxcur.learners.ppo.python_loop import PythonLoop

        return PythonLoop(self._algorithm, self.start.env_workers)

    def advance(
        self, steps: np.ndarray, episodes: np.ndarray, tasks: Sequence[TaskBuffer]
    ) -> AdvanceResult:
        rollout_steps = self._algorithm.settings.rollout_steps
        stops = steps // rollout_steps
        totals = self.start.lengths // rollout_steps
        records = self.start.plan.reports_episodes
        loop = self._loop_for(self._env)
        logs = [list[EpisodeLog]() for _ in self._agents]
        # A call returns early when its log is full, so an agent may need several.
        while rows := {
            index: (
                agent.training,
                self._seeds[index],
                np.array([agent.updates, stops[index], totals[index]], np.int32),
                _in_float32(tasks[index]),
            )
            for index, agent in enumerate(self._agents)
            if agent.updates < stops[index]
        }:
            trained = loop.train(records, self._env, list(rows.values()))
            for index, (updates, training, agent_logs) in zip(rows, trained, strict=True):
                self._agents[index] = PpoAgent(training, int(updates))
                logs[index] += agent_logs
                if agent_logs:
                    self.losses[index] = dict(
                        zip(LOSSES, agent_logs[-1].losses.tolist(), strict=True)
                    )
        for agent_logs in logs:
            _check_environment(agent_logs)
        ended = list(map(logged_episodes, logs)) if records else ()
        return AdvanceResult(steps, np.zeros_like(steps), ended)

    def evaluate(
        self, task: Task, agents: np.ndarray, seeds: np.ndarray, episodes: int
    ) -> np.ndarray:
        return np.array([mean for mean, *_ in self._played(task, agents, seeds, episodes)])

    def episode_returns(self, task: Task, seed: np.ndarray, episodes: int) -> np.ndarray:
        return self._played(task, np.array([0]), seed[None], episodes)[0][2]

    def _played(self, task: Task, agents: np.ndarray, seeds: np.ndarray, episodes: int) -> Tree:
        """Returns what `Algorithm.evaluate` gives for each agent, and counts the steps."""
        weights = (self._agents[index].training.weights for index in agents)
        draw = self.start.plan.draw_target
        env = self._make_env(self.start.plan.tasks if draw else (task,), True)
        drawn = (draw(seed, episodes) if draw else None for seed in seeds)
        rows = list(zip(weights, seeds, drawn, strict=True))
        results = jax.device_get(self._loop_for(env).evaluate(episodes, env, rows))
        self.evaluation_steps[agents] += [steps for _, steps, _ in results]
        return results

    def current_weights(self) -> Weights:
        return self._agents[0].training.weights

    def imitate(self, batch: Examples, minibatches: int, *, fits_spread: bool = False) -> None:
        ((state, updates),) = self._agents
        weights, opt_state = imitate(
            self._algorithm,
            state.weights,
            state.opt_state,
            batch,
            count=np.int32(minibatches),
            fits_spread=np.bool_(fits_spread),
        )
        self._agents = [PpoAgent(state._replace(weights=weights, opt_state=opt_state), updates)]

    def has_diverged(self) -> bool:
        return _has_diverged(self._agents[0])

    def to_arrays(self) -> dict[str, np.ndarray]:
        return named_leaves(self._agents[0], _in_checkpoint)

    def from_arrays(self, arrays: Mapping[str, np.ndarray]) -> None:
        agent = self._agents[0]
        if "actions.unit" not in arrays:  # Then the network gives the actions themselves.
            weights = agent.training.weights._replace(action_scale=None)
            agent = agent._replace(training=agent.training._replace(weights=weights))
        self._agents = [with_leaves(agent, _in_checkpoint, arrays)]

    def finish(self) -> list[TrainedBatch]:
        return self._one_batch(self._agents, np.array(list(map(_has_diverged, self._agents))))


def _has_diverged(agent: PpoAgent) -> bool:
    return not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(agent.training.weights))


def _check_environment(logs: Sequence[EpisodeLog]) -> None:
    """Raises `NotFinite` if the environment, and not the network, first gave a NaN or infinity."""
    fault = next(filter(None, (FAULTS[int(log.fault)] for log in logs)), "")
    if fault not in ("", "the weights"):
        raise NotFinite(fault)


def _in_float32(buffer: TaskBuffer) -> TaskBuffer:
    return buffer._replace(probs=buffer.probs.astype(np.float32))


def _in_checkpoint(agent: PpoAgent) -> Tree:
    """Returns an agent's arrays under the names that they have in a checkpoint."""

    def named(weights: Weights) -> Tree:
        return {"network": weights.network, "log_std": weights.log_std}

    def moments(kept: Moments | None) -> Tree:
        return kept and {"count": kept.samples, "mean": kept.mean, "variance": kept.variance}

    (weights, opt_state, envs, memory, value_errors, discounted), updates = agent
    count, mean, variance = opt_state[1]
    episodes = {"states": envs.states, "time": envs.time, "return": envs.total}
    episodes |= {"success": envs.success, "discounted": discounted, "task": envs.task.index}
    return {
        "weights": named(weights),
        "inputs": moments(weights.input_moments),
        "returns": moments(weights.return_moments),
        "actions": weights.action_scale and weights.action_scale._asdict(),
        "task_inputs": weights.task_inputs and weights.task_inputs._asdict(),
        "adam": {"count": count, "mean": named(mean), "variance": named(variance)},
        "envs": episodes | {n: getattr(envs.task, n) for n in ("level", "parameters", "place")},
        "memory": memory,
        "value_errors": value_errors,
        "updates": updates,
    }
