"""PPO's session. Agents stay on the device between calls."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxcur.envs.task import Task
from jaxcur.learners.ppo.algorithm import LOSSES, Algorithm, TrainState
from jaxcur.learners.ppo.vector_env import VectorEnv
from jaxcur.learners.session import (
    NO_ROWS,
    AdvanceResult,
    Episodes,
    Session,
    SessionStart,
    TrainedBatch,
)
from jaxcur.xla.named_leaves import named_leaves, with_leaves


class PpoAgent(NamedTuple):
    training: TrainState
    updates: int  # In its last stage.


class PpoSession(Session):
    """Steps are taken in whole rollouts, so a stop inside one is rounded down.

    Args:
      for_each: As in `PPO`.
      make_env: From tasks, and whether they are to be evaluated, to their environment.
    """

    def __init__(
        self,
        start: SessionStart,
        algorithm: Algorithm,
        for_each: Callable[..., list[Any]],
        make_env: Callable[[tuple[Task, ...], bool], VectorEnv],
    ) -> None:
        super().__init__(start)
        self._algorithm, self._for_each, self._make_env = algorithm, for_each, make_env
        self._env, self._seeds = make_env(start.plan.tasks, False), start.agent_seeds
        if start.plan.teaching:
            self._env = dataclasses.replace(self._env, levels=start.plan.teaching.levels)
        untrained = [None] * len(start.seeds)
        past: list[Any] = [
            a for parent in start.parents for a in (parent.agents if parent else untrained)
        ]
        self._agents: list[PpoAgent] = past if start.resumed else self._entering(past)

    def _entering(self, past: Sequence[PpoAgent | None]) -> list[PpoAgent]:
        carry, rows = self._algorithm.settings.carry, []
        given = self.start.task_probs
        probs = [None] * len(past) if given is None else given.astype(np.float32)
        for agent, seed, task_probs in zip(past, self._seeds, probs, strict=True):
            if agent and carry != "body":
                weights = agent.training.weights
            else:
                weights = self._algorithm.new_weights(seed)
            if agent and carry == "body":
                heads = {"heads": weights.network["heads"]}
                weights = weights._replace(network=agent.training.weights.network | heads)
            rows.append((weights, seed, task_probs))
        agents = []
        for old, new in zip(past, self._for_each("begin", (), self._env, rows), strict=True):
            if old and carry == "optimizer":
                new = new._replace(opt_state=old.training.opt_state)
            if self.start.plan.teaching and self.start.plan.teaching.value_errors:
                new = new._replace(value_errors=np.zeros(self._algorithm.settings.envs, np.float32))
            agents.append(PpoAgent(new, 0))
        return agents

    def advance(self, steps: np.ndarray, episodes: np.ndarray) -> AdvanceResult:
        rollout = self._algorithm.settings.rollout_steps
        stops, totals = steps // rollout, self.start.lengths // rollout
        records = self.start.plan.record_episodes
        logs = [[NO_ROWS] for _ in self._agents]
        while rows := {
            index: (
                agent.training,
                self._seeds[index],
                np.array([agent.updates, stops[index], totals[index]], np.int32),
                self.task_probs[index].astype(np.float32),
            )
            for index, agent in enumerate(self._agents)
            if agent.updates < stops[index]
        }:
            trained = self._for_each("train", (records,), self._env, list(rows.values()))
            for index, (updates, training, log) in zip(rows, trained, strict=True):
                self._agents[index] = PpoAgent(training, int(updates))
                if log:
                    logs[index].append(np.asarray(log.rows)[: int(log.size)])
                    self.losses[index] = dict(zip(LOSSES, log.losses.tolist(), strict=True))
        ended = [Episodes.from_rows(np.concatenate(own)) for own in logs]
        return AdvanceResult(steps, np.zeros_like(steps), ended if records else None)

    def evaluate(
        self, task: Task, agents: np.ndarray, seeds: np.ndarray, episodes: int
    ) -> np.ndarray:
        weights = (self._agents[index].training.weights for index in agents)
        env, rows = self._make_env((task,), True), list(zip(weights, seeds, strict=True))
        means, steps = zip(
            *jax.device_get(self._for_each("evaluate", (episodes,), env, rows)), strict=True
        )
        self.evaluation_steps[agents] += steps
        return np.array(means)

    def state(self) -> list[PpoAgent]:
        return list(self._agents)

    def restore(self, state: list[PpoAgent]) -> None:
        self._agents = list(state)

    def to_arrays(self) -> dict[str, np.ndarray]:
        return named_leaves(self.state())

    def from_arrays(self, arrays: Mapping[str, np.ndarray]) -> None:
        self.restore(with_leaves(self.state(), arrays))

    def finish(self) -> list[TrainedBatch]:
        leaves = (jax.tree.leaves(agent.training.weights) for agent in self._agents)
        diverged = [not all(np.isfinite(leaf).all() for leaf in each) for each in leaves]
        return self._one_batch(self._agents, np.array(diverged))
