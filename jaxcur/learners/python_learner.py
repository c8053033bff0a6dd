"""Lifts any Python code for one agent to the `Learner` protocol."""

import pickle
from collections.abc import Sequence

import cloudpickle
import numpy as np

from jaxcur.domains.task import Task
from jaxcur.learners.curve_checks import well_formed
from jaxcur.learners.one_agent import OneAgentLearner, complete, stack
from jaxcur.learners.plan import Plan
from jaxcur.learners.protocol import PlannedLearner, Trained, TrialError


class PythonLearner(PlannedLearner):
    """Runs any Python learner one agent at a time, in worker processes.

    `learner` has `start(task, rng) -> agent`, `carry(agent, task) -> agent` and
    `train(agent, task, rng, evaluation) -> (agent, Curve)`, where `rng` is a NumPy `Generator`.
    Agents are kept pickled between calls, so these methods may change them in place.
    """

    def __init__(self, learner: OneAgentLearner) -> None:
        self.learner = complete(learner)

    @property
    def holds_gil(self) -> bool:
        return True

    def dependencies(self, task: Task) -> object:
        return self, np

    def start(self, task: Task, seeds: np.ndarray) -> list[bytes]:
        rngs = [np.random.default_rng([*seed, 0]) for seed in seeds]
        return [cloudpickle.dumps(self.learner.start(task, rng)) for rng in rngs]

    def carry(self, agents: list[bytes], task: Task) -> list[bytes]:
        return [cloudpickle.dumps(self.learner.carry(pickle.loads(a), task)) for a in agents]

    def follow(
        self,
        batch: Sequence[list[bytes]],
        task: Task,
        seeds: np.ndarray,
        plan: Plan,
    ) -> Trained:
        results, task = [], task.lasting(plan.episodes)
        for item, agents in enumerate(batch):
            trained, curves = [], []
            for trial, (frozen, seed) in enumerate(zip(agents, seeds, strict=True)):
                rng = np.random.default_rng([*seed, 1])
                try:
                    agent, curve = self.learner.train(
                        pickle.loads(frozen), task, rng, plan.evaluation
                    )
                    curves.append(well_formed(curve, plan, ()))
                except Exception as error:
                    raise TrialError(item, trial) from error
                trained.append(cloudpickle.dumps(agent) if plan.agents_go_on else b"")
            results.append((trained, stack(curves)))
        return results
