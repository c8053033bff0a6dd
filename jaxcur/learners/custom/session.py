"""Puts a learner that has only `train` on a budget of steps, by calling it for a few episodes."""

import numpy as np

from jaxcur.domains.task import Task
from jaxcur.learners.custom.curve_checks import checked_curve
from jaxcur.learners.plan import Evaluation, Plan
from jaxcur.learners.protocol import Agents, PlannedLearner
from jaxcur.learners.seeds import derived_seeds
from jaxcur.learners.session import Entry, Session
from jaxcur.results.curves import Curve

_PIECES = np.array([1, 8, 64, 512])  # Of episodes. Few sizes mean few compilations.


class SessionInPieces(Session):
    """For a learner whose agents are a list. An episode that passes a stop counts after it."""

    def __init__(self, learner: PlannedLearner, entry: Entry) -> None:
        self._learner, self._trials, (self._task,) = learner, len(entry.seeds), entry.plan.tasks
        items = [
            learner.carry(agents, self._task) if agents else learner.start(self._task, entry.seeds)
            for agents in entry.batch
        ]
        self._agents = [agent for agents in items for agent in agents]
        self._seeds = np.tile(entry.seeds, (len(items), 1))
        self._steps, self._episodes = np.zeros((2, len(self._agents)), np.int64)
        self._diverged = np.zeros(len(self._agents), bool)

    def _train(
        self, lanes: np.ndarray, agents: Agents, task: Task, seeds: np.ndarray, plan: Plan
    ) -> tuple[Agents, Curve]:
        ((after, curve),) = self._learner.follow([agents], task, seeds, plan)
        return after, checked_curve(curve, plan, self._diverged[lanes])

    def advance(self, steps: np.ndarray, episodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        while (going := (self._steps < steps) & (self._episodes < episodes)).any():
            room = np.minimum(
                (steps - self._steps) // self._task.max_steps, episodes - self._episodes
            )
            sizes = _PIECES[np.searchsorted(_PIECES[1:], room, "right")]
            for size in np.unique(sizes[going]).tolist():
                lanes = np.flatnonzero(going & (sizes == size))
                seeds = derived_seeds(self._seeds[lanes], self._episodes[lanes])
                plan = Plan(episodes=size, evaluation=None, keep_agents=True)
                agents = [self._agents[lane] for lane in lanes]
                agents, curve = self._train(lanes, agents, self._task, seeds, plan)
                for lane, agent in zip(lanes, agents, strict=True):
                    self._agents[lane] = agent
                # An episode counts as a step at least, or the budget might never be spent.
                self._steps[lanes] += np.maximum(curve.actions, 1).sum(axis=1, dtype=np.int64)
                self._episodes[lanes] += size
                self._diverged[lanes] = curve.diverged
        return np.minimum(self._steps, steps), self._episodes.copy()

    def evaluate(
        self, task: Task, lanes: np.ndarray, seeds: np.ndarray, episodes: int
    ) -> np.ndarray:
        """`train` evaluates only after an episode, so a copy of each agent learns for one."""
        agents = [self._agents[lane] for lane in lanes]
        agents = agents if task is self._task else self._learner.carry(agents, task)
        plan = Plan(episodes=1, evaluation=Evaluation(1, episodes), keep_agents=False)
        _, curve = self._train(lanes, agents, task, seeds, plan)
        return (curve.returns if curve.evaluations is None else curve.evaluations)[:, 0]

    def finish(self) -> tuple[list[Agents], np.ndarray]:
        firsts = range(0, len(self._agents), self._trials)
        return [self._agents[first : first + self._trials] for first in firsts], self._diverged
